"""Gets the session onto the local disk and to its place, and survives a lack of room on either."""

import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from mage_tui import text
from mage_tui.analysis.launches.arrays import Array
from mage_tui.recorder.gap_tracker import Gaps
from mage_tui.store.live.live_folder import LiveFolder, Unsaved
from mage_tui.store.write.publishing import amend, publish
from mage_tui.store.write.writer import SessionWriter

PUBLISH_PERIOD_S = 10.0
HURRIED_PERIOD_S, HURRY_S = 1.0, 300.0
"""After a SIGTERM, since a SIGKILL may come at any moment."""
RETRY_PERIOD_S = 0.5


class Saver:
    """Commits. While the disk refuses, launches are counted and dropped, and the folder says so instead."""

    def __init__(self, writer: SessionWriter, folder: LiveFolder, note: Callable[[str], None]) -> None:
        writer.connection.be_patient()
        self._writer, self._folder, self._note = writer, folder, note
        self._gaps = Gaps(None, 0, writer.put_gap, set())
        self._refused_launches = 0
        self._full_since_ns: int | None = None
        self._retry_at = 0.0

    def has_room(self, *, last: bool = False) -> bool:
        connection = self._writer.connection
        if connection.refusal is not None and (last or time.monotonic() >= self._retry_at):
            connection.try_again()
            self._retry_at = time.monotonic() + RETRY_PERIOD_S
        return connection.refusal is None

    def commit(self, launches: Array, *, dropped: int, elapsed_ns: int, **ending: Any) -> None:
        """`launches` are those that the writer has been given since the last time."""
        if self._writer.connection.refusal is None:
            if self._full_since_ns is not None:
                self._note(self._loss(self._full_since_ns))
            self._writer.update(dropped=dropped + self._gaps.launches, elapsed_ns=elapsed_ns, **ending)
            self._writer.commit(hurried=not ending)
            was_full, self._refused_launches = self._retry_at > 0, len(launches)
            if self._writer.connection.refusal is None:
                if was_full:
                    self._folder.put(Unsaved())
                    self._retry_at = 0.0
                return
        else:
            self._writer.drop_measurements()
            if len(launches):
                until = int((launches["start"] + launches["duration"]).max())
                self._gaps.add(int(launches["start"].min()), until, "the disk was full", len(launches))
        self._retry_at = self._retry_at or time.monotonic()
        self._full_since_ns = self._full_since_ns or elapsed_ns
        fields = {"dropped": dropped + self._gaps.launches + self._refused_launches, "elapsed_ns": elapsed_ns, **ending}
        self._folder.put(Unsaved(fields, [self._loss(self._full_since_ns)]))

    def _loss(self, since_ns: int) -> str:
        return (
            f"The disk of {self._folder.path.parent} ran out of room, first at {text.elapsed(since_ns)}. While it had "
            "none, launches were dropped and counted, and ranges, samples and output were lost."
        )


class Publisher:
    """Copies on a thread, since the target may be on a slow or hung network file system."""

    def __init__(self, folder: LiveFolder, target: Path) -> None:
        self.failure: str | None = None
        self._folder, self._target = folder, target
        self._due_at = 0.0
        self._hurried_until = 0.0
        self._thread: threading.Thread | None = None

    @property
    def is_hurried(self) -> bool:
        return time.monotonic() < self._hurried_until

    def hurry(self) -> None:
        self._due_at, self._hurried_until = 0.0, time.monotonic() + HURRY_S

    def keep_up(self) -> None:
        if time.monotonic() >= self._due_at and not (self._thread and self._thread.is_alive()):
            self._due_at = time.monotonic() + (HURRIED_PERIOD_S if self.is_hurried else PUBLISH_PERIOD_S)
            self._thread = threading.Thread(target=self._publish, args=({},))
            self._thread.start()

    def publish_now(self, **fields: Any) -> bool:
        if self._thread is not None:
            self._thread.join()
        self._publish(fields)
        return self.failure is None

    def _publish(self, fields: dict[str, Any]) -> None:
        def bring_up_to_date(copy: sqlite3.Connection) -> None:
            amend(copy, self._folder.unsaved())
            amend(copy, Unsaved({"heartbeat_at": int(time.time()), **fields}))

        try:
            publish(self._folder.database, self._target, bring_up_to_date)
        except (OSError, sqlite3.Error) as error:
            self.failure = str(getattr(error, "strerror", None) or error)
            with suppress(OSError):
                self._folder.stranded.touch()
        else:
            self.failure = None
            for marker in (self._folder.unpublished, self._folder.stranded):
                with suppress(OSError):
                    marker.unlink()
