"""Sorts a torch.profiler trace's events into launches, calls, ops, ranges and frames, by columns where it can."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw, Struct, field

from mage_tui.analysis.launches.arrays import NO_STREAM, Array
from mage_tui.costs.recorded.ops import BACKWARD, RecordedOp
from mage_tui.costs.recorded.schemas import needs_values
from mage_tui.errors import InvalidFile
from mage_tui.importers.common.parsed_profile import (
    ALLOCATION,
    CALL,
    FORWARD,
    NO_NUMBER,
    RAW_LAUNCH,
    READS_BACK,
    SPAN,
    Capture,
    Config,
    api_of,
    launches_nothing,
)
from mage_tui.records import Dim3

LATEST_US = 4e15
MOST_REMEMBERED = 1 << 13
UNKNOWN = -1

_ON_THE_GPU: dict[str, Any] = {
    **dict.fromkeys(("kernel", "Kernel"), "kernel"),
    **dict.fromkeys(("gpu_memcpy", "Memcpy"), "memcpy"),
    **dict.fromkeys(("gpu_memset", "Memset"), "memset"),
}
_CALLS = frozenset(("cuda_runtime", "cuda_driver", "Runtime"))
_OPS = frozenset(("cpu_op", "Operator"))
_WANTED = frozenset((*_ON_THE_GPU, *_CALLS, *_OPS, "user_annotation", "Trace"))
_GPU_TYPES = (1, 6)
"""CUDA and HIP, in c10::DeviceType."""
_ANNOTATIONS_AMONG_OPS = ("ProfilerStep#", "Optimizer.", "enumerate(DataLoader)#")
"""Before torch 1.12 they had no category of their own."""


class Arguments(Struct, gc=False):
    """Loosely typed, since a program may put anything under these names on events of its own."""

    external: Any = field(default=0, name="External id")
    values: Raw = field(default=Raw(), name="Concrete Inputs")
    types: Raw = field(default=Raw(), name="Input type")
    strides: Raw = field(default=Raw(), name="Input Strides")
    dims: Raw = field(default=Raw(), name="Input Dims")
    device: Any = None
    stream: Any = None
    correlation: Any = None
    registers: Any = field(default=None, name="registers per thread")
    shared: Any = field(default=None, name="shared memory")
    grid: Raw = Raw()
    block: Raw = Raw()
    bytes: Any = None
    graph: Any = field(default=0, name="graph id")
    kernel_backend: Any = None
    num_warps: Any = None
    num_stages: Any = None
    kernel_kwargs: Any = None
    sequence: Any = field(default=None, name="Sequence number")
    forward_thread: Any = field(default=None, name="Fwd thread id")
    device_type: Any = field(default=None, name="Device Type")
    device_id: Any = field(default=None, name="Device Id")
    allocated: Any = field(default=None, name="Total Allocated")
    reserved: Any = field(default=None, name="Total Reserved")


_NO_ARGUMENTS = Arguments()


class Event(Struct, gc=False):
    ph: str | None = None
    cat: str | None = None
    name: str | None = None
    pid: int | str | None = None
    tid: int | str | None = None
    ts: float | None = None
    dur: float | None = None
    args: Arguments | None = None


DECODER = msgspec.json.Decoder(list[Event], strict=False)


class _Memo(dict[Any, Any]):
    """Quicker than a call where the key is known. It starts afresh when it is full."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __missing__(self, key: Any) -> Any:
        if len(self) >= MOST_REMEMBERED:
            self.clear()
        self[key] = value = self._function(key)
        return value


