"""Makes a session of an older format read as one of today's, in a temporary copy. The file stays as it is.

Formats 1 and 2 lack some tables and columns, hold raw spans, and hold text that was not masked.
"""

import sqlite3
from collections.abc import Iterable, Iterator

import numpy as np

from mage_tui.analysis.launches.arrays import OPEN, Array, concatenated
from mage_tui.analysis.launches.overlap import NOT_QUEUED, Streams, queue_device, with_followers
from mage_tui.analysis.names.short_names import kind_of, short_name
from mage_tui.store.format import chunks, database, schema
from mage_tui.store.format.database import columns_of, insert_rows, quoted, rows_of
from mage_tui.store.read import old_formats
from mage_tui.store.read.table_cache import TableCache
from mage_tui.store.write.launch_writer import LaunchWriter, count_processes

PAST_THE_CAP = (
    "Some kernels started early and waited for the one ahead. This session's totals include those waits, since it is "
    "of an older format and has only its latest launches. Record it again."
)
_BATCH = 1 << 17
_OLD_NAMES = {"device_users": ("card_users",), "result": ("verdict", "scan")}
_IN_FORMAT_1 = (
    "session",
    "notes",
    "devices",
    "gpu_samples",
    "kernels",
    "variants",
    "totals",
    "launch_chunks",
    "output",
)
_IN_FORMAT_2 = (*_IN_FORMAT_1, "ops", "listings", "tunings", "compilations", "ranks", "range_names", "range_chunks")


def upgraded_copy(source: sqlite3.Connection) -> sqlite3.Connection:
    """Copies a session into the current format. Its free pages may hold secrets, so save it only row by row."""
    copy = database.connect("")
    try:
        copy.execute("PRAGMA journal_mode = MEMORY")
        schema.create(copy)
        source.execute("BEGIN")
        with copy:
            copy_tables(source, copy)
            _name_again(copy)
            old_formats.mask_stored(copy)
            _count_again(source, copy)
    except BaseException:
        copy.close()
        raise
    finally:
        source.rollback()
    return copy


def copy_tables(source: sqlite3.Connection, copy: sqlite3.Connection) -> None:
    """Fills an empty session of today's format. A column that is missing or empty takes its default."""
    for table in _IN_FORMAT_1 if database.version_of(source) == 1 else _IN_FORMAT_2:
        if not columns_of(source, table):
            raise sqlite3.DataError(f"no such table: {table}")
    for table in schema.TABLE_NAMES:
        defaults = dict(copy.execute("SELECT name, dflt_value FROM pragma_table_info(?)", [table]))
        if table == "session" and database.version_of(source) < 3:
            row = old_formats.session_row(next(rows_of(source, table)))
            insert_rows(copy, table, [{name: row[name] for name in defaults if name in row}])
            insert_rows(copy, "recorded", (each._asdict() for each in old_formats.recorded(row)))
            continue
        for old_name in (table, *_OLD_NAMES.get(table, ())):
            if names := [name for name in columns_of(source, old_name) if name in defaults]:
                values = ", ".join(f"coalesce({quoted(name)}, {defaults[name] or 'NULL'})" for name in names)
                insert = f"INSERT INTO {table} ({', '.join(map(quoted, names))}) VALUES ({', '.join('?' * len(names))})"
                copy.executemany(insert, source.execute(f"SELECT {values} FROM {old_name}"))
    if not columns_of(source, "processes"):
        for stored in copy.execute("SELECT data, orders FROM launch_chunks"):
            count_processes(copy, chunks.decode(*stored))


def _name_again(copy: sqlite3.Connection) -> None:
    """Renames and reclassifies kernels: old formats knew only NCCL as communication, and mangled ncu's names."""
    select = "SELECT id, name, full_name, clock FROM kernels WHERE kind = 'library'"
    for key, name, full_name, clock in copy.execute(select).fetchall():
        kind = "communication" if kind_of(full_name) == "communication" else "library"
        name = short_name(full_name) if clock == "ncu" else name
        copy.execute("UPDATE kernels SET name = ?, kind = ? WHERE id = ?", [name, kind, key])


def _count_again(source: sqlite3.Connection, copy: sqlite3.Connection) -> None:
    """Takes out of the totals the time in which kernels waited for the one ahead, if any did."""
    row = next(rows_of(copy, "session"))
    if not row["calls"]:
        return
    tables = TableCache()
    tables.catch_up(copy, row["revision"])
    variants = [tables.variants[key][1:] for key in sorted(tables.variants)]
    devices, streams = np.array([NOT_QUEUED, *(queue_device(*each) for each in variants)]), Streams()
    spans = _batches(copy.execute("SELECT data, NULL FROM launch_chunks ORDER BY id"))
    if all(streams.count(each, devices[each["variant"]]).launches is each for each in spans):
        return
    if row["launches_cut_ns"] is not None:
        copy.execute("INSERT INTO notes (text) VALUES (?)", [PAST_THE_CAP])
        return
    for table in ("launch_chunks", "totals", "totals_ahead", "processes"):
        copy.execute(f"DELETE FROM {table}")
    fields = {"first_launch_ns": row["first_launch_ns"]}
    writer = LaunchWriter(copy, fields, OPEN)
    for kernel, variant in variants:
        writer.add_variant(kernel, variant)
    orders = "orders" if "orders" in columns_of(source, "launch_chunks") else "NULL"
    stored = source.execute(f"SELECT data, {orders} FROM launch_chunks ORDER BY id")
    changed = [writer.write(launches) for launches in _batches(stored)]
    writer.totals.write(copy, np.concatenate(changed), row["revision"], hurried=False)
    last_end_ns = fields["last_end_ns"] if writer.overlong else row["last_end_ns"]
    # An import lasts until its last launch ends.
    elapsed_ns = last_end_ns if row["elapsed_ns"] == row["last_end_ns"] else row["elapsed_ns"]
    database.update_row(
        copy, "session", {"total_ns": fields["total_ns"], "last_end_ns": last_end_ns, "elapsed_ns": elapsed_ns}
    )


def _batches(stored: Iterable[sqlite3.Row]) -> Iterator[Array]:
    def joined() -> Iterator[Array]:
        parts: list[Array] = []
        for columns in stored:
            parts.append(chunks.decode(*columns))
            if sum(map(len, parts)) >= _BATCH:
                yield concatenated(parts)
                parts = []
        if parts:
            yield concatenated(parts)

    return with_followers(joined())
