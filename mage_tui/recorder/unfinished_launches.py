"""One process's launches that have not come: those still in CUPTI's buffers, long in flight, or never ended."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from mage_tui.agent import wire
from mage_tui.analysis.launches.arrays import Array, grouped
from mage_tui.recorder.frames import MARK_RECORD, RECORD, WireError
from mage_tui.records import Argument, Dim3, Unfinished

FORGET_NS = 60 * 10**9
"""A buffer that stayed empty, or was dropped, never comes."""
SENDING_NS = 300_000_000
"""The collector and the agent send what they have well within this time."""

LONG_NS = 10**9
"""A launch is named once it has led its stream for this long."""
LISTED_PER_STREAM = 3
MOST_REMEMBERED = 4096

Stream = tuple[int, int]
"""A GPU and a stream."""


class Awaited:
    """The buffers that CUPTI has asked for and not handed back. Launches made since the oldest may be still to come."""

    def __init__(self) -> None:
        self._requests: dict[tuple[int, int], None] = {}
        """Thread and moment, oldest first."""

    def add(self, thread: int, moment: int) -> None:
        if thread >= 0:
            self._requests[thread, moment] = None

    def remove(self, thread: int, moment: int) -> None:
        self._requests.pop((thread, moment), None)

    def clear(self) -> None:
        self._requests.clear()

    def since(self, now: int) -> int:
        while self._requests:
            oldest = next(iter(self._requests))
            if oldest[1] > now - FORGET_NS:
                return min(oldest[1], now)
            del self._requests[oldest]
        return now


class PendingLaunch(NamedTuple):
    stream: Stream
    order: int
    name: str
    grid: Dim3 | None
    arguments: tuple[Argument, ...] | None


class PendingLaunches:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._copies: dict[tuple[int, int], bytes] = {}
        """Of the buffers that CUPTI holds back, by thread and request."""
        self._delivered: dict[tuple[int, int], None] = {}
        self._leaders: dict[Stream, tuple[object, int]] = {}
        """Each stream's first launch that has not ended, and since when."""
        self._never_ended: list[PendingLaunch] = []
        self._listed: tuple[Unfinished, ...] | None = ()
        self._ended_at = 0

    def add_copy(self, payload: bytes) -> None:
        thread, requested, _ = wire.SPAN.unpack_from(payload)
        if (len(payload) - wire.SPAN.size) % RECORD.itemsize:
            raise WireError("part of a record")
        if len(payload) == wire.SPAN.size:
            self._copies.clear()
        elif (thread, requested) not in self._delivered and len(self._copies) < MOST_REMEMBERED:
            self._copies[thread, requested] = payload
        self._listed = None

    def delivered(self, thread: int, requested: int) -> None:
        """A copy that was made just before may still be on its way."""
        if self._copies.pop((thread, requested), None):
            self._listed = None
        self._delivered[thread, requested] = None
        if len(self._delivered) > MOST_REMEMBERED:
            del self._delivered[next(iter(self._delivered))]

    def take_copies(self) -> list[bytes]:
        """For when the buffers themselves will never come."""
        copies, self._copies, self._listed = list(self._copies.values()), {}, None
        return copies

    def never_ended(self, launches: Iterable[PendingLaunch], now: int) -> None:
        self._never_ended = sorted([*self._never_ended, *launches], key=lambda each: each.order)[:MOST_REMEMBERED]
        self._ended_at, self._listed = self._ended_at or now, None

    def listed(self, now: int, describe: Callable[[bytes], list[PendingLaunch]]) -> tuple[Unfinished, ...]:
        """`describe` gives the unfinished launches of a copy. Moments are on the monotonic clock."""
        if self._listed is None:
            slow = self._slow_streams(now)
            held = [each for copy in self._copies.values() for each in describe(copy)] if slow else []
            pending = [*self._never_ended, *(each for each in held if each.stream in slow)]
            streams = grouped(sorted(pending, key=lambda each: each.order), lambda each: each.stream)
            self._listed = tuple(each for stream, queue in streams.items() for each in self._first_of(stream, queue))
        return self._listed

    def _first_of(self, stream: Stream, queue: list[PendingLaunch]) -> Iterable[Unfinished]:
        since, shown = self._leaders.get(stream, (None, self._ended_at))[1], queue[:LISTED_PER_STREAM]
        for each in shown:
            behind = len(queue) - len(shown) if each is shown[-1] else 0
            yield Unfinished(each.name, self._pid, since, stream[1], each.grid, each.arguments, behind)

    def _slow_streams(self, now: int) -> set[Stream]:
        firsts: dict[Stream, object] = {}
        for key in sorted(self._copies, key=lambda key: key[1]):
            records = np.frombuffer(self._copies[key], RECORD, offset=wire.SPAN.size)
            for position in np.flatnonzero(is_unfinished(records)).tolist():
                firsts.setdefault((int(records["device"][position]), int(records["stream"][position])), (key, position))
        # A round of copies may come in two reads, so a stream that is not among them keeps its place for now.
        for stream, first in firsts.items():
            if self._leaders.get(stream, (None, 0))[0] != first:
                self._leaders[stream] = first, now
        return {stream for stream in firsts if now - self._leaders[stream][1] >= LONG_NS}


def is_unfinished(records: Array) -> Array:
    unfinished: Array = (records["start"] == 0) & (records["end"] == 0) & (records["kind"] < MARK_RECORD)
    return unfinished
