"""Keeps the `totals` table up to date.

With thousands of busy kernels, rewriting every histogram would cost megabytes a commit, and each viewer as much to
read. A hurried commit rewrites only those that have waited longest, and packs the others' figures into one row of
`totals_ahead`. Only a recorder's working copy has that table.
"""

import sqlite3
from typing import Any, cast

import numpy as np

from mage_tui.analysis.aggregate.accumulator import FIGURES, Accumulator, Entries
from mage_tui.analysis.launches.arrays import Array

HURRIED_BYTES = 1_000_000
LEAST_SHARE_OF_CALLS = 0.9
"""That a histogram must hold, or it is rewritten however hurried the commit."""


class TotalsTable:
    def __init__(self, accumulator: Accumulator) -> None:
        self._accumulator = accumulator
        self._behind = np.zeros(0, np.intp)
        self._written = np.zeros((2, 0), np.int64)
        """By variant id: the revision and the calls of its row, or -1."""

    def write(self, connection: sqlite3.Connection, changed: Array, revision: int, *, hurried: bool) -> int:
        """Returns about how many bytes it wrote."""
        ids = np.union1d(self._behind, changed)
        if not len(ids):
            return 0
        more = max(0, ids[-1] + 1 - self._written.shape[1])
        revisions, calls = self._written = np.pad(self._written, ((0, 0), (0, more)), constant_values=-1)
        ids = ids[np.argsort(revisions[ids], kind="stable")]
        sizes = self._accumulator.histogram_bytes(ids) + FIGURES.itemsize
        may_wait = hurried & (calls[ids] >= LEAST_SHARE_OF_CALLS * self._accumulator.calls_of(ids))
        waits = may_wait & (np.cumsum(sizes) > HURRIED_BYTES)
        was_behind = len(self._behind) > 0
        now, self._behind = np.sort(ids[~waits]), np.sort(ids[waits])
        entries = self._accumulator.entries(now)
        values = f"{revision}{', ?' * len(entries)}"
        replace = f"REPLACE INTO totals (revision, {', '.join(Entries._fields)}) VALUES ({values})"
        connection.executemany(replace, zip(*entries, strict=True))
        revisions[now], calls[now] = revision, entries.calls
        if len(self._behind) or was_behind:
            connection.execute("CREATE TABLE IF NOT EXISTS totals_ahead (id INTEGER PRIMARY KEY, data BLOB NOT NULL)")
            packed = self._accumulator.figures(self._behind).tobytes()
            connection.execute("REPLACE INTO totals_ahead VALUES (1, ?)", [packed])
        return int(sizes[~waits].sum()) + len(self._behind) * FIGURES.itemsize


def read_ahead(connection: sqlite3.Connection) -> Array:
    """FIGURES that are newer than their rows, by variant id."""
    if connection.execute("SELECT 1 FROM main.sqlite_master WHERE name = 'totals_ahead'").fetchone() is None:
        return np.zeros(0, FIGURES)
    return np.frombuffer(connection.execute("SELECT data FROM totals_ahead").fetchone()[0], FIGURES)


def settle(copy: sqlite3.Connection) -> None:
    """Moves those figures into their rows, in a copy that is to stand alone."""
    if len(ahead := read_ahead(copy)):
        ids, *columns = cast(list[list[Any]], Entries.of(ahead, []))[:-1]
        settings = ", ".join(f"{name} = ?" for name in Entries._fields[1:-1])
        update = f"UPDATE totals SET {settings}, revision = (SELECT revision FROM session) WHERE variant_id = ?"
        copy.executemany(update, zip(*columns, ids, strict=True))
    copy.execute("DROP TABLE IF EXISTS totals_ahead")
