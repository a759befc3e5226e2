"""CUDA graphs. A replay launches nothing from Python, so shapes are bound to the graph's nodes as it is captured."""

from __future__ import annotations

import ctypes
import functools
import itertools
import sys
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .cuda_event_timer import is_capturing
from .signals import interruption, pass_on, uninterrupted_start

if TYPE_CHECKING:
    from .process_state import Agent, RangeToken

CAPTURE_ACTIVE, KERNEL_NODE = 1, 0
NODE_INDEX_MASK = 0xFFFFFFFF
"""CUPTI gives a node a new id in each copy of its graph, but keeps these bits."""


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _check(status: int) -> None:
    if status:
        raise OSError(f"error {status} from CUDA")


def _graph_being_captured() -> int | None:
    stream = ctypes.c_void_p(sys.modules["torch"].cuda.current_stream().cuda_stream)
    status, graph = ctypes.c_int(), ctypes.c_void_p()
    failed = _driver().cuStreamGetCaptureInfo_v2(stream, ctypes.byref(status), None, ctypes.byref(graph), None, None)
    return None if failed or status.value != CAPTURE_ACTIVE else graph.value


def _node_count(graph: int) -> int:
    count = ctypes.c_size_t()
    _check(_driver().cuGraphGetNodes(ctypes.c_void_p(graph), None, ctypes.byref(count)))
    return count.value


def _grid_of(node: ctypes.c_void_p) -> list[int]:
    kind, parameters = ctypes.c_int(), (ctypes.c_uint32 * 64)()
    _check(_driver().cuGraphNodeGetType(node, ctypes.byref(kind)))
    if kind.value == KERNEL_NODE:
        _check(_driver().cuGraphKernelNodeGetParams_v2(node, parameters))
    return parameters[2:5]


class _Capture:
    """Nodes go by their position in the graph, which is the order in which they were made."""

    def __init__(self) -> None:
        self.calls: dict[int, int] = {}
        self.ops: dict[int, tuple[int, int]] = {}
        """The op, and the first node of that call of it."""
        self.open_op: tuple[int, int] | None = None


class Captures:
    """Its methods raise nothing of their own, and do nothing on a stream that is not being captured."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._by_graph: dict[int, _Capture] = {}

    def begin(self) -> None:
        self._on_graph(lambda graph: self._by_graph.__setitem__(graph, _Capture()))

    def bind_call(self, call_id: int) -> None:
        self._on_capture(lambda graph, capture: capture.calls.setdefault(_node_count(graph) - 1, call_id))

    def mark_op(self, op_id: int) -> None:
        def mark(graph: int, capture: _Capture) -> None:
            count = _node_count(graph)
            if capture.open_op is not None:
                capture.ops.update(dict.fromkeys(range(capture.open_op[1], count), capture.open_op))
            capture.open_op = (op_id, count) if op_id else None

        self._on_capture(mark)

    def end(self) -> int | None:
        """Returns the id by which the recorder knows the graph's nodes."""
        graph_id: int | None = self._on_capture(self._describe)
        return graph_id

    def forget(self) -> None:
        self._by_graph.clear()

    def _describe(self, graph: int, capture: _Capture) -> int | None:
        recording = self._agent.recording()
        if recording is None or not (capture.calls or capture.ops):
            return None
        cupti = ctypes.CDLL(self._agent.collector.cupti_path())
        count, cupti_id = ctypes.c_size_t(_node_count(graph)), ctypes.c_uint64()
        handles = (ctypes.c_void_p * count.value)()
        _check(_driver().cuGraphGetNodes(ctypes.c_void_p(graph), handles, ctypes.byref(count)))
        nodes = []
        for position in sorted({*capture.calls, *capture.ops}):
            node = ctypes.c_void_p(handles[position])
            _check(cupti.cuptiGetGraphNodeId(node, ctypes.byref(cupti_id)))
            op, op_start = capture.ops.get(position, (0, 0))
            call = capture.calls.get(position, 0)
            nodes.append([cupti_id.value & NODE_INDEX_MASK, _grid_of(node), call, op, op_start])
        graph_id = next(recording.ids)
        recording.link.post_event("graph", {"id": graph_id, "nodes": nodes})
        return graph_id

    def _on_capture(self, action: Callable[[int, _Capture], Any]) -> Any:
        return self._on_graph(lambda graph: action(graph, self._by_graph[graph]) if graph in self._by_graph else None)

    def _on_graph(self, action: Callable[[int], Any]) -> Any:
        try:
            graph = _graph_being_captured() if self._agent.collector.is_on() else None
            return None if graph is None else action(graph)
        except Exception as error:
            pass_on()
            self._by_graph.clear()
            self._agent.note(f"The kernels of a CUDA graph lack shapes, as its nodes could not be read ({error!r}).")
            return None


