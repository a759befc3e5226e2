"""Tells a damaged session from a bug of ours, when reading one has failed."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import msgspec

from mage_tui.errors import InvalidFile
from mage_tui.records import Device, GpuSample
from mage_tui.store.format.database import quoted, rows_of
from mage_tui.store.format.record_rows import from_row
from mage_tui.store.format.session_row import header_of

_OF_THE_FILE = (sqlite3.Error, msgspec.MsgspecError, zlib.error, OSError)
"""Only reading and decoding raise these."""
_OF_EITHER = (ArithmeticError, LookupError, TypeError, ValueError)
"""A wrong value in the file can raise these anywhere, and so can a bug."""
_STORED_AS = {"INTEGER": "'integer'", "REAL": "'real', 'integer'", "TEXT": "'text'", "BLOB": "'blob'"}


class Checkable(Protocol):
    path: Path

    def damage(self) -> str | None: ...


@contextmanager
def damage_explained(session: Checkable) -> Iterator[None]:
    """Turns an error that damage explains into a MageError. Any other is a bug of ours, and passes as it is."""
    try:
        yield
    except (*_OF_THE_FILE, *_OF_EITHER) as error:
        damage = str(error) if isinstance(error, _OF_THE_FILE) else session.damage()
        if damage is None:
            raise
        raise InvalidFile(f"{session.path} is damaged ({damage}).", "Copy or record it again.") from error


def damage_in(connection: sqlite3.Connection) -> str | None:
    """Reads the whole session, and says what is wrong with it first. None if it is sound."""
    try:
        return next(_faults(connection), None)
    except (*_OF_THE_FILE, *_OF_EITHER) as error:
        return str(error)


def _faults(connection: sqlite3.Connection) -> Iterator[str]:
    # Listing the history starts without NumPy.
    import numpy as np

    from mage_tui.store.format import chunks
    from mage_tui.store.read.table_cache import TableCache

    columns = "SELECT t.name, c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    for table, column, kind in connection.execute(columns).fetchall():
        stored_as = _STORED_AS.get(kind.removeprefix("JSON_"))
        wrong = f"SELECT 1 FROM {quoted(table)} WHERE typeof({quoted(column)}) NOT IN ('null', {stored_as})"
        if stored_as and connection.execute(wrong).fetchone():
            yield f"{table}.{column} holds a value of another type"
    if (row := next(rows_of(connection, "session"), None)) is None:
        yield "it describes no session"
        return
    devices = {from_row(each, Device).id for each in rows_of(connection, "devices")}
    for sample in rows_of(connection, "gpu_samples"):
        from_row(sample, GpuSample)
    tables = TableCache()
    tables.catch_up(connection, header_of(row).revision)
    if {variant.device for _, _, variant in tables.variants.values()} - {None, *devices}:
        yield "a GPU is missing"
    for key, totals in tables.totals.items():
        if key not in tables.variants or totals.trend_step_ns & (totals.trend_step_ns - 1):
            yield "its totals are impossible"
    for count, *stored in connection.execute("SELECT count, data, orders FROM launch_chunks"):
        if not 0 < count == len(launches := chunks.decode(*stored)):
            yield "a chunk has the wrong number of launches"
        elif not np.isin(launches["variant"], list(tables.variants)).all():
            yield "a launch is of no kernel"
    names = [key for (key,) in connection.execute("SELECT id FROM range_names")]
    for (data,) in connection.execute("SELECT data FROM range_chunks"):
        if not np.isin(chunks.decode_edges(data)["name"], names).all():
            yield "a range has no name"
    for (data,) in connection.execute("SELECT data FROM listings"):
        chunks.decode_listings(data)
