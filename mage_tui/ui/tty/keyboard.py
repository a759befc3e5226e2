"""Reads the keyboard. Textual's own loop takes a fifth of a second to notice that it should end."""

import codecs
import os
import select
import threading
from collections.abc import Iterator
from contextlib import suppress

from textual.message import Message

from mage_tui.ui.textual_private import XTermParser

_TICK_S = 0.1
"""After this long, an Esc with nothing behind it is the key."""


class Stop(threading.Event):
    """An event that `select` can wait for."""

    def __init__(self) -> None:
        super().__init__()
        self._reading, self._writing = os.pipe()
        os.set_blocking(self._reading, False)

    def fileno(self) -> int:
        return self._reading

    def set(self) -> None:
        super().set()
        os.write(self._writing, b".")

    def clear(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._reading, 4096)
        super().clear()


def messages_from(terminal: int, stop: Stop) -> Iterator[Message]:
    """Until `stop` is set or the terminal has gone. Bytes that are not UTF-8 are no keys."""
    parser, decoder = XTermParser(), codecs.getincrementaldecoder("utf-8")("ignore")
    with suppress(OSError):
        while stop.fileno() not in (ready := select.select([terminal, stop.fileno()], [], [], _TICK_S)[0]):
            if ready:
                if not (data := os.read(terminal, 4096)):
                    return
                if typed := decoder.decode(data):
                    yield from parser.feed(typed)
            yield from parser.tick()
