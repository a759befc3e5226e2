"""What `compare` and `tune` minimise: time to the power of its weight, times peak memory to the power of its own."""

from collections.abc import Sequence

from mage_tui.verdicts import Attempt, Objective

MEMORY_MARGIN = 0.01
LEAST_BYTES = 4096
"""Smaller peaks count as this. Python's own objects come to as much, and no ratio to 0 exists."""


def memory_gain(ours: int, theirs: int) -> float:
    """Above 1, ours is the smaller. Peaks within the margin are equal."""
    ratio = max(theirs, LEAST_BYTES) / max(ours, LEAST_BYTES)
    return 1.0 if 1 / (1 + MEMORY_MARGIN) <= ratio <= 1 + MEMORY_MARGIN else ratio


def cost_of(objective: Objective, time_ns: float, peak_bytes: int, least_bytes: int) -> tuple[float, float]:
    """A key to sort by, in which time breaks ties. `least_bytes` is the smallest of the peaks that are sorted."""
    return time_ns**objective.time * memory_gain(least_bytes, peak_bytes) ** objective.memory, time_ns


def best_first(attempts: Sequence[Attempt], objective: Objective) -> list[Attempt]:
    """Those that have not failed. Where memory counts, each of them has its peak."""
    timed = [each for each in attempts if each.failure is None]
    least = min((each.peak_bytes or 0 for each in timed), default=0)
    return sorted(timed, key=lambda each: cost_of(objective, each.time_ns or 0, each.peak_bytes or 0, least))
