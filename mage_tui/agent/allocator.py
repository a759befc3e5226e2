"""The private calls into PyTorch's caching allocator. Only `capacity` calls CUDA."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import functools
import inspect
import sys
from _queue import SimpleQueue
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, Optional

from . import native
from .lock import LONGEST_WAIT_S
from .signals import between, pass_on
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


class History:
    """Switches the Python stacks of new blocks on and off. Live blocks keep theirs.

    Turning the history on gives the calling thread a callback for record_function. That calls CUDA, even in a forked
    child, and removing it from another thread prints a warning. So a thread of our own makes all these calls."""

    def __init__(self, memory: ModuleType) -> None:
        self._record = memory._record_memory_history_impl
        self._requests: Any = None
        self._is_enabled = self.has_stacks = False
        self.is_programs = False
        """The program has set the history itself, so it is no longer ours to change or read."""
        # Before this option, all threads got that callback.
        self._is_safe = "global_record_annotations" in inspect.signature(self._record).parameters
        for name in ("_record_memory_history_impl", "_record_memory_history_legacy"):
            setattr(memory, name, self._giving_way(getattr(memory, name)))

    def _giving_way(self, record: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(record)
        def record_for_program(*args: Any, **kwargs: Any) -> Any:
            self.is_programs = True
            if self._requests is not None:
                self._ask(False)
                self._ask(False)
                self._requests = None
            return record(*args, **kwargs)

        return record_for_program

    def switch(self, is_wanted: bool) -> None:
        """Allocating threads check for stacks and then call the recorder, without a lock. So the recorder is removed
        only by a later call than the one that stops the stacks."""
        is_settled = self.has_stacks if is_wanted else not self._is_enabled
        if self._is_safe and not self.is_programs and not is_settled:
            if self._requests is None:
                requests: Any = SimpleQueue()
                native.start_new_thread(self._serve, (requests,))
                self._requests = requests
            self._ask(is_wanted)

    def _ask(self, is_wanted: bool) -> None:
        done = native.allocate_lock()
        done.acquire()
        self._requests.put((is_wanted, done))
        done.acquire(True, LONGEST_WAIT_S)

    def _serve(self, requests: Any) -> None:
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        while True:
            is_wanted, done = requests.get()
            is_wanted = is_wanted and not self.is_programs
            try:
                if is_wanted or self._is_enabled:
                    enabled = "state" if is_wanted or self.has_stacks else None
                    self._record(enabled, "state" if is_wanted else None, "python", 1)
                    self._is_enabled, self.has_stacks = enabled is not None, is_wanted
            except Exception:
                pass_on()
                self._is_safe = False
            done.release()


class Allocator:
    def __init__(self, memory: ModuleType) -> None:
        self._memory = memory
        self._torch = sys.modules["torch"]
        self.history = History(memory)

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

    def held(self, ordinal: int) -> Held:
        """Takes a snapshot, and adds up its live blocks by origin."""
        found: Held = {}
        if self.history.is_programs:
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
