"""An nsys export's tables, whichever of them and of their columns its version has."""

import sqlite3
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mage_tui.errors import InvalidFile

ROWS_A_FETCH = 1 << 13
_HEADER = struct.Struct(">16sH6xII60xI")


class Tables:
    def __init__(self, path: Path) -> None:
        _check_whole(path)
        # Immutable, so that nothing is locked or made beside it. But a log beside it may hold its latest pages.
        mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
        self._connection = connection = sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True)
        connection.text_factory = lambda data: data.decode(errors="replace")
        connection.execute("PRAGMA trusted_schema = OFF")
        connection.execute("PRAGMA cell_size_check = ON")
        self._columns: dict[str, set[str]] = {}

    def close(self) -> None:
        self._connection.close()

    def columns(self, table: str) -> set[str]:
        """Empty where there is no such table. A view is none, since it could compute for ever."""
        if table not in self._columns:
            is_table = "SELECT 1 FROM sqlite_master WHERE name = ? AND type = 'table' AND rootpage > 0"
            select = f"SELECT name FROM pragma_table_info(?) WHERE EXISTS ({is_table})"
            self._columns[table] = {name for (name,) in self._connection.execute(select, [table, table])}
        return self._columns[table]

    def count(self, table: str) -> int:
        return (
            int(self._connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]) if self.columns(table) else 0
        )

    def batches(self, table: str, names: str, where: str = "1") -> Iterator[list[Any]]:
        """A column that the table lacks is None. `a|b` is the first of the two that it has."""
        if not (present := self.columns(table)):
            return
        chosen = (next((f'"{each}"' for each in name.split("|") if each in present), "NULL") for name in names.split())
        cursor = self._connection.execute(f"SELECT {', '.join(chosen)} FROM {table} WHERE {where}")
        while rows := cursor.fetchmany(ROWS_A_FETCH):
            yield rows

    def rows(self, table: str, names: str, where: str = "1") -> Iterator[Any]:
        return (row for rows in self.batches(table, names, where) for row in rows)

    def string(self, number: Any) -> str | None:
        if number is None or isinstance(number, str):
            return number
        found = self._connection.execute("SELECT value FROM StringIds WHERE id = ?", [number]).fetchone()
        return str(found[0]) if found and found[0] is not None else None


def _check_whole(path: Path) -> None:
    with path.open("rb") as file:
        header, size = file.read(_HEADER.size), file.seek(0, 2)
    _, page_size, changes, pages, valid_for = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
    if size < 512 or (changes == valid_for and size < pages * (65536 if page_size == 1 else page_size)):
        raise InvalidFile(f"{path} is cut off.", "Copy it again, or export it again with `nsys export --type sqlite`.")
