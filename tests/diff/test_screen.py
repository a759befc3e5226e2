"""The diff screen and the rerun key, on real session files."""

import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from diff.runs import SOFTMAX, library, loop, save, training, triton
from terminal import Terminal
from ui.user import User

from mage_tui.api.comparer import SessionComparer
from mage_tui.api.history import SessionHistory
from mage_tui.api.sessions import open_session
from mage_tui.records import Provenance
from mage_tui.ui.app import MageApp

MATMUL = library("matmul")
WAITING = """
    import os, time
    from standin import cuda

    cuda.init()
    for _ in range(20):
        cuda.launch("matmul", 50_000, (128, 1, 1))
    while not os.path.exists("end"):
        time.sleep(0.02)
"""


@pytest.fixture
def history(standin, monkeypatch):
    for name, value in (standin.environment | {"MAGE_TUI_ASCII": "0"}).items():
        monkeypatch.setenv(name, value)
    return Path(standin.environment["MAGE_TUI_HOME"]) / "sessions"


@pytest.fixture
def pair(history):
    edited = triton("softmax", source=SOFTMAX.replace("tl.exp(", "tl.exp2("), registers=64)
    save(history / "1.mage", loop(20, (triton("softmax", source=SOFTMAX), 100), (MATMUL, 90), (library("[b]add"), 10)))
    save(history / "2.mage", loop(30, (edited, 60), (MATMUL, 90)), started_at=2000)


@asynccontextmanager
async def looking_at(name, size=(80, 24)):
    session = name and open_session(name)
    options = {"theme_folder": Path("no themes"), "poll_interval_s": 0.05, "comparer": SessionComparer()}
    async with MageApp(SessionHistory(), session, **options).run_test(size=size, notifications=True) as pilot:
        user = User(pilot)
        await user.waits_for_data()
        yield user
    if session:
        session.close()


async def test_d_compares_with_the_previous_run_and_shows_the_source(pair):
    async with looking_at("2") as user:
        await user.press("d")
        await user.sees("Faster: GPU time for the same work 4.00 ms → 3.00 ms, -25.0%", "registers  32 → 64")
        assert user.order_of("▸softmax", "[b]add", "matmul") == ["▸softmax", "[b]add", "matmul"]
        await user.press("enter")
        await user.sees("13 -     weights = tl.exp(", "13 +     weights = tl.exp2(")
        await user.press("escape", "slash", *"gone", "enter")
        await user.sees("Only the old run has it.")
        assert "softmax" not in user.screen
        await user.press("escape", "escape")
        await user.stops_seeing("Faster")


async def test_b_changes_between_step_time_and_gpu_time(history):
    save(history / "1.mage", training(gpu_ms=10))
    save(history / "2.mage", training(gpu_ms=8, host_ms=6), started_at=2000)
    async with looking_at("2") as user:
        await user.press("d")
        await user.sees("▲ Slower: step time 10.0 ms → 14.0 ms", "GPU time per step 10.0 ms → 8.00 ms")
        await user.press("b")
        await user.sees("▼ Faster: GPU time per step 10.0 ms → 8.00 ms", "Step time 10.0 ms → 14.0 ms")


async def test_the_zoomed_source_names_its_kernel_and_breaks_between_words(history):
    longer = SOFTMAX.replace("tl.sum(weights, 0))", "tl.sum(weights, 0), mask=offsets < 1024)")
    save(history / "1.mage", loop(20, (triton("row_norm", source=SOFTMAX), 100)))
    save(history / "2.mage", loop(20, (triton("row_norm", source=longer), 60)), started_at=2000)
    async with looking_at("2") as user:
        await user.press("d")
        await user.sees("Faster")
        await user.press("enter")
        await user.sees("a all lines · row_norm", "mask=offsets < 1024)")
        assert user.place_of("mask=")[0] == user.place_of("tl.store")[0] + 4


async def test_two_marked_sessions_are_compared_older_first(pair):
    async with looking_at(None, (160, 44)) as user:
        await user.sees("python train.py")
        await user.press("slash", *"train.py", "enter", "space", "down", "d")
        await user.sees("Faster", "tl.exp2(", "1 faster · 1 noise · 1 gone")


async def test_without_a_previous_run_or_a_command_it_says_why(pair):
    async with looking_at("1", (160, 44)) as user:
        await user.press("d")
        await user.sees("no earlier run")
        await user.press("ctrl+r")
        await user.sees("does not keep its command")


async def test_times_of_unlike_clocks_are_not_shown(history):
    save(history / "1.mage", loop(5, (library("matmul", clock="ncu"), 123)))
    save(history / "2.mage", loop(7, (MATMUL, 90)), started_at=2000)
    async with looking_at(None) as user:
        await user.sees("python train.py")
        await user.press("slash", *"train.py", "enter", "space", "down", "d")
        await user.sees("No times can be compared.", "timed by ncu", "5 → 7")
        assert "µs" not in user.screen


async def test_the_rerun_asks_first_opens_live_and_is_compared_at_its_end(history, standin):
    provenance = Provenance((sys.executable, standin.write("train.py", WAITING)), str(standin.folder))
    save(history / "1.mage", loop(20, (MATMUL, 100)), provenance=provenance)
    try:
        async with looking_at("1", (120, 30)) as user:
            await user.press("ctrl+r")
            await user.sees("Run this again", f"{sys.executable} train.py")
            await user.press("escape")
            await user.stops_seeing("Run this again")
            assert len(standin.sessions()) == 1

            await user.press("ctrl+r")
            await user.sees("Run this again")
            await user.press("y")
            await user.sees("● running")
            await user.press("escape", "ctrl+r")
            await user.sees("● running", "still in progress")
            await user.press("q")
            await user.sees("The program is still running.")
            await user.press("escape")
            (standin.folder / "end").touch()
            await user.sees("Faster: GPU time for the same work 2.00 ms → 1.00 ms")

            screens = len(user.app.screen_stack)
            await user.press("ctrl+r")
            await user.sees("Run this again")
            await user.press("y")
            await user.sees("Within noise: GPU time for the same work 1.00 ms → 1.00 ms")
            assert len(user.app.screen_stack) == screens
    finally:
        (standin.folder / "end").touch()


def test_the_command_opens_the_screen(standin, pair):
    with Terminal(standin, "diff", "--tui", forked=True) as terminal:
        terminal.expect("Faster", "tl.exp2(")
        terminal.type("q")
        assert terminal.finish()[0] == 0