class _Replays:
    _numbers = itertools.count(1)

    def __init__(self, agent: Agent, graph_id: int | None) -> None:
        recording = agent.recording() if graph_id else None
        self.range_name = f"CUDAGraph.replay#{next(self._numbers)}"
        self._graph_id = graph_id
        self._recording = None if recording is None else weakref.ref(recording)
        self._count = 0

    def id_to_mark(self, agent: Agent) -> int | None:
        """One marked replay tells the recorder which graph this is. Ever rarer ones make up for a lost one."""
        if not agent.windows.is_open:
            return None
        self._count += 1
        if self._count & (self._count - 1) or self._recording is None or self._recording() is not agent.recording():
            return None
        return self._graph_id


def watch_graphs(agent: Agent, graphs: ModuleType) -> None:
    graph_class = graphs.CUDAGraph
    begin, end, replay = graph_class.capture_begin, graph_class.capture_end, graph_class.replay
    replays: dict[weakref.ref[Any], _Replays] = {}
    captures = agent.graphs = Captures(agent)

    def set_capturing(graph: Any, capturing: bool) -> None:
        """A launch that is captured does not run, so it must not be logged."""
        agent.plain = None
        if capturing:
            agent.captures.add(id(graph))
        else:
            agent.captures.discard(id(graph))
        if not agent.captures:
            captures.forget()
        if agent.surveyor is not None:
            agent.surveyor.switch()

    def remember(graph: Any, graph_id: int | None) -> _Replays:
        known = replays[weakref.ref(graph, replays.pop)] = _Replays(agent, graph_id)
        return known

    def settle(graph: Any, capturing: bool) -> None:
        """After a call that raised. Where a signal handler did, only CUDA knows how far the call got."""
        agent.lock.run(set_capturing, graph, capturing if interruption() is None else is_capturing())

    @functools.wraps(begin)
    def capture_begin(graph: Any, *args: Any, **kwargs: Any) -> Any:
        was_capturing = id(graph) in agent.captures
        try:
            agent.lock.run(set_capturing, graph, True)
            result = begin(graph, *args, **kwargs)
        except BaseException:
            settle(graph, was_capturing)
            raise
        captures.begin()
        return result

    @functools.wraps(end)
    @uninterrupted_start
    def capture_end(graph: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            try:
                remember(graph, captures.end())
            finally:
                # Even where a signal handler has raised, or the program's stream would go on capturing.
                result = end(graph, *args, **kwargs)
            agent.lock.run(set_capturing, graph, False)
            return result
        except BaseException:
            settle(graph, False)
            raise

    def end_replay(graph_id: int | None, token: RangeToken, name: str) -> None:
        if graph_id:
            agent.end_op()
        agent.end_range(token, name)

    @functools.wraps(replay)
    def replay_in_range(graph: Any, *args: Any, **kwargs: Any) -> Any:
        known = replays.get(weakref.ref(graph)) or remember(graph, None)
        graph_id = known.id_to_mark(agent)
        token: RangeToken = []
        try:
            agent.begin_range(known.range_name, token)
            if graph_id:
                agent.begin_op(graph_id)
            result = replay(graph, *args, **kwargs)
            end_replay(graph_id, token, known.range_name)
            agent.windows.after_replay()
            return result
        except BaseException:
            end_replay(graph_id, token, known.range_name)
            raise

    graph_class.capture_begin, graph_class.capture_end = capture_begin, capture_end
    graph_class.replay = replay_in_range
