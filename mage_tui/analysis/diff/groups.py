"""Regroups a comparison's kernels by variant, kind, layer, op, line or phase. The effects still add up to the total."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from mage_tui import text
from mage_tui.analysis.aggregate.op_groups import group_of
from mage_tui.analysis.aggregate.portions import shares_of
from mage_tui.analysis.diff.noise import difference
from mage_tui.analysis.diff.samples import Sample
from mage_tui.analysis.diff.shape_pairs import Part
from mage_tui.records import Variant
from mage_tui.snapshot import Grouping, OpGrouping
from mage_tui.snapshot.comparison import Change, KernelChange, Verdict

SHARE_NOISE = 0.05
"""How far off a group's share of a kernel's time may be, where a few surveyed calls gave it."""
LEAST_NOISE = 0.0005
"""Of the total. A survey may miss a tiny share altogether."""
MOST_KERNELS_NAMED = 2

_Shares = dict[str, list[float]]
"""By group, its share of a variant's calls and time, and the part of that time that is extended."""


class _Piece(NamedTuple):
    """A group's part of one side of a Part."""

    sample: Sample
    weight: float
    doubt_ns: float
    is_extended: bool


def group_changes(parts: Sequence[Part], by: Grouping, total_ns: float, *, by_step: bool) -> list[KernelChange]:
    """`total_ns` is the old run's, in the comparison's unit."""
    groups: defaultdict[str, list[tuple[Part, _Piece | None, _Piece | None]]] = defaultdict(list)
    known: dict[int, _Shares] = {}
    for part in parts:
        olds = dict(_pieces(part, part.old, part.old_weight, by, known)) if part.old else {}
        news = dict(_pieces(part, part.new, part.new_weight, by, known)) if part.new else {}
        for name in olds | news:
            groups[name].append((part, olds.get(name), news.get(name)))
    return [_change(f"{by} {name}", name, own, total_ns, by_step) for name, own in groups.items()]


def _pieces(
    part: Part, sample: Sample, weight: float, by: Grouping, known: dict[int, _Shares]
) -> Iterator[tuple[str, _Piece]]:
    if by in ("name", "variant", "kind"):
        kernel = part.either.kernel
        yield kernel.kind if by == "kind" else f"{kernel.name} {part.label}", _Piece(sample, weight, 0, False)
        return
    sums: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    for variant, calls, total_ns in sample.members:
        if (key := id(variant.op or variant.likely_ops)) not in known:
            known[key] = _shares_by_group(variant, by)
        for name, (count, time, extended) in known[key].items():
            own = sums[name]
            own[:] = own[0] + calls * count, own[1] + total_ns * time, own[2] + total_ns * extended
    for name, (count, time_ns, extended_ns) in sums.items():
        calls, scale = max(round(count), 1), time_ns / (sample.total_ns or 1)
        residuals = {"call_residuals": sample.call_residuals * scale, "step_residuals": sample.step_residuals * scale}
        piece = replace(sample, calls=calls, total_ns=round(time_ns), **residuals)  # type: ignore[arg-type]
        doubt_ns = SHARE_NOISE * (1 - scale) * extended_ns * weight / sample.calls
        yield name, _Piece(piece, weight * calls / sample.calls, doubt_ns, extended_ns > 0)


def _shares_by_group(variant: Variant, by: OpGrouping) -> _Shares:
    sums: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    for share in shares_of(variant):
        own = sums[group_of(share.op, by).name]
        own[:] = own[0] + share.calls, own[1] + share.time, own[2] + share.time * (share.op is not variant.op)
    return sums


def _change(
    key: str, name: str, own: Sequence[tuple[Part, _Piece | None, _Piece | None]], total_ns: float, by_step: bool
) -> KernelChange:
    olds, news = [old for _, old, _ in own if old], [new for _, _, new in own if new]
    time = None
    if any(each.weight for each in olds + news):
        parts = [
            Part(
                part.kernel,
                old and old.sample,
                new and new.sample,
                True,
                1,
                old.weight if old else 0,
                new.weight if new else 0,
            )
            for part, old, new in own
        ]
        time = difference(parts, by_step=by_step)
        doubt_ns = max(sum(each.doubt_ns for each in side) for side in (olds, news))
        doubt_ns = max(doubt_ns, LEAST_NOISE * total_ns) if doubt_ns else 0
        time = replace(time, noise_ns=time.noise_ns + doubt_ns)
    verdict: Verdict = "new" if not olds else "gone" if not news else time.verdict if time else "reshaped"
    return KernelChange(
        key=key,
        name=name,
        full_name=name,
        kind=max(news or olds, key=lambda each: each.sample.total_ns).sample.kernel.kind,
        verdict=verdict,
        old_calls=sum(each.sample.calls for each in olds),
        new_calls=sum(each.sample.calls for each in news),
        time=time,
        effect=time.change_ns / total_ns if time and total_ns else None,
        changes=_kernels_changed(own) if verdict in ("faster", "slower") else (),
        is_apportioned=any(each.is_extended for each in olds + news),
    )


def _kernels_changed(own: Sequence[tuple[Part, _Piece | None, _Piece | None]]) -> tuple[Change, ...]:
    """Names the kernels that only one run has in the group, most time first."""
    olds = sorted(((part.kernel, old.sample) for part, old, _ in own if old), key=lambda each: -each[1].total_ns)
    news = sorted(((part.kernel, new.sample) for part, _, new in own if new), key=lambda each: -each[1].total_ns)
    shared = {kernel for kernel, _ in olds} & {kernel for kernel, _ in news}
    gone, added = (
        text.first_of(list({each.kernel.name: 0 for kernel, each in side if kernel not in shared}), MOST_KERNELS_NAMED)
        for side in (olds, news)
    )
    return (Change("kernels", gone or None, added or None),) if gone or added else ()
