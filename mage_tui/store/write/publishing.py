"""Copies a session that may be being written to its place, as one whole file that works on any file system."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from mage_tui.store.format.database import connect_read_only
from mage_tui.store.format.totals_table import settle
from mage_tui.store.live.live_folder import Unsaved
from mage_tui.system.atomic_files import replacing


def publish(live: Path, target: Path, amend: Callable[[sqlite3.Connection], None] | None = None) -> None:
    with (
        replacing(target, draft_prefix(live)) as draft,
        closing(connect_read_only(live)) as source,
        closing(sqlite3.connect(draft)) as copy,
    ):
        # Exclusive locking lets the copy leave WAL mode without the shared memory that NFS lacks.
        copy.execute("PRAGMA locking_mode = EXCLUSIVE")
        source.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")
        with copy:
            settle(copy)
            if amend is not None:
                amend(copy)


def draft_prefix(live: Path) -> str:
    """Tells what a killed recorder left half written from the drafts of other runs."""
    return f".{live.parent.name}-"


def amend(copy: sqlite3.Connection, unsaved: Unsaved) -> None:
    for name, value in unsaved.fields.items():
        copy.execute(f"UPDATE session SET {name} = ?", [value])
    copy.executemany("INSERT OR IGNORE INTO notes (text) VALUES (?)", [(note,) for note in unsaved.notes])
