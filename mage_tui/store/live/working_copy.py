"""What the owner of a run asks of its recorder's own file, which may not be there yet."""

import sqlite3
from contextlib import closing
from pathlib import Path

from mage_tui.store.format.database import connect_read_only


def has_log(database: Path) -> bool:
    """Before it has a write-ahead log, a reader could lock the recorder out."""
    return Path(f"{database}-wal").exists()


def progress_in(database: Path) -> str | None:
    """Reads the progress message: None until the first commit, and empty if nothing is in progress."""
    try:
        with closing(connect_read_only(database)) as connection:
            row = connection.execute("SELECT progress FROM session WHERE revision > 0").fetchone()
    except sqlite3.Error:
        return None
    return None if row is None else str(row[0] or "")
