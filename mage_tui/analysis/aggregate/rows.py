"""Groups a session's variants into the rows of a table."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from mage_tui import text
from mage_tui.analysis.aggregate.means import mean_cost, roof_figures, row_counters
from mage_tui.analysis.aggregate.totals import Totals, merge
from mage_tui.analysis.roofline.occupancy import occupancy_of
from mage_tui.analysis.roofline.placement import Placement, place
from mage_tui.records import Cost, Device, Kernel, Op, Roofs, Variant, clocks
from mage_tui.snapshot import Detail, Grouping, Occupancy, Row, VariantDetail

LAUNCH_FIELDS = ("grid", "block", "registers", "shared_bytes")


class Member(NamedTuple):
    kernel_id: int
    variant_id: int
    kernel: Kernel
    variant: Variant
    totals: Totals


def row_key(kernel_id: int) -> str:
    """A kernel's, when rows are grouped by name."""
    return f"kernel {kernel_id}"


def key_of(group: Grouping, kernel_id: int, variant_id: int, kernel: Kernel) -> str:
    if group == "kind":
        return f"kind {kernel.kind} {kernel.clock}"
    return row_key(kernel_id) if group == "name" else f"variant {variant_id}"


class Table:
    def __init__(
        self,
        members: Iterable[Member],
        group: Grouping,
        trend: tuple[int, int],
        roofs: Mapping[int, Roofs | None],
        *,
        devices: Mapping[int, Device] = {},
        predicted: Roofs | None = None,
    ) -> None:
        """`trend` is the step in nanoseconds and the number of slices to show; `roofs` are by device.

        `predicted` are the roofs of another GPU, for which rows then have their best time, roof and bound.
        """
        self._group = group
        self._trend_step_ns, self._trend_slices = trend
        self._roofs = roofs
        self._devices = devices
        self._predicted = predicted
        self._groups: defaultdict[str, list[Member]] = defaultdict(list)
        self._siblings: defaultdict[int, list[Member]] = defaultdict(list)
        self._variant_labels: dict[int, str] = {}
        self._total_ns = 0
        for member in sorted(members, key=costliest_first):
            self._groups[key_of(group, *member[:3])].append(member)
            self._siblings[member.kernel_id].append(member)
            self._total_ns += member.totals.total_ns
        self._namesakes = Counter(members[0].kernel.name for members in self._siblings.values())

    def rows(self) -> tuple[Row, ...]:
        rows = [self._row(key, members, self._group) for key, members in self._groups.items()]
        return tuple(sorted(rows, key=lambda row: (-row.total_ns, -row.autotune_ns, row.key)))

    def detail(self, key: str) -> Detail | None:
        members = self._members(key)
        if not members:
            return None
        buckets = merge([member.totals for member in members]).histogram
        return Detail(
            row=self._row(key, members, self._group),
            variants=tuple(map(self._variant_detail, members)),
            durations=tuple(
                zip((buckets["sum_ns"] / buckets["count"]).tolist(), buckets["count"].tolist(), strict=True)
            ),
            counters=row_counters([(each.variant.counters, each.totals) for each in _called(members)]),
        )

    def _variant_detail(self, member: Member) -> VariantDetail:
        row = self._row(key_of("variant", *member[:3]), [member], "variant")
        return VariantDetail(member.kernel, member.variant, row, member.variant_id)

    def _members(self, key: str) -> Sequence[Member]:
        """Costliest first, as are siblings."""
        return self._groups.get(key, ())

    def _siblings_of(self, kernel_id: int) -> Sequence[Member]:
        return self._siblings[kernel_id]

    def _has_namesake(self, kernel: Kernel) -> bool:
        return self._namesakes[kernel.name] > 1

    def _row(self, key: str, members: Sequence[Member], group: Grouping) -> Row:
        totals = merge([member.totals for member in members])
        whole = [members[0]._replace(totals=totals)] if len(members) > 1 else members
        return Row(
            key=key,
            calls=totals.calls,
            total_ns=totals.total_ns,
            share=totals.total_ns / self._total_ns if self._total_ns else None,
            autotune_calls=totals.autotune_calls,
            autotune_ns=totals.autotune_ns,
            trend=self._trend(whole),
            cost=self._cost(members),
            **self._times(whole),
            **self._figures(members),
            **self._traits(members, group),
        )

    def _times(self, members: Sequence[Member]) -> dict[str, Any]:
        totals = merge([member.totals for member in members])
        median_ns, p99_ns = totals.median_and_p99_ns
        return {"median_ns": median_ns, "p99_ns": p99_ns, "min_ns": totals.min_ns, "max_ns": totals.max_ns}

    def _trend(self, members: Sequence[Member]) -> tuple[int, ...]:
        if not clocks.traits(members[0].kernel.clock).has_timeline:
            return ()
        trends = [member.totals.trend_at(self._trend_step_ns) for member in members]
        return tuple(sum(trends[1:], trends[0])[: self._trend_slices].tolist())

    def _cost(self, members: Sequence[Member]) -> Cost:
        return mean_cost([(member.variant.cost, member.totals) for member in _called(members)])

    def _figures(self, members: Sequence[Member]) -> dict[str, Any]:
        return roof_figures([(self._place(member), member.totals) for member in _called(members)])._asdict()

    def _traits(self, members: Sequence[Member], group: Grouping) -> dict[str, Any]:
        called = _called(members)
        first, by_kind = called[0], group == "kind"
        kernel, variant = first.kernel, Variant() if by_kind else first.variant
        occupancies = [None] if by_kind else [self._occupancy(member.variant) for member in called]
        return {
            "name": kernel.kind if by_kind else kernel.name,
            "full_name": kernel.kind if by_kind else kernel.full_name,
            "kind": kernel.kind,
            "clock": kernel.clock,
            "variant_count": len(called),
            "label": "" if by_kind else self._label(first, group),
            "mixed": frozenset() if by_kind else _mixed_fields(called, occupancies),
            "grid": variant.grid,
            "block": variant.block,
            "registers": variant.registers,
            "shared_bytes": variant.shared_bytes,
            "occupancy": occupancies[0],
            "op": variant.op,
        }

    def _label(self, member: Member, group: Grouping) -> str:
        parts = []
        if self._has_namesake(member.kernel):
            # Inductor's files are named by a hash, which tells nobody anything.
            source = None if member.kernel.kind == "inductor" else member.kernel.source
            parts.append(f"{os.path.basename(source.file)}:{source.line}" if source else f"#{member.kernel_id}")
        if group == "variant":
            if member.variant_id not in self._variant_labels:
                self._variant_labels.update(_variant_labels(self._siblings_of(member.kernel_id)))
            parts.append(self._variant_labels[member.variant_id])
        return " ".join(filter(None, parts))

    def _place(self, member: Member) -> Placement:
        _, _, kernel, variant, totals = member
        mean_ns = totals.total_ns / totals.calls if totals.calls else None
        if self._predicted or variant.device is None:
            return place(kernel, variant, mean_ns, self._predicted, predicted=self._predicted is not None)
        device = self._devices.get(variant.device)
        return place(kernel, variant, mean_ns, self._roofs.get(variant.device), device.sm_count if device else None)

    def _occupancy(self, variant: Variant) -> Occupancy | None:
        return None if variant.device is None else occupancy_of(variant, self._devices.get(variant.device))


