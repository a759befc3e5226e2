from dataclasses import replace

import pytest
from rich.cells import cell_len

from mage_tui.errors import MageError
from mage_tui.records.clocks import CLOCKS
from mage_tui.report.as_table import render_table, to_ascii
from mage_tui.report.columns import COLUMNS
from mage_tui.snapshot import Prediction, Query


def with_session(snapshot, **changes):
    return replace(snapshot, session=replace(snapshot.session, **changes))


def cells(report, line):
    return [cell.strip() for cell in report.split("\n\n")[1].splitlines()[line].split("  ") if cell]


def test_at_80_columns(sample):
    assert render_table(sample, width=80).splitlines() == [
        "python train.py · finished · 1:05 · clock: cupti · GPU busy 87.5%",
        "NVIDIA H100 80GB HBM3",
        "",
        "KERNEL                                   SHARE  CALLS    TOTAL   MEDIAN  BOUND",
        "matmul                                   96.0%  1,200   240 ms   198 µs  compute",
        "triton_red_fused__to_copy_…_backward_12   4.0%  9,000  10.0 ms  1.06 µs  -",
        "fill<int>                                    -      0        -        -  -",
        "",
        "Tuning trials and cache flushes, counted separately: 780 (90.0 ms).",
    ]


def test_a_wide_table_adds_the_launch_and_explains_its_mark(sample):
    report = render_table(sample)
    assert cells(report, 0)[5:] == ["BOUND", "P99", "TUNING", "GRID", "BLOCK", "KIND"]
    assert cells(report, 1)[5:] == ["compute", "215 µs", "400", "32×16†", "256", "triton"]
    assert "† differs between calls" in report


@pytest.mark.parametrize("width", [50, 60, 80, 100, 120, 200])
def test_nothing_is_wider_than_asked(sample, width):
    wide = replace(sample.rows[0], name="行列積" * 40)
    sample = with_session(replace(sample, rows=(wide, *sample.rows)), command="python " + "x" * 300, clock="events")
    assert max(map(cell_len, render_table(sample, width=width).splitlines())) <= width


def test_wide_characters_keep_the_columns_straight(sample):
    sample = replace(sample, rows=(replace(sample.rows[0], name="行列積e\u0301"), sample.rows[2]))
    table = render_table(sample, columns=["calls"]).split("\n\n")[1]
    assert table.splitlines()[1:] == ["行列積e\u0301    1,200", "fill<int>      0"]


def test_chosen_columns_come_in_order_however_narrow(sample):
    report = render_table(sample, width=30, columns=["bytes", "flops", "trend", "shared", "regs", "max", "min"])
    assert cells(report, 1) == ["matmul", "101 MB", "137 GFLOP", "▁▄█", "144 KiB", "168", "230 µs", "190 µs"]
    assert cells(report, 2)[1:] == ["~4.10 kB", *"------"]
    assert "~ is an estimate." in report


def test_variants_and_bound_can_be_chosen(sample):
    assert cells(render_table(sample, columns=["variants", "bound"]), 1) == ["matmul", "2", "compute"]


def test_an_unknown_column_is_refused_even_without_rows(sample):
    with pytest.raises(MageError, match=r"no column 'speed'.*share, calls"):
        render_table(replace(sample, rows=()), columns=["speed"])


def test_a_limit_accounts_for_what_it_hides(sample):
    report = render_table(sample, limit=1)
    assert "fill<int>" not in report
    assert "2 more, 10.0 ms in all" in report
    assert "counted separately: 780" in report
    assert "more" not in render_table(sample, limit=3)


def test_a_label_tells_variants_apart(sample):
    sample = replace(sample, rows=(replace(sample.rows[0], label="BLOCK=64"),))
    assert cells(render_table(sample), 1)[0] == "matmul BLOCK=64"


def test_what_limits_trust_is_said_once(sample):
    limits = CLOCKS["interpreter"].caveat
    sample = replace(sample, rows=(replace(sample.rows[0], clock="interpreter"),), notes=("A gap.", limits))
    report = render_table(with_session(sample, dropped=1234), width=400)
    assert report.splitlines()[-3:] == ["Launches dropped, and missing from every metric: 1,234.", limits, "A gap."]


def test_an_empty_table_says_why(sample):
    empty = replace(sample, rows=())
    assert "mage-tui doctor" in render_table(empty)
    assert "No kernels yet." in render_table(with_session(empty, status="running"))
    assert "in this window" in render_table(replace(empty, query=Query(recent_s=5)))


def test_users_text_cannot_steer_the_terminal(sample):
    odd = "\x1b[2J\n[bold]"
    sample = replace(sample, rows=(replace(sample.rows[0], name=odd),), notes=(odd,))
    report = render_table(with_session(sample, command=odd))
    assert "\x1b" not in report
    assert report.count(r"\x1b[2J\n[bold]") == 3


