"""A result in the history: a session file with no launches, and one more table, which holds a JSON document."""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from mage_tui.errors import MageError
from mage_tui.masking import masked_record
from mage_tui.records import SessionInfo
from mage_tui.store.format import schema
from mage_tui.store.format.record_rows import Stored, insert_rows, to_row
from mage_tui.store.history import history
from mage_tui.store.read.session_file import Location
from mage_tui.system.atomic_files import replacing

Result = TypeVar("Result")


def working_folder() -> str | None:
    with suppress(OSError):
        return os.getcwd().encode(errors="replace").decode()
    return None


def save_result(
    session: SessionInfo, table: str, version: int, document: object, records: Sequence[tuple[str, Stored]] = ()
) -> str | None:
    """Gives why it could not be saved. `records` go into the ordinary tables that they name."""
    try:
        text = msgspec.json.encode(masked_record(document)).decode()
        _write(history.claim(session.id, None, force=False), table, version, text, [*records, ("session", session)])
    except (MageError, OSError, sqlite3.Error, UnicodeError) as error:
        return str(error).replace(", or give --output", "")
    return None


def load_result(path: Path, table: str, newest: int, kind: type[Result]) -> Result:
    with closing(Location(path, upgraded=True)) as location, location.reading() as (connection, _, _):
        version, document = connection.execute(f"SELECT schema, document FROM {table}").fetchone()
        if version > newest:
            raise MageError(f"{path} is from a newer mage-tui. Upgrade to open it.")
        return msgspec.json.decode(document, type=kind)


def _write(path: Path, table: str, version: int, document: str, records: Sequence[tuple[str, Stored]]) -> None:
    with replacing(path) as draft, closing(sqlite3.connect(draft)) as connection:
        connection.executescript(f"PRAGMA journal_mode = OFF; {schema.MARKS} BEGIN; {schema.TABLES}")
        connection.execute(f"CREATE TABLE {table} (schema INTEGER NOT NULL, document TEXT NOT NULL)")
        connection.execute(f"INSERT INTO {table} VALUES (?, ?)", [version, document])
        for name, record in records:
            insert_rows(connection, name, [to_row(record)])
        connection.commit()
