"""Times calls on the GPU's own clock, each with a cold L2, and without the time that Python takes to launch them.

It also measures a call's peak memory, and lists its kernels.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .arrays.buffers import INPUT_PATTERN
from .arrays.tensor_buffers import TensorBuffer
from .faults import Fault

FIRST_LEAD_CYCLES = 200_000
MOST_LEAD_CYCLES = 100_000_000


def cache_filler() -> torch.Tensor:
    l2_bytes = getattr(torch.cuda.get_device_properties(torch.cuda.current_device()), "L2_cache_size", 0)
    return torch.empty(max(4 * l2_bytes, 128 << 20), dtype=torch.uint8, device="cuda")


_filler = functools.cache(cache_filler)


class DeviceSampler:
    """Before each call the GPU is kept busy until the whole call is queued, so that it never waits for the host.

    `prepare` runs before each call, outside its time."""

    def __init__(
        self, call: Callable[[], object], filler: torch.Tensor, prepare: Callable[[], object] | None = None
    ) -> None:
        self._call, self._filler, self._prepare = call, filler, prepare
        self._lead_cycles = FIRST_LEAD_CYCLES
        self.includes_host_time = False
        """The call itself waits for the GPU, as `.item()` does, so no lead can hide the host's part."""

    def __call__(self, count: int) -> list[float]:
        spans: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []
        while len(spans) < count:
            start, end, was_ahead = self._queue_one()
            if was_ahead or self.includes_host_time:
                spans.append((start, end))
            elif self._lead_cycles < MOST_LEAD_CYCLES:
                self._lead_cycles *= 2
            else:
                self.includes_host_time, self._lead_cycles = True, FIRST_LEAD_CYCLES
        torch.cuda.synchronize()
        return [start.elapsed_time(end) * 1e6 for start, end in spans]

    def _queue_one(self) -> tuple[torch.cuda.Event, torch.cuda.Event, bool]:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        if self._prepare is not None:
            self._prepare()
        torch.cuda._sleep(self._lead_cycles)
        self._filler.zero_()
        start.record()
        self._call()
        end.record()
        return start, end, not start.query()


class OrderedSampler(DeviceSampler):
    """Queues the inputs just before the call, and a look at the outputs just after, while the stream is held up.

    Work on another stream that does not wait for the one, or that the other does not wait for, gives wrong values.
    """

    def __init__(self, call: Callable[[], object]) -> None:
        super().__init__(call, _filler())
        self.stage: Callable[[], object] = lambda: None
        self.peek: Callable[[], object] = lambda: None

    def _queue_one(self) -> tuple[torch.cuda.Event, torch.cuda.Event, bool]:
        woken, start, end = (torch.cuda.Event(enable_timing=True) for _ in range(3))
        stream = torch.cuda.current_stream()
        torch.cuda._sleep(self._lead_cycles)
        woken.record(stream)
        self.stage()
        self._filler.zero_()
        start.record(stream)
        self._call()
        end.record(stream)
        if torch.cuda.current_stream() != stream:
            raise Fault("hidden_work", "It left another stream current, whose work would not be timed.")
        self.peek()
        return start, end, not woken.query()


def warm_up_gpu() -> None:
    """Loads the harness's own CUDA kernels now, while the workers start in parallel."""
    buffer = TensorBuffer({"name": "", "dtype": "int32", "shape": [8], "strides": [1]}, INPUT_PATTERN, "cuda")
    held = buffer.hold(np.zeros(8, np.int32))
    buffer.fill(held)
    buffer.holds(held)
    buffer.value.take(torch.from_numpy(np.zeros(1, np.int64)).cuda())
    torch.cuda._sleep(1)
    torch.cuda.synchronize()


def peak_of(call: Callable[[], Any]) -> tuple[Any, int]:
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    result = call()
    return result, torch.cuda.max_memory_allocated() - before


def kernels_of(call: Callable[[], object]) -> list[tuple[str, float | None]]:
    """Each launch's name and nanoseconds."""
    torch.cuda.synchronize()
    with torch.autograd.profiler.profile(use_device="cuda", use_kineto=True, use_cpu=False) as profile:
        call()
        torch.cuda.synchronize()
    on_device = [each for each in profile.function_events if each.device_type.name == "CUDA"]
    launches = (each for each in on_device if not getattr(each, "is_user_annotation", False))
    return [(each.name, each.time_range.elapsed_us() * 1000) for each in launches]
