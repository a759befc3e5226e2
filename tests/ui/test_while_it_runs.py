"""Launches that do not end, saving a window, and one process at a time."""

import re
from dataclasses import replace

import pytest
from driving import wait_for
from terminal import Terminal
from ui.explained import ExplainedView
from ui.fakes import SESSION, FakeView

from mage_tui.records import Argument, Unfinished
from mage_tui.snapshot import Bar, Lane, Process, Query, Timeline
from mage_tui.ui.timeline.lanes import ranges_at

ARGUMENTS = (Argument("x_ptr", "bf16", (4096, 512)), Argument("n", "i32", value="77"))
WAITING = (
    Unfinished("spin_lock", 4100, 71 * 10**9, 7, (32, 4, 1), ARGUMENTS),
    Unfinished("next_in_line", 4100, 72 * 10**9, 7, behind=40),
    Unfinished("ncclAllReduce", 4100, 80 * 10**9, 21),
)
PROCESSES = (Process(4100, 0, 900, 10**9), Process(4101, 1, 100, 2 * 10**9), Process(4102, 1, 5, 10**6))


async def test_launches_in_flight_are_named_while_they_last(start):
    view = FakeView(unfinished=WAITING)
    async with start(view, size=(140, 40)) as user:
        await user.sees("in flight  43 launches on 2 streams", "ncclAllReduce  for 0:03 · stream 21")
        await user.sees("spin_lock  for 0:12 · grid 32×4 · bf16[4096×512] · stream 7 · 41 behind it")
        assert "next_in_line" not in user.screen
        assert "suspect" not in user.screen
        await user.press("n")
        await user.sees(
            "x_ptr=bf16[4096×512]  n=77", "next_in_line  for 0:11 · stream 7 · queued", "and 40 more behind it"
        )
        view.change(session=replace(SESSION, elapsed_ns=200 * 10**9))
        await user.sees("next_in_line  for 2:08")
        view.change(unfinished=())
        await user.stops_seeing("in flight")


@pytest.mark.parametrize(("status", "words"), [("failed", "suspect the first"), ("lost", "recording was cut off")])
async def test_launches_that_never_ended_are_suspects_and_stay_text(start, status, words):
    odd = "f[/]\x1b[2J"
    first = replace(WAITING[0], name=odd, arguments=(Argument(odd, odd, (1,)),))
    async with start(FakeView(rows=(), unfinished=(first, WAITING[1])).end(status, 1), size=(100, 24)) as user:
        await user.sees(words, r"f[/]\x1b[2J  waited 0:12", "No kernel is counted")
        await user.press("n")
        await user.sees(r"f[/]\x1b[2J=f[/]\x1b[2J[1]")
        assert "\x1b" not in user.screen


async def test_a_key_saves_what_is_counted_or_the_last_seconds(start):
    view = ExplainedView()
    async with start(view) as user:
        await user.press("C")
        await user.sees("Saved the last 5 s", "mage-tui open saved1")
        await user.press("R")
        await user.sees("backward")
        await user.press("enter", "C")
        await user.sees("mage-tui open saved2")
        await user.press("x", "T")
        await user.waits_for_data()
        await user.press("m", "h", "h", "C")
        await user.sees("mage-tui open saved3")
        assert view.captures[:2] == [Query(recent_s=5), Query(range="forward")]
        assert 0 < view.captures[2].window_ns[1] - view.captures[2].window_ns[0] < 20 * 10**6
        view.error = "The disk is [full]."
        await user.press("C")
        await user.sees("Nothing was saved")
        view.error = None
        view.end()
        await user.press("escape", "escape")
        await user.sees("finished")
        await user.press("C")
        await user.sees("The whole run is saved already")


async def test_one_process_is_picked_and_cleared(start):
    view = FakeView()
    async with start(view, size=(100, 30)) as user:
        await user.press("P")
        await user.sees("No process has launched anything")
        view.launchers = PROCESSES
        await user.press("enter", "escape")
        for keys, flags, pid in (("j", "--rank 0", 4100), ("jj", "--pid 4102", 4102)):
            await user.press("P")
            await user.reads("1,005 3.00 s", "rank 1 pid 4101 100 2.00 s")
            await user.press(*keys, "enter")
            await user.sees(f"report {flags}  x clear", "one process")
            assert view.queries[-1] == Query(pid=pid)
        await user.press("x")
        await user.stops_seeing("one process")
        assert view.queries[-1] == Query()


def test_a_real_run_goes_on_after_a_rank_of_it_is_saved(standin):
    script = """
        import os, time
        os.environ["RANK"] = str(rank := int(os.fork() == 0))
        from standin import cuda
        cuda.init()
        while not os.path.exists("enough"):
            cuda.launch(f"work_of_{rank}", 900_000)
            time.sleep(0.01)
    """
    try:
        with Terminal(standin, "run", standin.write("train.py", script), forked=True) as terminal:
            terminal.expect("work_of_0", "work_of_1")
            terminal.type("P")
            terminal.expect("all together")
            terminal.type("G\r")
            wait_for(lambda: "work_of_0" not in terminal.text() and "one process" in terminal.text(), terminal.text)
            terminal.type("C")
            terminal.expect("mage-tui open ", "running")
            saved = standin.report(re.search(r"mage-tui open ([\w-]+)", terminal.text())[1])
    finally:
        standin.write("enough", "")
    assert [kernel["name"] for kernel in saved["kernels"]] == ["work_of_1"]


def test_the_screen_of_a_real_run_names_a_kernel_that_hangs(standin):
    script = """
        import os, time
        from standin import cuda
        cuda.init()
        cuda.cupti.standin_hold(1)
        cuda.launch("endless", 5000)
        while not os.path.exists("enough"):
            time.sleep(0.05)
    """
    with Terminal(standin, "run", standin.write("hang.py", script), forked=True) as terminal:
        try:
            terminal.expect("in flight", "endless  for 0:0")
        finally:
            standin.write("enough", "")
        terminal.expect("finished")


def test_the_cursor_is_in_one_range_near_many_and_apart_from_the_host():
    def lane(name, start_ns, end_ns, count=1, what="ranges", on_host=False):
        return Lane(name, what, (Bar(start_ns // 100, (end_ns - 1) // 100, name, start_ns, end_ns, count),), on_host)

    def words(*lanes):
        line = ranges_at(Timeline(0, 1000, (0, 1000), lanes), 10, 5, lanes[-1])
        return "".join(text for text, _ in line)

    ranges = lane("batch", 0, 1000), lane("score", 400, 800)
    host = lane("batch", 300, 900, on_host=True), lane("upload", 500, 700, on_host=True)
    kernel, many = lane("matmul", 450, 750, what="stream"), lane("matmul", 0, 1000, 500, what="stream")
    assert words(*ranges, *host, kernel) == " · in batch / score · host in batch / upload"
    assert words(lane("epoch", 0, 1000), lane("batch", 0, 1000, 90), many) == " · in epoch, near batch"
    assert words(lane("brief", 510, 520), many) == " · near brief"
    assert words(*ranges) == " · in batch"
