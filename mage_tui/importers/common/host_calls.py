"""Finds what the host did behind each launch: the call that made it, and the ops that were running."""

from typing import NamedTuple

import numpy as np

from mage_tui.analysis.launches.arrays import Array
from mage_tui.costs.recorded.ops import BACKWARD
from mage_tui.costs.recorded.schemas import schema_of
from mage_tui.importers.common.nesting import NONE, Nest, groups, or_else
from mage_tui.importers.common.parsed_profile import Capture, Numbered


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
    op_time: Array
    """When the op began, or else `time`."""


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
        self._nests: dict[int, _Ops] = {}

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
            op_call[own], backward[own] = self._around(int(thread[own[0]]), time[own])
        op_time = np.where(op_call == NONE, time, or_else(self._begins, op_call, 0))
        return Behind(is_known, time, thread, api, op_call, or_else(self.op_of_call, backward, NONE), op_time)

    def ops_at(self, thread: int, times: Array) -> Array:
        """Returns the number of the RecordedOp that ran at each moment, or NONE."""
        return or_else(self.op_of_call, self._around(thread, times)[0], NONE)

    def op_counts(self, threads: int) -> Array:
        return np.bincount(self._op_threads, minlength=threads)

    def op_begins(self, thread: int) -> Array:
        begins: Array = self._begins[self._calls_in(thread)]
        return begins

    def _calls_in(self, thread: int) -> slice:
        key = self._op_threads.dtype.type(thread)
        return slice(int(np.searchsorted(self._op_threads, key)), int(np.searchsorted(self._op_threads, key, "right")))

    def _around(self, thread: int, times: Array) -> tuple[Array, Array]:
        """Returns the positions of the calls of the op and of the autograd node."""
        own = self._calls_in(thread)
        if own.start == own.stop:
            return np.full(len(times), NONE), np.full(len(times), NONE)
        if thread not in self._nests:
            what = self.op_of_call[own]
            self._nests[thread] = _Ops(self._begins[own], self._ends[own], self._formulas[what], self._is_node[what])
        op, node = self._nests[thread].around(times)
        return np.where(op == NONE, NONE, own.start + op), np.where(node == NONE, NONE, own.start + node)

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


class _Ops(Nest):
    """One thread's calls of ops, by begin. `formulas` has a number for each name that has one, else NONE."""

    def __init__(self, begins: Array, ends: Array, formulas: Array, is_node: Array) -> None:
        super().__init__(begins, ends)
        self._with_formula = self._outermost((formulas != NONE) & ~self._calls_itself(formulas))
        self._nodes = self._outermost(is_node)

    def around(self, times: Array) -> tuple[Array, Array]:
        """The op, and the autograd node. As in a live run, an op with a formula owns all that runs inside it."""
        owner = self._among(self._with_formula, times)
        return np.where(owner == NONE, self.innermost(times), owner), self._among(self._nodes, times)

    def _calls_itself(self, formulas: Array) -> Array:
        """Autocast and DTensor do, and only the inner call has the types and shapes that ran."""
        found = np.zeros(len(formulas), bool)
        for own in groups(formulas, formulas != NONE):
            found[own[:-1]] = self.begins[own[1:]] < self.ends[own[:-1]]
        return found

    def _outermost(self, is_wanted: Array) -> Array:
        positions = np.flatnonzero(is_wanted)
        ends = self.ends[positions]
        return positions.compress(np.append(True, ends[1:] > np.maximum.accumulate(ends)[:-1])[: len(ends)])

    def _among(self, disjoint: Array, times: Array) -> Array:
        if not len(disjoint):
            return np.full(len(times), NONE)
        found = disjoint[np.searchsorted(self.begins[disjoint], times, "right") - 1]
        return np.where((self.begins[found] <= times) & (times <= self.ends[found]), found, NONE)
