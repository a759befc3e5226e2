"""Finds the freshest copy of a session: the recorder's own while it lives here, otherwise the published file."""

import socket
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from mage_tui.errors import MageError
from mage_tui.records import SessionInfo
from mage_tui.store.format import schema
from mage_tui.store.format.gaps import with_unplaced_losses
from mage_tui.store.format.record_rows import from_row
from mage_tui.store.live.live_folder import LiveFolder
from mage_tui.store.read.damage import OF_EITHER, OF_THE_FILE, damage_in

SILENCE_BEFORE_LOST_S = 120


class Location:
    def __init__(self, path: Path, *, upgraded: bool = False) -> None:
        """An older format takes a while to upgrade. Without `upgraded`, only its session row is fit to be shown."""
        self.path, self._is_upgraded = path, upgraded
        self.live: LiveFolder | None = None
        with self.damage_explained():
            self._open_published()
            row = self._session_row()
            self._id = row["id"]
            if row["status"] == "running" and row["host"] == socket.gethostname() and row["live_folder"]:
                self._follow(LiveFolder(Path(row["live_folder"])))
            self._upgrade()

    @contextmanager
    def reading(self) -> Iterator[tuple[sqlite3.Connection, sqlite3.Row, SessionInfo]]:
        """One consistent view, with its session row."""
        with self.damage_explained():
            # Asked first: a recorder that lets go of its lock has written all that it ever will.
            is_recording = self.live is not None and self.live.is_recording()
            if self.live is None and self._session_row()["status"] == "running":
                self._reopen_if_replaced()
            self._connection.execute("BEGIN")
            try:
                row = self._session_row()
                session = self._session_of(row)
                if session.provenance and session.provenance.backend in ("verdict", "scan"):
                    session = replace(session, kind="scan" if session.provenance.backend == "scan" else "check")
                if self.live is not None and session.status == "running":
                    session = replace(session, **self.live.unsaved().fields)  # type: ignore[arg-type]
                if session.status == "running" and not is_recording and not self._is_running_elsewhere(row):
                    session = replace(session, status="lost")
                yield self._connection, row, with_unplaced_losses(session, row)
            finally:
                self._connection.rollback()

    def close(self) -> None:
        self._connection.close()

    def _session_of(self, row: sqlite3.Row) -> SessionInfo:
        if not self._is_old:
            return from_row(row, SessionInfo)
        from mage_tui.store.read.old_secrets import masked_row

        return from_row(masked_row(dict(row)), SessionInfo)

    def _is_running_elsewhere(self, row: sqlite3.Row) -> bool:
        # A container that shares our host name has its own /tmp, so a folder that is not there proves nothing.
        return self.live is None and time.time() - (row["heartbeat_at"] or 0) < SILENCE_BEFORE_LOST_S

    def _open_published(self) -> None:
        schema.check_header(self.path)
        self._inode = self.path.stat().st_ino
        self._connection = schema.connect_read_only(self.path)

    def _reopen_if_replaced(self) -> None:
        if self.path.exists() and self.path.stat().st_ino != self._inode:
            previous = self._connection
            self._open_published()
            previous.close()
            if self._session_row()["id"] != self._id:
                raise MageError(f"{self.path} now holds another session. Open it again.")
            self._upgrade()

    def _upgrade(self) -> None:
        self._is_old = schema.version_of(self._connection) < schema.FORMAT_VERSION
        if self._is_old and self._is_upgraded:
            from mage_tui.store.read.upgrade import upgraded_copy

            if self.live is not None and self.live.is_recording():
                # A copy would stand still, so follow the published file, which is replaced as the run goes on.
                self._connection.close()
                self._open_published()
                self.live = None
            with closing(self._connection) as stored:
                self._connection, self._is_old = upgraded_copy(stored), False

    def _follow(self, folder: LiveFolder) -> None:
        """A killed recorder leaves its folder behind, with more in it than it had published."""
        if not folder.is_ours():
            return
        try:
            connection = schema.connect_read_only(folder.database)
            matches = connection.execute("SELECT id FROM session").fetchone()[0] == self._id
        except sqlite3.Error:
            return
        if matches:
            connection, self._connection, self.live = self._connection, connection, folder
        connection.close()

    def _session_row(self) -> sqlite3.Row:
        row: sqlite3.Row | None = self._connection.execute("SELECT * FROM session").fetchone()
        if row is None:
            raise ValueError("it describes no session")
        return row

    @contextmanager
    def damage_explained(self) -> Iterator[None]:
        """An error that the file does not explain is a bug of ours, and passes as it is."""
        try:
            yield
        except (*OF_THE_FILE, *OF_EITHER) as error:
            damage = str(error) if isinstance(error, OF_THE_FILE) else self.damage()
            if damage is None:
                raise
            raise MageError(f"{self.path} is damaged ({damage}). Copy or record it again.") from error

    def damage(self) -> str | None:
        return damage_in(self._connection)
