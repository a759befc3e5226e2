"""What a run spent on each variant, how steadily, and where in the run."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mage_tui.analysis.aggregate.grouping import launch_of
from mage_tui.analysis.aggregate.totals import Totals
from mage_tui.analysis.launches.arrays import Array, grouped
from mage_tui.records import Cost, Kernel, Variant, Variants

BLOCKS = 8
"""A run is cut into this many intervals. Their differences show slow wander, which the spread of single calls hides."""


@dataclass(frozen=True, eq=False)
class Sample:
    """One variant, or several pooled. The kernel and the variant are then the top one's."""

    kernel: Kernel
    variant: Variant
    calls: int
    total_ns: int
    call_residuals: Array
    """For each block, its time less what its calls take on average. The squares add up to the total's variance."""
    step_residuals: Array
    """The same, less what its steps take on average: so also the changes in the number of calls."""
    span: tuple[int, int] | None
    """The positions, among the run's launches, between which the middle half of its calls lie."""
    pooled_from: "tuple[Sample, ...]" = ()

    @property
    def members(self) -> list[tuple[Variant, int, int]]:
        """Returns each of its variants, with its calls and its time."""
        own = [(self.variant, self.calls, self.total_ns)]
        return [member for each in self.pooled_from for member in each.members] or own

    @property
    def mean_ns(self) -> float:
        return self.total_ns / self.calls


def pooled(samples: Sequence[Sample]) -> Sample:
    top = max(samples, key=lambda each: each.total_ns)
    if len(samples) == 1:
        return top
    edges = sorted(edge for each in samples for edge in each.span or ())
    return replace(
        top,
        calls=sum(each.calls for each in samples),
        total_ns=sum(each.total_ns for each in samples),
        call_residuals=np.sum([each.call_residuals for each in samples], axis=0),
        step_residuals=np.sum([each.step_residuals for each in samples], axis=0),
        span=(edges[len(edges) // 4], edges[3 * len(edges) // 4]) if edges else None,
        pooled_from=tuple(samples),
    )


def without_surveys(samples: Iterable[Sample]) -> list[Sample]:
    """Pools surveyed launches with the like ones that were not, since which steps were surveyed is chance.

    A kernel whose launches all have their ops keeps them, and is compared by their shapes.
    """
    found = []
    for own in grouped(samples, lambda each: each.kernel).values():
        if not any(each.variant.likely_ops for each in own):
            found += own
            continue
        for alike in grouped(own, _launch_and_size).values():
            usual = max(alike, key=lambda each: (each.variant.op is None, each.calls))
            variant = replace(usual.variant, op=None, likely_ops=())
            variant = replace(variant, cost=Cost()) if usual.kernel.kind == "library" else variant
            found.append(replace(pooled(alike), variant=variant, span=usual.span, pooled_from=tuple(alike)))
    return found


def _launch_and_size(sample: Sample) -> Hashable:
    return launch_of(sample.variant), sample.variant.cost.bytes if sample.kernel.kind in ("memcpy", "memset") else None


def samples_of(variants: Variants, ids: Array, durations: Array, steps: Array | None = None) -> dict[int, Sample]:
    """Builds a sample per variant id from ordered launches. `steps` gives each launch's step, from 0 without gaps."""
    if not len(ids):
        return {}
    counts = np.bincount(ids)
    present = np.flatnonzero(counts)
    calls, rows = counts[present], (np.cumsum(counts > 0) - 1)[ids]
    by_row, firsts = np.argsort(rows.astype(np.min_scalar_type(len(present))), kind="stable"), np.cumsum(calls) - calls
    if steps is None:
        ranks = np.empty(len(ids), np.intp)
        ranks[by_row] = np.arange(len(ids)) - np.repeat(firsts, calls)
        blocks = ranks * BLOCKS // calls[rows]
    else:
        blocks = steps * BLOCKS // (step_count := int(steps.max()) + 1)
    cells, size = rows * BLOCKS + blocks, len(present) * BLOCKS
    times = np.bincount(cells, durations, size).reshape(-1, BLOCKS)
    block_calls, totals = np.bincount(cells, minlength=size).reshape(-1, BLOCKS), times.sum(axis=1)
    per_call = per_step = block_residuals(times, block_calls)
    if steps is not None:
        per_step = block_residuals(
            times, np.bincount(np.arange(step_count) * BLOCKS // step_count, minlength=BLOCKS)[None]
        )
    spans = zip(by_row[firsts + calls // 4].tolist(), by_row[firsts + 3 * calls // 4].tolist(), strict=True)
    return {
        key: Sample(*variants[key][1:], int(calls[row]), round(totals[row]), per_call[row], per_step[row], span)
        for row, (key, span) in enumerate(zip(present.tolist(), spans, strict=True))
    }


def made_whole(variants: Variants, latest: Mapping[int, Sample], totals: Mapping[int, Totals]) -> dict[int, Sample]:
    """The exact totals of a run of which only the latest launches were read. Those give the spread."""
    whole = {}
    for key, exact in totals.items():
        if not exact.calls:
            continue
        if known := latest.get(key):
            residuals = known.call_residuals * exact.calls / known.calls
        else:
            counts = exact.histogram["count"]
            deviations = exact.histogram["sum_ns"] / counts - exact.total_ns / exact.calls
            residuals = np.resize([1.0, -1.0], BLOCKS) * np.sqrt((counts * deviations**2).sum() / BLOCKS)
        span = known.span if known else None
        whole[key] = Sample(*variants[key][1:], exact.calls, exact.total_ns, residuals, residuals, span)
    return whole


def block_residuals(times: Array, units: Array) -> Array:
    """Returns each block's residual, with Bessel's correction for the number of non-empty blocks."""
    expected = units * times.sum(axis=1, keepdims=True) / units.sum(axis=1, keepdims=True)
    used = np.count_nonzero(units, axis=1)[:, None]
    residuals: Array = (times - expected) * np.sqrt(used / np.maximum(used - 1, 1))
    return residuals
