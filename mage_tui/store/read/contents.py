"""The small tables of a session, kept in memory. Each read takes only what changed since the last."""

import sqlite3
from bisect import bisect_left
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mage_tui.analysis.aggregate.accumulator import FIGURES, OF_CALLS
from mage_tui.analysis.aggregate.op_shares import share_cost
from mage_tui.analysis.aggregate.tally import SUMS, Tally
from mage_tui.analysis.aggregate.totals import BUCKET, Totals
from mage_tui.analysis.launches.arrays import Array
from mage_tui.records import Compilation, Cost, Kernel, Op, Overlap, Tuning, Variant
from mage_tui.store.format.overlaps import read_overlaps
from mage_tui.store.format.record_rows import from_row
from mage_tui.store.format.totals_table import read_ahead

_NUMBERS = (*SUMS, "trend_step_ns")
_COLUMNS = (*_NUMBERS, "min_ns", "max_ns", "median_ns", "p99_ns", "trend")
_TOTALS = f"SELECT variant_id, {', '.join(_COLUMNS)}, histogram FROM totals WHERE revision > ?"


class _Counts(NamedTuple):
    calls: int
    total_ns: int


class Contents:
    """`variants` and `totals` are replaced and never changed, so whoever holds them keeps one moment."""

    def __init__(self) -> None:
        self.revision = -1
        self.variants: dict[int, tuple[int, Kernel, Variant]] = {}
        """With its kernel's id and its kernel."""
        self._stored: dict[int, tuple[Any, ...]] = {}
        self._numbers = np.zeros((len(_NUMBERS), 0), np.int64)
        """By variant id."""
        self.totals = Tally(np.zeros(0, np.intp), self._numbers[:-1], partial(_totals, {}, np.zeros(0, FIGURES)))
        self.trend_step_ns = 0
        """The longest of any variant."""
        self.tunings: list[Tuning] = []
        self.compilations: list[Compilation] = []
        self.overlaps: dict[int, Overlap] = {}
        self.last_chunk = 0
        self.last_chunk_count = 0
        """The last chunk may grow."""
        self._last_variant = 0
        self._kernels: dict[int, Kernel] = {}
        self._ops: dict[int, Op] = {}
        self._op_of_variant: dict[int, int] = {}
        self._variants_of_op: defaultdict[int, set[int]] = defaultdict(set)

    def catch_up(self, connection: sqlite3.Connection, revision: int) -> None:
        if revision == self.revision:
            return
        for row in connection.execute("SELECT * FROM kernels WHERE id > ?", [max(self._kernels, default=0)]):
            self._kernels[row["id"]] = from_row(row, Kernel)
        for row in connection.execute("SELECT * FROM ops WHERE id > ?", [max(self._ops, default=0)]):
            self._ops[row["id"]] = from_row(row, Op)
        for row in connection.execute("SELECT * FROM tunings WHERE id > ?", [len(self.tunings)]):
            self.tunings.append(from_row(row, Tuning))
        for row in connection.execute("SELECT * FROM compilations WHERE id > ?", [len(self.compilations)]):
            self.compilations.append(from_row(row, Compilation))
        variants = self._read_variants(connection)
        changed = self._read_totals(connection)
        self.overlaps = read_overlaps(connection)
        if self._op_of_variant:
            op_ids = {self._op_of_variant[each] for each in changed if each in self._op_of_variant}
            self._share_costs(connection, op_ids, variants)
        if variants:
            self.variants = self.variants | variants
        self.revision = revision
        last = connection.execute("SELECT id, count FROM launch_chunks ORDER BY id DESC LIMIT 1").fetchone()
        self.last_chunk, self.last_chunk_count = last or (0, 0)

    def _read_variants(self, connection: sqlite3.Connection) -> dict[int, tuple[int, Kernel, Variant]]:
        changed = {}
        for row in connection.execute("SELECT * FROM variants WHERE revision > ?", [self.revision]):
            kernel, variant = self._kernels[row["kernel_id"]], from_row(row, Variant)
            if row["op_id"] is not None:
                variant = replace(variant, op=self._ops[row["op_id"]])
                if kernel.kind == "library":
                    self._op_of_variant[row["id"]] = row["op_id"]
                    self._variants_of_op[row["op_id"]].add(row["id"])
            changed[row["id"]] = row["kernel_id"], kernel, variant
        self._last_variant = max([self._last_variant, *changed])
        if self._last_variant > len(self.variants) + len(changed):
            raise ValueError("variants are missing")
        return changed

    def _read_totals(self, connection: sqlite3.Connection) -> list[int]:
        cursor = connection.cursor()
        cursor.row_factory = None
        rows, ahead = cursor.execute(_TOTALS, [self.revision]).fetchall(), read_ahead(connection)
        if not rows and not len(ahead):
            return []
        self._numbers = np.pad(self._numbers, ((0, 0), (0, self._last_variant + 1 - self._numbers.shape[1])))
        ids = [row[0] for row in rows]
        if rows:
            self._numbers[:, ids] = np.array([row[1 : len(_NUMBERS) + 1] for row in rows], np.int64).T
            self._stored = self._stored | dict(zip(ids, rows, strict=True))
        self._numbers[:, ahead["variant_id"]] = [ahead[name] for name in _NUMBERS]
        known = np.fromiter(self._stored, np.intp)
        self.totals = Tally(known, self._numbers[:-1, known], partial(_totals, self._stored, ahead))
        self.trend_step_ns = int(self._numbers[-1].max())
        return [*ids, *ahead["variant_id"].tolist()]

    def _share_costs(
        self, connection: sqlite3.Connection, op_ids: set[int], changed: dict[int, tuple[int, Kernel, Variant]]
    ) -> None:
        """By the totals of the whole run, since a window could hold only some of an op's kernels."""
        stored, (calls_of, ns_of) = self._stored, self._numbers[:2].tolist()
        for op_id, calls, unshared in connection.execute("SELECT id, calls, unshared FROM ops").fetchall():
            if op_id not in op_ids:
                continue
            whole = self._ops[op_id].cost if unshared is None else Cost(note=str(unshared))
            counts = {
                each: _Counts(calls_of[each], ns_of[each]) for each in self._variants_of_op[op_id] if each in stored
            }
            for variant_id, cost in share_cost(whole, calls, counts).items():
                kernel_id, kernel, variant = changed.get(variant_id) or self.variants[variant_id]
                if cost is not variant.cost:
                    changed[variant_id] = kernel_id, kernel, replace(variant, cost=cost)


def _totals(stored: dict[int, tuple[Any, ...]], ahead: Array, variant_id: int) -> Totals:
    _, *figures, histogram = stored[variant_id]
    place = bisect_left(ahead["variant_id"], variant_id)
    if place < len(ahead) and ahead["variant_id"][place] == variant_id:
        newer = dict(zip(FIGURES.names or (), ahead.item(place), strict=True))
        newer |= {"trend": newer["trend"].tobytes()} | ({} if newer["calls"] else dict.fromkeys(OF_CALLS))
        figures = [newer[name] for name in _COLUMNS]
    calls, total_ns, trials, trials_ns, step_ns, min_ns, max_ns, median, p99, trend = figures
    shapes = np.frombuffer(histogram, BUCKET), np.frombuffer(trend, "<i8")
    totals = Totals(calls, total_ns, min_ns, max_ns, trials, trials_ns, *shapes, step_ns)
    if isinstance(median, float) and isinstance(p99, float):
        # The writer has worked them out already.
        vars(totals)["median_and_p99_ns"] = median, p99
    return totals
