"""Arithmetic on intervals. Each set is ordered and free of overlap, as `arrays.union` makes it."""

from collections.abc import Iterable, Sequence

import numpy as np

from mage_tui.analysis.launches.arrays import OPEN, Array, union
from mage_tui.records import Event, Gap, RecordedInterval

Intervals = tuple[Array, Array]
"""Starts and ends."""


def length(intervals: Intervals) -> int:
    return int((intervals[1] - intervals[0]).sum())


def missing_time(gaps: Iterable[Gap]) -> Intervals:
    """Returns the time that these gaps in the recording cover."""
    edges = [(gap.start_ns, OPEN if gap.end_ns is None else max(gap.end_ns, gap.start_ns + 1)) for gap in gaps]
    return union(*np.array(edges, np.int64).reshape(-1, 2).T)


def time_in(events: Iterable[Event]) -> Intervals:
    edges = [(each.start_ns, each.start_ns + each.duration_ns) for each in events]
    return union(*np.array(edges, np.int64).reshape(-1, 2).T)


def recorded_ns(recorded: Sequence[RecordedInterval], time: Intervals) -> int | None:
    """How much of `time` was recorded, or None if that is not known. Without any intervals, all of it was."""
    if not recorded:
        return length(time)
    starts, ends = np.array([(each.start_ns, each.end_ns) for each in recorded], np.int64).T
    total_ns = 0
    for each, inside_ns in zip(recorded, covered(starts, ends, time).tolist(), strict=True):
        if inside_ns and each.skipped_ns != 0:
            if each.skipped_ns is None or inside_ns < each.end_ns - each.start_ns:
                return None
            inside_ns -= each.skipped_ns
        total_ns += inside_ns
    return total_ns


def covered(starts: Array, ends: Array, by: Intervals) -> Array:
    """How much of each interval the set covers. The intervals may overlap, and come in any order."""
    if not len(by[0]):
        return np.zeros(len(starts), np.int64)
    lengths = by[1] - by[0]
    earlier = np.cumsum(lengths) - lengths

    def until(moments: Array) -> Array:
        latest = np.maximum(np.searchsorted(by[0], moments, side="right") - 1, 0)
        total: Array = earlier[latest] + np.clip(moments - by[0][latest], 0, lengths[latest])
        return total

    return until(ends) - until(starts)


def clipped(intervals: Intervals, start: int, end: int) -> Intervals:
    starts, ends = np.maximum(intervals[0], start), np.minimum(intervals[1], end)
    return starts[ends > starts], ends[ends > starts]


def without(intervals: Intervals, removed: Intervals) -> Intervals:
    far = np.iinfo(np.int64).max
    kept_starts, kept_ends = np.concatenate(([-far], removed[1])), np.concatenate((removed[0], [far]))
    firsts = np.searchsorted(kept_ends, intervals[0], side="right")
    owners, kept = spread(firsts, np.maximum(np.searchsorted(kept_starts, intervals[1]) - firsts, 0))
    starts, ends = (
        np.maximum(intervals[0][owners], kept_starts[kept]),
        np.minimum(intervals[1][owners], kept_ends[kept]),
    )
    return starts[ends > starts], ends[ends > starts]


def spread(firsts: Array, counts: Array) -> tuple[Array, Array]:
    """Each `range(first, first + count)`, end to end: for every number, the position of its range, and the number."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (firsts - np.cumsum(counts) + counts)[owners]
