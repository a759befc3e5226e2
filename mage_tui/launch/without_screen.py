"""Attends to a program under a supervisor while the screen is not up: before it is, or because it cannot be."""

import os
import select
import signal
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from mage_tui.launch.control import tell_supervisor
from mage_tui.launch.foreground import FROM_TERMINAL
from mage_tui.launch.supervised import SupervisedProgram
from mage_tui.store.live.live_folder import LiveFolder

POLL_S = 0.05
MOST_TYPED_BYTES = 300
"""A write to the supervisor's pipe is whole only up to 4,096 bytes."""


class CtrlC:
    """Passes Ctrl-C on, which must not leave the program running unseen.

    Any other SIGINT ends only us, as SIGTERM does, since its sender may have sent it to the program too.
    """

    def __init__(self, folder: LiveFolder) -> None:
        self._folder = folder
        self._usual = signal.getsignal(signal.SIGINT)

    def __enter__(self) -> Self:
        if self._usual != signal.SIG_IGN:
            signal.signal(signal.SIGINT, lambda *_: self._take(is_typed=_terminal_sends_signals()))
        return self

    def __exit__(self, *_: object) -> None:
        signal.signal(signal.SIGINT, self._usual)

    @contextmanager
    def polled(self) -> Iterator[None]:
        """Holds SIGINT for `poll`, which learns its sender. A handler can only go by the terminal's mode."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [] if self._usual == signal.SIG_IGN else [signal.SIGINT])
        try:
            yield
        finally:
            self.poll()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def poll(self) -> None:
        if received := signal.sigtimedwait([signal.SIGINT], 0):
            self._take(is_typed=received.si_code == FROM_TERMINAL)

    def _take(self, *, is_typed: bool) -> None:
        if not is_typed:
            raise KeyboardInterrupt
        tell_supervisor(self._folder, signal=signal.SIGINT)


def _terminal_sends_signals() -> bool:
    with suppress(termios.error):
        return bool(termios.tcgetattr(0)[tty.LFLAG] & termios.ISIG)
    return False


def follow(program: SupervisedProgram, folder: LiveFolder, ctrl_c: CtrlC) -> int:
    """Shows its output and passes typed lines on, to its end. Returns its return code."""
    shown = 0
    with ctrl_c.polled():
        while True:
            returncode = program.returncode(POLL_S)
            with suppress(OSError), open(1, "wb", closefd=False) as terminal:
                for first, path in folder.output_segments():
                    with path.open("rb") as segment:
                        segment.seek(max(0, shown - first))
                        terminal.write(segment.read().replace(b"\r\n", b"\n"))
                        shown = first + segment.tell()
            if returncode is not None:
                return returncode
            ctrl_c.poll()
            with suppress(OSError):
                if os.isatty(0) and select.select([0], [], [], 0)[0]:
                    tell_supervisor(folder, input=os.read(0, MOST_TYPED_BYTES).decode(errors="replace") or "\x04")
