"""Writes and reads the `totals` table.

With thousands of busy kernels, rewriting every histogram would cost megabytes per commit, and each viewer as much to
read. A hurried commit rewrites only those that have waited longest, and packs the other variants' METRICS into the one
row of `totals_ahead`.
"""

import sqlite3
from bisect import bisect_left
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from mage_tui.analysis.aggregate.accumulator import METRICS, Accumulator
from mage_tui.analysis.aggregate.totals import BUCKET, SUMS, TREND_SLICES, Totals, TotalsByVariant
from mage_tui.analysis.launches.arrays import Array
from mage_tui.store.format.database import columns_of

HURRIED_BYTES = 1_000_000
LEAST_SHARE_OF_CALLS = 0.9
"""A histogram that holds fewer of its variant's calls is rewritten, however hurried the commit."""

_METRICS: tuple[str, ...] = METRICS.names or ()
_ONLY_WITH_CALLS = ("median_ns", "p99_ns", "min_ns", "max_ns")
_COLUMNS = ", ".join([*_METRICS, "histogram"])
_REPLACE = f"REPLACE INTO totals ({_COLUMNS}, revision) VALUES ({', '.join('?' * (len(_METRICS) + 2))})"
_NUMBERS = (*SUMS, "trend_step_ns")


class TotalsWriter:
    def __init__(self, accumulator: Accumulator) -> None:
        self._accumulator = accumulator
        self._behind = np.zeros(0, np.intp)
        self._written = np.zeros((2, 0), np.int64)
        """By variant id: the revision and the calls of its row, or -1."""

    def write(self, connection: sqlite3.Connection, changed: Array, revision: int, *, hurried: bool) -> int:
        """Returns about how many bytes it wrote."""
        accumulator, ids = self._accumulator, np.union1d(self._behind, changed)
        if not len(ids):
            return 0
        more = max(0, ids[-1] + 1 - self._written.shape[1])
        revisions, calls = self._written = np.pad(self._written, ((0, 0), (0, more)), constant_values=-1)
        ids = ids[np.argsort(revisions[ids], kind="stable")]
        sizes = accumulator.bucket_counts(ids) * BUCKET.itemsize + METRICS.itemsize
        may_wait = hurried & (calls[ids] >= LEAST_SHARE_OF_CALLS * accumulator.sums[0, ids])
        waits = may_wait & (np.cumsum(sizes) > HURRIED_BYTES)
        was_behind = len(self._behind) > 0
        now, self._behind = np.sort(ids[~waits]), np.sort(ids[waits])
        histograms = _split(accumulator.histograms(now), accumulator.bucket_counts(now))
        columns = *_columns(accumulator.metrics(now)), histograms, [revision] * len(now)
        connection.executemany(_REPLACE, zip(*columns, strict=True))
        revisions[now], calls[now] = revision, accumulator.sums[0, now]
        if len(self._behind) or was_behind:
            connection.execute("REPLACE INTO totals_ahead VALUES (1, ?)", [accumulator.metrics(self._behind).tobytes()])
        return int(sizes[~waits].sum()) + len(self._behind) * METRICS.itemsize


def write_totals(connection: sqlite3.Connection, by_variant: Mapping[int, Totals], revision: int) -> None:
    """Writes totals that are final, all at once."""

    def row(key: int, totals: Totals) -> tuple[Any, ...]:
        sums, extremes = (getattr(totals, name) for name in SUMS), (totals.min_ns, totals.max_ns)
        shapes = totals.trend.tobytes(), totals.histogram.tobytes()
        return key, *sums, *totals.median_and_p99_ns, *extremes, totals.trend_step_ns, *shapes, revision

    connection.executemany(_REPLACE, (row(*each) for each in by_variant.items()))


def settle(copy: sqlite3.Connection) -> None:
    """Moves what is in `totals_ahead` into the rows, in a copy that is to stand alone."""
    if not columns_of(copy, "totals_ahead"):
        # An older mage-tui's recorder left it behind.
        return
    ids, *columns = _columns(_read_ahead(copy))
    settings = ", ".join(f"{name} = ?" for name in _METRICS[1:])
    update = f"UPDATE totals SET {settings}, revision = (SELECT revision FROM session) WHERE variant_id = ?"
    copy.executemany(update, zip(*columns, ids, strict=True))
    copy.execute("DELETE FROM totals_ahead")


