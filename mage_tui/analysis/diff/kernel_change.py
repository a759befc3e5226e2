"""One kernel's row of a comparison."""

from collections.abc import Sequence
from dataclasses import replace

from mage_tui.analysis.diff.changes import changes_of, source_diff
from mage_tui.analysis.diff.matching import Unit
from mage_tui.analysis.diff.noise import difference
from mage_tui.analysis.diff.samples import Sample
from mage_tui.analysis.diff.shape_pairs import Part
from mage_tui.snapshot.comparison import (
    Difference,
    KernelChange,
    ShapeChange,
    Verdict,
)

MOST_UNLIKE = 0.5
"""Of a kernel's time or a run's. With more on shapes that the other run lacks, the rest does not speak for it."""


def time_in_both_ns(part: Part) -> int:
    return sum(each.total_ns for each in (part.old, part.new) if each)


def kernel_change(
    old: Unit | None, new: Unit | None, parts: list[Part], total_ns: float, by_step: bool
) -> KernelChange:
    parts = sorted(parts, key=time_in_both_ns, reverse=True)
    is_counted = any(part.old_weight or part.new_weight for part in parts)
    time = difference(parts, by_step=by_step) if is_counted else None
    verdict: Verdict = "new" if old is None else "gone" if new is None else "reshaped"
    if old and new and time and not _is_reshaped(parts):
        verdict = time.verdict
    kernel = (new or old or Unit(())).kernel
    old_call_ns, new_call_ns = _means_ns(parts)
    return KernelChange(
        key=f"kernel {parts[0].kernel}",
        name=kernel.name,
        full_name=kernel.full_name,
        kind=kernel.kind,
        verdict=verdict,
        old_calls=sum(part.old.calls for part in parts if part.old),
        new_calls=sum(part.new.calls for part in parts if part.new),
        old_call_ns=old_call_ns,
        new_call_ns=new_call_ns,
        time=time,
        effect=time.change_ns / total_ns if time and total_ns else None,
        changes=changes_of(old.kernel, new.kernel, parts, by_step=by_step) if old and new else (),
        shapes=tuple(map(_shape, parts)),
        source=source_diff(old.kernel, new.kernel) if old and new else (),
    )


def _is_reshaped(parts: Sequence[Part]) -> bool:
    """Most of what is counted of it, in both runs, is on shapes that the other lacks."""
    sides = (
        [(part.is_like, part.old.mean_ns * part.old_weight) for part in parts if part.old],
        [(part.is_like, part.new.mean_ns * part.new_weight) for part in parts if part.new],
    )
    if not any(part.is_like for part in parts):
        return True
    return all(sum(ns for like, ns in side if not like) > MOST_UNLIKE * sum(ns for _, ns in side) for side in sides)


def _means_ns(parts: Sequence[Part]) -> tuple[float | None, float | None]:
    def mean(weighted: list[tuple[Sample, int]]) -> float | None:
        calls = sum(count for _, count in weighted)
        return sum(sample.mean_ns * count for sample, count in weighted) / calls if calls else None

    if like := [(part.old, part.new) for part in parts if part.old and part.new]:
        return mean([(old, old.calls) for old, _ in like]), mean([(new, old.calls) for old, new in like])
    olds, news = [part.old for part in parts if part.old], [part.new for part in parts if part.new]
    return mean([(each, each.calls) for each in olds]), mean([(each, each.calls) for each in news])


def _shape(part: Part) -> ShapeChange:
    old, new = part.old, part.new
    verdict: Verdict = "new" if old is None else "gone"
    if old and new:
        verdict = difference([replace(part, old_weight=1, new_weight=1)]).verdict
    calls = old.calls if old else 0, new.calls if new else 0
    return ShapeChange(part.label, *calls, old.mean_ns if old else None, new.mean_ns if new else None, verdict)


def ranked(kernels: list[KernelChange]) -> tuple[KernelChange, ...]:
    def order(kernel: KernelChange) -> tuple[bool, float, str]:
        return kernel.verdict == "noise", -abs((kernel.time or Difference(0, 0, 0)).change_ns), kernel.name

    return tuple(sorted(kernels, key=order))