class Sorter:
    def __init__(self, capture: Capture) -> None:
        self.has_fractions = False
        self._capture = capture
        self._configs, self._ops, self._threads = _Memo(self._config), _Memo(self._op), _Memo(self._thread)
        self._roles, self._frames = _Memo(_role_of), _Memo(capture.frame_number)

    def add(self, events: list[Event]) -> None:
        by_role: dict[str, list[Event]] = defaultdict(list)
        roles = self._roles
        for event in events:
            if event.ph == "X" and (category := event.cat) in _WANTED:
                role = "launch" if category in _ON_THE_GPU else roles[category, event.name]
                if role:
                    by_role[role].append(event)
            elif event.cat == "python_function":
                if event.ph == "X" and event.name and not event.name.startswith("<built-in"):
                    by_role["frame"].append(event)
            elif event.name == "[memory]" and event.args and event.args.device_type in _GPU_TYPES:
                by_role["allocation"].append(event)
        try:
            self._add_launches(by_role["launch"])
            self._add_op_calls(by_role["node"] + by_role["op"])
        except TypeError as error:
            problem = "an event has a list or an object where a number belongs"
            raise InvalidFile(f"{self._capture.path} is damaged: {problem}.", "Export it again.") from error
        self._add_calls(by_role["call"])
        self._add_numbered(by_role["op"] + by_role["view"], by_role["node"])
        self._add_allocations(by_role["allocation"])
        frames = _numbers([self._frames[event.name] for event in by_role["frame"]])
        self._capture.frames.add(self._spans(by_role["frame"], frames))
        self._capture.waits.add(self._spans(by_role["wait"], np.zeros(len(by_role["wait"]), np.int64)))
        names = [self._capture.range_number(event.name or "") for event in by_role["range"]]
        self._capture.ranges.add(self._spans(by_role["range"], _numbers(names)))
        starts, durations = _times(by_role["whole"])
        if (durations >= 0).any():
            self._capture.begin_ns = int(starts[durations >= 0].min())

    def _add_launches(self, events: list[Event]) -> None:
        launches, configs = np.zeros(len(events), RAW_LAUNCH), self._configs
        args = [event.args or _NO_ARGUMENTS for event in events]
        launches["config"] = [
            configs[e.cat, e.name, e.pid, a.device, bytes(a.grid), bytes(a.block), a.registers, a.shared, a.bytes]
            for e, a in zip(events, args, strict=True)
        ]
        launches["start"], launches["duration"] = starts, durations = _times(events)
        launches["key"] = _numbers([each.correlation for each in args])
        streams = _numbers([e.tid if a.stream is None else a.stream for e, a in zip(events, args, strict=True)])
        launches["stream"] = np.where(streams == UNKNOWN, NO_STREAM, streams)
        launches["external"] = np.maximum(_numbers([each.external for each in args]), 0)
        launches["graph"] = _numbers([each.graph for each in args])
        self._capture.launches.add(launches)
        self.has_fractions |= bool((starts % 1000).any() or (durations[durations > 0] % 1000).any())

    def _add_calls(self, events: list[Event]) -> None:
        calls, (starts, durations), threads = np.zeros(len(events), CALL), _times(events), self._threads
        calls["key"] = _numbers([(event.args or _NO_ARGUMENTS).correlation for event in events])
        calls["time"], calls["api"] = starts + durations // 2, [api_of(event.name) for event in events]
        calls["thread"] = [threads[event.pid, event.tid] for event in events]
        self._capture.calls.add(calls[(durations >= 0) & (calls["key"] != UNKNOWN)])

    def _add_op_calls(self, events: list[Event]) -> None:
        ops, numbers = self._ops, []
        for event in events:
            name, args = event.name, event.args or _NO_ARGUMENTS
            # Most ops' scalars leave their work as it is, and some change with every step.
            values = bytes(args.values) if needs_values(name) else b""
            triton = (args.num_warps, args.num_stages, args.kernel_kwargs) if args.kernel_backend == "triton" else None
            numbers.append(ops[name, bytes(args.dims), bytes(args.types), bytes(args.strides), values, triton])
        self._capture.op_calls.add(self._spans(events, np.array(numbers, np.int64)))

    def _add_numbered(self, ops: list[Event], nodes: list[Event]) -> None:
        # A node has an op of the same number inside it, which names the forward thread too.
        ops = [each for each in ops if each.args and each.args.sequence is not None and not each.args.forward_thread]
        ops = [each for each in ops if each.name not in READS_BACK]
        args = [event.args or _NO_ARGUMENTS for event in ops + nodes]
        what = np.clip(_numbers([each.forward_thread for each in args]), FORWARD + 1, 0xFFFF)
        what[: len(ops)] = FORWARD
        numbers = _numbers([each.sequence for each in args])
        self._capture.numbered.add(self._spans(ops + nodes, what, np.where(numbers == UNKNOWN, NO_NUMBER, numbers)))

    def _add_allocations(self, events: list[Event]) -> None:
        found, args = np.zeros(len(events), ALLOCATION), [event.args or _NO_ARGUMENTS for event in events]
        found["time"], durations = _times([Event(ts=event.ts, dur=0) for event in events])
        found["thread"] = [self._threads[event.pid, event.tid] for event in events]
        found["gpu"] = gpus = _numbers([each.device_id for each in args])
        found["allocated"] = _numbers([each.allocated for each in args])
        found["reserved"] = _numbers([each.reserved for each in args])
        is_valid = np.minimum.reduce([durations, gpus, found["allocated"], found["reserved"]]) != UNKNOWN
        self._capture.allocations.add(found[is_valid])

    def _spans(self, events: list[Event], what: Array, externals: Array | None = None) -> Array:
        spans, (starts, durations), threads = np.zeros(len(events), SPAN), _times(events), self._threads
        spans["begin"], spans["end"], spans["what"] = starts, starts + durations, what
        spans["thread"] = [threads[event.pid, event.tid] for event in events]
        if externals is None:
            externals = np.maximum(_numbers([(event.args or _NO_ARGUMENTS).external for event in events]), 0)
        spans["external"] = externals
        return spans.compress((durations >= 0) & (what != UNKNOWN))

    def _config(self, key: tuple[Any, ...]) -> int:
        category, name, pid, device, grid, block, registers, shared, size = key
        what, gpu = _ON_THE_GPU[category], _number(pid if device is None else device) or 0
        name = "Memset" if what == "memset" else name or "(unnamed kernel)"
        if what != "kernel":
            return self._capture.config_number(Config(what, name, gpu, bytes=_number(size)))
        sizes = _dim3(grid), _dim3(block), _number(registers), _number(shared)
        return self._capture.config_number(Config(what, name, gpu, *sizes))

    def _op(self, key: tuple[Any, ...]) -> int:
        return self._capture.op_number(RecordedOp(*key))

    def _thread(self, key: tuple[Any, Any]) -> int:
        return self._capture.thread_number((_number(key[0]) or 0) & 0xFFFFFFFF, str(key[1])[:100])


