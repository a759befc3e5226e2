"""Writes a copy of a session that stands alone, row by row into a new file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from mage_tui import text
from mage_tui.errors import FileError
from mage_tui.records import SessionInfo
from mage_tui.snapshot import Query
from mage_tui.store.copies.privacy import Keep, Redaction, held_by, source_files
from mage_tui.store.copies.save_window import window_of
from mage_tui.store.copies.write_state import write_whole_state
from mage_tui.store.format import schema
from mage_tui.store.format.database import columns_of, insert_rows, rows_of
from mage_tui.store.format.session_row import header_of
from mage_tui.store.format.totals_table import settle
from mage_tui.store.history.history import new_id
from mage_tui.store.read.file_source import FileSource
from mage_tui.store.read.reader import SessionReader

ROWS_AT_ONCE = 32
STILL_RUNNING = "This copy was made at {moment}, while the program still ran, and has nothing later."
NO_SOURCE = "This copy was made without source, compiled code and the folders of paths."
NO_OUTPUT = "This copy was made without the program's output."


def write_copy(session: SessionReader, query: Query, target: Path, keep: Keep, shown: Path) -> tuple[int, list[str]]:
    """Fills the empty `target`, which errors call `shown`. Returns its calls, and what of a private kind it holds."""
    with session.reading() as state:
        files = source_files(state)
    with _tables(session, query) as (source, info):
        redaction = Redaction(keep, info, header_of(next(rows_of(source, "session"))).host, files)
        return info.calls, _write(source, info, target, keep, redaction, shown)


@contextmanager
def _tables(session: SessionReader, query: Query) -> Iterator[tuple[sqlite3.Connection, SessionInfo]]:
    if query != Query():
        with window_of(session, query, new_id(), session.info().name) as window:
            yield window.connection, window.info
    elif isinstance(session.source, FileSource):
        with session.source.file.reading() as (connection, header):
            yield connection, header.info
    else:
        with session.reading() as state, closing(write_whole_state(state)) as writer:
            yield writer.connection, state.header.info


def _write(
    source: sqlite3.Connection, info: SessionInfo, target: Path, keep: Keep, redaction: Redaction, shown: Path
) -> list[str]:
    notes = [NO_SOURCE] * (not keep.source) + [NO_OUTPUT] * (not keep.output)
    # Or a viewer on this host would follow the recorder's own file, which has everything.
    ending: dict[str, Any] = {"live_folder": None, "status": info.status}
    if info.status == "running":
        ending |= {"status": "lost", "unfinished": None}
        notes.insert(0, STILL_RUNNING.format(moment=text.elapsed(info.elapsed_ns)))
    with _writing(shown):
        file = sqlite3.connect(target)
    with closing(file):
        with _writing(shown):
            file.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            schema.create(file)
        for table in filter(redaction.keeps, schema.TABLE_NAMES):
            # Only the columns that we know are copied, since no other could be redacted.
            known = columns_of(file, table)
            rows = ({name: row[name] for name in known} for row in rows_of(source, table))
            changed = (redaction.row(table, (row | ending) if table == "session" else row) for row in rows)
            while batch := list(islice(changed, ROWS_AT_ONCE)):
                with _writing(shown):
                    insert_rows(file, table, batch)
        with _writing(shown):
            settle(file)
            insert_rows(file, "notes", ({"text": note} for note in notes))
            file.commit()
            return held_by(file)


@contextmanager
def _writing(shown: Path) -> Iterator[None]:
    """Blames the copy for an error. A full disk would otherwise pass for damage to the session that is being read."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise FileError(f"Cannot write {shown}: {error}.") from error
