"""Opens session files, and moves rows in and out of their tables."""

import itertools
import sqlite3
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from mage_tui.errors import FileError, InvalidFile, NotFound
from mage_tui.store.format.schema import APPLICATION_ID, FORMAT_VERSION, column_type

Row = dict[str, Any]

_HEADER = struct.Struct(">16sH10xI28xi4xi")
HEADER_BYTES = _HEADER.size


def is_session(head: bytes) -> bool:
    """Whether a file that begins with these bytes is a session."""
    magic, *_, application = _HEADER.unpack_from(head.ljust(HEADER_BYTES, b"\0"))
    return bool(magic == b"SQLite format 3\0" and application == APPLICATION_ID)


def check_header(path: Path) -> None:
    """Raises MageError unless the file is a whole session. SQLite then never touches a file that is not ours."""
    try:
        if not path.is_file():
            raise NotFound(f"There is no file {path}.", "`mage-tui list` shows the sessions.", "no_session")
        with path.open("rb") as file:
            head, size = file.read(HEADER_BYTES), file.seek(0, 2)
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from error
    if not is_session(head):
        raise InvalidFile(f"{path} is not a mage-tui session.", "Record one with `mage-tui run`.", "not_a_session")
    _, page_size, pages, version, _ = _HEADER.unpack(head)
    if version > FORMAT_VERSION:
        raise InvalidFile(f"{path} has format {version}, from a newer mage-tui.", "Upgrade to open it.")
    if size < pages * (65536 if page_size == 1 else page_size):
        raise InvalidFile(f"{path} is cut off.", "Copy it again.")


def connect(name: str | Path, **options: Any) -> sqlite3.Connection:
    """Rows come with their columns' names, and any thread may use the connection. "" is a temporary file."""
    connection: sqlite3.Connection = sqlite3.connect(name, check_same_thread=False, **options)
    connection.row_factory = sqlite3.Row
    connection.execute("PRAGMA trusted_schema = OFF")
    return connection


def connect_read_only(path: Path) -> sqlite3.Connection:
    return connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)


def format_of(path: Path) -> int:
    with closing(connect_read_only(path)) as connection:
        return version_of(connection)


def version_of(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def quoted(name: str) -> str:
    """A table's or column's name, for SQL."""
    return '"' + name.replace('"', '""') + '"'


def columns_of(connection: sqlite3.Connection, table: str) -> dict[str, str]:
    """Each column's declared type. Empty if there is no such table."""
    return dict(connection.execute("SELECT name, type FROM pragma_table_info(?)", [table]))


def rows_of(connection: sqlite3.Connection, table: str) -> Iterator[Row]:
    return map(dict, connection.execute(f"SELECT * FROM {table}"))


def insert_rows(connection: sqlite3.Connection, table: str, rows: Iterable[Mapping[str, Any]]) -> None:
    for names, alike in itertools.groupby(rows, key=tuple):
        statement = f"INSERT INTO {table} ({', '.join(map(quoted, names))}) VALUES ({', '.join('?' * len(names))})"
        connection.executemany(statement, (tuple(row.values()) for row in alike))


def update_row(connection: sqlite3.Connection, table: str, values: Mapping[str, Any], key: int | None = None) -> None:
    """Changes the row whose id is `key`, or else the table's only row."""
    settings = ", ".join(f"{quoted(name)} = ?" for name in values)
    where, keys = ("", []) if key is None else (" WHERE id = ?", [key])
    connection.execute(f"UPDATE {table} SET {settings}{where}", [*values.values(), *keys])


def update_stored_row(
    connection: sqlite3.Connection, table: str, values: Mapping[str, Any], key: int | None = None
) -> None:
    """Updates a row in a file of any format. An older one gains the missing columns, and keeps its format."""
    for name in values.keys() - columns_of(connection, table).keys():
        connection.execute(f"ALTER TABLE {table} ADD COLUMN {quoted(name)} {column_type(name)}")
    update_row(connection, table, values, key)


def values_then_keys(by_id: Mapping[int, Any]) -> list[tuple[Any, int]]:
    """For `SET … = ? WHERE id = ?`. Python 3.12 before 3.12.4 warns of numbered parameters."""
    return [(value, key) for key, value in by_id.items()]
