"""Follows the supervisor's log while the program runs."""

import time
from pathlib import Path

from mage_tui import masking
from mage_tui.store.live.live_folder import LiveFolder
from mage_tui.store.live.output_log import OutputLog, kept_secrets
from mage_tui.store.write.writer import SessionWriter

MOST_BYTES_PER_SECOND = 2 << 20
"""A flood is looked at less often. Nearly all of it would only be pushed out of the session again."""
LONGEST_TURN_S = 0.03
"""Launches must not wait while a flood is masked."""


class OutputFollower:
    def __init__(self, folder: Path) -> None:
        # The program may also put them in a range's name or a kernel's argument.
        masking.remember(kept_secrets(LiveFolder(folder)))
        self._log = OutputLog(LiveFolder(folder))
        self._resting_until = 0.0

    def hand_over(self, writer: SessionWriter, *, last: bool = False) -> None:
        """Gives the writer what is new, masked."""
        if time.monotonic() < self._resting_until and not last:
            return
        self._resting_until = began = time.monotonic()
        for start, data in self._log.pieces(last=last):
            self._resting_until += len(data) / MOST_BYTES_PER_SECOND
            writer.add_output(start, data)
            writer.update(output_read=self._log.read)
            if time.monotonic() - began > LONGEST_TURN_S and not last:
                break
