"""Sends signals, input and the terminal's size to a program that runs under a supervisor."""

import json
import os

from mage_tui.store.live.live_folder import LiveFolder
from mage_tui.system.pids import KnownProcess

CHARACTERS_PER_MESSAGE = 300
"""A write to a pipe is atomic only up to 4,096 bytes, and JSON may spend 12 on a character."""


class ProgramControl:
    """Implements Controllable and Attached for a class that knows the run's folder."""

    @property
    def live_folder(self) -> LiveFolder | None:
        raise NotImplementedError

    def can_control(self) -> bool:
        return self._send()

    def send_signal(self, number: int) -> None:
        self._send(signal=number)

    def send_input(self, text: str) -> None:
        for first in range(0, len(text), CHARACTERS_PER_MESSAGE):
            self._send(input=text[first : first + CHARACTERS_PER_MESSAGE])

    def resize(self, columns: int, rows: int) -> None:
        self._send(size=[columns, rows])

    def is_attached_elsewhere(self) -> bool:
        record = self.live_folder.run_record() if self.live_folder else None
        return record is not None and record.attached is not None and record.owner != KnownProcess.of(os.getpid())

    def stop_recording(self) -> None:
        if self.live_folder is not None:
            self.live_folder.ask_to_leave()

    def _send(self, **message: object) -> bool:
        return self.live_folder is not None and tell_supervisor(self.live_folder, **message)


def tell_supervisor(folder: LiveFolder, **message: object) -> bool:
    """Sends one message, and returns whether a supervisor was there to listen."""
    try:
        pipe = os.open(folder.control, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        os.write(pipe, json.dumps(message).encode() + b"\n")
    except OSError:
        return False
    finally:
        os.close(pipe)
    return True
