"""A small screen spends its room on what there is to show, and an empty one says each thing once."""

from dataclasses import replace

from ui.fakes import ENTRIES, ROWS, FakeHistory, FakeView, gpu

from mage_tui.records import Cost
from mage_tui.report.columns import COLUMNS
from mage_tui.snapshot import RangeName
from mage_tui.ui.draw.spans import drop_parts, joined


async def test_the_history_gives_no_gpu_time_where_none_was_measured(start):
    session = replace(ENTRIES[0].session, total_ns=67_200_000_000, clock="interpreter")
    empty = replace(ENTRIES[1].session, total_ns=0, calls=0, clock=None)
    entries = [replace(ENTRIES[1], session=empty), replace(ENTRIES[0], session=session)]
    async with start(history=FakeHistory(entries), size=(130, 24)) as user:
        await user.sees("no kernels")
        assert "67.2 s" not in user.screen
        assert "0 ns" not in user.screen


async def test_without_readings_the_output_shows_and_an_empty_pane_is_low(start):
    view = FakeView(gpus=(gpu(count=0),), gpu_note="NVML is unavailable.")
    async with start(view) as user:
        await user.sees("╭─ 4 output")
        view.end()
        await user.sees("No findings", "memset")


async def test_a_column_that_has_no_room_says_so_and_one_key_brings_it(start):
    async with start(FakeView()) as user:
        assert " block " not in user.screen
        await user.press("c")
        await user.sees("[-] block")
        await user.press(*"j" * list(COLUMNS).index("block"), "space")
        await user.sees("[x] block")


async def test_a_long_range_name_gets_the_whole_width(start):
    view = FakeView()
    view.ranges = (RangeName("FSDP::post_forward (encoder.block.fourteen.layer.one)", 4),)
    async with start(view) as user:
        await user.press("R")
        await user.sees(view.ranges[0].name)


async def test_work_of_one_type_is_given_once_and_an_empty_timeline_has_no_length(start):
    cost = Cost(805e6, 1e9, "exact", flops_by_type=(("fp32", 805e6),))
    async with start(FakeView(rows=(replace(ROWS[1], cost=cost),))) as user:
        await user.press("enter", "5")
        await user.sees("fp32 805 MFLOP")
        assert user.screen.count("805 MFLOP") == 1
        await user.press("escape", "T")
        await user.sees("Nothing was launched")
        assert "in view" not in user.screen


def test_a_legend_is_whole_or_left_out():
    line = joined([[("1/13", "")], [("~ of its whole op", "")]])
    assert (drop_parts(line, 24), drop_parts(line, 23)) == (line, [("1/13", "")])
