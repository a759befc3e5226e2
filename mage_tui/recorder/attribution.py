"""Finds the PyTorch op behind each record of one process, and the launch behind each record of a graph's replay."""

from collections.abc import Set
from typing import NamedTuple

import numpy as np

from mage_tui.analysis.launches.arrays import Array
from mage_tui.costs.formulas.op import op_of
from mage_tui.recorder.buffer_marks import LOW_HALF
from mage_tui.recorder.frames import KERNEL_RECORD, GraphMessage, OpMessage
from mage_tui.recorder.thread_log import Calls, Joined
from mage_tui.records import Op

NODE = np.dtype([("index", "<i8"), ("grid", "<u4", 3), ("call", "<i8"), ("op", "<i8"), ("leads", "?")])
MOST_REMEMBERED_CALLS = 200_000


class Attributed(NamedTuple):
    """By record. Ids are the agent's, or 0."""

    calls: Array
    ops: Array
    leads: Array
    """True for one kernel of each call of an op, so that calls can be counted."""


class Attribution:
    def __init__(self) -> None:
        self.ops: dict[int, Op] = {}
        self._captures: dict[int, Array] = {}
        self._graphs: dict[int, Array] = {}
        """By CUPTI's id."""
        self._counted: dict[int, None] = {}

    @property
    def description_count(self) -> int:
        return len(self.ops) + len(self._captures)

    def add_op(self, message: OpMessage) -> None:
        place = {"backward": message.backward, "module": message.module, "file": message.file}
        self.ops[message.id] = op_of(message.call, **place, line=message.line)

    def add_graph(self, message: GraphMessage) -> None:
        nodes, led = [], set()
        for index, grid, call, op, op_start in sorted(message.nodes):
            leads = bool(op) and any(grid) and op_start not in led
            if leads:
                led.add(op_start)
            nodes.append((index, grid, call, op, leads))
        self._captures[message.id] = np.array(nodes, NODE)

    def knows(self, ids: Set[int]) -> bool:
        """An op is described when its first call returns, which may be long after its first kernel."""
        return all(each in self.ops or each in self._captures for each in ids)

    def attribute(self, joined: Joined, known: Calls, *, count_leads: bool = True) -> Attributed:
        records, ops = joined.records, joined.op_calls & LOW_HALF
        replayed = records["graph"] != 0
        result = Attributed(joined.calls.copy(), np.where(replayed, 0, ops), np.zeros(len(ops), bool))
        if count_leads and ops.any():
            self._find_leads(joined.op_calls, (result.ops != 0) & (records["kind"] == KERNEL_RECORD), result.leads)
        for graph in np.unique(records["graph"][replayed]).tolist():
            positions = np.flatnonzero(records["graph"] == graph)
            marked = int(ops[positions].max())
            if marked in self._captures:
                self._graphs[graph] = self._captures[marked]
            if len(self._graphs.get(graph, ())):
                _bind(self._graphs[graph], records[positions], known, positions, result)
        return result

    def _find_leads(self, op_calls: Array, is_kernel: Array, leads: Array) -> None:
        """A call's kernels may lie in several buffers, which come in any order."""
        positions = np.flatnonzero(is_kernel)
        distinct, firsts = np.unique(op_calls[positions], return_index=True)
        calls = distinct.tolist()
        leads[positions[firsts]] = [call not in self._counted for call in calls]
        self._counted.update(dict.fromkeys(calls))
        if len(self._counted) > MOST_REMEMBERED_CALLS:
            self._counted = dict.fromkeys(list(self._counted)[MOST_REMEMBERED_CALLS // 2 :])


def _bind(nodes: Array, records: Array, known: Calls, positions: Array, result: Attributed) -> None:
    """One record that disagrees with its node shows that the graph is not as it was captured, and voids them all."""
    indices = (records["graph_node"] & np.uint64(LOW_HALF)).astype(np.int64)
    found = nodes[np.minimum(np.searchsorted(nodes["index"], indices), len(nodes) - 1)]
    # The driver may replay a copy or a memset as a kernel of its own.
    is_kernel_node = found["grid"].any(axis=1)
    bound = (found["index"] == indices) & (is_kernel_node | (records["kind"] != KERNEL_RECORD))
    found, records, positions = found[bound], records[bound], positions[bound]
    calls = np.where(found["call"] < len(known.names), found["call"], 0)
    if (found["grid"] == records["grid"]).all() and (known.names[calls] == records["name"])[calls != 0].all():
        result.calls[positions], result.ops[positions], result.leads[positions] = calls, found["op"], found["leads"]
