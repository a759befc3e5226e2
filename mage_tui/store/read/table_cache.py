"""The tables that can have thousands of rows, kept in memory. Each read takes only what changed since the last."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from mage_tui.analysis.aggregate.op_shares import CallsAndTime, share_cost
from mage_tui.analysis.aggregate.totals import TotalsByVariant
from mage_tui.analysis.launches.arrays import Chunk
from mage_tui.records import Cost, Event, Kernel, Op, Variant
from mage_tui.store.format import chunks
from mage_tui.store.format.record_rows import from_row
from mage_tui.store.format.schema import EVENT_TABLES
from mage_tui.store.format.totals_table import TotalsReader

_Variants = dict[int, tuple[int, Kernel, Variant]]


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

    @property
    def totals(self) -> TotalsByVariant:
        return self._totals.totals

    def catch_up(self, connection: sqlite3.Connection, revision: int) -> None:
        if revision == self._revision:
            return
        for row in connection.execute("SELECT * FROM kernels WHERE id > ?", [max(self._kernels, default=0)]):
            self._kernels[row["id"]] = from_row(row, Kernel)
        self.events = {kind: known + _events_after(connection, kind, len(known)) for kind, known in self.events.items()}
        changed = self._read_variants(connection)
        count = len(self.variants) + sum(key not in self.variants for key in changed)
        if not all(0 < key <= count for key in changed):
            raise ValueError("variants are missing")
        counted = self._totals.catch_up(connection, self._revision, count)
        if op_ids := self._op_of_variant and {self._op_of_variant.get(each) for each in counted}:
            self._share_costs(connection, op_ids, changed)
        if changed:
            self.variants = self.variants | changed
        self.chunks, self._revision = chunks.listed(connection, self.chunks), revision

    def _read_variants(self, connection: sqlite3.Connection) -> _Variants:
        changed, blank = {}, Variant()
        for row in connection.execute("SELECT * FROM variants WHERE revision > ?", [self._revision]):
            kernel = self._kernels[row["kernel_id"]]
            variant = from_row(row, Variant) if self._wanted(kernel) else blank
            if variant is not blank and row["op_id"] is not None:
                if row["op_id"] not in self._ops:
                    (stored,) = connection.execute("SELECT * FROM ops WHERE id = ?", [row["op_id"]])
                    self._ops[row["op_id"]] = from_row(stored, Op)
                variant = replace(variant, op=self._ops[row["op_id"]])
                if kernel.kind == "library":
                    self._op_of_variant[row["id"]] = row["op_id"]
                    self._variants_of_op[row["op_id"]].add(row["id"])
            changed[row["id"]] = row["kernel_id"], kernel, variant
        return changed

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


def _events_after(connection: sqlite3.Connection, kind: type[Event], count: int) -> tuple[Event, ...]:
    return tuple(
        from_row(row, kind) for row in connection.execute(f"SELECT * FROM {EVENT_TABLES[kind]} WHERE id > ?", [count])
    )
