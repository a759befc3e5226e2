"""Records a program that nobody watches, and can end it with all that it started."""

import math
import os
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mage_tui.agent.install import SOCKET_VARIABLE
from mage_tui.api.run import Run
from mage_tui.errors import MageError
from mage_tui.launch.recording import Recording
from mage_tui.launch.supervised import SupervisedProgram
from mage_tui.system.pids import KnownProcess

GRACE_S = 30.0
LAST_GRACE_S = 5.0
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
    offspring, deadline = _Offspring(program, recording), time.monotonic() + (stop_after_s or math.inf)
    progress(f"running as session {recording.session.id}")
    last_signal, problem = None, None
    while program.returncode() is None:
        if cancelled() or time.monotonic() > deadline:
            progress("stopping the program")
            last_signal = offspring.end(grace_s)
            break
    progress("finishing the session")
    if recording.nsight is not None:
        _await_report(recording, cancelled, progress)
    try:
        recording.wait(RECORDER_WAIT_S)
    except MageError as error:
        if not recording.has_session():
            raise
        problem = str(error)
    return Ending(recording.readable, last_signal, problem)


def _await_report(recording: Recording, cancelled: Callable[[], bool], progress: Callable[[str], None]) -> None:
    """Reading a Nsight tool's report may take longer than a recorder is otherwise given."""
    recording.let_go()
    while not cancelled() and (doing := recording.progress()) is not None:
        progress(doing or "finishing the session")
        time.sleep(0.1)


class _Offspring:
    def __init__(self, program: SupervisedProgram, recording: Recording) -> None:
        self._program, self._supervisor_group = KnownProcess.of(program.pid), program.supervisor_group
        self._leader = KnownProcess.of(program.supervisor_group)
        self._mark = os.fsencode(f"{SOCKET_VARIABLE}={recording.folder.socket}")
        self._known = {self._program}

    def end(self, grace_s: float) -> signal.Signals | None:
        # Before any signal, since a parent's end cuts the line to its children.
        self._living()
        group = [each for each in self._program.family(whole=False) if not each.ignores(signal.SIGINT)]
        last = signal.SIGINT if _signal_and_wait(group, signal.SIGINT, grace_s) else None
        for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
            # What SIGINT never reached has had no time yet to save its work.
            is_first_notice = number == signal.SIGTERM and not any(each.is_alive() for each in group)
            if _signal_and_wait(self._living(), number, grace_s if is_first_notice else min(grace_s, LAST_GRACE_S)):
                last = number
        return last

    def _living(self) -> list[KnownProcess]:
        pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
        self._known |= {KnownProcess.of(pid) for pid in pids if self._is_ours(pid)}
        self._known |= {member for each in self._known for member in each.family(whole=True)}
        return [each for each in self._known if each.is_alive()]

    def _is_ours(self, pid: int) -> bool:
        """An orphan is still on the supervisor's terminal, or still has this run's socket in its environment."""
        with suppress(OSError):
            if os.getsid(pid) == self._supervisor_group and self._leader.is_alive():
                return os.getpgid(pid) != self._supervisor_group
            return self._mark in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
        return False


def _signal_and_wait(processes: Iterable[KnownProcess], number: int, limit_s: float) -> bool:
    """Whether there was any to signal."""
    reached = []
    for each in processes:
        # One that has become another user's is beyond us.
        with suppress(PermissionError):
            each.send(number)
            if each.is_stopped():
                each.send(signal.SIGCONT)
            reached.append(each)
    deadline = time.monotonic() + limit_s
    while any(each.is_alive() for each in reached) and time.monotonic() < deadline:
        time.sleep(0.02)
    return bool(reached)
