"""Launches in bulk, and what can be said of when they ran."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

LAUNCH = np.dtype(
    [("start", "<i8"), ("duration", "<i8"), ("variant", "<u4"), ("stream", "<u4"), ("pid", "<u4"), ("tuning", "?")]
)
ORDERED_LAUNCH = np.dtype([*LAUNCH.descr, ("order", "<i8")])
"""`order` rises with the moment of launching, across the threads of one process. A graph's kernels share one.
It is 0 where it is unknown."""
RANGE = np.dtype(
    [("name", "<u4"), ("pid", "<u4"), ("begin_order", "<i8"), ("end_order", "<i8"), ("begin", "<i8"), ("end", "<i8")]
)
"""A named stretch of the host's time. It holds its process's launches whose order lies between its own two."""
OPEN = 1 << 62
"""The `end` and `end_order` of a range that has not ended."""
NO_STREAM = 0xFFFFFFFF


def with_order(launches: Array) -> Array:
    if launches.dtype == ORDERED_LAUNCH:
        return launches
    ordered = np.zeros(len(launches), ORDERED_LAUNCH)
    ordered[list(LAUNCH.names or ())] = launches
    return ordered


def concatenated(parts: Sequence[Array]) -> Array:
    """Of one type. NumPy would copy such records field by field, several times slower."""
    plain = np.dtype((np.void, parts[0].itemsize))
    return np.concatenate([part.view(plain) for part in parts]).view(parts[0].dtype)


def taken(records: Array, positions: Array) -> Array:
    """As plain bytes, for which NumPy lets other threads run."""
    return records.view((np.void, records.itemsize)).take(positions).view(records.dtype)


def by_start(launches: Array) -> Array:
    starts = launches["start"].copy()
    return taken(launches, np.argsort(starts, kind="stable")) if (starts[1:] < starts[:-1]).any() else launches


def run_starts(ordered: Array) -> Array:
    """Where each run of equal values begins."""
    return np.flatnonzero(np.concatenate(([True], ordered[1:] != ordered[:-1]))[: len(ordered)])


def union(starts: Array, ends: Array) -> tuple[Array, Array]:
    """The same time, covered by ordered intervals that do not overlap."""
    if (starts[1:] < starts[:-1]).any():
        order = np.argsort(starts, kind="stable")
        starts, ends = starts[order], ends[order]
    reach = np.maximum.accumulate(ends)
    opens = np.concatenate(([True], starts[1:] > reach[:-1]))[: len(starts)]
    return starts[opens], reach[np.roll(opens, -1)]


class BusyTime:
    """The length of the union of intervals that arrive in any order.

    Only the latest `memory` intervals are kept, so one that arrives later than all of those could count twice.
    """

    def __init__(self, memory: int = 1_000_000) -> None:
        self.total_ns = 0
        self.memory = memory
        self._kept: deque[tuple[Array, Array]] = deque()
        self._kept_count = 0

    def add(self, starts: Array, ends: Array) -> None:
        earliest = starts.min()
        all_starts, all_ends = [starts], [ends]
        while self._kept and self._kept[-1][1][-1] >= earliest:
            old_starts, old_ends = self._kept.pop()
            self._count(old_starts, old_ends, -1)
            split = np.searchsorted(old_ends, earliest)
            all_starts.append(old_starts[split:])
            all_ends.append(old_ends[split:])
            if split:
                self._keep(old_starts[:split], old_ends[:split])
        self._keep(*union(np.concatenate(all_starts), np.concatenate(all_ends)))
        while len(self._kept) > 1 and (self._kept_count > self.memory or len(self._kept) > 10_000):
            self._kept_count -= len(self._kept.popleft()[0])

    def _keep(self, starts: Array, ends: Array) -> None:
        self._kept.append((starts, ends))
        self._count(starts, ends, +1)

    def _count(self, starts: Array, ends: Array, sign: int) -> None:
        self._kept_count += sign * len(starts)
        self.total_ns += sign * int((ends - starts).sum())
