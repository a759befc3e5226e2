"""The rows of a live run, of which a screen reads a few dozen among thousands before the next ones come.

A row starts with its sums and with what no launch can change. Its other fields are worked out when they are read.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from mage_tui.analysis.aggregate.means import RoofFigures
from mage_tui.analysis.aggregate.rows import LAUNCH_FIELDS, Member, Table, costliest_first, key_of
from mage_tui.analysis.aggregate.tally import Tally
from mage_tui.analysis.roofline.occupancy import occupancy_of
from mage_tui.analysis.roofline.placement import why_no_figures
from mage_tui.records import Device, Kernel, Roofs, Variant
from mage_tui.snapshot import Grouping, Row

Variants = Mapping[int, tuple[int, Kernel, Variant]]

_NAMES = tuple(field.name for field in fields(Row))
_values = attrgetter(*_NAMES)
_NO_FIGURES = {name: None for name in RoofFigures._fields if name != "roof_note"}


class _Later:
    """Stands in for a field until the row's own dictionary has it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, row: "LazyRow", _: type) -> Any:
        known = row.__dict__
        if self._name in known["_fixed"]:
            return known["_fixed"][self._name]
        known.update(known["_table"].part_with(self._name, known["key"]))
        return known[self._name]


class LazyRow(Row):
    def __eq__(self, other: object) -> bool:
        return _values(self) == _values(other) if isinstance(other, Row) else NotImplemented

    __hash__ = Row.__hash__


for _name in _NAMES:
    setattr(LazyRow, _name, _Later(_name))


class Layout:
    """Which variants make which row, and the fields that stay as they are whichever of those variants ran."""

    def __init__(self, group: Grouping) -> None:
        self.group = group
        self.members: dict[str, tuple[int, ...]] = {}
        self.siblings: dict[int, tuple[int, ...]] = {}
        self.namesakes: defaultdict[str, set[int]] = defaultdict(set)
        self.fixed: list[dict[str, Any]] = []
        self.key_ranks = self.row_of_variant = np.zeros(0, np.intp)
        self._rows: dict[str, int] = {}
        self._variants: Variants = {}
        self._devices: Mapping[int, Device] = {}

    def catch_up(self, variants: Variants, devices: Mapping[int, Device]) -> None:
        """`variants` must not change afterwards. Later ones are the same, or a copy with more and with other costs."""
        if variants is self._variants and devices == self._devices:
            return
        seen = self._variants if devices == self._devices else {}
        stale, count = set(), len(self._rows)
        row_of_variant = np.zeros(max(variants, default=0) + 1, np.intp)
        row_of_variant[: len(self.row_of_variant)] = self.row_of_variant
        for variant_id in [each for each, known in variants.items() if seen.get(each) is not known]:
            kernel_id, kernel, _ = variants[variant_id]
            key = key_of(self.group, kernel_id, variant_id, kernel)
            stale.add(key)
            if variant_id not in self._variants:
                row_of_variant[variant_id] = self._rows.setdefault(key, len(self._rows))
                self.members[key] = (*self.members.get(key, ()), variant_id)
                self.siblings[kernel_id] = (*self.siblings.get(kernel_id, ()), variant_id)
                alike = self.namesakes[kernel.name]
                if self.group == "name" and len(alike) == 1:
                    stale.update(key_of("name", other, 0, kernel) for other in alike)
                self.namesakes[kernel.name] = alike | {kernel_id}
        self._variants, self._devices, self.row_of_variant = variants, devices, row_of_variant
        if len(self._rows) > count:
            self.fixed += [{}] * (len(self._rows) - count)
            self.key_ranks = np.argsort(np.argsort(list(self._rows)))
        for key in stale:
            self.fixed[self._rows[key]] = self._fixed(key)

    def _fixed(self, key: str) -> dict[str, Any]:
        _, kernels, variants = zip(*(self._variants[each] for each in self.members[key]), strict=True)
        kernel = kernels[0]
        fixed: dict[str, Any] = {"key": key, "kind": kernel.kind, "clock": kernel.clock}
        if self.group == "kind":
            return fixed | {"name": kernel.kind}
        fixed |= {"name": kernel.name, "full_name": kernel.full_name}
        if self.group == "name" and len(self.namesakes[kernel.name]) == 1:
            fixed["label"] = ""
        if all(why_no_figures(kernel, variant.cost) for variant in variants):
            fixed |= _NO_FIGURES
        columns = {name: [getattr(each, name) for each in variants] for name in (*LAUNCH_FIELDS, "cost", "op")}
        columns["occupancy"] = [occupancy_of(each, self._devices.get(each.device)) for each in variants]
        return fixed | {name: values[0] for name, values in columns.items() if values.count(values[0]) == len(values)}


