import pytest

from mage_tui import text
from mage_tui.ui.draw.charts import area, bar, log_bins
from mage_tui.ui.draw.pane_layout import Box, detail_layout, overview_layout
from mage_tui.ui.draw.spans import fit, fold, fold_code, shorten, width_of, wrap


def plain(line):
    return "".join(part for part, _ in line)


@pytest.mark.parametrize("width", range(2, 14))
def test_wide_characters_never_overflow(width):
    line = [("a語 語b", ""), ("語語 c", "bold")]
    assert width_of(fit(line, width)) == width
    assert width_of([(shorten(plain(line), width), "")]) <= width
    assert "".join(map(plain, fold(line, width))) == plain(line)
    assert max(map(width_of, fold(line, width) + wrap(line, width))) <= width


@pytest.mark.parametrize("width", range(4, 30))
def test_folded_code_loses_nothing_and_never_overflows(width):
    code = [("    x = f(語語, ", ""), ("a_very_long_name_語", "bold"), (") # 語", "muted")]
    rows = fold_code(code, width)
    assert "".join(map(plain, rows)).replace(" ", "") == plain(code).replace(" ", "")
    assert max(map(width_of, rows)) <= width


def test_a_long_name_keeps_its_end():
    assert shorten("gemm_256x128_coop_NNT", 12) == "gemm_25…_NNT"


def test_graphs_tell_little_from_nothing():
    assert [plain(bar(share, 4)) for share in (0, 0.001, 0.5, 1)] == ["····", "╸···", "━━··", "━━━━"]
    assert area([None, None, 0, 0, 1, 1], 3) == [" ⣀⣿"]


def test_an_even_spread_rebins_evenly_and_loses_no_call():
    bins, low, high = log_bins([(1000 * 1.01**step, 10) for step in range(100)], 37)
    assert (low, high) == pytest.approx((1000, 1000 * 1.01**99))
    assert sum(bins) == pytest.approx(1000)
    assert bins[1:-1] == pytest.approx([bins[1]] * 35)


def test_a_constant_duration_is_one_spike_in_the_middle():
    bins, _, _ = log_bins([(5000.0, 7)], 9)
    assert bins == pytest.approx([0, 0, 0, 0, 7, 0, 0, 0, 0])


@pytest.mark.parametrize("size", [(40, 10), (80, 22), (120, 32), (140, 38), (200, 53)])
def test_panes_tile_the_screen(size):
    whole = Box(0, 0, *size)
    layouts = [overview_layout(whole, [lower], cards) for lower in ("gpu", "roofline") for cards in (0, 1, 8)]
    layouts += [detail_layout(whole, ["launch"], variants, source) for variants in (1, 50) for source in (True, False)]
    for boxes in layouts:
        cells = [(b.x + x, b.y + y) for b in boxes.values() for x in range(b.width) for y in range(b.height)]
        assert sorted(cells) == [(x, y) for x in range(whole.width) for y in range(whole.height)]


def test_axis_ticks():
    assert [text.power_of_ten(n) for n in (-5, -2, 0, 2, 4, 12)] == ["1e-5", "0.01", "1", "100", "10k", "1T"]
