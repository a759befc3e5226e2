"""The private calls into PyTorch's caching allocator. Only `capacity` calls CUDA."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, Optional

from .signals import between
from .stacks import HIDDEN, USER, owner_of

Origin = tuple[Optional[str], Optional[int], Optional[str], Optional[int]]
"""The innermost file and line outside torch, and the user's own."""
Held = dict[Origin, tuple[int, int]]
"""Bytes and blocks."""


class Statistics(NamedTuple):
    allocated_bytes: int
    reserved_bytes: int
    peak_allocated_bytes: int
    peak_reserved_bytes: int
    allocations: int
    """How many there have been."""


class _InductorOnDemand:
    """A snapshot looks for `torch._inductor.codecache`, and merely looking would import 900 modules."""

    def __getattr__(self, name: str) -> Any:
        if name == "codecache":
            raise AttributeError(name)
        return getattr(import_module("torch._inductor"), name)


_owner_of = functools.cache(owner_of)


def _origin(frames: list[dict[str, Any]]) -> Origin:
    file = line = None
    for frame in frames:
        owner = _owner_of(frame["filename"])
        if file is None and owner != HIDDEN:
            file, line = frame["filename"], frame["line"]
        if owner == USER:
            return file, line, frame["filename"], frame["line"]
    return file, line, None, None


class Allocator:
    def __init__(self, memory: ModuleType) -> None:
        self._memory = memory
        self._torch = sys.modules["torch"]
        self._record = memory._record_memory_history_impl
        self._is_enabled = self.has_stacks = False
        self.is_programs = False
        """The program has set the history itself, so it is no longer ours to change or read."""
        for name in ("_record_memory_history_impl", "_record_memory_history_legacy"):
            setattr(memory, name, self._giving_way(getattr(memory, name)))

    def _giving_way(self, record: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(record)
        def record_for_program(*args: Any, **kwargs: Any) -> Any:
            self.is_programs, self.has_stacks = True, False
            return record(*args, **kwargs)

        return record_for_program

    def backend(self) -> str:
        return str(self._memory.get_allocator_backend())

    def gpu_count(self) -> int:
        return int(self._torch._C._cuda_getDeviceCount())

    def on_out_of_memory(self, observer: Callable[[int, int, int, int], None]) -> None:
        """`observer` is given the GPU, the bytes asked for, the allocator's limit and the GPU's free bytes."""
        self._torch._C._cuda_attach_out_of_memory_observer(observer)

    def statistics(self, ordinal: int) -> Statistics:
        found = self._torch._C._cuda_memoryStats(ordinal)
        allocated, reserved = found["allocated_bytes"]["all"], found["reserved_bytes"]["all"]
        count = found["allocation"]["all"]["allocated"]
        return Statistics(allocated["current"], reserved["current"], allocated["peak"], reserved["peak"], count)

    def total_bytes(self, ordinal: int) -> int:
        """Returns the GPU's size, which torch read as it started CUDA."""
        return int(self._torch.cuda.get_device_properties(ordinal).total_memory)

    def capacity(self, ordinal: int, reserved_bytes: int) -> int | None:
        """Returns the most that could be reserved. None where asking might break a capture or make a context."""
        cuda = self._torch.cuda
        if cuda.current_device() != ordinal or cuda.is_current_stream_capturing():
            return None
        free, total = cuda.mem_get_info(ordinal)
        fraction = getattr(cuda, "get_per_process_memory_fraction", lambda _: 1.0)(ordinal)
        return int(min(reserved_bytes + free, total * fraction))

    def record_stacks(self, is_wanted: bool) -> None:
        """Switches the Python stacks of new blocks on or off. Live blocks keep theirs.

        Allocating threads check for stacks and then call the recorder, without a lock. So the recorder is removed
        only by a later call than the one that stops the stacks."""
        if self.is_programs:
            return
        if is_wanted != self.has_stacks:
            self._record(enabled="state", context="state" if is_wanted else None, stacks="python", max_entries=1)
            self._is_enabled, self.has_stacks = True, is_wanted
        elif self._is_enabled and not is_wanted:
            self._record(enabled=None, context=None, stacks="python", max_entries=1)
            self._is_enabled = False

    def held(self, ordinal: int) -> Held:
        """Takes a snapshot, and adds up its live blocks by origin."""
        found: Held = {}
        if self.is_programs:
            return found
        for segment in self._snapshot()["segments"]:
            for block in segment["blocks"] if segment["device"] == ordinal else ():
                if block["state"] == "active_allocated":
                    origin = _origin(block.get("frames", ()))
                    size, count = found.get(origin, (0, 0))
                    found[origin] = size + block["size"], count + 1
        return found

    def _snapshot(self) -> Any:
        names, placeholder = vars(self._torch), _InductorOnDemand()

        def remove() -> None:
            if names.get("_inductor") is placeholder:
                del names["_inductor"]

        return between(lambda: names.setdefault("_inductor", placeholder), remove, self._memory._snapshot)