def _called(members: Sequence[Member]) -> Sequence[Member]:
    return [member for member in members if member.totals.calls] or members


def costliest_first(member: Member) -> tuple[int, int, int]:
    return -member.totals.total_ns, -member.totals.autotune_ns, member.variant_id


def _mixed_fields(members: Sequence[Member], occupancies: Sequence[Occupancy | None]) -> frozenset[str]:
    if len(members) == 1:
        return frozenset()
    mixed = {name for name in LAUNCH_FIELDS if len({getattr(item.variant, name) for item in members}) > 1}
    if len({each and (each.share, each.limiter) for each in occupancies}) > 1:
        mixed.add("occupancy")
    if any(item.variant.op != members[0].variant.op for item in members):
        mixed.add("op")
    medians = [median for item in members if (median := item.totals.median_and_p99_ns[0]) is not None]
    return frozenset(mixed | {"median_ns"} if medians and max(medians) > 2 * min(medians) else mixed)


def _traits(member: Member) -> dict[str, str]:
    """What could tell a variant from its siblings, most telling first."""
    variant = member.variant
    arguments = variant.arguments or ()
    traits = _op_traits(variant.op) if variant.op else {}
    traits |= {f"tensor {item.name}": text.argument(item) for item in arguments if item.shape is not None}
    traits |= {f"constexpr {name}": f"{name}={value}" for name, value in variant.constexprs}
    if member.kernel.kind in ("memcpy", "memset") and variant.cost.bytes is not None:
        traits["bytes"] = text.size(variant.cost.bytes)
    settings = {"warps": variant.warps, "stages": variant.stages, "gpu": variant.device}
    traits |= {name: f"{name}={value}" for name, value in settings.items() if value is not None}
    traits |= {
        f"scalar {item.name}": f"{item.name}={item.value or 'varies'}" for item in arguments if item.shape is None
    }
    traits |= {
        name: f"{name} {text.dim3(sides)}"
        for name, sides in (("grid", variant.grid), ("block", variant.block))
        if sides
    }
    if variant.shared_bytes is not None:
        traits["shared"] = f"shared {text.capacity(variant.shared_bytes)}"
    return traits


def _op_traits(op: Op) -> dict[str, str]:
    traits = {"op": op.name}
    traits |= {f"op tensor {item.name}": text.argument(item) for item in op.arguments if item.shape is not None}
    traits |= {f"op scalar {item.name}": f"{item.name}={item.value}" for item in op.arguments if item.value is not None}
    line = op.file and f"{os.path.basename(op.file)}:{op.line or text.UNKNOWN}"
    places = {"module": op.module, "line": line, "backward": op.backward}
    return traits | {f"op {name}": value for name, value in places.items() if value}


def _variant_labels(siblings: Sequence[Member]) -> dict[int, str]:
    """Takes only the traits that part some variants which the traits before them leave together."""
    traits = [_traits(member) for member in siblings]
    labels: list[tuple[str, ...]] = [() for _ in siblings]
    for name in dict.fromkeys(name for each in sorted(traits, key=len, reverse=True) for name in each):
        longer = [(*label, each.get(name, "")) for label, each in zip(labels, traits, strict=True)]
        if len(set(longer)) > len(set(labels)):
            labels = longer
    return {
        member.variant_id: " ".join(filter(None, label)) or ("shapes unknown" if label else "")
        for member, label in zip(siblings, labels, strict=True)
    }
