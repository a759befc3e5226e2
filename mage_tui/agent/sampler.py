"""Samples the Python stack of the thread that launches, so that the GPU's idle time can be given a cause and a line."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import gc
import os
import sys
from collections.abc import Callable
from time import monotonic_ns
from types import CodeType, FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from . import native
from .signals import pass_on
from .stacks import Role, read_stack, role_of

if TYPE_CHECKING:
    from .process_state import Agent

PERIODS_S = (0.0071, 0.0123, 0.0089, 0.0137, 0.0053, 0.0109, 0.0118)
"""Uneven, so that the samples do not keep time with a loop."""
SLOWER_AFTER_NS, SLOWER = 20 * 10**9, 2
WAIT_S = 0.1
BATCH_NS = 500_000_000
LATE_NS, MOST_MISSED = 8_000_000, 200
SHOWN_FRAMES = 8
MOST_PLACES, MOST_STACKS = 4000, 50_000

Tick = Callable[[int], "int | None"]


def _frames() -> dict[int, FrameType]:
    """Python 3.11 can deadlock if it collects garbage in there. Through `map`, so that no other thread runs between."""
    if sys.version_info[:2] != (3, 11) or not gc.isenabled():
        return sys._current_frames()
    frames: Any = list(map(type(gc.enable).__call__, (gc.disable, sys._current_frames, gc.enable)))[1]
    return dict(frames)


class Sampler:
    def __init__(self, agent: Agent, tick: Tick | None) -> None:
        self._agent, self.tick, self.pid = agent, tick, os.getpid()
        self._first_thread = native.get_ident()
        self._roles: dict[int, tuple[Role, CodeType]] = {}
        self._by_stack: dict[tuple[Any, ...], int] = {}
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._samples: list[tuple[int, int]] = []

    def run(self) -> None:
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        try:
            while not self._agent.collector.is_on():
                native.sleep(WAIT_S)
            self._keep_sampling()
        except Exception as error:
            pass_on()
            self._agent.note(f"Later idle time lacks causes, as the program's stack could not be read ({error!r}).")

    def _keep_sampling(self) -> None:
        began_ns, collections, count = monotonic_ns(), gc.get_stats()[-1]["collections"], 0
        while self._agent.recording() is not None:
            count += 1
            asleep_ns = monotonic_ns()
            period_s = PERIODS_S[count % len(PERIODS_S)] * (SLOWER if asleep_ns - began_ns > SLOWER_AFTER_NS else 1)
            native.sleep(period_s)
            now_ns, period_ns = monotonic_ns(), round(period_s * 1e9)
            thread = self.tick(now_ns) if self.tick else None
            earlier, collections = collections, gc.get_stats()[-1]["collections"]
            late_ns = now_ns - asleep_ns - period_ns
            number = self._place_of(thread, now_ns, is_collecting=collections != earlier and late_ns > LATE_NS // 4)
            # A call that holds the GIL lets us in only as it ends.
            missed = (
                range(now_ns - late_ns, now_ns, max(period_ns, late_ns // MOST_MISSED)) if late_ns > LATE_NS else ()
            )
            self._samples += [(moment_ns, number) for moment_ns in (*missed, now_ns)]
            if self._samples and now_ns - self._samples[0][0] > BATCH_NS:
                self.send()

    def send(self) -> None:
        samples, self._samples = self._samples, []
        if samples:
            first_ns = samples[0][0]
            self._agent.send_event(
                "host samples",
                start_ns=first_ns,
                duration_ns=samples[-1][0] - first_ns,
                offsets_us=[(moment_ns - first_ns) // 1000 for moment_ns, _ in samples],
                places=[number for _, number in samples],
            )

    def _place_of(self, thread: int | None, now_ns: int, *, is_collecting: bool) -> int:
        frames = _frames()
        frame = frames.get(thread or 0) or frames.get(self._first_thread)
        del frames
        stack = []
        while frame is not None:
            code = frame.f_code
            if id(code) not in self._roles:
                self._roles[id(code)] = role_of(code.co_filename, code.co_name), code
            stack.append((id(code), frame.f_lasti, frame))
            frame = frame.f_back
        key = (is_collecting, *[each[:2] for each in stack])
        if key not in self._by_stack:
            number = self._describe([each[2] for each in stack], now_ns, is_collecting)
            if len(self._by_stack) > MOST_STACKS or len(self._roles) > MOST_STACKS:
                self._by_stack, self._roles = {}, {}
                return number
            self._by_stack[key] = number
        return self._by_stack[key]

    def _describe(self, frames: list[FrameType], now_ns: int, is_collecting: bool) -> int:
        lines = [(frame.f_code, frame.f_lineno or 0) for frame in frames]
        reading = read_stack([(self._roles[id(code)][0], code.co_filename, line) for code, line in lines])
        reading = reading._replace(activity="gc") if is_collecting else reading
        # A compiler's stacks never repeat.
        shown = lines[:SHOWN_FRAMES] if len(self._numbers) < MOST_PLACES and reading.activity != "compile" else []
        stack = [f"{code.co_name} ({os.path.basename(code.co_filename)}:{line})" for code, line in shown]
        key = (reading, *stack)
        if key not in self._numbers:
            self._numbers[key] = len(self._numbers) + 1
            fields = reading._asdict()
            self._agent.send_event("host place", number=self._numbers[key], start_ns=now_ns, stack=stack, **fields)
        return self._numbers[key]


_current: list[Sampler] = []


def start_sampler(agent: Agent, tick: Tick | None = None) -> None:
    """Starts this process's sampler, if it has none. `tick` is called before each sample."""
    if _current and _current[0].pid == os.getpid():
        _current[0].tick = tick or _current[0].tick
        return
    _current[:] = [sampler := Sampler(agent, tick)]
    agent.before_drain.append(lambda: sampler.send() if sampler.pid == os.getpid() else None)
    try:
        native.start_new_thread(sampler.run, ())
    except RuntimeError:
        pass_on()


def watch_stack(agent: Agent, _library: ModuleType) -> None:
    """For a library that has no hook on CUDA's start."""
    if agent.collector.file is not None:
        agent.collector.load()
        start_sampler(agent)
