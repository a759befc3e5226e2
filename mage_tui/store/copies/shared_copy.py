"""Writes a copy of a session that stands alone, row by row into a new file."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from mage_tui import text
from mage_tui.errors import MageError
from mage_tui.records import SessionInfo
from mage_tui.store.copies.copying import Copy
from mage_tui.store.copies.privacy import Keep, Redaction, held_by
from mage_tui.store.copies.save_window import Destination
from mage_tui.store.format import output_times
from mage_tui.store.format.record_rows import from_row
from mage_tui.store.history import history

ROWS_AT_ONCE = 32
STILL_RUNNING = "This copy was made at {moment}, while the program still ran, and has nothing later."
NO_SOURCE = "This copy was made without source, compiled code and the folders of paths."
NO_OUTPUT = "This copy was made without the program's output."
_NEVER_NULL = {"cost_flops_by_type": "[]"}
"""Columns that format 1 lacks, and that must then have a value."""


def write_copy(source: sqlite3.Connection, session: SessionInfo, target: Path, keep: Keep, shown: Path) -> list[str]:
    """`target` is empty, and errors call it `shown`. Returns what of a private kind the copy holds."""
    redaction = Redaction(keep, source, session)
    notes = [NO_SOURCE] * (not keep.source) + [NO_OUTPUT] * (not keep.output)
    # Or a viewer on this host would follow the recorder's own file, which has everything.
    ending: dict[str, Any] = {"live_folder": None, "status": session.status}
    if session.status == "running":
        ending |= {"status": "lost", "unfinished": None}
        notes.insert(0, STILL_RUNNING.format(moment=text.elapsed(session.elapsed_ns)))
    with _writing(shown):
        file = sqlite3.connect(target)
    with closing(file):
        with _writing(shown), closing(Copy()) as empty:
            empty.connection.backup(file)
            file.execute("PRAGMA journal_mode = OFF")
            file.execute("PRAGMA synchronous = OFF")
            file.execute(output_times.TABLE)
        for (table,) in file.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            if not (theirs := _columns(source, table)) or (table == "output_times" and not keep.output):
                # To a reader, an empty table would say that there were none.
                with _writing(shown):
                    file.execute(f"DROP TABLE {table}")
            elif redaction.keeps(table):
                names = [name for name in _columns(file, table) if name in theirs or name in _NEVER_NULL]
                select = f"SELECT {_listed([name for name in names if name in theirs])} FROM {table}"
                rows = (_NEVER_NULL | dict(row) for row in source.execute(select))
                changed = (redaction.row(table, (row | ending) if table == "session" else row) for row in rows)
                while batch := [[row[name] for name in names] for row in islice(changed, ROWS_AT_ONCE)]:
                    with _writing(shown):
                        _insert(file, table, names, batch)
        with _writing(shown):
            _insert(file, "notes", ["text"], [[note] for note in notes])
            file.commit()
            return held_by(file)


class WindowCopy(Destination):
    """Takes a captured window to a file that is the caller's, and keeps it out of the history."""

    def __init__(self, target: Path, keep: Keep, shown: Path, name: str | None) -> None:
        self.id, self.name, self.path = history.new_id(), name, target
        self._keep, self._shown = keep, shown
        self.held: list[str] = []

    def __exit__(self, *_: object) -> None:
        pass

    def save(self, copy: Copy) -> None:
        session = from_row(copy.connection.execute("SELECT * FROM session").fetchone(), SessionInfo)
        self.held = write_copy(copy.connection, session, self.path, self._keep, self._shown)


@contextmanager
def _writing(shown: Path) -> Iterator[None]:
    """Or a full disk would pass for damage to the session that is being read."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise MageError(f"Cannot write {shown}: {error}.") from error


def _columns(connection: sqlite3.Connection, table: str) -> list[str]:
    return [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _insert(file: sqlite3.Connection, table: str, names: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    # Two notes may differ only in what was left out.
    verb = "INSERT OR IGNORE" if table == "notes" else "INSERT"
    file.executemany(f"{verb} INTO {table} ({_listed(names)}) VALUES ({', '.join('?' * len(names))})", rows)
