"""A sampled process's run, cut into stretches: its windows, and the pauses between them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mage_tui.analysis.launches.arrays import Array, grouped, union
from mage_tui.analysis.launches.intervals import Intervals, clipped, length
from mage_tui.records.sampling import WindowEdge

FAR_NS = 1 << 60
"""Stands for no end. Unlike OPEN, several such lengths can be added."""
LEAVING_NS = 500_000_000


class Readings(NamedTuple):
    """An entry for each edge, whether or not it begins a stretch."""

    start_ns: Array
    host_ns: Array
    steps: Array
    allocations: Array
    at_step: Array

    @classmethod
    def of(cls, edges: Sequence[WindowEdge]) -> Self:
        fields = [(e.start_ns, e.host_ns, e.steps or 0, e.allocations or 0, e.at_step) for e in edges]
        *rising, at_step = np.array(fields, np.int64).T
        # A count that is unknown is taken not to have moved.
        start_ns, host_ns, steps, allocations = (np.maximum.accumulate(each) for each in rising)
        return cls(start_ns, host_ns, steps, allocations, at_step > 0)


@dataclass(frozen=True, eq=False)
class Windows:
    """The arrays of moments and counts have an entry for each bound, which is one more than there are stretches."""

    edges: Sequence[WindowEdge]
    """In order."""
    readings: Readings
    is_recording: Array
    start_ns: Array
    host_ns: Array
    steps: Array
    allocations: Array
    at_step: Array

    @classmethod
    def of(cls, edges: Sequence[WindowEdge], last_end_ns: int) -> Self:
        """A window that is still open reaches to `last_end_ns`."""
        states = np.array([each.is_recording for each in edges])
        bounds = np.flatnonzero(np.append(True, states[1:] != states[:-1]))
        ends_with_change = bounds[-1] == len(edges) - 1
        if states[-1] or not ends_with_change:
            bounds = np.append(bounds, len(edges) - 1)
        readings = Readings.of(edges)
        start_ns, host_ns, steps, allocations, at_step = (each[bounds] for each in readings)
        steps[0] = 0
        if states[-1]:
            start_ns[-1] = max(start_ns[-1], last_end_ns + 1)
            host_ns[-1] = start_ns[-1] if ends_with_change else host_ns[-1]
        return cls(edges, readings, states[bounds[:-1]], start_ns, host_ns, steps, allocations, at_step)

    def __len__(self) -> int:
        return len(self.is_recording)

    @property
    def begins_unseen(self) -> bool:
        return not self.edges[0].is_recording

    @property
    def ends_unseen(self) -> bool:
        """Whether its last edge closes a window, so that nothing tells how far it got afterwards."""
        return bool(self.is_recording[-1:].any()) and not self.edges[-1].is_recording

    @property
    def is_one_to_the_end(self) -> bool:
        """Whether there is one window, and after it no more of a pause than leaving a job takes."""
        after_ns = 0 if self.is_recording[-1:].all() else self.host_ns[-1] - self.host_ns[-2]
        return bool(self.is_recording.sum() == 1 and after_ns < LEAVING_NS)

    @cached_property
    def pauses(self) -> Intervals:
        """On the GPU's timeline, with the time before the first window and after the last."""
        return self._pauses(self.start_ns)

    @cached_property
    def host_pauses(self) -> Intervals:
        return self._pauses(self.host_ns)

    @cached_property
    def unknown(self) -> Intervals:
        """The time that no window stands for: before the first, and after one that no reading follows."""
        starts, ends = self.pauses
        if not self.is_recording.any():
            return starts, ends
        wanted = np.zeros(len(starts), bool)
        wanted[:1] = self.begins_unseen
        wanted[-1:] |= self.ends_unseen
        return starts[wanted], ends[wanted]

    def shares_within(self, start_ns: int, end_ns: int) -> Array:
        """Returns how much of each stretch lies between two moments."""
        return shares_between(self.start_ns, start_ns, end_ns)

    @property
    def last_progress_ns(self) -> int:
        """When a count was last seen to have risen, or 0."""
        rises = np.diff(self.readings.steps + self.readings.allocations) > 0
        return int(self.readings.start_ns[1:][rises].max(initial=0))

    def _pauses(self, moments: Array) -> Intervals:
        opens, closes = moments[:-1][self.is_recording], moments[1:][self.is_recording]
        starts, ends = np.append(-FAR_NS, closes), np.append(opens, FAR_NS)
        kept = slice(int(not self.begins_unseen), len(starts) - self.edges[-1].is_recording)
        return starts[kept], ends[kept]


def shares_between(bounds_ns: Array, start_ns: int, end_ns: int) -> Array:
    """Returns how much of the time from each bound to the next lies between two moments."""
    lengths, inside = np.diff(bounds_ns), np.diff(np.clip(bounds_ns, start_ns, max(start_ns, end_ns)))
    is_inside = (bounds_ns[1:] >= start_ns) & (bounds_ns[1:] <= end_ns)
    return np.where(lengths > 0, inside / np.maximum(lengths, 1), is_inside)


def windows_of(edges: Iterable[WindowEdge], last_end_ns: int) -> dict[int, Windows]:
    """By pid. Each process's edges must be in order."""
    return {pid: Windows.of(own, last_end_ns) for pid, own in grouped(edges, lambda each: each.pid).items()}


def has_pauses(windows: Mapping[int, Windows], span_ns: tuple[int, int]) -> bool:
    return any(length(clipped(own.pauses, *span_ns)) for own in windows.values())


def pauses_of(windows: Mapping[int, Windows], pids: Iterable[int]) -> Intervals:
    """Returns the time in which any of these processes was not recorded."""
    own = [np.array(windows[pid].pauses) for pid in pids if pid in windows]
    return union(*np.hstack([np.zeros((2, 0), np.int64), *own]))
