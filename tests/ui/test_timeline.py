import threading
from contextlib import asynccontextmanager

import pytest
from textual.events import MouseScrollUp
from ui.explained import EXTENT_NS, FIRST_NS, MS, ExplainedView
from ui.fakes import FakeView

from mage_tui.snapshot import Query
from mage_tui.ui.session.viewport import Seek, Viewport, read_viewport
from mage_tui.ui.timeline.timeline_pane import TimelinePane


@pytest.fixture
def timeline(start):
    @asynccontextmanager
    async def run(view, *keys, **options):
        async with start(view, **options) as user:
            await user.sees("step 10.2 ms")
            await user.press("T", "0")
            await user.sees("200 ms in view")
            await user.press(*keys)
            await user.waits_for_data()
            yield user

    return run


async def test_zooms_at_the_cursor_pans_and_stops_at_the_ends(timeline):
    view = ExplainedView().end()
    async with timeline(view, *"++++") as user:
        await user.sees("12.5 ms in view", "stream 21", "├forward", "░ 2.40 ms ░", "busy 70%")
        start_ns, end_ns = view.spans[-1]
        assert start_ns < sum(EXTENT_NS) / 2 < end_ns
        await user.press("L", "L")
        await user.until(lambda: view.spans[-1] == (start_ns + 6_250_000, end_ns + 6_250_000))
        await user.press("g", "H")
        await user.sees("▸ matmul_kernel  2.00 ms from 1 s · in forward")
        assert view.spans[-1][0] == FIRST_NS
        await user.press(*"-----")
        await user.sees("200 ms in view")


async def test_jumps_to_bars_and_gaps_in_view_and_beyond(timeline):
    async with timeline(ExplainedView().end(), *"++++++", "g") as user:
        for key, readout in [
            ("]", "transpose_scale  1.30 ms from 1.002 s"),
            ("]", "softmax  400 µs"),
            ("[", "transpose_scale  1.30 ms from 1.002 s"),
            ("}", "idle  2.40 ms from 1.0076 s"),
            ("}", "idle  2.40 ms from 1.0176 s"),
            ("{", "idle  2.40 ms from 1.0076 s"),
        ]:
            await user.press(key)
            await user.sees(f"▸ {readout}")
            await user.waits_for_data()
        await user.press("{")
        await user.sees("Nothing further in that direction.")


@pytest.mark.parametrize(("direction", "name"), [(1, "first"), (-1, "last")])
def test_seeking_from_afar_finds_the_nearest_launch_not_the_longest(direction, name):
    view, at = ExplainedView(), FIRST_NS + 100 * MS
    launches = [("first", at, at + 1000), ("long", at + 2000, at + 90_000), ("last", at + 91_000, at + 92_000)]
    view.lanes = {("s", "stream"): launches}
    origin_ns = EXTENT_NS[direction < 0]
    sight = read_viewport(
        view, Viewport(Query(), 60, (origin_ns, origin_ns + 10_000), seek=Seek("s", origin_ns, direction))
    )
    assert sight.found.name == name
    assert sight.timeline.start_ns < sight.found.start_ns < sight.timeline.end_ns
    assert len(view.spans) < 15


async def test_jumps_out_of_a_span_in_which_nothing_ran(timeline):
    async with timeline(ExplainedView().end(), *"++++") as user:
        await user.click("2.40 ms ░")
        await user.press("k", "k", *"+++++")
        await user.stops_seeing("stream 21")
        await user.waits_for_data()
        await user.press("]")
        await user.sees("▸ matmul_kernel  2.00 ms")


async def test_many_launches_in_a_column_are_not_taken_for_one(timeline):
    async with timeline(ExplainedView().end(), "g") as user:
        await user.sees("▸ 2 launches fill 100% here, mostly matmul_kernel")


async def test_the_table_follows_the_cursor_and_enter_opens_the_kernel(timeline):
    async with timeline(ExplainedView().end(), *"++++", "g") as user:
        await user.press("]")
        await user.sees_cursor_on("transpose_scale")
        await user.press("enter")
        await user.sees("x_ptr uses 12%")
        await user.press("escape", "j")
        await user.sees("▸stream 21", "▸ nothing in this lane")


async def test_a_marked_window_filters_every_pane(timeline):
    view = ExplainedView().end()
    async with timeline(view, "m", *"l" * 12) as user:
        await user.sees("marked")
        await user.press("w")
        await user.sees("report --from 1.098 --to 1.139", "41.0 ms in view")
        await user.press("escape")
        await user.sees("in the window", "Long idle gaps")
        assert view.queries[-1] == view.analysis_queries[-1] == Query(window_ns=(1098 * MS, 1139 * MS))


async def test_the_wheel_zooms_at_the_pointer_and_a_click_points(timeline):
    view = ExplainedView().end()
    async with timeline(view, *"++++") as user:
        await user.click("░ 2.40")
        await user.sees("▸idle", "▸ idle  2.40 ms")
        pane, (start_ns, _) = user.app.screen.query_one(TimelinePane), view.spans[-1]
        pane.post_message(MouseScrollUp(pane, 13, 5, 0, 0, 0, False, False, False))
        await user.sees("8.33 ms in view")
        assert abs(view.spans[-1][0] - start_ns) < 100_000


async def test_follows_a_live_run_until_the_cursor_moves(timeline):
    view = ExplainedView()
    async with timeline(view, *"++") as user:
        view.extent_ns = FIRST_NS, 2000 * MS
        await user.until(lambda: (1950 * MS, 2000 * MS) in view.spans)
        await user.sees("following", "1.96 s")
        await user.press("h")
        await user.sees("G follow")
        view.extent_ns = FIRST_NS, 3000 * MS
        await user.waits_for_polls(view, 4)
        assert view.spans[-1] == (1950 * MS, 2000 * MS)
        await user.press("G")
        await user.sees("2.96 s")
        await user.press("escape")
        await user.waits_for_polls(view)
        reads = len(view.spans)
        await user.waits_for_polls(view, 4)
        assert len(view.spans) == reads


async def test_a_following_timeline_that_rests_says_so_and_reads_when_asked(timeline, monkeypatch):
    monkeypatch.setattr("mage_tui.ui.session.background_read.REST_PER_READ", 10**9)
    monkeypatch.setattr("mage_tui.ui.timeline.timeline_pane._STALE_S", 0)
    view = ExplainedView()
    async with timeline(view) as user:
        await user.sees("s ago  G read now")
        reads = len(view.spans)
        await user.press("G")
        await user.until(lambda: len(view.spans) > reads)


async def test_a_slow_read_keeps_the_old_ruler_but_never_another_querys_bars(timeline):
    view, release = ExplainedView().end(), threading.Event()
    async with timeline(view) as user:
        read = view.timeline
        view.timeline = lambda *arguments: (release.wait(), read(*arguments))[-1]
        try:
            await user.press("+")
            await user.sees("reading… · 200 ms in view")
            await user.press("w")
            await user.sees("Reading the launches")
            assert "stream 7" not in user.screen
        finally:
            release.set()
        await user.sees("stream 7")


async def test_an_empty_or_failed_timeline_takes_every_key(start):
    keys = [*"+-][}{m0lhLHgGjk", "enter", "escape"]
    async with start(FakeView().end()) as user:
        await user.press("T")
        await user.sees("Nothing was launched")
        await user.press(*keys)
        assert user.app.is_running
    async with start(ExplainedView().end(), query=Query(range="nope")) as user:
        await user.press("T")
        await user.sees("No timeline")
        await user.press(*keys)
        await user.sees("1 kernels")
