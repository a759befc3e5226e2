"""Times a call on a CUDA device, and lists its kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..arrays.buffers import INPUT_PATTERN
from ..arrays.tensor_buffers import TensorBuffer
from ..device_clock import DeviceSampler, cache_filler
from ..faults import Fault

_filler = functools.cache(cache_filler)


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
