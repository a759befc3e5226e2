"""Decides which of a process's records can be believed, and records the intervals from which launches are missing.

Moments are on the monotonic clock.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mage_tui.analysis.launches.arrays import Array, union
from mage_tui.recorder.frames import LATEST_NS, is_possible
from mage_tui.records import Gap

JOINING_NS = 10**7
"""Losses of one cause that lie this close make one gap."""
MOST_REMEMBERED = 100_000

CUT_SHORT = "the process was killed, replaced itself, outlived the program or ended with the recorder far behind"
DISCONNECTED = "the program closed the connection to the recorder, and no new one could be made"
UNREADABLE = "the process sent something unreadable"
DROPPED = "records came faster than they could be taken"
NEVER_ENDED = "the work had not ended when the process did"
WITHOUT_TIMES = "the work ended, but CUPTI gave no times for it"
IMPOSSIBLE = "records with impossible times were set aside"

CLOCK_SLACK_NS = 2 * 10**9
"""How far the GPU's clock may be from the CPU's, or from what it showed before."""
DURATION_SLACK_NS = 10 * 10**9


class Gaps:
    def __init__(
        self, pid: int | None, origin_ns: int, put: Callable[[Gap], None], starts: set[tuple[int | None, int]]
    ) -> None:
        """`starts` are those in use, with their pids. The session tells gaps apart by them, and a pid may recur."""
        self.launches = 0
        """How many were counted as missing."""
        self._pid, self._origin_ns, self._put, self._starts = pid, origin_ns, put, starts
        self._latest: dict[str, Gap] = {}
        """By cause."""

    def add(self, since: int, until: int | None, cause: str, launches: int | None = None) -> None:
        """With no `until` the gap stays open, until another of that cause is added or the process ends."""
        start = self._in_session(since)
        end = None if until is None else max(start, self._in_session(until))
        self.launches += launches or 0
        latest = self._latest.get(cause)
        if latest is not None and latest.end_ns is None:
            gap = replace(latest, end_ns=end)
        elif latest is not None and latest.start_ns <= start <= (latest_end := latest.end_ns or 0) + JOINING_NS:
            count = launches and (latest.launches or 0) + launches
            gap = replace(latest, end_ns=None if end is None else max(end, latest_end), launches=count)
        else:
            if len(self._starts) > MOST_REMEMBERED:
                self._starts.clear()
            while (self._pid, start) in self._starts:
                start += 1
            self._starts.add((self._pid, start))
            gap = Gap(start, None if end is None else max(start, end), cause, self._pid, launches)
        self._latest[cause] = gap
        self._put(gap)

    def add_launches(self, since: Array, until: Array, cause: str) -> None:
        """Takes the bounds of each missing launch."""
        starts, ends = union(since, np.maximum(since, until) + JOINING_NS)
        counts = np.bincount(np.searchsorted(starts, since, side="right") - 1)
        for start, end, count in zip(starts.tolist(), ends.tolist(), counts.tolist(), strict=True):
            self.add(start, end - JOINING_NS, cause, count)

    def close(self, moment: int) -> None:
        """Ends the open ones, for a process that has ended."""
        for cause, gap in list(self._latest.items()):
            if gap.end_ns is None:
                self.add(gap.start_ns + self._origin_ns, moment, cause)

    def _in_session(self, moment: int) -> int:
        return min(max(moment - self._origin_ns, 0), LATEST_NS)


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
