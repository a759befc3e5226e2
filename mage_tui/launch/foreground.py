"""Runs a program as `time` would: on our descriptors and in our process group.

A signal sent to the group, or to every process of a job, reaches the program by itself; one sent to our pid alone
must be passed on. A witness in the group, which blocks everything, shows which kind it was. One sent to just us and
the program passes the witness by, so a Python program also notes the signals that it handles.
"""

import os
import re
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from mage_tui.agent.handled_signals import FORWARDER_VARIABLE, NOTED, note_path
from mage_tui.errors import MageError
from mage_tui.launch.program import Program
from mage_tui.launch.recording import Recording
from mage_tui.system.inheritance import ignored_signals

_ENDING = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "XCPU", "VTALRM", "PROF")
_REAL_TIME = range(signal.SIGRTMIN, signal.SIGRTMAX + 1) if hasattr(signal, "SIGRTMIN") else ()
PASSED_ON = frozenset({*(signal.Signals[f"SIG{name}"] for name in _ENDING), *_REAL_TIME})
SPREAD_S = 0.1
"""How long a sender may take to get round all the processes of a job."""
LEAD_S = 0.25
"""How long before we wake the program may have had the same signal."""
LONGEST_LABEL = 4096
FROM_TERMINAL = 0x80
"""The si_code of a signal from the kernel: Ctrl-C, or a hang-up."""


class _Witness:
    """`cat` on a pipe: it never wakes, and ends when we do.

    Its command line has the program's words and none of ours, so `pkill -f` finds it when it finds the program.
    """

    def __init__(self, words: Sequence[str]) -> None:
        argv = ["cat", "-", f"/dev/null/signals to: {' '.join(words)}"[:LONGEST_LABEL]]
        reading, self._pipe = os.pipe()
        cat = shutil.which("cat") or shutil.which("cat", path=os.defpath)
        quiet = [(os.POSIX_SPAWN_DUP2, reading, descriptor) for descriptor in (0, 1, 2)]
        try:
            self._pid = os.posix_spawn(cat, argv, {}, file_actions=quiet, setsigmask=PASSED_ON) if cat else None
        except OSError:
            self._pid = None
        os.close(reading)

    def was_killed(self) -> bool:
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return self._pid is not None and os.waitid(os.P_PID, self._pid, flags) is not None

    def dismiss(self) -> set[int]:
        """Returns the signals that it was sent."""
        pending = 0
        if self._pid is not None:
            try:
                found = re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{self._pid}/status").read_text())
            except OSError:
                found = None
            pending = int(found[1], 16) if found else 0
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        os.close(self._pipe)
        return {number for number in PASSED_ON if pending >> (number - 1) & 1}


class _Notes:
    """When the program last handled each signal, as its agent notes it."""

    def __init__(self, folder: Path) -> None:
        self._paths = {number: Path(note_path(str(folder), number)) for number in NOTED}
        self._counted_until = dict.fromkeys(NOTED, 0.0)
        with suppress(OSError):
            for path in self._paths.values():
                path.touch(0o600)
                os.utime(path, (0, 0))

    def take(self, number: int, since: float) -> bool:
        """Whether it has handled that signal since that time. A note counts once."""
        with suppress(OSError, KeyError):
            handled_at = self._paths[number].stat().st_mtime
            if handled_at > max(since, self._counted_until[number]):
                self._counted_until[number] = handled_at
                return True
        return False

    def expect(self, number: int) -> None:
        """The note of a signal that we pass on says nothing of the next one."""
        self._counted_until[number] = time.time() + SPREAD_S


def run_in_foreground(
    program: Program,
    environment: dict[str, str],
    recording: Recording,
    words: Sequence[str],
    meanwhile: Callable[[], None] | None = None,
) -> int:
    """Returns the return code, negative for a signal. Needs a process with no other threads, and leaves the
    signals blocked, so that a late one cannot cut the summary short. `words` is the user's command.

    `meanwhile` runs beside the program, on a thread that has those signals blocked too, and is waited for.
    """
    ignored, notes = ignored_signals(), _Notes(recording.folder.path)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    original_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*PASSED_ON, signal.SIGCHLD})

    def in_child() -> None:
        for number in ignored:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, original_mask)

    # Before the program, which `pgrep --newest` must find.
    witness, witnessed = _Witness(words), set[int]()
    try:
        child = subprocess.Popen(
            program.argv,
            executable=program.executable,
            env=environment | {FORWARDER_VARIABLE: f"{os.getpid()}:{recording.folder.path}"},
            close_fds=False,
            preexec_fn=in_child,
        )
    except OSError as error:
        witness.dismiss()
        recording.discard()
        raise MageError(f"Cannot start {program.argv[0]}: {error.strerror}.") from error
    # These may have come before there was a program to reach.
    for number in signal.sigpending() & PASSED_ON:
        child.send_signal(number)
        witnessed.add(number)
    recording.program_started(child.pid)
    recording.allow_stopping(child.pid)
    beside = threading.Thread(target=meanwhile)
    # At a limit on processes there may be no thread to be had.
    with suppress(RuntimeError):
        beside.start()
    while child.poll() is None:
        first = signal.sigwaitinfo({*PASSED_ON, signal.SIGCHLD})
        if first.si_signo == signal.SIGCHLD:
            if witness.was_killed():
                witness.dismiss()
                witness = _Witness(words)
            continue
        since = time.time() - LEAD_S
        time.sleep(SPREAD_S)
        received = [first, *iter(lambda: signal.sigtimedwait(PASSED_ON, 0), None)]
        witness, previous = _Witness(words), witness
        witnessed |= previous.dismiss()
        handled = {each.si_signo for each in received if notes.take(each.si_signo, since)}
        for number in {each.si_signo for each in received if not _reached_the_group(each)} - witnessed - handled:
            notes.expect(number)
            child.send_signal(number)
        if any(each.si_signo == signal.SIGTERM for each in received):
            recording.hurry()
        witnessed &= signal.sigpending()
    witness.dismiss()
    recording.program_ended(child.returncode)
    if beside.is_alive():
        beside.join()
    return child.returncode


def _reached_the_group(received: "signal.struct_siginfo") -> bool:
    """A hang-up goes to a session's leader alone."""
    return received.si_code == FROM_TERMINAL and received.si_signo in (signal.SIGINT, signal.SIGQUIT)
