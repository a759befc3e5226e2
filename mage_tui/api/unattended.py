"""Records a program that nobody watches, and can end it with all that it started."""

import math
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mage_tui.api.run import Run
from mage_tui.errors import MageError
from mage_tui.launch.process_tree import ProcessTree
from mage_tui.launch.recording import Recording

GRACE_S = 30.0
RECORDER_WAIT_S = 120.0


@dataclass(frozen=True)
class Ending:
    session: Path
    last_signal: signal.Signals | None = None
    """The harshest that we sent. None if the program ended by itself."""
    problem: str | None = None
    """Why the recording may be incomplete."""


def run_unattended(
    run: Run,
    *,
    stop_after_s: float | None = None,
    grace_s: float = GRACE_S,
    cancelled: Callable[[], bool] = lambda: False,
    progress: Callable[[str], None] = lambda _: None,
) -> Ending:
    """The program has no input, and its output goes into the session, which is kept however it ends.

    Once `cancelled` or out of time it gets SIGINT, and `grace_s` to save its work. SIGTERM and SIGKILL follow.
    """
    recording, program = run.recording, run.under_supervisor(has_input=False)
    tree, deadline = ProcessTree(program, recording), time.monotonic() + (stop_after_s or math.inf)
    progress(f"running as session {recording.session.id}")
    last_signal, problem = None, None
    while program.returncode() is None:
        if cancelled() or time.monotonic() > deadline:
            progress("stopping the program")
            last_signal = tree.end(grace_s)
            break
    progress("finishing the session")
    if recording.tool is not None:
        _await_report(recording, cancelled, progress)
    try:
        recording.wait(RECORDER_WAIT_S)
    except MageError as error:
        if not recording.has_session():
            raise
        problem = str(error)
    return Ending(recording.readable, last_signal, problem)


def _await_report(recording: Recording, cancelled: Callable[[], bool], progress: Callable[[str], None]) -> None:
    """Reading another profiler's report may take longer than a recorder is otherwise given."""
    recording.let_go()
    while not cancelled() and (doing := recording.progress()) is not None:
        progress(doing or "finishing the session")
        time.sleep(0.1)
