"""How far apart two runs of the same program may be."""

import math
from collections.abc import Sequence

import numpy as np

from mage_tui.analysis.diff.samples import BLOCKS, Sample
from mage_tui.analysis.diff.shape_pairs import Part
from mage_tui.analysis.launches.arrays import Array
from mage_tui.records import clocks
from mage_tui.snapshot.comparison import Difference

STANDARD_ERRORS = 3
STALL = 1.25
"""Times its residual, which is a little less than its length."""
MOST_UNSHARED = 0.1
"""Of two runs' variance. By chance alone, their blocks hardly ever agree as well."""
UNSEEN_SPREAD = 0.04
"""Of one call. A few calls cannot show their own spread, so at least this is assumed."""
COLD_CALL_NS = 1200
"""By how much a kernel's first call varies, since it finds nothing in the caches."""
DRIFT = 0.015
"""What moves a whole run, and so shows in no spread within it: the GPU's clock, its heat, where memory lies."""
TINY_DRIFT_NS, MOST_TINY_DRIFT = 100, 0.05
"""More for each call, which matters only to kernels of a few microseconds."""
HOST_DRIFT = 0.10
"""Of times that depend on the host or on other processes."""


def difference(parts: Sequence[Part], *, by_step: bool = False) -> Difference:
    olds = [(part.old, part.old_weight) for part in parts if part.old and part.old_weight]
    news = [(part.new, part.new_weight) for part in parts if part.new and part.new_weight]
    old_ns, new_ns = (sum(sample.mean_ns * weight for sample, weight in side) for side in (olds, news))
    drift_ns = min(sum(_drift_ns(sample) * weight for sample, weight in side) for side in (olds, news))
    unseen_ns = math.hypot(*(_unseen_ns(sample) * weight for sample, weight in olds + news))
    spread_ns = math.hypot(*map(spread_ns_of, _residuals(parts, by_step)))
    return Difference(old_ns, new_ns, drift_ns + max(spread_ns, unseen_ns))


def drift_share(parts: Sequence[Part]) -> float:
    """Returns the share of the old run's GPU time by which a rerun may drift."""
    olds = [(part.old, part.old_weight) for part in parts if part.old]
    total_ns = sum(sample.mean_ns * weight for sample, weight in olds)
    return sum(_drift_ns(sample) * weight for sample, weight in olds) / total_ns if total_ns else DRIFT


def _unseen_ns(sample: Sample) -> float:
    return UNSEEN_SPREAD * sample.mean_ns / math.sqrt(sample.calls) + COLD_CALL_NS / sample.calls


def _drift_ns(sample: Sample) -> float:
    kernel, mean_ns = sample.kernel, sample.mean_ns
    waits = kernel.kind == "communication" or (kernel.kind == "memcpy" and "Pageable" in kernel.full_name)
    share = clocks.traits(kernel.clock).drift or (HOST_DRIFT if waits else DRIFT)
    return share * mean_ns + min(TINY_DRIFT_NS, MOST_TINY_DRIFT * mean_ns)


def _residuals(parts: Sequence[Part], by_step: bool) -> tuple[Array, Array]:
    """Returns each run's residuals, summed per block before squaring, since a slow interval slows all kernels."""
    olds, news = np.zeros(BLOCKS), np.zeros(BLOCKS)
    for part in parts:
        # A change in the number of calls is as uncertain as that number varies from step to step.
        is_recounted = by_step and not math.isclose(part.old_weight, part.new_weight)
        before, after = _own(part.old, part.old_weight, is_recounted), _own(part.new, part.new_weight, is_recounted)
        if part.old and part.new and part.old.calls == part.new.calls and part.old.total_ns and not is_recounted:
            before, after = _unshared(before, after, part.new.total_ns / part.old.total_ns)
        olds += before
        news += after
    return olds, news


def _own(sample: Sample | None, weight: float, is_recounted: bool) -> Array:
    if sample is None:
        return np.zeros(BLOCKS)
    return (sample.step_residuals if is_recounted else sample.call_residuals) * (weight / sample.calls)


def _unshared(before: Array, after: Array, ratio: float) -> tuple[Array, Array]:
    """A course that both runs take, such as a decoder's growing cache, is the program's and no noise."""
    rest = after - before * ratio
    is_shared = rest @ rest < MOST_UNSHARED * (before @ before + after @ after)
    return (np.zeros(BLOCKS), rest) if is_shared else (before, after)


def spread_ns_of(residuals: Array) -> float:
    """Returns the allowance for these blocks. One stall moves a total by its own length, not by three times that."""
    values = residuals.tolist()
    worst = max(values, key=abs)
    squares = sum(each * each for each in values)
    # Measured from the other blocks' own mean, which is -worst / (BLOCKS - 1).
    others = max(0.0, squares - worst**2 * BLOCKS / (BLOCKS - 1)) * (BLOCKS - 1) / (BLOCKS - 2)
    return min(STANDARD_ERRORS * math.sqrt(squares), STALL * abs(worst) + STANDARD_ERRORS * math.sqrt(others))
