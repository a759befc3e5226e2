"""Finds where in the program an op was called: its layer, its lines and its phase."""

import re
from dataclasses import replace
from typing import get_args

import numpy as np

from mage_tui.analysis.launches.arrays import OPEN, Array
from mage_tui.importers.common.nesting import NO_SPANS, NONE, Spans, by_thread, groups, or_else
from mage_tui.importers.common.parsed_profile import FORWARD, NO_NUMBER, Capture
from mage_tui.importers.common.python_stacks import NO_STACK, Stacks, class_of
from mage_tui.records import Op
from mage_tui.records.host import Phase

PHASES: tuple[Phase, ...] = get_args(Phase)
NOWHERE = 0
"""A place is a stack's number times KINDS, plus one of the codes below or of `PHASES`, which count from 1."""
BY_CHECKPOINT = len(PHASES) + 1
"""Recomputed on a thread without stacks. The stack is that of some op in the same checkpoint."""
KINDS = BY_CHECKPOINT + 1

_LOADING = "enumerate(DataLoader)#"
_COMPILING = re.compile(r".*\(dynamo_timed\)$")


def code_of(phase: Phase) -> int:
    return PHASES.index(phase) + 1


class Places:
    def __init__(self, capture: Capture) -> None:
        self.stacks = Stacks(capture)
        self._pids = [pid for pid, _ in capture.threads]
        is_node = np.arange(1 << 16) != FORWARD
        self.nodes, self._forwards = by_thread(capture.numbered, is_node), by_thread(capture.numbered, ~is_node)
        self._loading, self._optimizing, self.compiling = (
            by_thread(capture.ranges, np.array([bool(test(name)) for name in capture.range_names], bool))
            for test in (lambda name: name.startswith(_LOADING), re.compile(r"Optimizer\.").match, _COMPILING.match)
        )
        self._origins = {thread: self._forward_stacks(thread, nodes) for thread, nodes in self.nodes.items()}

    def at(self, thread: int, times: Array) -> Array:
        """Returns the place of each moment. In a backward pass, it has the stack of the forward op."""
        stacks = self.stacks.at(thread, times)
        codes = self.phases_at(thread, times, stacks)
        if thread in self.nodes:
            origins = or_else(self._origins[thread], self.nodes[thread].innermost(times), NO_STACK)
            is_blind = (codes == code_of("recompute")) & (stacks == NO_STACK)
            stacks = np.where(is_blind | (codes == code_of("backward")), origins, stacks)
            codes[is_blind] = BY_CHECKPOINT
        places: Array = stacks * KINDS + codes
        return places

    def phases_at(self, thread: int, times: Array, stacks: Array) -> Array:
        """Returns a phase's code for each moment, or 0."""
        distinct, inverse = np.unique(stacks, return_inverse=True)
        own = [self.stacks.all[each] for each in distinct.tolist()]
        codes = np.array([PHASES.index(each.reading.phase) + 1 for each in own], np.int64)[inverse]
        nodes, forwards = self.nodes.get(thread, NO_SPANS), self._forwards.get(thread, NO_SPANS)
        node_ns = or_else(nodes.begins, nodes.innermost(times), -OPEN)
        # Autograd numbers the ops that it records, which it does not do in a backward pass, unless that recomputes.
        is_recorded = or_else(forwards.begins, forwards.innermost(times), -OPEN) > node_ns
        is_open = codes == code_of("other")
        codes[stacks == NO_STACK] = 0
        codes[is_open & is_recorded] = code_of("forward")
        codes[is_open & is_inside(self._optimizing, thread, times) & ~is_recorded] = code_of("optimizer")
        codes[self.is_loading(thread, times)] = code_of("input")
        recomputes = is_recorded | np.array([each.recomputes for each in own], bool)[inverse]
        return np.where(node_ns == -OPEN, codes, np.where(recomputes, code_of("recompute"), code_of("backward")))

    def is_loading(self, thread: int, times: Array) -> Array:
        return is_inside(self._loading, thread, times)

    def placed(self, op: Op, place: int) -> Op:
        number, code = divmod(place, KINDS)
        stack, layers = self.stacks.all[number], self.stacks.layers
        if code == BY_CHECKPOINT:
            module = stack.checkpointed or stack.module
            op = replace(op, phase="recompute")
        else:
            module, (_, _, file, line, user_file, user_line) = stack.module, stack.reading
            phase = PHASES[code - 1] if code else None
            op = replace(op, phase=phase, file=file, line=line, user_file=user_file, user_line=user_line)
        return replace(op, module=class_of(module), layer=layers.get(module)) if module else op

    def _forward_stacks(self, thread: int, nodes: Spans) -> Array:
        """Returns for each autograd node the stack of the op that made it, which has the same sequence number."""
        stacks = np.full(len(nodes.begins), NO_STACK)
        threads = [each for each in self._forwards if self._pids[each] == self._pids[thread]]
        # Each thread counts for itself, and a node names it by an id that nothing else has. So take the best fit.
        for own in groups(nodes.what, nodes.external != NO_NUMBER) if threads else ():
            found = {each: _makers(self._forwards[each], nodes.external[own], nodes.begins[own]) for each in threads}
            maker, ops = max(found.items(), key=lambda pair: np.count_nonzero(pair[1] != NONE))
            stacks[own[ops != NONE]] = self.stacks.at(maker, self._forwards[maker].begins[ops[ops != NONE]])
        return stacks


def is_inside(spans: dict[int, Spans], thread: int, times: Array) -> Array:
    inside: Array = spans.get(thread, NO_SPANS).innermost(times) != NONE
    return inside


def _makers(forwards: Spans, numbers: Array, before: Array) -> Array:
    """The number moves on when an op makes a node, so that op is the last to have it."""
    by_number = np.argsort(forwards.external, kind="stable")
    found = by_number[np.searchsorted(forwards.external[by_number], numbers, "right") - 1]
    return np.where((forwards.external[found] == numbers) & (forwards.begins[found] < before), found, NONE)
