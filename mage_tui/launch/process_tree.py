"""Ends a supervised program together with every process that it started."""

import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mage_tui.agent.install import SOCKET_VARIABLE
from mage_tui.launch.recording import Recording
from mage_tui.launch.supervised import SupervisedProgram
from mage_tui.system.pids import KnownProcess

LAST_GRACE_S = 5.0


class ProcessTree:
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
