"""Starts the recorder's process, which may load its modules before there is anything to record."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from mage_tui.agent.install import SOCKET_VARIABLE
from mage_tui.system import descriptors, folders
from mage_tui.system.helper_process import helper_command

_started_ahead: list["RecorderProcess"] = []


class RecorderProcess:
    """It waits for `hand_over`, and ends if this process does first."""

    def __init__(self) -> None:
        self._line, theirs = socket.socketpair()
        self.listener_number = theirs.fileno()
        """The number that the listening socket will have in the recorder."""
        environment = {key: value for key, value in os.environ.items() if key != SOCKET_VARIABLE}
        # It inherits the mask, so no signal meant for the job can catch it while it starts.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self.process = subprocess.Popen(
                helper_command("mage_tui.recorder.main", line=theirs.fileno()),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                cwd="/",
                env=environment | folders.home_variable() | {"OPENBLAS_NUM_THREADS": "1"},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        except OSError:
            self._line.close()
            raise
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    @classmethod
    def take(cls) -> "RecorderProcess":
        """The one that was started ahead, or a new one."""
        return _started_ahead.pop() if _started_ahead else cls()

    def hand_over(self, log: int, listener: int, locks: Sequence[int]) -> None:
        """The locks are held from here on, for as long as it lives. If it has died, its owner finds out later."""
        with self._line, suppress(ConnectionError):
            descriptors.send(self._line, log, listener, *locks)

    def dismiss(self) -> None:
        self._line.close()
        with self.process:
            self.process.kill()


@contextmanager
def recorder_started_ahead() -> Iterator[None]:
    """The next recording gets a recorder that has been loading meanwhile. Without one, it is ended again."""
    if sys.platform == "linux":
        # The recording tries again, and says what is wrong.
        with suppress(OSError):
            _started_ahead.append(RecorderProcess())
    try:
        yield
    finally:
        while _started_ahead:
            _started_ahead.pop().dismiss()
