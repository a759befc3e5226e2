"""Finds what the host did behind each launch: the call that made it, and the ops that were running."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mage_tui.analysis.launches.arrays import Array, run_starts
from mage_tui.costs.recorded.ops import BACKWARD
from mage_tui.costs.recorded.schemas import schema_of
from mage_tui.importers.common.parsed_profile import Capture, Numbered

NONE = -1


class Behind(NamedTuple):
    """The host call behind each launch. Where `is_known` is false, the other fields are unknown too."""

    is_known: Array
    time: Array
    thread: Array
    api: Array
    op_call: Array
    """A position in `Host.op_of_call`, or NONE."""
    backward: Array
    """The number of the RecordedOp that is the autograd node, or NONE."""


class Host:
    def __init__(self, capture: Capture) -> None:
        calls, ops = capture.calls, capture.op_calls
        by_key = np.lexsort((calls.column("time"), calls.column("key")))
        self._keys, self._times, self._threads, self._apis = (
            calls.column(name)[by_key] for name in ("key", "time", "thread", "api")
        )
        del by_key
        by_begin = np.lexsort((-ops.column("end"), ops.column("begin"), ops.column("thread")))
        self._begins, self._ends, self._op_threads, self.op_of_call, externals = (
            ops.column(name)[by_begin] for name in ("begin", "end", "thread", "what", "external")
        )
        del by_begin
        self._by_external = np.argsort(externals, kind="stable").astype(np.uint32)
        self._externals = externals[self._by_external]
        names: Numbered[str] = Numbered()
        self._formulas = np.array([names[op.name] if schema_of(op.name) else NONE for op in capture.ops], np.int32)
        self._is_node = np.array([op.name.startswith(BACKWARD) for op in capture.ops], bool)
        self._nests: dict[int, _Nest] = {}

    def behind(self, launches: Array) -> Behind:
        count = len(launches)
        time, thread, api = np.zeros(count, np.int64), np.zeros(count, np.uint32), np.zeros(count, np.uint8)
        is_known, calls = self._calls_of(launches)
        time[is_known], thread[is_known], api[is_known] = self._times[calls], self._threads[calls], self._apis[calls]
        # Some versions of the profiler number the threads of calls in their own way, or leave out the driver's calls.
        named, ops = self._ops_named_by(launches)
        thread[named] = self._op_threads[ops]
        time[named] = np.where(is_known[named], time[named], self._begins[ops] + 1)
        is_known[named] = True

        op_call, backward = np.full(count, NONE), np.full(count, NONE)
        for own in groups(thread, is_known):
            first, stop = (np.searchsorted(self._op_threads, thread[own[0]], side) for side in ("left", "right"))
            if first == stop:
                continue
            if (nest := self._nests.get(int(first))) is None:
                what = self.op_of_call[first:stop]
                spans = self._begins[first:stop], self._ends[first:stop]
                nest = self._nests[int(first)] = _Nest(*spans, self._formulas[what], self._is_node[what])
            found, node = nest.around(time[own])
            op_call[own] = np.where(found == NONE, NONE, first + found)
            backward[own] = np.where(node == NONE, NONE, self.op_of_call[first + node].astype(np.int64))
        return Behind(is_known, time, thread, api, op_call, backward)

    def _calls_of(self, launches: Array) -> tuple[Array, Array]:
        """Finds each launch's host call. If a key was reused, it is the last call before the launch ran."""
        low, high = (np.searchsorted(self._keys, launches["key"], side) for side in ("left", "right"))
        is_found = high > low
        low, high, starts = low[is_found], high[is_found], launches["start"][is_found]
        while (high - low > 1).any():
            middle = (low + high) // 2
            is_before = (self._times[middle] <= starts) | (middle == low)
            low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
        return is_found, low

    def _ops_named_by(self, launches: Array) -> tuple[Array, Array]:
        wanted = launches["external"]
        low, high = (np.searchsorted(self._externals, wanted, side) for side in ("left", "right"))
        named = np.flatnonzero((high - low == 1) & (wanted != 0))
        return named, self._by_external[low[named]]


class _Nest:
    """One thread's calls of ops, by begin. `formulas` has a number for each name that has one, else NONE."""

    def __init__(self, begins: Array, ends: Array, formulas: Array, is_node: Array) -> None:
        self._begins, self._ends = begins, ends
        self._with_formula = self._outermost((formulas != NONE) & ~self._calls_itself(formulas))
        self._nodes = self._outermost(is_node)
        self._closings = np.sort(ends)
        positions = np.arange(len(begins))
        depths = np.maximum(positions - np.searchsorted(self._closings, begins, "right"), 0)
        self._by_depth = np.sort(depths * len(begins) + positions)

    def around(self, times: Array) -> tuple[Array, Array]:
        """The op, and the autograd node. As in a live run, an op with a formula owns all that runs inside it."""
        owner = self._among(self._with_formula, times)
        return np.where(owner == NONE, self._innermost(times), owner), self._among(self._nodes, times)

    def _calls_itself(self, formulas: Array) -> Array:
        """Autocast and DTensor do, and only the inner call has the types and shapes that ran."""
        found = np.zeros(len(formulas), bool)
        for own in groups(formulas, formulas != NONE):
            found[own[:-1]] = self._begins[own[1:]] < self._ends[own[:-1]]
        return found

    def _outermost(self, is_wanted: Array) -> Array:
        positions = np.flatnonzero(is_wanted)
        ends = self._ends[positions]
        return positions.compress(np.append(True, ends[1:] > np.maximum.accumulate(ends)[:-1])[: len(ends)])

    def _among(self, disjoint: Array, times: Array) -> Array:
        if not len(disjoint):
            return np.full(len(times), NONE)
        return self._checked(disjoint[np.searchsorted(self._begins[disjoint], times, "right") - 1], times)

    def _innermost(self, times: Array) -> Array:
        """The last to begin of those that are as deep as the moment is."""
        begun, count = np.searchsorted(self._begins, times, "right"), len(self._begins)
        depths = begun - np.searchsorted(self._closings, times, "right") - 1
        return self._checked(self._by_depth[np.searchsorted(self._by_depth, depths * count + begun) - 1] % count, times)

    def _checked(self, found: Array, times: Array) -> Array:
        return np.where((self._begins[found] <= times) & (times <= self._ends[found]), found, NONE)


def groups(values: Array, is_wanted: Array | None = None) -> Iterator[Array]:
    """The positions of each distinct value."""
    positions = np.arange(len(values)) if is_wanted is None else np.flatnonzero(is_wanted)
    positions = positions[np.argsort(values[positions], kind="stable")]
    yield from np.split(positions, run_starts(values[positions]))[1:]
