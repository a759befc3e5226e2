import signal

import pytest
from ui.fakes import FakeView

from mage_tui.errors import MageError

QUESTION = "The program is still running."


@pytest.mark.parametrize("view", [FakeView().end(), FakeView(controllable=False)], ids=["ended", "out of reach"])
async def test_leaves_without_asking(start, view):
    async with start(view, owns_run=True) as user:
        await user.press("q")
        await user.sees_app_end()
    assert view.signals == []


async def test_cancel_stays_and_detach_leaves_the_program_alone(start):
    view = FakeView()
    async with start(view) as user:
        await user.press("q")
        await user.sees(QUESTION)
        await user.press("escape")
        await user.stops_seeing(QUESTION)
        await user.press("q")
        await user.sees(QUESTION)
        await user.press("d")
        await user.sees_app_end()
    assert view.signals == []


async def test_stop_escalates_only_when_asked_and_leaves_at_the_end(start):
    view = FakeView()
    async with start(view, owns_run=True) as user:
        await user.press("p", "q")
        await user.sees(QUESTION)
        await user.press("K", "t", "s", "s", "K", "ctrl+c")
        await user.sees("Stopping: sent SIGINT")
        await user.waits_for_polls(view, 5)
        assert view.signals == [signal.SIGINT]
        await user.press("t")
        await user.until(lambda: len(view.signals) == 2)
        await user.press("K")
        await user.until(lambda: len(view.signals) == 3)
        assert view.signals == [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]
        assert user.app.return_code is None
        view.end("killed", 137)
        await user.sees_app_end()


async def test_a_signal_that_cannot_be_sent_is_reported(start):
    def refuse(number):
        raise MageError("The supervisor does not answer.")

    view = FakeView()
    view.send_signal = refuse
    async with start(view) as user:
        await user.press("q")
        await user.sees(QUESTION)
        await user.press("s")
        await user.sees("The supervisor does not answer.", QUESTION)


@pytest.mark.parametrize(
    ("way_there", "landmark", "key"),
    [
        ("h", "baseline", "q"),
        ("enter", "durations", "ctrl+q"),
        ("slash", "esc clear", "ctrl+c"),
        ("question_mark", "Details of the kernel", "ctrl+c"),
        ("colon", "Type a command", "ctrl+c"),
    ],
)
async def test_an_owned_run_is_asked_about_from_anywhere(start, way_there, landmark, key):
    view = FakeView()
    async with start(view, owns_run=True) as user:
        await user.press(way_there)
        await user.sees(landmark)
        await user.press(key)
        await user.sees(QUESTION)
        await user.press("s")
        await user.until(lambda: view.signals == [signal.SIGINT])
        view.end("killed", 130)
        await user.sees_app_end()


async def test_a_run_that_was_only_watched_is_left_from_the_history(start):
    async with start(FakeView()) as user:
        await user.press("h", "q")
        await user.sees_app_end()
