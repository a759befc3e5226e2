"""Opens the freshest copy of a session: the recorder's own while it runs on this host, or else the published file."""

import socket
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from mage_tui.errors import MageError
from mage_tui.store.format import database
from mage_tui.store.format.gaps import with_unplaced_losses
from mage_tui.store.format.schema import FORMAT_VERSION
from mage_tui.store.format.session_row import Header, header_of
from mage_tui.store.live.live_folder import LiveFolder
from mage_tui.store.read.damage import damage_explained, damage_in

SILENCE_BEFORE_LOST_S = 120


class SessionFile:
    """A connection that any thread may use. Of an older format, only the header is fit to read until `upgrade`."""

    _connection: sqlite3.Connection
    _is_old: bool
    live_folder: LiveFolder | None

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._upgrades = False
        with damage_explained(self):
            self._open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def header(self) -> Header:
        with self.reading() as (_, header):
            return header

    @contextmanager
    def reading(self) -> Iterator[tuple[sqlite3.Connection, Header]]:
        """A transaction, with the session's header as of it."""
        with self._lock, damage_explained(self):
            # Asked first: a recorder that lets go of its lock has written all that it ever will.
            is_recording = self.live_folder is not None and self.live_folder.is_recording()
            if self.live_folder is None and self._row()["status"] == "running":
                self._reopen_if_replaced()
            with self.connected() as connection:
                yield connection, self._header(is_recording)

    @contextmanager
    def connected(self) -> Iterator[sqlite3.Connection]:
        """A transaction. Keep it short, since it stops a live recorder from shortening its log."""
        with self._lock, damage_explained(self):
            self._connection.execute("BEGIN")
            try:
                yield self._connection
            finally:
                self._connection.rollback()

    def upgrade(self) -> None:
        """Switches an older format to a temporary copy in the current one, which takes a while to make."""
        with self._lock, damage_explained(self):
            self._upgrades = True
            if not self._is_old:
                return
            from mage_tui.store.read.upgrade import upgraded_copy

            if self.live_folder is not None and self.live_folder.is_recording():
                # A copy would stand still, so follow the published file, which is replaced as the run goes on.
                self._connection.close()
                self._open_published()
            with closing(self._connection) as stored:
                self._connection, self._is_old = upgraded_copy(stored), False

    def reopen(self) -> None:
        """Opens the file again, after it has been changed or replaced."""
        with self._lock, damage_explained(self):
            previous, known_id = self._connection, self._row()["id"]
            self._open()
            previous.close()
            if self._row()["id"] != known_id:
                raise MageError(f"{self.path} now holds another session.", "Open it again.")
            if self._upgrades:
                self.upgrade()

    def damage(self) -> str | None:
        with self._lock:
            return damage_in(self._connection)

    def _header(self, is_recording: bool) -> Header:
        row = dict(self._row())
        if self._is_old:
            from mage_tui.store.read.old_formats import listed_row

            row = listed_row(row)
        header = header_of(row)
        info = header.info
        if self.live_folder is not None and info.status == "running":
            info = replace(info, **self.live_folder.unsaved().fields)  # type: ignore[arg-type]
        # A container that shares our host name has its own /tmp, so a folder that is not there proves nothing.
        runs_elsewhere = self.live_folder is None and time.time() - header.heartbeat_at < SILENCE_BEFORE_LOST_S
        if info.status == "running" and not is_recording and not runs_elsewhere:
            info = replace(info, status="lost")
        return replace(header, info=with_unplaced_losses(info))

    def _open(self) -> None:
        self._open_published()
        row = self._row()
        if row["status"] == "running" and row["host"] == socket.gethostname() and row["live_folder"]:
            self._follow(LiveFolder(Path(row["live_folder"])), row["id"])

    def _open_published(self) -> None:
        database.check_header(self.path)
        self._inode = self.path.stat().st_ino
        self._connection = database.connect_read_only(self.path)
        self._is_old = database.version_of(self._connection) < FORMAT_VERSION
        self.live_folder = None

    def _reopen_if_replaced(self) -> None:
        if self.path.exists() and self.path.stat().st_ino != self._inode:
            self.reopen()

    def _follow(self, folder: LiveFolder, session_id: str) -> None:
        """Reads the recorder's own file. A killed recorder leaves it behind, with more in it than was published."""
        if not folder.is_ours():
            return
        try:
            connection = database.connect_read_only(folder.database)
            matches = connection.execute("SELECT id FROM session").fetchone()[0] == session_id
        except sqlite3.Error:
            return
        if matches:
            connection, self._connection, self.live_folder = self._connection, connection, folder
        connection.close()

    def _row(self) -> sqlite3.Row:
        row: sqlite3.Row | None = self._connection.execute("SELECT * FROM session").fetchone()
        if row is None:
            raise ValueError("it describes no session")
        return row
