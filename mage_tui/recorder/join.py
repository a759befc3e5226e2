"""Joins one thread's logged launches to its CUPTI records, by order within each buffer.

CUPTI asks for a buffer inside the launch that needs it, and the agent notes when each launch returned. So a
launch belongs to the last buffer requested before it returned. Within a buffer, the launches and records of one
name are paired in order, but only if their numbers and all their grids agree. Each buffer stands alone: a gap
costs the shapes of the buffers that it touches, and never shifts later ones.
"""

from dataclasses import dataclass

import numpy as np

from mage_tui.analysis.launches.arrays import Array, run_starts

SPAN = np.dtype([("requested", "<i8"), ("completed", "<i8"), ("until", "<i8"), ("closed", "?")])
"""`until` is the next request, or a moment up to which there was none. Until `closed`, a span may gain a launch."""
NO_NAME, FLUSH_NAME = 0, 1
_NAME_BITS = 32


@dataclass(frozen=True)
class Side:
    """Launches or records, in the order of launching. A launch's grid is all 0 where it is unknown."""

    buffers: Array
    names: Array
    grids: Array

    def keys(self) -> Array:
        return np.where((self.buffers < 0) | (self.names == NO_NAME), -1, self.buffers << _NAME_BITS | self.names)


def buffers_of(moments: Array, spans: Array) -> Array:
    """The span, of those ordered by request, in which each moment lies, or -1."""
    buffers = np.searchsorted(spans["requested"], moments) - 1
    return np.where((buffers >= 0) & (moments <= spans["until"][buffers]), buffers, -1)


def awaits_a_launch(launches: Side, records: Side, spans: Array) -> bool:
    """A thread that waits for the GIL may log its last launch well after the record of it has come."""
    for buffer in np.flatnonzero(~spans["closed"]).tolist():
        recorded = np.count_nonzero((records.buffers == buffer) & (records.names != NO_NAME))
        if recorded - np.count_nonzero(launches.buffers == buffer) == 1:
            return True
    return False


def without_unmade(launches: Side, records: Side, doubtful: Array) -> Side:
    """Takes the names off doubtful launches, where the records of that buffer and name are short of just those."""
    keys, record_keys, names = launches.keys(), records.keys(), launches.names.copy()
    for key in np.unique(keys[doubtful]).tolist():
        alike = keys == key
        if np.count_nonzero(alike & ~doubtful) == np.count_nonzero(record_keys == key):
            names[alike & doubtful] = NO_NAME
    return Side(launches.buffers, names, launches.grids)


def pair(launches: Side, records: Side) -> Array:
    """For each record the index of its launch, or -1."""
    launch_keys, record_keys = launches.keys(), records.keys()
    launch_order, record_order = np.argsort(launch_keys, kind="stable"), np.argsort(record_keys, kind="stable")
    launch_keys, record_keys = launch_keys[launch_order], record_keys[record_order]
    starts = run_starts(record_keys)
    keys, sizes = record_keys[starts], np.diff(starts, append=len(record_keys))
    firsts = np.searchsorted(launch_keys, keys)
    agree = (keys >= 0) & (np.searchsorted(launch_keys, keys, side="right") - firsts == sizes)

    group = np.repeat(np.arange(len(keys)), sizes)
    positions = np.flatnonzero(agree[group])
    group, record_indices = group[positions], record_order[positions]
    launch_indices = launch_order[firsts[group] + positions - starts[group]]
    grids = launches.grids[launch_indices]
    agree[group[grids.any(axis=1) & (grids != records.grids[record_indices]).any(axis=1)]] = False

    paired = np.full(len(record_keys), -1)
    paired[record_indices[agree[group]]] = launch_indices[agree[group]]
    return paired


def flushes(launches: Side, records: Side) -> Array:
    """Which records are cache flushes. Where the program ran the same memset, as many as were logged."""
    is_flush = np.zeros(len(records.names), bool)
    logged = launches.buffers[(launches.names == FLUSH_NAME) & (launches.buffers >= 0)]
    for buffer, count in zip(*np.unique(logged, return_counts=True), strict=True):
        alike = np.flatnonzero((records.buffers == buffer) & (records.names == FLUSH_NAME))
        count = min(count, len(alike))
        is_flush[alike[np.arange(count) * len(alike) // max(count, 1)]] = True
    return is_flush
