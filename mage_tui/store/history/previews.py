"""A few figures from a session's totals, quick enough to take from many sessions."""

import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec

from mage_tui.records import Argument
from mage_tui.snapshot import HistoryEntry
from mage_tui.snapshot.browsing import KernelRun, KernelSum, Preview
from mage_tui.store.read.session_file import Location

_CALLED = "FROM kernels JOIN variants ON kernel_id = kernels.id JOIN totals ON variant_id = variants.id"
_KERNELS = f"""
SELECT kernels.id, name, full_name, kind, clock, sum(calls) AS calls, sum(total_ns) AS total_ns, source_text AS source
{_CALLED} WHERE calls > 0 GROUP BY kernels.id ORDER BY total_ns DESC, full_name
"""
_VARIANTS = f"""
SELECT totals.calls, total_ns, histogram, grid, coalesce(variants.arguments, ops.arguments) AS arguments,
    CASE WHEN kind IN ('memcpy', 'memset') THEN variants.cost_bytes END AS moved
{_CALLED} LEFT JOIN ops ON op_id = ops.id WHERE kernel_id = ? AND totals.calls > 0
"""


def _open(entry: HistoryEntry) -> Location:
    return Location(Path(entry.path), upgraded=True)


def preview(entry: HistoryEntry) -> Preview:
    with closing(_open(entry)) as location, location.reading() as (connection, row, _):
        sums = connection.execute(_KERNELS).fetchall()
        whole_ns = sum(each["total_ns"] for each in sums)
        shared = [(*each, each["total_ns"] / whole_ns if whole_ns else None) for each in sums]
        drivers = connection.execute("SELECT driver FROM devices WHERE driver NOTNULL ORDER BY used DESC").fetchone()
        return Preview(
            msgspec.convert(shared, tuple[KernelSum, ...]),
            drivers and str(drivers[0]),
            row["host"] and str(row["host"]),
            os.path.realpath(entry.path) if os.path.islink(entry.path) else None,
        )


def kernel_run(kernel: KernelSum, entry: HistoryEntry) -> KernelRun | None:
    """Its median is the one that the session's own table has."""
    import numpy as np

    from mage_tui.analysis.aggregate.totals import BUCKET, Totals, sum_by_key

    with closing(_open(entry)) as location, location.reading() as (connection, _, _):
        counterpart = _counterpart(connection, kernel)
        if counterpart is None or not (found := connection.execute(_VARIANTS, [counterpart["id"]]).fetchall()):
            return None
        name, clock = str(counterpart["full_name"]), counterpart["clock"]
        calls, total_ns = (int(sum(each[column] for each in found)) for column in ("calls", "total_ns"))
        buckets = np.frombuffer(b"".join(each["histogram"] for each in found), BUCKET)
        histogram = sum_by_key(buckets["index"], buckets["count"], buckets["sum_ns"])[1]
        median_ns, _ = Totals(calls, total_ns, None, None, 0, 0, histogram, np.zeros(0), 0).median_and_p99_ns
        assert median_ns is not None
        shapes = frozenset(map(_shape, found))
        return KernelRun(entry, clock, calls, total_ns, median_ns, shapes, None if name == kernel.full_name else name)


def _counterpart(connection: sqlite3.Connection, kernel: KernelSum) -> sqlite3.Row | None:
    """Inductor's numbers shift, and two kernels may share a name. Where it stays in doubt there is none."""

    def stem(name: str) -> str:
        return re.sub(r"_\d+$", "", name) if kernel.kind == "inductor" else name

    def has_its_source(other: sqlite3.Row) -> bool:
        text = other["source_text"]
        return text is not None and str(text).replace(other["full_name"], kernel.full_name) == kernel.source

    start = stem(kernel.full_name)
    select = "SELECT id, full_name, clock, source_text FROM kernels WHERE substr(full_name, 1, ?) = ?"
    alike = [each for each in connection.execute(select, [len(start), start]) if stem(each["full_name"]) == start]
    alike = [each for each in alike if each["clock"] == kernel.clock] or alike
    alike = list(filter(has_its_source, alike)) or alike
    alike = [each for each in alike if each["full_name"] == kernel.full_name] or alike
    return alike[0] if len(alike) == 1 else None


def _shape(variant: sqlite3.Row) -> str:
    """Tensors tell it best, since a new block size changes the grid too."""
    arguments = msgspec.json.decode(variant["arguments"] or "[]", type=list[Argument])
    if tensors := [(each.dtype, each.shape) for each in arguments if each.shape is not None]:
        return f"shapes {tensors}"
    return f"grids {variant['grid']}" if variant["moved"] is None else f"sizes {variant['moved']}"
