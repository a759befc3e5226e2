"""Medians and ratios with confidence intervals that assume no distribution, since times have long tails."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def median_of(samples: Sequence[float]) -> Estimate:
    """Each sample lies below the true median as often as a coin shows heads, which says what ranks enclose it."""
    ordered, count = sorted(samples), len(samples)
    outside, ways = 0, 1
    while 2 * ways / 2**count <= 1 - CONFIDENCE:
        outside += 1
        ways += math.comb(count, outside)
    if not outside:
        raise ValueError(f"{count} samples are too few for a confidence of {CONFIDENCE:.1%}")
    return Estimate(statistics.median(ordered), ordered[outside - 1], ordered[-outside])


def speedup(times: Sequence[float], baseline: Sequence[float]) -> Estimate:
    """Round by round, so that a clock that drifts cancels out. Above 1, `times` is the faster."""
    return median_of([theirs / ours for ours, theirs in zip(times, baseline, strict=True)])
