from dataclasses import replace

import pytest
from ui.fakes import SESSION, FakeView, row, with_shares

from mage_tui.records import Cost
from mage_tui.report.roofline_points import position_of


def test_a_point_is_intensity_and_flops_over_the_mean_time():
    position = position_of(row("k", total_ms=2, calls=4, median_ns=1.0, cost=Cost(1e9, 1e7, "declared")))
    assert position == pytest.approx((100, 2e12))


@pytest.mark.parametrize(
    "item",
    [
        row("unknown", cost=Cost(None, 8)),
        row("negative", cost=Cost(-8, 8)),
        row("endless", cost=Cost(float("inf"), 8)),
        row("copy", cost=Cost(0, 8)),
        row("tuning", 0, 0, cost=Cost(8, 8)),
        row("interpreted", cost=Cost(8, 8), clock="interpreter"),
    ],
    ids=lambda item: item.name,
)
def test_rows_without_a_point(item):
    assert position_of(item) is None


async def test_follows_the_cursor_and_moves_it(start):
    async with start(FakeView().end(), size=(230, 55)) as user:
        await user.sees("1.36 kFLOP/B · 548 TFLOP/s", "● declared", "○ estimate", "● flash_attention", "○ softmax")
        await user.press("3", "j", "j")
        await user.sees("Not plotted. A library kernel")
        await user.click("○ softmax")
        await user.sees_cursor_on("softmax")
        await user.sees("0.62 FLOP/B", "cost: estimate")


async def test_a_point_above_the_roof_is_drawn_there_and_explained(start):
    fast = row("fast", total_ms=1, calls=1, cost=Cost(5e13, 1e10, "estimate"))
    async with start(FakeView(rows=with_shares(fast)).end()) as user:
        await user.press("3", "z")
        await user.sees("Above peak: its data may be in L2", "50.0 PFLOP/s")
        assert user.order_of("bf16 tensor", "10P┤", "○") == ["○", "10P┤", "bf16 tensor"]


async def test_the_interpreter_gets_intensity_but_no_speed(start):
    async with start(FakeView(session=replace(SESSION, clock="interpreter")).end()) as user:
        await user.press("3")
        await user.sees("No achieved performance to plot", "1.36 kFLOP/B")
        assert "FLOP/s" not in user.screen


async def test_plots_without_roofs_for_an_unknown_card(start):
    async with start(FakeView(gpus=()).end()) as user:
        await user.press("3")
        await user.sees("peaks unknown", "○ softmax")


async def test_draws_the_roofs_when_no_kernel_has_a_cost(start):
    async with start(FakeView(rows=with_shares(row("library", kind="library"))).end()) as user:
        await user.press("3")
        await user.sees("No kernel here has a known cost", "bf16 tensor 989T", "Its FLOPs or bytes are unknown.")


async def test_beside_a_long_live_table_it_follows_the_cursor_and_catches_up(start):
    def rows(flops):
        return with_shares(*(row(f"k{at}", 2000 - at, cost=Cost(flops, 1e6, "exact")) for at in range(1100)))

    view = FakeView(rows=rows(1e6))
    async with start(view, size=(140, 40)) as user:
        await user.sees("▸ k0  1 FLOP/B", "40 of over 100")
        await user.press("j")
        assert "▸ k1  1 FLOP/B" in user.screen
        view.change(rows=rows(7e6))
        await user.sees("▸ k1  7 FLOP/B")
