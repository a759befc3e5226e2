"""The real command on a pseudo-terminal, with pyte as the screen."""

import fcntl
import os
import select
import struct
import subprocess
import sys
import termios

import pyte
from driving import MAGE_TUI, wait_for
from ui.forked_screen import Forked

LEAVE_FULL_SCREEN = b"\x1b[?1049l"


class Terminal:
    def __init__(self, cli, *arguments, size=(120, 36), command=MAGE_TUI, forked=False):
        """With `forked`, a Python command is forked with its modules loaded. It still has its own process."""
        self.received, self._lines = b"", [""] * size[1]
        self._screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self._screen)
        self._ours, theirs = os.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", size[1], size[0], 0, 0))
        self._settings = termios.tcgetattr(theirs)
        command = [*command, *map(str, arguments)]
        environment = {name: value for name, value in cli.environment.items() if name not in ("COLUMNS", "LINES")}
        if forked and sys.platform == "linux":
            self.process = Forked(command[1:], cli.folder, environment, theirs)
        else:
            self.process = subprocess.Popen(
                command,
                cwd=cli.folder,
                env=environment,
                **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
                start_new_session=True,
                preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()

    def hang_up(self):
        if self._ours is not None:
            os.close(self._ours)
            self._ours = None

    def text(self):
        while select.select([self._ours], [], [], 0)[0]:
            try:
                data = os.read(self._ours, 1 << 16)
            except OSError:
                break
            self.received += data
            self._stream.feed(data)
        # Only the lines that changed, and not by pyte's `display`, which measures every character.
        self._lines = (self._lines + [""] * self._screen.lines)[: self._screen.lines]
        for y in self._screen.dirty & set(range(self._screen.lines)):
            cells = self._screen.buffer[y]
            self._lines[y] = "".join([cells[x].data for x in range(self._screen.columns)])
        self._screen.dirty.clear()
        return "\n".join(self._lines)

    def expect(self, *pieces):
        wait_for(lambda: all(piece in self.text() for piece in pieces), lambda: f"{pieces} on\n{self.text()}")

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def finish(self):
        """The exit status, and what stays on the terminal, which must be as it was found."""
        wait_for(lambda: self.text() and self.process.poll() is not None, lambda: f"the exit, on\n{self.text()}")
        self.text()
        assert termios.tcgetattr(self._ours) == self._settings
        return self.process.returncode, self.received.rpartition(LEAVE_FULL_SCREEN)[2].decode()
