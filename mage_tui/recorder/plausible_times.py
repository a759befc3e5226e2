"""Decides which of a process's records have times that can be believed, and where the others belong."""

from typing import NamedTuple

import numpy as np

from mage_tui.analysis.launches.arrays import Array
from mage_tui.recorder.frames import LATEST_NS, is_possible

CLOCK_SLACK_NS = 2 * 10**9
"""How far the GPU's clock may be from the CPU's, or from what it showed before."""
DURATION_SLACK_NS = 10 * 10**9


class Bounds(NamedTuple):
    """By the CPU's clock: when the first of some buffers was asked for, and when the last came back."""

    requested: int
    completed: int

    @classmethod
    def of(cls, spans: Array) -> "Bounds":
        return cls(*np.clip([spans["requested"].min(), spans["completed"].max()], 0, LATEST_NS).tolist())


class Times:
    def __init__(self) -> None:
        self._latest_end: int | None = None

    def believable(self, records: Array, bounds: Bounds) -> Array:
        """Which records lie within their buffers' lives, or follow on from others that do.

        A clock that drifts moves all records together, whereas a wild one stands alone."""
        starts, ends = records["start"].copy(), records["end"].copy()
        known = bounds if self._latest_end is None else (*bounds, self._latest_end)
        possible = is_possible(starts, ends - starts) & (starts >= min(known) - CLOCK_SLACK_NS)
        believed: Array = possible & (ends <= max(known) + CLOCK_SLACK_NS)
        if not believed.all():
            longest = bounds.completed - bounds.requested + DURATION_SLACK_NS
            late = np.flatnonzero(possible & ~believed & (ends - starts <= longest))
            late = late[np.argsort(starts[late])]
            reached = np.maximum.accumulate(np.append(ends[believed].max(initial=max(known)), ends[late]))
            believed[late] = np.logical_and.accumulate(starts[late] <= reached[:-1] + CLOCK_SLACK_NS)
        if believed.any():
            self._latest_end = int(ends[believed].max(initial=self._latest_end or 0))
        return believed


def neighbours(records: Array, believed: Array, bounds: Bounds) -> tuple[Array, Array, Array]:
    """For each record that is not believed: the end of the one before it on its stream, the start of the one after it,
    and whether there is one after it. `bounds` stand in where there is none, and in graphs, whose order is unknown."""
    since, until = np.full(len(records), bounds.requested), np.full(len(records), bounds.completed)
    is_followed = np.zeros(len(records), bool)
    streams = records["device"].astype(np.int64) << 32 | records["stream"]
    is_eager = records["graph"] == 0
    for stream in np.unique(streams[~believed & is_eager]):
        on_stream = is_eager & (streams == stream)
        timed, missing = np.flatnonzero(on_stream & believed), np.flatnonzero(on_stream & ~believed)
        places = np.searchsorted(timed, missing)
        since[missing] = np.append(bounds.requested, records["end"][timed])[places]
        until[missing] = np.append(records["start"][timed], bounds.completed)[places]
        is_followed[missing] = places < len(timed)
    return np.minimum(since, until)[~believed], np.maximum(since, until)[~believed], is_followed[~believed]
