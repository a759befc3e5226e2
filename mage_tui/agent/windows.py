"""Puts the edges of a sampled run's windows between steps, and counts the steps, in the pauses too."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from time import monotonic_ns
from typing import TYPE_CHECKING

from . import native, wire
from .collector import AT_ONCE, IS_RESTING, WANTS_EDGE

if TYPE_CHECKING:
    from .process_state import Agent

SECOND_NS = 10**9
UNKNOWN = -1
WARM_UP_STEPS, BASELINE_STEPS, BASELINE_NS = 2, 4, SECOND_NS // 4
"""CUPTI stays untouched for so many steps, and then for so many more and so long, which show the program's own pace."""
LONGEST_BASELINE_NS, LONGEST_LOADING_NS, FIRST_PAUSE_NS = 30 * SECOND_NS, 5 * SECOND_NS, SECOND_NS // 2
"""For a program that has made an optimizer or a step, for one that may be loading its model, and for any other."""
LOADING_ALLOCATIONS = 5_000
OVERDUE_NS, OVERDUE_STEPS = 2 * SECOND_NS, 4
"""After so long without a step, the program is doing something else, and edges are made by the clock."""
READINGS = 100
"""The counts are sent each second, and later after each such part of the run, for live viewers and a sudden end."""
LONGEST_SURVEY_NS, LONGEST_OPENING_NS = 20 * SECOND_NS, 3 * SECOND_NS


class Windows:
    """`tick` runs on the sampler's thread, and the rest on the program's."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._collector = agent, agent.collector
        self.count_allocations: Callable[[], int] = lambda: UNKNOWN
        """Measures progress where there are no steps."""
        self._holders: set[object] = set()
        self.restart()

    def restart(self, *, is_under_way: bool = False) -> None:
        """`is_under_way` says that the program is past its start, and that someone is waiting for its first rows."""
        self._steps = self._step_ns = self._optimizer_ns = self._steady_ns = self._wanted_ns = self._began_ns = 0
        self._length_ns = self._read_ns = self._reported_ns = 0
        self._durations: deque[int] = deque(maxlen=31)
        self._warm_up = 0 if is_under_way else WARM_UP_STEPS
        self._longest_baseline_ns = FIRST_PAUSE_NS if is_under_way else LONGEST_BASELINE_NS
        self._expects_steps = is_under_way
        self.is_open = True
        """Whether what is launched now will be kept."""

    def hold(self, holder: object) -> None:
        """Records every launch from now until `release`, for a block that the program has asked to see whole."""
        self._holders.add(holder)
        deadline_ns = monotonic_ns() + LONGEST_OPENING_NS
        while self._collector.hold_window(True) and monotonic_ns() < deadline_ns:
            self._edge(at_step=False)
            native.sleep(0.002)

    def release(self, holder: object) -> None:
        self._holders.discard(holder)
        if not self._holders:
            self._collector.hold_window(False)

    def expect_steps(self) -> None:
        self._expects_steps = True

    def begin(self) -> None:
        """Is called as CUDA starts."""
        if not self._began_ns:
            self._began_ns, self.is_open = monotonic_ns(), not self._collector.flags[IS_RESTING]

    def after_update(self) -> None:
        self._optimizer_ns = now_ns = monotonic_ns()
        self._step(now_ns)

    def after_replay(self) -> None:
        """A graph's replay is a step, unless an optimizer marks those."""
        now_ns = monotonic_ns()
        if not self._optimizer_ns or now_ns - self._optimizer_ns > OVERDUE_NS:
            self._step(now_ns)

    def _step(self, now_ns: int) -> None:
        self._steps += 1
        if self._steps > self._warm_up + 1:
            self._length_ns = now_ns - self._step_ns
            self._durations.append(self._length_ns)
        else:
            self._steady_ns = now_ns
        self._step_ns = now_ns
        flags = self._collector.flags
        if flags[WANTS_EDGE] and self._began_ns and not self._agent.captures:
            has_baseline = len(self._durations) >= BASELINE_STEPS and now_ns - self._steady_ns > BASELINE_NS
            if has_baseline if flags[IS_RESTING] else not self._is_held(now_ns):
                self._edge(at_step=True)

    def tick(self, now_ns: int) -> None:
        flags = self._collector.flags
        if now_ns - (self._reported_ns or self._began_ns) > max(SECOND_NS, (now_ns - self._began_ns) // READINGS):
            self._reported_ns = now_ns
            self.report()
        if not flags[WANTS_EDGE]:
            self._wanted_ns = 0
            return
        self._wanted_ns = self._wanted_ns or now_ns
        if flags[IS_RESTING]:
            is_due = self._has_waited_for_steps(now_ns)
        else:
            overdue_ns = max(OVERDUE_NS, OVERDUE_STEPS * self._length_ns)
            is_due = (not self._steps or now_ns - self._step_ns > overdue_ns) and not self._is_held(now_ns)
        if is_due or flags[WANTS_EDGE] == AT_ONCE:
            self._edge(at_step=False)

    def _has_waited_for_steps(self, now_ns: int) -> bool:
        if not self._read_ns:
            self._read_ns = now_ns
            self.report()
        waited_ns = now_ns - self._began_ns
        if self._expects_steps or self._steps:
            return waited_ns > self._longest_baseline_ns
        if now_ns - self._read_ns < FIRST_PAUSE_NS:
            return False
        self._read_ns = now_ns
        return waited_ns > LONGEST_LOADING_NS or not 0 <= self.count_allocations() < LOADING_ALLOCATIONS

    def report(self) -> None:
        """Sends the counts, if the process has ever been sampled."""
        if self._began_ns and self._collector.has_edges():
            self._collector.report_progress(*self._counts())

    def _is_held(self, now_ns: int) -> bool:
        """A window stays open for a survey to finish."""
        surveyor = self._agent.surveyor
        is_young = not self._wanted_ns or now_ns - self._wanted_ns < LONGEST_SURVEY_NS
        return self.is_open and is_young and surveyor is not None and surveyor.is_busy(now_ns)

    def _counts(self) -> tuple[int, int, int]:
        durations = sorted(self._durations)
        return self._steps, durations[len(durations) // 2] if durations else UNKNOWN, self.count_allocations()

    def _edge(self, *, at_step: bool) -> None:
        if (edge := self._collector.make_edge(at_step, *self._counts())) >= 0:
            self.is_open, self._wanted_ns = edge == wire.EDGE_OPEN, 0
            self._durations.clear()
