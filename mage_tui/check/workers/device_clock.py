"""Times calls on the GPU's own clock, each with a cold L2, and without the time that Python takes to launch them."""

from __future__ import annotations

from collections.abc import Callable

import torch

FIRST_LEAD_CYCLES = 200_000
MOST_LEAD_CYCLES = 100_000_000


def cache_filler() -> torch.Tensor:
    l2_bytes = getattr(torch.cuda.get_device_properties(torch.cuda.current_device()), "L2_cache_size", 0)
    return torch.empty(max(4 * l2_bytes, 128 << 20), dtype=torch.uint8, device="cuda")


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