class LiveTable(Table):
    """Gives the rows that Table would. They stay true to its moment, whatever the layout learns later."""

    def __init__(
        self,
        layout: Layout,
        variants: Variants,
        totals: Tally,
        trend: tuple[int, int],
        roofs: Mapping[int, Roofs | None],
        *,
        devices: Mapping[int, Device],
        predicted: Roofs | None = None,
    ) -> None:
        super().__init__((), layout.group, trend, roofs, devices=devices, predicted=predicted)
        layout.catch_up(variants, devices)
        self._layout, self._variants, self._totals = layout, variants, totals
        self._total_ns = int(totals.sums[1].sum())

    def rows(self) -> tuple[Row, ...]:
        layout, whole_ns = self._layout, self._total_ns
        owners = layout.row_of_variant[self._totals.ids]
        sums = np.zeros((4, len(layout.fixed)), np.int64)
        for row_sums, variant_sums in zip(sums, self._totals.sums, strict=True):
            np.add.at(row_sums, owners, variant_sums)
        order = np.flatnonzero(np.bincount(owners))
        order = order[np.lexsort((layout.key_ranks[order], -sums[3, order], -sums[1, order]))]
        rows = []
        new, assign, fixed = object.__new__, object.__setattr__, layout.fixed
        for place, calls, total_ns, trials, trials_ns in zip(order.tolist(), *sums[:, order].tolist(), strict=True):
            own, row = fixed[place], new(LazyRow)
            # What the screen reads of every row. Ten entries is the most that a small dictionary holds.
            known = {
                "_table": self,
                "_fixed": own,
                "key": own["key"],
                "name": own["name"],
                "kind": own["kind"],
                "calls": calls,
                "total_ns": total_ns,
                "share": total_ns / whole_ns if whole_ns else None,
                "autotune_calls": trials,
                "autotune_ns": trials_ns,
            }
            assign(row, "__dict__", known)
            rows.append(row)
        return tuple(rows)

    def part_with(self, name: str, key: str) -> dict[str, Any]:
        """That field of a row, with those that are found along with it."""
        members = self._members(key)
        if name in RoofFigures._fields:
            return self._figures(members)
        if name == "cost":
            return {"cost": self._cost(members)}
        if name in ("median_ns", "p99_ns", "min_ns", "max_ns"):
            return self._times(members)
        if name == "trend":
            return {"trend": self._trend(members)}
        return self._traits(members, self._group)

    def _members(self, key: str) -> Sequence[Member]:
        return self._that_ran(self._layout.members.get(key, ()))

    def _siblings_of(self, kernel_id: int) -> Sequence[Member]:
        return self._that_ran(self._layout.siblings[kernel_id])

    def _has_namesake(self, kernel: Kernel) -> bool:
        return len(self._layout.namesakes[kernel.name]) > 1 and self._kernels_by_name[kernel.name] > 1

    @cached_property
    def _kernels_by_name(self) -> Counter[str]:
        return Counter({self._variants[each][0]: self._variants[each][1].name for each in self._totals}.values())

    def _that_ran(self, variant_ids: Sequence[int]) -> list[Member]:
        members = []
        for variant_id in variant_ids:
            if variant_id in self._totals:
                kernel_id, kernel, variant = self._variants[variant_id]
                members.append(Member(kernel_id, variant_id, kernel, variant, self._totals[variant_id]))
        return sorted(members, key=costliest_first) if len(members) > 1 else members
