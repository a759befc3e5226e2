"""Samples PyTorch's allocator, and finds the lines that hold memory when it grows, runs out, or is asked about."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import time
from collections import deque
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import memory_keepers, native
from .allocator import Allocator, Held, Statistics
from .memory_growth import WARM_UP_STEPS, growth_per_step
from .signals import pass_on, suppress

if TYPE_CHECKING:
    from .process_state import Agent, Recording

MEMORY_VARIABLE = "MAGE_TUI_MEMORY"
SECOND = 10**9
PERIOD_NS = SECOND // 10
"""Between readings of one GPU, which take 0.08 ms. After 200 s it grows with the run."""
UNTHROTTLED_STEPS = 32
FIRST_STACKS, STACKS_PER_S = 20_000, 250
"""How many allocations may get a stack, at about 2 µs each, while memory does not grow."""
NEARLY_FULL = 0.9
URGENT_STEPS = 2000
"""Stacks stay on if growth would fill the GPU this soon."""
BASELINE_AT, COMPARE_AT = 1, 4
"""Samples after growth is seen. By the first, the tensors that each step replaces have stacks."""
MOST_HOLDERS = 40


class _Gpu:
    def __init__(self, ordinal: int, capacity: int) -> None:
        self.ordinal, self.capacity = ordinal, capacity
        self.latest = Statistics(0, 0, 0, 0, 0)
        self.points: deque[tuple[int, int]] = deque(maxlen=256)
        self.step_samples = 0
        self.is_growing = self.is_urgent = False
        self.watched: int | None = None
        """While growth is being explained: the samples since it was seen."""
        self.baseline: tuple[Held, dict[int, memory_keepers.Container]] = {}, {}
        self.explained_bytes = self.fullest_bytes = self.marked_peak = 0
        self.failed_at: int | None = None
        """The number of allocations at an error that the program has yet to get past."""


def _holders(held: Held) -> list[dict[str, Any]]:
    return [
        dict(zip(("bytes", "blocks", "file", "line", "user_file", "user_line"), (*amount, *origin)))
        for origin, amount in sorted(held.items(), key=lambda item: -item[1][0])[:MOST_HOLDERS]
    ]


def _died_of_memory() -> bool:
    error = getattr(sys, "last_value", None)
    for _ in range(8):
        if error is None or type(error).__name__ == "OutOfMemoryError":
            break
        error = error.__cause__ or error.__context__
    return type(error).__name__ == "OutOfMemoryError"


class MemoryWatch:
    """The program's threads and the sender's call it through `guarded`, one at a time."""

    def __init__(self, agent: Agent, allocator: Allocator) -> None:
        self._agent, self._allocator, self._history = agent, allocator, allocator.history
        self._is_requested = False
        self._busy = native.allocate_lock()
        self._pid: int | None = None
        """Set while it works. A forked child cannot use CUDA."""
        self._recording: Recording | None = None
        self._gpus: dict[int, _Gpu] = {}
        self._gpu_count = self._steps = self._stacks = self._errors = 0
        self._began = self._next_step = self._next_tick = self._next_scan = self._next_error = self._rising_until = 0
        self._error: dict[str, Any] | None = None

    def guarded(self, action: Callable[..., None], wait_s: float, *args: Any) -> None:
        """Skips `action` if another is running, as under a signal handler. An error ends the watch, not the program."""
        taken: list[bool] = []
        try:
            if self._pid == os.getpid():
                taken.extend(map(self._busy.acquire, (True,), (wait_s,)))
                if taken[0]:
                    action(*args)
        except Exception as error:
            pass_on()
            self._pid = None
            self._agent.note_always(f"GPU memory is no longer recorded, as PyTorch's allocator failed ({error!r}).")
            with suppress(Exception):
                self._history.switch(False)
        finally:
            if taken and taken[0]:
                self._busy.release()

    def start(self) -> None:
        """Called by torch once the program has started CUDA."""
        self._pid = os.getpid()
        self.guarded(self._start, 0)

    def _start(self) -> None:
        if (backend := self._allocator.backend()) != "native":
            self._pid = None
            self._agent.note_always(f"GPU memory is not recorded with PyTorch's {backend} allocator.")
            return
        self._began, self._gpu_count = time.monotonic_ns(), self._allocator.gpu_count()
        self._allocator.on_out_of_memory(functools.partial(self.guarded, self._out_of_memory, 0.5))
        self._agent.after_step.append(self._after_step)
        atexit.register(self.guarded, self._at_exit, 0.5)
        self._agent.windows.count_allocations = self._count_allocations
        self._agent.on_attach.append(functools.partial(self.guarded, self._join, 1))
        self._agent.on_leave.append(functools.partial(self.guarded, self._leave, 1))
        self._join()

    def _join(self) -> None:
        self._is_requested = bool(self._agent.settings.get(MEMORY_VARIABLE))
        is_under_way = self._agent.main_thread is not None
        if is_under_way:
            # What a job allocates as it starts is past.
            self._began, self._stacks = time.monotonic_ns(), FIRST_STACKS
        self._history.switch(self._is_recording() and (self._is_requested or not is_under_way))

    def _leave(self) -> None:
        self._gpus, self._steps, self._next_step, self._next_tick = {}, 0, 0, 0
        self._history.switch(False)
        self._history.switch(False)

    def _count_allocations(self) -> int:
        with suppress(Exception):
            if self._pid == os.getpid():
                return sum(self._allocator.statistics(each).allocations for each in range(self._gpu_count))
        return -1

    def _is_recording(self) -> bool:
        """Also joins the sender of a new recording."""
        recording = self._agent.recording()
        if recording is not None and recording is not self._recording:
            recording.link.before_send.append(functools.partial(self.guarded, self._tick, 0))
            self._recording = recording
        return recording is not None

    def _after_step(self) -> None:
        self._steps += 1
        if self._steps <= UNTHROTTLED_STEPS or time.monotonic_ns() >= self._next_step:
            self.guarded(self._step, 0.002)

    def _period(self, now: int) -> int:
        return max(PERIOD_NS, (now - self._began) // 2000) * max(len(self._gpus), 1)

    def _step(self) -> None:
        now = time.monotonic_ns()
        self._next_step = now + self._period(now)
        self._next_tick = now + self._period(now) * (1 if self._history.has_stacks else 10)
        if not self._is_recording():
            self._history.switch(False)
        elif not self._agent.captures:
            for gpu in self._read(now):
                # Other processes come and go, which matters most to a forecast.
                if gpu.step_samples % (4 if gpu.is_growing else 64) == 1:
                    gpu.capacity = self._allocator.capacity(gpu.ordinal, gpu.latest.reserved_bytes) or gpu.capacity
                gpu.failed_at = None
                self._send_sample(gpu, now, self._steps)
                self._watch_growth(gpu, now)
                self._note_fullest(gpu, now)
            self._switch_stacks(now)

    def _tick(self) -> None:
        now = time.monotonic_ns()
        is_due = now >= self._next_tick
        if not (is_due or self._is_requested) or not sys.modules["torch"].cuda.is_initialized():
            return
        if is_due:
            self._next_tick = now + self._period(now)
        before = {ordinal: gpu.latest for ordinal, gpu in self._gpus.items()}
        for gpu in self._read(now):
            if (is_due and gpu.latest != before.get(gpu.ordinal)) or gpu.failed_at is not None:
                self._send_sample(gpu, now)
            self._note_fullest(gpu, now)
        self._switch_stacks(now)

    def _read(self, now: int) -> list[_Gpu]:
        """Reads the GPUs that are in use, and now and then looks for more."""
        ordinals = list(self._gpus)
        if now >= self._next_scan or not ordinals:
            self._next_scan, ordinals = now + 2 * SECOND * self._gpu_count, list(range(self._gpu_count))
        for ordinal in ordinals:
            statistics = self._allocator.statistics(ordinal)
            if statistics.allocations or statistics.reserved_bytes or ordinal in self._gpus:
                self._update(ordinal, statistics, now)
        return list(self._gpus.values())

    def _update(self, ordinal: int, statistics: Statistics, now: int) -> _Gpu:
        gpu = self._gpus.get(ordinal) or _Gpu(ordinal, self._allocator.total_bytes(ordinal))
        if self._history.has_stacks:
            self._stacks += max(statistics.allocations - gpu.latest.allocations, 0)
        if statistics.peak_allocated_bytes > gpu.marked_peak * 1.01:
            gpu.marked_peak, self._rising_until = statistics.peak_allocated_bytes, now + SECOND
        gpu.latest, self._gpus[ordinal] = statistics, gpu
        return gpu

    def _switch_stacks(self, now: int) -> None:
        gpus = self._gpus.values()
        is_needed = self._is_requested or any(gpu.is_urgent or gpu.watched is not None for gpu in gpus)
        is_useful = (
            (self._steps < WARM_UP_STEPS and self._stacks < FIRST_STACKS)
            or now < self._rising_until
            or any(gpu.latest.peak_allocated_bytes > NEARLY_FULL * gpu.capacity for gpu in gpus)
        )
        is_affordable = self._stacks < FIRST_STACKS + STACKS_PER_S * (now - self._began) / SECOND
        self._history.switch(is_needed or (is_useful and is_affordable))

    def _send_sample(self, gpu: _Gpu, now: int, step: int | None = None) -> None:
        """A sample after an error says that the program went on, so none is sent until it has."""
        fields = gpu.latest._asdict()
        if fields.pop("allocations") != gpu.failed_at:
            gpu.failed_at = None
            fields.update(start_ns=now, ordinal=gpu.ordinal, capacity_bytes=gpu.capacity, step=step)
            self._agent.send_event("memory sample", **fields)

    def _send_snapshot(self, gpu: _Gpu, now: int, reason: str, holders: list[dict[str, Any]], **more: Any) -> Any:
        allocated, reserved = gpu.latest[:2]
        fields = dict(more, ordinal=gpu.ordinal, reason=reason, allocated_bytes=allocated, reserved_bytes=reserved)
        fields.update(holders=holders, start_ns=now, duration_ns=time.monotonic_ns() - now)
        self._agent.send_event("memory snapshot", **fields)
        return fields

    def _note_fullest(self, gpu: _Gpu, now: int) -> None:
        """On request, takes a snapshot whenever more is allocated than at any before, which nears a step's peak."""
        if self._is_requested and gpu.latest.allocated_bytes > gpu.fullest_bytes * 1.05:
            held = self._allocator.held(gpu.ordinal)
            if (total := sum(size for size, _ in held.values())) > gpu.fullest_bytes:
                self._send_snapshot(gpu, now, "request", _holders(held))
            gpu.fullest_bytes = max(gpu.fullest_bytes, total if held else gpu.latest.allocated_bytes)

    def _watch_growth(self, gpu: _Gpu, now: int) -> None:
        gpu.points.append((self._steps, gpu.latest.allocated_bytes))
        gpu.step_samples += 1
        if gpu.watched is not None:
            gpu.watched += 1
            if gpu.watched == BASELINE_AT:
                gpu.baseline = self._allocator.held(gpu.ordinal), self._containers()
            elif gpu.watched >= COMPARE_AT:
                self._explain_growth(gpu, now)
                gpu.watched, gpu.baseline, gpu.explained_bytes = None, ({}, {}), gpu.latest.allocated_bytes
        elif gpu.step_samples <= UNTHROTTLED_STEPS or gpu.step_samples % 16 == 0:
            growth = growth_per_step(list(gpu.points)) or 0
            gpu.is_growing = growth > 0
            gpu.is_urgent = growth > 0 and growth * URGENT_STEPS > gpu.capacity - gpu.latest.peak_allocated_bytes
            if growth and gpu.latest.allocated_bytes > 1.5 * gpu.explained_bytes and not self._history.is_programs:
                gpu.watched = 0

    def _containers(self) -> dict[int, memory_keepers.Container]:
        # Another thread may change what is being looked at.
        with suppress(Exception):
            return memory_keepers.containers()
        return {}

    def _explain_growth(self, gpu: _Gpu, now: int) -> None:
        (held_before, containers_before), held = gpu.baseline, self._allocator.held(gpu.ordinal)
        gains = {origin: size - held_before.get(origin, (0, 0))[0] for origin, (size, _) in held.items()}
        if (most := max(gains.values(), default=0)) <= 0:
            return
        holders = _holders({origin: held[origin] for origin, gain in gains.items() if gain * 10 >= most})
        if keeper := memory_keepers.keeper(containers_before, self._containers(), sum(gains.values())):
            files = dict.fromkeys(filter(None, (holders[0]["user_file"], keeper.file)))
            file, line = memory_keepers.adding_line(keeper.name, files)
            holders[0].update(kept_in=keeper.name, kept_file=file, kept_line=line)
        self._send_snapshot(gpu, now, "growth", holders)

    def _out_of_memory(self, ordinal: int, requested: int, limit: int, free: int) -> None:
        """Runs before the error is raised. cuDNN and some programs catch many, so few of them get a snapshot."""
        if not self._is_recording():
            return
        now = time.monotonic_ns()
        gpu = self._update(ordinal, self._allocator.statistics(ordinal), now)
        gpu.capacity, gpu.failed_at = min(limit, gpu.latest.reserved_bytes + free), None
        self._send_sample(gpu, now)
        gpu.failed_at, self._next_tick = gpu.latest.allocations, now
        self._errors += 1
        holders = []
        if self._errors <= 3 or now >= self._next_error:
            holders = _holders(self._allocator.held(ordinal))
            self._next_error = now + max(1000 * (time.monotonic_ns() - now), SECOND)
        self._error = self._send_snapshot(
            gpu, now, "out of memory", holders, requested_bytes=requested, free_bytes=free
        )

    def _at_exit(self) -> None:
        self._pid = None
        if self._agent.recording() is None:
            return
        now = self._next_scan = time.monotonic_ns()
        for gpu in self._read(now):
            self._send_sample(gpu, now)
        if (error := self._error) is not None and _died_of_memory():
            # The traceback still holds the frames, and so their tensors.
            holders = error["holders"] or _holders(self._allocator.held(error["ordinal"]))
            self._agent.send_event("memory snapshot", **{**error, "start_ns": now, "holders": holders})


def watch_memory(agent: Agent, memory: ModuleType) -> None:
    if hasattr(sys.modules["torch._C"], "_cuda_memoryStats"):
        sys.modules["torch.cuda"]._lazy_call(MemoryWatch(agent, Allocator(memory)).start)
