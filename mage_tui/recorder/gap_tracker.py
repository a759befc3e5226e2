"""Records the intervals from which one process's launches are missing. Moments are on the monotonic clock."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mage_tui.analysis.launches.arrays import Array, union
from mage_tui.recorder.frames import LATEST_NS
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
