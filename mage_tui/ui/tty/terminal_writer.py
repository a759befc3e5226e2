"""Writing to a terminal that may stall or go away."""

import os
import select
import termios
import time
from contextlib import suppress


def _open_apart(descriptor: int) -> int:
    """Not a duplicate: that would make the terminal non-blocking for the shell too."""
    flags = os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY
    try:
        name = os.ttyname(descriptor)
        try:
            return os.open(name, flags)
        except PermissionError:
            # After `su`, the terminal is another user's.
            return os.open("/dev/tty", flags)
    except OSError:
        return os.dup(descriptor)


class TerminalWriter:
    def __init__(self, descriptor: int) -> None:
        self.unsent = b""
        self._descriptor = _open_apart(descriptor)
        self._is_terminal = os.isatty(self._descriptor)
        self._failed = False

    @property
    def is_gone(self) -> bool:
        return self._failed or (self._is_terminal and not os.isatty(self._descriptor))

    def send(self, data: bytes = b"") -> bool:
        """Returns at once, with whether all that was ever given has been sent."""
        self.unsent += data
        try:
            while self.unsent:
                self.unsent = self.unsent[os.write(self._descriptor, self.unsent) :]
        except BlockingIOError:
            return False
        except OSError:
            self.unsent, self._failed = b"", True
        return True

    def drain(self, patience_s: float = float("inf")) -> bool:
        deadline = time.monotonic() + patience_s
        while not self.send():
            if time.monotonic() > deadline:
                return False
            select.select([], [self._descriptor], [], 0.05)
        return True

    def discard(self) -> None:
        """Also what the system still holds for the terminal, which makes room there."""
        self.unsent = b""
        with suppress(termios.error):
            termios.tcflush(self._descriptor, termios.TCOFLUSH)

    def close(self) -> None:
        os.close(self._descriptor)
