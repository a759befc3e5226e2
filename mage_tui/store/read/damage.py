"""Tells a damaged session from a bug of ours, when reading one has failed."""

import sqlite3
import zlib
from collections.abc import Iterator

import msgspec

from mage_tui.records import Device, GpuSample, SessionInfo
from mage_tui.store.format.record_rows import from_row, unfinished_of
from mage_tui.store.format.schema import quoted

OF_THE_FILE = (sqlite3.Error, msgspec.MsgspecError, zlib.error, OSError)
"""Only reading and decoding raise these."""
OF_EITHER = (ArithmeticError, LookupError, TypeError, ValueError)
"""A wrong value in the file can raise these anywhere, and so can a bug."""
_STORED_AS = {"INTEGER": "'integer'", "REAL": "'real', 'integer'", "TEXT": "'text'", "BLOB": "'blob'"}


def damage_in(connection: sqlite3.Connection) -> str | None:
    """Reads the whole session, and says what is wrong with it first. None if it is sound."""
    try:
        return next(_faults(connection), None)
    except (*OF_THE_FILE, *OF_EITHER) as error:
        return str(error)


def _faults(connection: sqlite3.Connection) -> Iterator[str]:
    # Listing the history starts without NumPy.
    import numpy as np

    from mage_tui.analysis.aggregate.totals import TREND_SLICES
    from mage_tui.store.format import chunks
    from mage_tui.store.format.output_times import output_times
    from mage_tui.store.read.contents import Contents

    columns = "SELECT t.name, c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    for table, column, kind in connection.execute(columns).fetchall():
        wrong = f"SELECT 1 FROM {quoted(table)} WHERE typeof({quoted(column)}) NOT IN ('null', {_STORED_AS.get(kind)})"
        if kind in _STORED_AS and connection.execute(wrong).fetchone():
            yield f"{table}.{column} holds a value of another type"
    if (row := connection.execute("SELECT * FROM session").fetchone()) is None:
        yield "it describes no session"
    from_row(row, SessionInfo)
    unfinished_of(row, None)
    output_times(connection)
    devices = {from_row(each, Device).id for each in connection.execute("SELECT * FROM devices")}
    for sample in connection.execute("SELECT * FROM gpu_samples"):
        from_row(sample, GpuSample)
    contents = Contents()
    contents.catch_up(connection, row["revision"])
    if {variant.device for _, _, variant in contents.variants.values()} - {None, *devices}:
        yield "a GPU is missing"
    for key, totals in contents.totals.items():
        step_ns = totals.trend_step_ns
        if key not in contents.variants or len(totals.trend) != TREND_SLICES or step_ns <= 0 or step_ns & (step_ns - 1):
            yield "its totals are impossible"
    for stored in connection.execute("SELECT data, orders FROM launch_chunks"):
        if not np.isin(chunks.decode_ordered(*stored)["variant"], list(contents.variants)).all():
            yield "a launch is of no kernel"
    names = [key for (key,) in connection.execute("SELECT id FROM range_names")]
    for (data,) in connection.execute("SELECT data FROM range_chunks"):
        if not np.isin(chunks.decode_edges(data)["name"], names).all():
            yield "a range has no name"
    for (data,) in connection.execute("SELECT data FROM listings"):
        chunks.decode_listings(data)
