"""What one thread of the program has launched, until CUPTI's records of it have been joined."""

import bisect
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from mage_tui.agent import wire
from mage_tui.analysis.launches.arrays import Array
from mage_tui.recorder import join
from mage_tui.recorder.frames import KERNEL_RECORD, RECORD

MOST_LOGGED = 1_000_000
MOST_REQUESTS = 50_000
OLD_REQUEST_NS, FEWEST_REQUESTS = 600 * 10**9, 1000
MOST_THREADS = 4096
"""A server may start one for each request. Those that have been silent longest are forgotten."""
MOST_TUNING_EDGES = 20_000
LATEST_BUFFER_NS = 30 * 10**9
"""How far out of order a buffer may come and still find its launches."""

CacheFlush = tuple[int, tuple[int, ...]]
"""A cache flush's kernel: its name and grid."""


class Buffer(NamedTuple):
    requested: int
    completed: int
    records: bytes
    received: int
    op_calls: Array | None = None
    op_ids: frozenset[int] = frozenset()


class Joined(NamedTuple):
    records: Array
    calls: Array
    """The agent's id for each record's launch, or 0."""
    tuning: Array
    op_calls: Array
    """The bits of the op's mark that each was launched under, or 0."""


class Calls(NamedTuple):
    """By the agent's id. Names are the collector's ids, or NO_NAME for a kernel that has left no record yet."""

    names: Array
    grids: Array


class Requests:
    """When CUPTI asked for each thread's buffers."""

    def __init__(self) -> None:
        self._moments: defaultdict[int, list[int]] = defaultdict(list)
        self._known_until = 0

    def add(self, thread: int, moment: int) -> None:
        self._known_until = moment
        if thread >= 0:
            self._moments[thread] = self._moments.pop(thread, [])
            if len(self._moments) > MOST_THREADS:
                del self._moments[next(iter(self._moments))]
        if thread != wire.NO_REQUEST_YET:
            for moments in self._moments.values() if thread == wire.ALL_BUFFERS_CLOSED else [self._moments[thread]]:
                moments.append(moment)
                if len(moments) > 2 * MOST_REQUESTS:
                    del moments[:MOST_REQUESTS]
                elif len(moments) > 2 * FEWEST_REQUESTS and moments[FEWEST_REQUESTS] < moment - OLD_REQUEST_NS:
                    del moments[:FEWEST_REQUESTS]

    def close(self, thread: int, requested: int, moment: int) -> None:
        """Ends a thread's latest buffer, of which nothing after `moment` is known."""
        if self._moments[thread][-1:] == [requested]:
            self._moments[thread].append(moment)

    def spans(self, thread: int, buffers: list[Buffer]) -> Array:
        moments, spans = self._moments[thread], []
        for buffer in buffers:
            following = bisect.bisect_right(moments, buffer.requested)
            closed = following < len(moments)
            until = moments[following] if closed else max(self._known_until, buffer.completed)
            spans.append((buffer.requested, buffer.completed, until, closed))
        return np.array(spans, join.SPAN)


