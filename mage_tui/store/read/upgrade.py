"""Makes a session of format 1 or 2 read as one of today's, in a temporary copy. The file stays as it is.

Those formats lack some tables and columns, hold raw spans, and hold text that was not masked.
"""

import sqlite3
from collections.abc import Iterable, Iterator

import numpy as np

from mage_tui.analysis.launches.arrays import OPEN, Array, concatenated
from mage_tui.analysis.launches.overlap import NOT_QUEUED, Streams, queue_device, with_followers
from mage_tui.analysis.names.short_names import kind_of, short_name
from mage_tui.store.format import chunks, process_totals, schema
from mage_tui.store.read.contents import Contents
from mage_tui.store.read.old_secrets import mask_stored
from mage_tui.store.write.launch_writer import LaunchWriter

PAST_THE_CAP = (
    "Some kernels started early and waited for the one ahead. This session's totals include those waits, since it is "
    "of an older format and has only its latest launches. Record it again."
)
_BATCH = 1 << 17
_FORMAT_1_AS_2 = """
ALTER TABLE session ADD COLUMN has_gaps INTEGER;
ALTER TABLE variants ADD COLUMN op_id INTEGER;
ALTER TABLE variants ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;
ALTER TABLE launch_chunks ADD COLUMN orders BLOB;
"""


def upgraded_copy(source: sqlite3.Connection) -> sqlite3.Connection:
    """Its free pages may hold secrets, so it must be saved only row by row."""
    copy = sqlite3.connect("", check_same_thread=False)
    try:
        source.backup(copy)
        copy.row_factory = sqlite3.Row
        copy.executescript("PRAGMA trusted_schema = OFF; PRAGMA journal_mode = MEMORY")
        if schema.version_of(copy) == 1:
            copy.executescript(_FORMAT_1_AS_2 + schema.ADDED_IN_2)
        copy.executescript(schema.ADDED_IN_3)
        with copy:
            _name_again(copy)
            mask_stored(copy)
            _count_again(copy, source)
    except BaseException:
        copy.close()
        raise
    return copy


def _name_again(copy: sqlite3.Connection) -> None:
    """Those formats knew only NCCL's kernels as communication, and shortened ncu's names badly."""
    select = "SELECT id, name, full_name, clock FROM kernels WHERE kind = 'library'"
    for key, name, full_name, clock in copy.execute(select).fetchall():
        kind = "communication" if kind_of(full_name) == "communication" else "library"
        name = short_name(full_name) if clock == "ncu" else name
        copy.execute("UPDATE kernels SET name = ?, kind = ? WHERE id = ?", [name, kind, key])


def _count_again(copy: sqlite3.Connection, source: sqlite3.Connection) -> None:
    row = copy.execute("SELECT * FROM session").fetchone()
    if not row["calls"]:
        return
    contents = Contents()
    contents.catch_up(copy, row["revision"])
    variants = [contents.variants[key][1:] for key in sorted(contents.variants)]
    devices, streams = np.array([NOT_QUEUED, *(queue_device(*each) for each in variants)]), Streams()
    spans = _batches(copy.execute("SELECT data, NULL FROM launch_chunks ORDER BY id"))
    if all(streams.count(each, devices[each["variant"]]).launches is each for each in spans):
        return
    if row["launches_cut_ns"] is not None:
        copy.execute("INSERT INTO notes (text) VALUES (?)", [PAST_THE_CAP])
        return
    for table in process_totals.TABLES:
        copy.execute(table)
    for table in ("launch_chunks", "totals", "processes"):
        copy.execute(f"DELETE FROM {table}")
    fields = {"first_launch_ns": row["first_launch_ns"]}
    writer = LaunchWriter(copy, fields, OPEN)
    for kernel, variant in variants:
        writer.add_variant(kernel, variant)
    orders = "orders" if schema.version_of(source) > 1 else "NULL"
    stored = source.execute(f"SELECT data, {orders} FROM launch_chunks ORDER BY id")
    changed = [writer.write(launches) for launches in _batches(stored)]
    writer.totals.write(copy, np.concatenate(changed), row["revision"], hurried=False)
    last_end_ns = fields["last_end_ns"] if writer.overlong else row["last_end_ns"]
    # An import lasts until its last launch ends.
    elapsed_ns = last_end_ns if row["elapsed_ns"] == row["last_end_ns"] else row["elapsed_ns"]
    update = "UPDATE session SET total_ns = ?, last_end_ns = ?, elapsed_ns = ?"
    copy.execute(update, [fields["total_ns"], last_end_ns, elapsed_ns])


def _batches(stored: Iterable[sqlite3.Row]) -> Iterator[Array]:
    def joined() -> Iterator[Array]:
        parts: list[Array] = []
        for columns in stored:
            parts.append(chunks.decode_ordered(*columns))
            if sum(map(len, parts)) >= _BATCH:
                yield concatenated(parts)
                parts = []
        if parts:
            yield concatenated(parts)

    return with_followers(joined())
