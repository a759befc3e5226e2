"""Samples the Python stack of the thread that launches, so that the GPU's idle time can be given a cause and a line."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import functools
import gc
import os
import sys
from bisect import bisect
from collections.abc import Callable
from itertools import accumulate, chain, compress, repeat, starmap, takewhile
from operator import attrgetter, methodcaller
from time import monotonic_ns
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import native
from .signals import pass_on
from .stacks import read_stack, role_of

if TYPE_CHECKING:
    from .process_state import Agent

PERIODS_S = (0.0071, 0.0123, 0.0089, 0.0137, 0.0053, 0.0109, 0.0118)
"""Uneven, so that the samples do not keep time with a loop."""
HALVED_AFTER_NS = (4 * 10**9, 15 * 10**9)
"""At the full rate, sampling slows a launch-bound job by over 1%. A longer run has samples enough."""
WAIT_S = 0.1
BATCH_NS = 500_000_000
LATE_NS, MOST_MISSED = 8_000_000, 200
SHOWN_FRAMES = 8
MOST_PLACES, MOST_STACKS = 4000, 50_000

Tick = Callable[[int], "int | None"]
Stack = list[tuple[str, str, "int | None"]]
"""Each frame's file, function and line, innermost first."""

_role_of = functools.lru_cache(MOST_STACKS)(role_of)


def _stack_of(thread: int | None) -> Stack:
    """Reads it in one call into C, so that the thread cannot go on while we hold a frame, and with it its tensors."""
    innermost = map(methodcaller("get", thread), starmap(sys._current_frames, [()]))
    frames = takewhile(bool, accumulate(chain(innermost, repeat("f_back")), getattr))
    lines = map(attrgetter("f_code.co_filename", "f_code.co_name", "f_lineno"), frames)
    if sys.version_info >= (3, 12):
        return list(lines)
    # Earlier ones may collect garbage in there, which runs Python and can deadlock 3.11.
    found: list[Any] = []
    pause = chain(starmap(gc.isenabled, [()]), starmap(gc.disable, [()]))
    try:
        found.extend(chain(pause, lines, starmap(gc.enable, compress([()], found))))
    except BaseException:
        if found[:1] == [True]:
            gc.enable()
        raise
    return [each for each in found[2:] if each]


class Sampler:
    def __init__(self, agent: Agent, tick: Tick | None) -> None:
        self._agent, self.tick, self.generation = agent, tick, agent.generation
        self._first_thread = agent.main_thread or native.get_ident()
        self._by_stack: dict[int, int] = {}
        """By hash, since a stack takes kilobytes."""
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._samples: list[tuple[int, int]] = []

    def run(self) -> None:
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        try:
            while self.is_current and not self._agent.collector.is_on():
                native.sleep(WAIT_S)
            self._agent.windows.begin()
            self._keep_sampling()
        except Exception as error:
            pass_on()
            self._agent.note(f"Later idle time lacks causes, as the program's stack could not be read ({error!r}).")
        if _current == [self]:
            self._agent.collector.make_edges(False)

    @property
    def is_current(self) -> bool:
        return self.generation == self._agent.generation

    def _keep_sampling(self) -> None:
        began_ns, collections, count = monotonic_ns(), gc.get_stats()[-1]["collections"], 0
        while self.is_current and self._agent.recording() is not None:
            count += 1
            asleep_ns = monotonic_ns()
            period_s = PERIODS_S[count % len(PERIODS_S)] * 2 ** bisect(HALVED_AFTER_NS, asleep_ns - began_ns)
            native.sleep(period_s)
            now_ns, period_ns = monotonic_ns(), round(period_s * 1e9)
            if not self.is_current:
                break
            self._agent.windows.tick(now_ns)
            thread = self.tick(now_ns) if self.tick else None
            earlier, collections = collections, gc.get_stats()[-1]["collections"]
            if not self._agent.windows.is_open:
                self.send()
                continue
            late_ns = now_ns - asleep_ns - period_ns
            number = self._place_of(thread, now_ns, is_collecting=collections != earlier and late_ns > LATE_NS // 4)
            # A call that holds the GIL lets us in only as it ends.
            missed = (
                range(now_ns - late_ns, now_ns, max(period_ns, late_ns // MOST_MISSED)) if late_ns > LATE_NS else ()
            )
            self._samples += [(moment_ns, number) for moment_ns in (*missed, now_ns)]
            if self._samples and now_ns - self._samples[0][0] > BATCH_NS:
                self.send()
        if self.tick:
            self.tick(monotonic_ns())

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
        lines = _stack_of(thread or self._first_thread) or _stack_of(self._first_thread)
        key = hash((is_collecting, *lines))
        if key not in self._by_stack:
            if len(self._by_stack) > MOST_STACKS:
                self._by_stack = {}
            self._by_stack[key] = self._describe(lines, now_ns, is_collecting)
        return self._by_stack[key]

    def _describe(self, lines: Stack, now_ns: int, is_collecting: bool) -> int:
        reading = read_stack([(_role_of(file, function), file, line or 0) for file, function, line in lines])
        reading = reading._replace(activity="gc") if is_collecting else reading
        # A compiler's stacks never repeat.
        shown = lines[:SHOWN_FRAMES] if len(self._numbers) < MOST_PLACES and reading.activity != "compile" else []
        stack = [f"{function} ({os.path.basename(file)}:{line or 0})" for file, function, line in shown]
        key = (reading, *stack)
        if key not in self._numbers:
            self._numbers[key] = len(self._numbers) + 1
            fields = reading._asdict()
            self._agent.send_event("host place", number=self._numbers[key], start_ns=now_ns, stack=stack, **fields)
        return self._numbers[key]


_current: list[Sampler] = []


def start_sampler(agent: Agent, tick: Tick | None = None) -> None:
    """Starts this process's sampler, if it has none. `tick` is called before each sample, and at the end."""
    if _current and _current[0].is_current:
        _current[0].tick = tick or _current[0].tick
        return
    if not _current:
        agent.before_drain.append(lambda: _current[0].send() if _current and _current[0].is_current else None)
    _current[:] = [sampler := Sampler(agent, tick)]
    try:
        native.start_new_thread(sampler.run, ())
        agent.collector.make_edges(True)
    except RuntimeError:
        pass_on()


def watch_stack(agent: Agent, _library: ModuleType) -> None:
    """For a library that has no hook on CUDA's start."""
    if agent.collector.file is not None:
        agent.collector.load()
        start_sampler(agent)
        agent.on_attach.append(lambda: start_sampler(agent))