class ThreadLog:
    def __init__(self) -> None:
        self._parts = [np.empty((0, 2), np.int64)]
        self._count = 0
        self._tuning_edges: list[int] = []

    @classmethod
    def tuning_of_all(cls, logs: "list[ThreadLog]") -> "ThreadLog":
        """With no launches, and tuning whenever any of them was."""
        merged, depth = cls(), 0
        for moment, ends in sorted((edge, at % 2) for log in logs for at, edge in enumerate(log._tuning_edges)):
            depth += -1 if ends else 1
            merged.mark_tuning(moment, depth > 0)
        return merged

    @property
    def has_tuned(self) -> bool:
        return bool(self._tuning_edges)

    def extend(self, entries: Array) -> None:
        self._parts.append(entries.compress(entries[:, 0] != 0, axis=0))
        self._count += len(self._parts[-1])
        if self._count > 2 * MOST_LOGGED:
            self._keep(np.concatenate(self._parts)[-MOST_LOGGED:].copy())

    def mark_tuning(self, moment: int, begins: bool) -> None:
        if begins == (len(self._tuning_edges) % 2 == 0):
            self._tuning_edges.append(moment)
        if len(self._tuning_edges) > 2 * MOST_TUNING_EDGES:
            del self._tuning_edges[:MOST_TUNING_EDGES]

    def join(
        self, buffers: list[Buffer], spans: Array, calls: Calls, cache_flushes: set[CacheFlush], *, may_wait: bool
    ) -> Joined | None:
        """`buffers` are in the order of their requests, and `cache_flushes` learns what cache flushes look like.

        Returns None if `may_wait` and a launch has yet to be logged.
        """
        records = np.frombuffer(b"".join(buffer.records for buffer in buffers), RECORD)
        owners = np.repeat(np.arange(len(buffers)), [len(buffer.records) // RECORD.itemsize for buffer in buffers])
        op_calls = np.zeros(len(records), np.int64)
        firsts = np.searchsorted(owners, range(len(buffers)))
        for first, buffer in zip(firsts.tolist(), buffers, strict=True):
            if buffer.op_calls is not None:
                op_calls[first : first + len(buffer.op_calls)] = buffer.op_calls
        # Relative to each buffer's first, since the ids wrap round after 2**32 calls.
        order = (records["correlation"] - records["correlation"][firsts[owners]]).view(np.int32)
        if (np.diff(order)[np.diff(owners) == 0] < 0).any():
            positions = np.lexsort((order, owners))
            records, op_calls = records.take(positions), op_calls[positions]

        # The GPU's clock is only roughly the CPU's, but a record cannot lie outside its buffer's span.
        launched = np.clip(
            records["start"], spans["requested"][owners], np.minimum(spans["until"], spans["completed"])[owners]
        )
        tuning = np.searchsorted(self._tuning_edges, launched) % 2 == 1
        if len(calls.names) == 1 and not self._count:
            return Joined(records, np.zeros(len(records), np.int64), tuning, op_calls)

        log = np.concatenate(self._parts)
        ids, moments = log[:, 0], log[:, 1]
        doubtful = ids >= wire.DOUBTFUL
        ids = ids - doubtful * wire.DOUBTFUL
        known = np.where((ids > 0) & (ids < len(calls.names)), ids, 0)
        names = np.where(ids < 0, join.FLUSH_NAME, calls.names[known])
        launches = join.Side(join.buffers_of(moments, spans), names, calls.grids.take(known, axis=0))
        for flush in np.flatnonzero((ids < 0) & (launches.buffers >= 0)).tolist():
            buffer = launches.buffers[flush]
            if moments[flush] + ids[flush] < spans["requested"][buffer]:
                opener = records[np.searchsorted(owners, buffer)]
                cache_flushes.add((int(opener["name"]), tuple(opener["grid"].tolist())))

        recorded = join.Side(
            owners, _joinable_names(records, calls, cache_flushes if (ids < 0).any() else set()), records["grid"]
        )
        if may_wait and join.awaits_a_launch(launches, recorded, spans):
            return None
        if doubtful.any():
            launches = join.without_unmade(launches, recorded, doubtful)
        paired = join.pair(launches, recorded)
        self._keep(log[(launches.buffers < 0) & (moments > spans["requested"][-1] - LATEST_BUFFER_NS)])
        return Joined(records, np.append(known, 0)[paired], tuning | join.flushes(launches, recorded), op_calls)

    def _keep(self, log: Array) -> None:
        self._parts, self._count = [log], len(log)


def latest_log(logs: dict[int, ThreadLog], thread: int) -> ThreadLog:
    """The log of a thread that has just been heard from. One that has tuned is kept, or its trials could count."""
    log = logs[thread] = logs.pop(thread) if thread in logs else ThreadLog()
    if (
        len(logs) > MOST_THREADS
        and (silent := next((key for key in logs if not logs[key].has_tuned), thread)) != thread
    ):
        del logs[silent]
    return log


def _joinable_names(records: Array, calls: Calls, cache_flushes: set[CacheFlush]) -> Array:
    """A graph's replay has records, but no launches of its own."""
    eager = records["graph"] == 0
    is_triton = eager & (records["kind"] == KERNEL_RECORD) & np.isin(records["name"], np.unique(calls.names))
    names = np.where(is_triton, records["name"].astype(np.int64), join.NO_NAME)
    for name, grid in cache_flushes:
        names[eager & (records["name"] == name) & (records["grid"] == grid).all(axis=1)] = join.FLUSH_NAME
    return names
