"""Reads the supervisor's log, which is as the program printed it, and gives it masked for a session."""

import json
import os
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress

from mage_tui import masking
from mage_tui.masking.stream import MaskedStream
from mage_tui.store.live.live_folder import LiveFolder

BLOCK_BYTES = 1 << 16
_SECRETS = "hidden.json"


def keep_secrets(folder: LiveFolder, secrets: Sequence[str]) -> None:
    """Leaves what was hidden in the command in the run's private folder, for whoever reads its log."""
    if secrets:
        with open(os.open(folder.path / _SECRETS, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            json.dump(secrets, file)


def kept_secrets(folder: LiveFolder) -> list[str]:
    with suppress(FileNotFoundError, ValueError):
        return list(json.loads((folder.path / _SECRETS).read_bytes()))
    return []


class OutputLog:
    """Masking changes lengths, so a session's offsets count its own bytes, plus those that were skipped.

    To resume, give how far the log was `read`, and the session's `last_piece` with its offset.
    """

    def __init__(self, folder: LiveFolder, read: int = 0, last_piece: tuple[int, bytes] = (0, b"")) -> None:
        self._folder, self._read = folder, read
        self._masker = masking.current().knowing(kept_secrets(folder))
        self._stream = MaskedStream(self._masker, last_piece[1])
        self._stored = last_piece[0] + len(last_piece[1])

    @property
    def read(self) -> int:
        """How much of the log the pieces so far stand for."""
        return self._read - self._stream.held_bytes

    def pieces(self, *, last: bool = False) -> Iterator[tuple[int, bytes]]:
        """What is new, with its offsets in the session's output."""
        for start, data in self._blocks():
            if start > self._read:
                # Half a secret cannot be recognised, so what borders on a gap goes with it.
                skipped = len(data) - len(data := re.sub(rb"\A[^\n]{0,4096}\n?", b"", data, count=1))
                start += skipped
                self._stored += start - self.read
                self._stream = MaskedStream(self._masker)
            self._read = start + len(data)
            yield from self._piece(self._stream.feed(data))
        if last:
            yield from self._piece(self._stream.feed(b"", last=True))

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        for first, path in self._folder.output_segments():
            with suppress(FileNotFoundError), path.open("rb") as file:
                start = first + file.seek(max(0, self._read - first))
                while data := file.read(BLOCK_BYTES):
                    yield start, data
                    start += len(data)

    def _piece(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        if data:
            self._stored += len(data)
            yield self._stored - len(data), data


def take_rest(folder: LiveFolder, session: sqlite3.Connection) -> None:
    """Adds to a session what its recorder had not read of the log."""
    cursor = session.execute("SELECT * FROM session")
    read = dict(zip((column[0] for column in cursor.description), cursor.fetchone(), strict=True)).get("output_read")
    if read is None and folder.output_segments():
        session.execute("DELETE FROM output")
    last_piece = session.execute("SELECT start, data FROM output ORDER BY start DESC LIMIT 1").fetchone() or (0, b"")
    log = OutputLog(folder, read or 0, (last_piece[0], last_piece[1]))
    session.executemany("INSERT INTO output (start, data) VALUES (?, ?)", log.pieces(last=True))