def _role_of(key: tuple[str, str | None]) -> str | None:
    category, name = key
    if not name:
        return None
    if category in _CALLS:
        return "call" if api_of(name) else "wait" if name.endswith("Synchronize") else None
    if category in _OPS and not name.startswith(_ANNOTATIONS_AMONG_OPS):
        return "view" if launches_nothing(name) else "node" if name.startswith(BACKWARD) else "op"
    return "whole" if category == "Trace" else "range"


def _times(events: list[Event]) -> tuple[Array, Array]:
    """Starts and durations in ns, the latter UNKNOWN where either is missing or absurd."""
    starts = np.array([event.ts for event in events], np.float64)
    durations = np.array([event.dur for event in events], np.float64)
    is_valid = (np.abs(starts) < LATEST_US) & (durations >= 0) & (durations < LATEST_US / 8)
    # The fraction is scaled alone, since a float has no digits to spare for it.
    fractions, wholes = np.modf(np.where(is_valid, starts, 0))
    starts_ns = wholes.astype(np.int64) * 1000 + np.rint(fractions * 1000).astype(np.int64)
    return starts_ns, np.where(is_valid, np.rint(np.where(is_valid, durations, 0) * 1000).astype(np.int64), UNKNOWN)


def _numbers(values: list[Any]) -> Array:
    try:
        return np.maximum(np.fromiter(values, np.int64, len(values)), UNKNOWN)
    except (TypeError, ValueError, OverflowError):
        return np.array([UNKNOWN if each is None else each for each in map(_number, values)], np.int64)


def _number(value: Any) -> int | None:
    if type(value) is not int:
        if value is None:
            return None
        try:
            value = int(value.removeprefix("stream ") if type(value) is str else value)
        except (ValueError, OverflowError, TypeError):
            return None
    return value if 0 <= value < 1 << 62 else None


def _dim3(raw: bytes) -> Dim3 | None:
    with suppress(msgspec.MsgspecError):
        sides = msgspec.json.decode(raw, type=Dim3, strict=False)
        if all(0 < side < 1 << 32 for side in sides):
            return sides
    return None
