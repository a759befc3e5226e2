"""The tables that can have thousands of rows, kept in memory. Each read takes only what changed since the last."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mage_tui.analysis.aggregate.extension import Extension
from mage_tui.analysis.aggregate.op_shares import CallsAndTime, share_cost
from mage_tui.analysis.aggregate.totals import TotalsByVariant
from mage_tui.analysis.launches.arrays import Chunk
from mage_tui.costs.cupy import cost_from_name
from mage_tui.records import Cost, Event, Kernel, Op, OpShare, Variant
from mage_tui.records.host import Survey
from mage_tui.store.format import chunks
from mage_tui.store.format.record_rows import from_row
from mage_tui.store.format.schema import EVENT_TABLES
from mage_tui.store.format.totals_table import TotalsReader

_Variants = dict[int, tuple[int, Kernel, Variant]]
GROWTH = 1.1


class TableCache:
    """Caches tables between reads. Public values are replaced, never mutated, so each stays consistent."""

    def __init__(self, wanted: Callable[[Kernel], bool] = lambda _: True) -> None:
        """Decoding variants is slow, so those of kernels that are not `wanted` are left blank."""
        self._wanted = wanted
        self.variants: _Variants = {}
        self.events: dict[type, tuple[Event, ...]] = dict.fromkeys(EVENT_TABLES, ())
        self.chunks: list[Chunk] = []
        self._revision = -1
        self._totals = TotalsReader()
        self._kernels: dict[int, Kernel] = {}
        self._ops: dict[int, Op] = {}
        self._op_of_variant: dict[int, int] = {}
        self._variants_of_op: defaultdict[int, set[int]] = defaultdict(set)
        self._last_event_ids: dict[type, int] = dict.fromkeys(EVENT_TABLES, 0)
        self._unsurveyed: dict[int, Variant] = {}
        """As they are stored."""
        self._unextended: set[int] = set()
        self._extension: Extension | None = None
        self._extended_at = (0, 0)
        """The number of variants with ops, and the GPU time."""
        self._surveyed_kernels: set[int] = set()
        self._was_live = False

    @property
    def totals(self) -> TotalsByVariant:
        return self._totals.totals

    def catch_up(self, connection: sqlite3.Connection, revision: int, *, is_live: bool = False) -> None:
        if revision == self._revision and (is_live or not self._was_live):
            return
        for row in connection.execute("SELECT * FROM kernels WHERE id > ?", [max(self._kernels, default=0)]):
            self._kernels[row["id"]] = from_row(row, Kernel)
        self.events = {kind: self._events_now(connection, kind) for kind in EVENT_TABLES}
        changed = self._read_variants(connection)
        count = len(self.variants) + sum(key not in self.variants for key in changed)
        if not all(0 < key <= count for key in changed):
            raise ValueError("variants are missing")
        counted = self._totals.catch_up(connection, self._revision, count)
        if op_ids := self._op_of_variant and {self._op_of_variant.get(each) for each in counted}:
            self._share_costs(connection, op_ids, changed)
        if changed:
            self.variants = self.variants | changed
        if self.events[Survey]:
            self._extend(is_live)
        self._was_live = is_live
        self.chunks, self._revision = chunks.listed(connection, self.chunks), revision

    def _read_variants(self, connection: sqlite3.Connection) -> _Variants:
        changed: _Variants = {}
        blank = Variant()
        for row in connection.execute("SELECT * FROM variants WHERE revision > ?", [self._revision]):
            kernel = self._kernels[row["kernel_id"]]
            variant = from_row(row, Variant) if self._wanted(kernel) else blank
            if variant is not blank and variant.cost.source is None and (cost := cost_from_name(kernel, variant)):
                variant = replace(variant, cost=cost)
            if variant is not blank and row["op_id"] is not None:
                variant = replace(variant, op=self._op(connection, row["op_id"]))
                if row["kernel_id"] not in self._surveyed_kernels:
                    self._surveyed_kernels.add(row["kernel_id"])
                    self._extension = None
                if kernel.kind == "library":
                    self._op_of_variant[row["id"]] = row["op_id"]
                    self._variants_of_op[row["op_id"]].add(row["id"])
            elif variant is not blank and (shares := dict(row).get("op_shares")) is not None:
                variant = replace(variant, likely_ops=self._stored_shares(connection, json.loads(shares), changed))
            elif variant is not blank:
                self._unsurveyed[row["id"]] = variant
                self._unextended.add(row["id"])
            changed[row["id"]] = row["kernel_id"], kernel, variant
        return changed

    def _op(self, connection: sqlite3.Connection, op_id: int) -> Op:
        if op_id not in self._ops:
            (stored,) = connection.execute("SELECT * FROM ops WHERE id = ?", [op_id])
            self._ops[op_id] = from_row(stored, Op)
        return self._ops[op_id]

    def _stored_shares(self, connection: sqlite3.Connection, stored: Any, earlier: _Variants) -> tuple[OpShare, ...]:
        if isinstance(stored, int):
            return earlier[stored][2].likely_ops if stored in earlier else ()
        return tuple(OpShare(self._op(connection, op_id), *map(float, shares)) for op_id, *shares in stored)

    def _extend(self, is_live: bool) -> None:
        """In a live run, only new variants are extended until a new kernel is surveyed, or much else is."""
        totals, (surveyed, total_ns) = self.totals, self._extended_at
        now = len(self.variants) - len(self._unsurveyed), int(totals.sums[1].sum())
        if self._extension is None or not is_live or now[0] > GROWTH * surveyed or now[1] > GROWTH * total_ns:
            self._extension, self._extended_at = Extension(self.variants, totals), now
            self._unextended = set(self._unsurveyed)
        changed = {}
        for key in [each for each in self._unextended if each in totals]:
            kernel_id, kernel, _ = self.variants[key]
            changed[key] = kernel_id, kernel, self._extension.of(kernel, self._unsurveyed[key], totals[key])
            self._unextended.remove(key)
        if changed:
            self.variants = self.variants | changed

    def _events_now(self, connection: sqlite3.Connection, kind: type[Event]) -> tuple[Event, ...]:
        table, known = EVENT_TABLES[kind], self.events[kind]
        rows = connection.execute(f"SELECT * FROM {table} WHERE id > ?", [self._last_event_ids[kind]]).fetchall()
        if not rows:
            return known
        self._last_event_ids[kind] = last = rows[-1]["id"]
        # The writer drops the oldest of some kinds.
        (first,) = connection.execute(f"SELECT min(id) FROM {table}").fetchone()
        return (*known, *(from_row(row, kind) for row in rows))[first - last - 1 :]

    def _share_costs(self, connection: sqlite3.Connection, op_ids: set[int | None], changed: _Variants) -> None:
        """Gives kernels their share of their op's cost, by the whole run's totals: a window may lack some kernels."""
        sums = dict(zip(self.totals.ids.tolist(), zip(*self.totals.sums[:2].tolist(), strict=True), strict=True))
        for op_id, calls, unshared in connection.execute("SELECT id, calls, unshared FROM ops").fetchall():
            if op_id not in op_ids:
                continue
            whole = self._ops[op_id].cost if unshared is None else Cost(note=str(unshared))
            counts = {each: CallsAndTime(*sums[each]) for each in self._variants_of_op[op_id] if each in sums}
            for variant_id, cost in share_cost(whole, calls, counts).items():
                kernel_id, kernel, variant = changed.get(variant_id) or self.variants[variant_id]
                if cost is not variant.cost:
                    changed[variant_id] = kernel_id, kernel, replace(variant, cost=cost)