class TotalsReader:
    """Reads only the rows that changed. `totals` is replaced and never changed, so its holder keeps one moment."""

    def __init__(self) -> None:
        self._rows: dict[int, tuple[Any, ...]] = {}
        self._numbers = np.zeros((len(_NUMBERS), 0), np.int64)
        """By variant id."""
        self.totals = self._frozen(np.zeros(0, METRICS))

    def catch_up(self, connection: sqlite3.Connection, since_revision: int, last_variant: int) -> list[int]:
        """Returns the variants that changed."""
        cursor = connection.cursor()
        cursor.row_factory = None
        rows = cursor.execute(f"SELECT {_COLUMNS} FROM totals WHERE revision > ?", [since_revision]).fetchall()
        ahead = _read_ahead(connection)
        if not rows and not len(ahead):
            return []
        self._numbers = np.pad(self._numbers, ((0, 0), (0, last_variant + 1 - self._numbers.shape[1])))
        ids = [row[0] for row in rows]
        if rows:
            columns = dict(zip((*_METRICS, "histogram"), zip(*rows, strict=True), strict=True))
            self._numbers[:, ids] = np.array([columns[name] for name in _NUMBERS], np.int64)
            steps_ns = self._numbers[-1, ids]
            is_whole = {*map(len, columns["trend"])} == {8 * TREND_SLICES} and min(ids) > 0
            if not is_whole or (steps_ns <= 0).any() or any(len(h) % BUCKET.itemsize for h in columns["histogram"]):
                raise ValueError("its totals are impossible")
            self._rows = self._rows | dict(zip(ids, rows, strict=True))
        self._numbers[:, ahead["variant_id"]] = [ahead[name] for name in _NUMBERS]
        self.totals = self._frozen(ahead)
        return [*ids, *ahead["variant_id"].tolist()]

    def _frozen(self, ahead: Array) -> TotalsByVariant:
        ids, step_ns = np.fromiter(self._rows, np.intp), int(self._numbers[-1].max(initial=0))
        return TotalsByVariant(ids, self._numbers[:-1, ids], step_ns, partial(_totals, self._rows, ahead))


def _totals(rows: dict[int, tuple[Any, ...]], ahead: Array, variant_id: int) -> Totals:
    *metrics, histogram = rows[variant_id]
    place = bisect_left(ahead["variant_id"], variant_id)
    if place < len(ahead) and ahead["variant_id"][place] == variant_id:
        metrics = list(ahead.item(place))
    _, calls, total_ns, trials, trials_ns, median_ns, p99_ns, min_ns, max_ns, step_ns, trend = metrics
    min_ns, max_ns = (min_ns, max_ns) if calls else (None, None)
    quantiles = (median_ns, p99_ns) if calls and isinstance(median_ns, float) and isinstance(p99_ns, float) else None
    shapes = np.frombuffer(trend, "<i8"), np.frombuffer(histogram, BUCKET)
    return Totals(calls, total_ns, trials, trials_ns, min_ns, max_ns, step_ns, *shapes, quantiles)


def _read_ahead(connection: sqlite3.Connection) -> Array:
    """METRICS that are newer than their rows, by variant id."""
    found = connection.execute("SELECT data FROM totals_ahead").fetchone()
    return np.frombuffer(found[0] if found else b"", METRICS)


def _columns(metrics: Array) -> list[list[Any]]:
    """METRICS as the values of the table's columns."""
    columns = [
        np.where(metrics["calls"] > 0, metrics[name].astype(object), np.array(None))
        if name in _ONLY_WITH_CALLS
        else metrics[name]
        for name in _METRICS[:-1]
    ]
    trends = _split(metrics["trend"].flatten(), np.full(len(metrics), TREND_SLICES))
    return [*(each.tolist() for each in columns), trends]


def _split(values: Array, sizes: Array) -> list[bytes]:
    data, ends = values.view(np.uint8).data, (np.cumsum(sizes) * values.itemsize).tolist()
    return [data[first:end].tobytes() for first, end in zip([0, *ends], ends, strict=False)]