def test_ascii_keeps_the_layout(sample):
    report = render_table(sample, columns=tuple(COLUMNS))
    plain = to_ascii(report)
    assert plain.isascii()
    assert "1.06 us" in plain
    assert list(map(len, plain.splitlines())) == list(map(len, report.splitlines()))
    assert to_ascii("größe") == r"gr\xf6\xdfe"


def test_roof_figures_are_shown_by_default_even_at_80_columns(explained):
    report = render_table(explained, width=80)
    assert cells(report, 0)[5:] == ["% OF PEAK", "BOUND", "SAVING"]
    assert cells(report, 1)[5:] == ["70%", "compute", "7.30 ms"]
    assert cells(report, 2)[5:] == ["≤2%", "latency", "≥9.80 ms"]
    assert "≥ is a lower bound." in report
    assert max(map(cell_len, report.splitlines())) <= 80
    assert ">9.80 ms" in to_ascii(report)


def test_the_columns_that_explain_a_kernel(explained):
    ids = ("gbps", "tflops", "roof", "occupancy", "winback", "intensity", "best", "source", "op", "caller")
    report = render_table(explained, width=200, columns=ids)
    assert tuple(COLUMNS)[list(COLUMNS).index("bound") + 1 :] == ids
    assert "|".join(cells(report, 0)[1:]) == "GB/s|TFLOP/s|% OF PEAK|OCCUPANCY|SAVING|FLOP/B|BEST|SOURCE|OP|CALLER"
    assert "|".join(cells(report, 1)[1:]) == "503|687|70%|12% registers|7.30 ms|1,365|139 µs|exact|aten.mm|blocks.0.mlp"
    assert cells(report, 2)[6:] == ["~0.50", "≤1.20 ns", "upper bound", "aten.sum", "loss.py:7"]
    assert cells(report, 3)[1:] == ["-"] * len(ids)


def test_time_to_win_back_over_part_of_a_row_is_a_lower_bound(explained):
    partly = replace(explained, rows=(replace(explained.rows[0], roof_share=None),))
    assert cells(render_table(partly, columns=["winback"]), 1) == ["matmul", "≥7.30 ms"]


def test_a_share_above_the_roof_is_explained(explained):
    above = replace(explained, rows=(replace(explained.rows[0], roof_share=1.4, roof_note="It fits L2."),))
    assert "140%" in render_table(above)
    assert "matmul: It fits L2." in render_table(above)
    assert "L2" not in render_table(above, columns=["calls"])


@pytest.mark.parametrize(
    ("sort", "order"), [("winback", "tmf"), ("roof", "mtf"), ("calls", "tmf"), ("op", "mtf"), ("name", "fmt")]
)
def test_sorting_puts_the_unknown_last(explained, sort, order):
    report = render_table(replace(explained, rows=explained.rows[::-1]), sort=sort)
    assert "".join(cells(report, line)[0][0] for line in (1, 2, 3)) == order


def test_sorting_comes_before_the_limit_and_shows_its_column(explained):
    assert "2 more, 240 ms in all" in render_table(explained, sort="winback", limit=1)
    for sort in COLUMNS:
        (title,) = cells(render_table(explained, columns=[sort]), 0)[1:]
        assert title in cells(render_table(explained, sort=sort, width=80), 0)
    with pytest.raises(MageError, match="no column 'speed'"):
        render_table(replace(explained, rows=()), sort="speed")


def test_a_prediction_is_labelled_and_leaves_out_the_interpreters_times(explained):
    predicted = replace(explained, prediction=Prediction("H100 PCIe", explained.gpus[0].roofs))
    interpreted = replace(predicted, rows=tuple(replace(row, clock="interpreter") for row in predicted.rows))
    report = render_table(interpreted, width=200)
    assert report.splitlines()[0].endswith("prediction for H100 PCIe")
    assert "a prediction for the H100 PCIe, not a measurement" in report
    assert cells(report, 0)[1:] == ["CALLS", "FLOP/B", "BEST", "BOUND", "FLOPS", "BYTES", "SOURCE", "GRID"]
    assert "MEDIAN" in render_table(predicted)


@pytest.mark.parametrize(
    ("query", "words"),
    [
        (Query(window_ns=(1_500_000_000, 1234_250_000_000)), "from 1.5 s to 1234.25 s"),
        (Query(window_ns=(2 * 10**9, 1 << 62)), "from 2 s"),
        (Query(window_ns=(0, 10**9)), "to 1 s"),
        (Query(range="step*\n"), r"range step*\n"),
    ],
)
def test_the_heading_says_what_is_counted(sample, query, words):
    assert render_table(replace(sample, query=query), width=200).splitlines()[0].endswith(f"HBM3 · {words}")
    assert "in this window" in render_table(replace(sample, query=query, rows=()))
