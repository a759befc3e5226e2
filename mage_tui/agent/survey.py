"""Decides when ops are observed: after the warm-up, at each graph's capture, and when the mix of kernels changes."""

from __future__ import annotations

import atexit
import functools
import sys
from time import monotonic_ns
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .install import OPS_VARIABLE
from .ops import Ops
from .sampler import start_sampler
from .signals import after_fork, between, pass_on
from .torch_layout import CPU, CUDA, META, Observer

if TYPE_CHECKING:
    from .process_state import Agent

SECOND_NS = 10**9
MOST_OPTIMIZERS = 4
"""A survey lasts for a step of each, since they may take turns."""
FIRST_STEP_NS = 5 * SECOND_NS
"""Of GPU time. For so long, a program that has made an optimizer is taken to be in its warm-up."""
LEAST_OPS, ROUNDS, MOST_ROUNDS = 200, 3, 12
"""A loop with no optimizer is surveyed for so many ops and rounds, or for a second if that covers one round.
Its rounds are counted in ops of all kinds seen, so a short loop after a long start needs the upper limit."""
MOST_OPS = 200_000
MOST_CALLS = 4_000_000
"""Of ops on any device and at any depth. Those on the CPU are slowed too, and would never end a survey."""
MOST_GIL_WAIT_NS = SECOND_NS // 4
PAUSE_NS = SECOND_NS // 4
LEAST_UNSURVEYED_SHARE = 0.15
OP_COST_NS, BUDGET_SHARE, FIRST_BUDGET_NS = 12_000, 0.002, SECOND_NS // 2
"""Later surveys wait until all of them together have cost less than this share of the run, and a little."""


class _Progress:
    """Of one survey."""

    def __init__(self, last_step: int | None) -> None:
        self.last_step = last_step
        """None for one that goes by rounds of a loop."""
        self.ops = self.calls = self.gil_wait_ns = 0
        self.keys: set[object] = set()
        self.round_key: object = None
        """The first op after the last new one. A survey that ends as it comes again has seen whole rounds."""
        self.rounds = self.round_ops = self.round_ns = 0


class Surveyor:
    """`tick` runs on the sampler's thread, and the rest on the program's."""

    def __init__(self, agent: Agent, torch: ModuleType, collector_path: str) -> None:
        self._agent = agent
        self.ops = Ops(agent, torch, self._wants)
        self._observer = Observer(torch, collector_path)
        self._observer.prepare(self.ops.on_op, self._observer.layout)
        self._set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame
        self._reset()
        self.is_on = False

    def _reset(self) -> None:
        self._progress: _Progress | None = None
        self._seen: set[object] = set()
        self._is_constant = self._has_begun = self._is_lent = self._is_stale = self._awaits_steps = False
        self._optimizers = self._steps = self._warm_up_ns = 0
        self._began_ns = self._checked_ns = self._started_ns = monotonic_ns()
        self._cost_ns = self._step_ns = self._first_op_ns = self._last_op_ns = self._count = 0
        self._due_ns: int | None = None

    def begin(self) -> None:
        """Is called as CUDA starts."""
        agent = self._agent
        if not self._has_begun and agent.collector.is_on() and agent.settings.get(OPS_VARIABLE) != "0":
            self._is_constant = agent.settings.get(OPS_VARIABLE) == "1"
            self._has_begun, self._began_ns = True, monotonic_ns()
            agent.windows.begin()
            start_sampler(agent, self.tick)
            if self._is_constant or (not self._awaits_steps and agent.windows.is_open and not agent.main_thread):
                self._start()
            elif not self._awaits_steps:
                self._due_ns = self._began_ns + 1

    def is_busy(self, now_ns: int) -> bool:
        """Whether a survey is under way, and still sees ops."""
        is_active = self._last_op_ns > max(self._started_ns, now_ns - 2 * SECOND_NS)
        return self._progress is not None and (is_active or now_ns - self._started_ns < PAUSE_NS)

    def watch_cpu(self) -> None:
        """For tests without a GPU, whose stand-in launches on CPU tensors."""
        self._observer.prepare(
            self.ops.on_op, self._observer.layout._replace(gpu_types=1 << CUDA | 1 << CPU | 1 << META)
        )
        self.begin()

    def restart(self) -> None:
        """Forgets all, for a forked child or another recording."""
        self._reset()
        self.switch()

    def end(self) -> None:
        self._has_begun = False
        self._finish()

    def give_way(self, is_lent: bool) -> None:
        """Stops while the program's own profiler runs. A survey that this cuts short goes on afterwards."""
        self._is_lent = is_lent
        self.switch()

    def switch(self) -> None:
        """Turns the observer on or off, as is due."""
        self._agent.lock.run(self._switch)

    def _switch(self) -> None:
        is_wanted = self._is_constant or self._progress is not None or bool(self._agent.captures)
        is_on = is_wanted and self._has_begun and not self._is_lent
        if is_on and not self.is_on:
            self.ops.places.forget()
        self.is_on = is_on
        self._observer.observe(is_on)
        if is_on:
            self._agent.plain = None
        else:
            self.report()

    def _start(self, last_step: int | None = None) -> None:
        self._progress, self._due_ns = None if self._is_constant else _Progress(last_step), None
        self._count, self._started_ns = self._count + 1, monotonic_ns()
        self._observer.take_gil_wait_us()
        self._observer.take_call_count()
        self.switch()

    def _finish(self) -> None:
        if (progress := self._progress) is not None:
            self._cost_ns += progress.ops * OP_COST_NS + progress.gil_wait_ns
        self._progress, self._checked_ns = None, monotonic_ns()
        self._is_stale = True
        self.switch()

    def report(self) -> None:
        """Sends the interval since the last, from its first op to its last."""
        first_ns, self._first_op_ns = self._first_op_ns, 0
        if first_ns:
            self._agent.send_event("survey", start_ns=first_ns, duration_ns=max(self._last_op_ns - first_ns, 0))

    def op_of_launch(self, kernel: str, source: tuple[str, int] | None) -> int:
        """Returns the op to mark a Triton launch with, or 0."""
        frame, callbacks = sys._getframe(), [None]
        try:
            # After a graph break, Dynamo looks at each frame that is called.
            return between(
                lambda: callbacks.extend(map(self._set_eval_frame, (None,))),
                lambda: self._set_eval_frame(callbacks[-1]) if len(callbacks) > 1 else None,
                self.ops.of_launch,
                kernel,
                frame.f_back,
                source,
            )
        except Exception as error:
            pass_on()
            self._agent.note(f"Some Triton kernels lack layers and lines, as those could not be read ({error!r}).")
            return 0
        finally:
            del frame

    def _wants(self, key: object) -> bool:
        """Without steps, an op's first call is its warm-up, in which a library may try algorithms. It is not marked."""
        now_ns = self._last_op_ns = monotonic_ns()
        self._first_op_ns = self._first_op_ns or now_ns
        progress = self._progress
        if progress is None or self._agent.captures:
            return self.is_on
        progress.ops += 1
        if progress.last_step is not None:
            return True
        if key not in progress.keys:
            progress.keys.add(key)
            progress.round_key = None
        elif progress.round_key is None:
            progress.round_key, progress.rounds, progress.round_ops, progress.round_ns = key, 0, progress.ops, now_ns
        elif key == progress.round_key:
            progress.rounds += 1
            if self._has_enough_rounds(progress, now_ns):
                self._finish()
                return False
        if key in self._seen:
            return True
        self._seen.add(key)
        return False

    def _has_enough_rounds(self, progress: _Progress, now_ns: int) -> bool:
        ops, kinds = progress.ops - progress.round_ops, len(progress.keys)
        if ops >= LEAST_OPS and (ops >= ROUNDS * kinds or progress.rounds >= MOST_ROUNDS):
            return True
        return ops >= kinds and now_ns - progress.round_ns > SECOND_NS

    def expect_steps(self) -> None:
        """Is called as the program makes an optimizer."""
        self._optimizers += 1
        self._agent.windows.expect_steps()
        if not self._steps and not self._is_constant:
            self._awaits_steps, self._warm_up_ns, self._due_ns = True, 0, None
            self._finish()

    def after_step(self) -> None:
        self._steps, self._step_ns = self._steps + 1, monotonic_ns()
        progress, turns = self._progress, min(self._optimizers, MOST_OPTIMIZERS) or 1
        if not self._has_begun or self._is_constant:
            return
        if progress is not None and progress.last_step is not None:
            if self._is_lent:
                progress.last_step = self._steps + 2 * turns
            elif self._steps >= progress.last_step:
                self._finish()
        elif self._agent.windows.is_open and (self._due_ns or (self._awaits_steps and self._steps >= turns)):
            self._awaits_steps = False
            self._finish()
            self._start(self._steps + turns)

    def tick(self, now_ns: int) -> int | None:
        """Returns the thread that calls the ops, where that is known."""
        if self._first_op_ns and (now_ns - self._last_op_ns > PAUSE_NS or now_ns - self._first_op_ns > 4 * SECOND_NS):
            self.report()
        if self._agent.recording() is None:
            self.end()
        elif (progress := self._progress) is not None:
            # Beside a thread that is busy in Python, each op would wait milliseconds for the GIL.
            progress.gil_wait_ns += 1000 * self._observer.take_gil_wait_us()
            progress.calls += self._observer.take_call_count()
            if progress.ops > MOST_OPS or progress.calls > MOST_CALLS or progress.gil_wait_ns > MOST_GIL_WAIT_NS:
                self._finish()
        elif self._has_begun and not self._is_constant:
            self._look_for_news(now_ns)
        return self.ops.places.forward_thread

    def _look_for_news(self, now_ns: int) -> None:
        if self._due_ns is None and now_ns - self._checked_ns > SECOND_NS // 4:
            self._checked_ns = now_ns
            eager_ns, unsurveyed_ns = self._agent.collector.take_unsurveyed_ns()
            self._warm_up_ns += eager_ns
            # The first figures after a survey still hold launches from before it.
            is_stale, self._is_stale = self._is_stale, False
            if is_stale or (self._awaits_steps and self._warm_up_ns < FIRST_STEP_NS):
                return
            elapsed_ns = now_ns - self._began_ns
            # Some kernels belong to no op, however often they are surveyed.
            is_rested = elapsed_ns > (SECOND_NS << self._count) // 16
            is_affordable = self._cost_ns < FIRST_BUDGET_NS + BUDGET_SHARE * elapsed_ns
            if unsurveyed_ns > LEAST_UNSURVEYED_SHARE * eager_ns and is_rested and is_affordable:
                # Where there are steps, it begins with one.
                self._due_ns = now_ns + (2 * SECOND_NS if now_ns - self._step_ns < 2 * SECOND_NS else 0)
        if self._due_ns is not None and now_ns >= self._due_ns and self._agent.windows.is_open:
            self._start()


def _watch_optimizers(optimizer: Any, surveyor: Surveyor) -> None:
    make = optimizer.__init__

    @functools.wraps(make)
    def __init__(*args: Any, **kwargs: Any) -> None:
        surveyor.expect_steps()
        make(*args, **kwargs)

    optimizer.__init__ = __init__


def _make_surveyor(agent: Agent, torch: ModuleType, path: str) -> None:
    if agent.surveyor is not None or agent.settings.get(OPS_VARIABLE) == "0":
        return
    try:
        surveyor = agent.surveyor = Surveyor(agent, torch, path)
    except Exception as error:
        pass_on()
        text = f"Kernels lack ops and layers, since torch {torch.__version__} cannot be surveyed: {error}."
        torch.cuda._lazy_call(lambda: agent.note_always(text))
        return
    _watch_optimizers(torch.optim.Optimizer, surveyor)
    agent.after_step.append(surveyor.after_step)
    agent.before_drain.append(surveyor.report)
    agent.on_leave.append(surveyor.restart)
    after_fork(surveyor.restart)
    atexit.register(surveyor.end)


def watch_ops(agent: Agent, torch: ModuleType) -> None:
    """Is called as torch has been imported, when no mode of the program's can see the ops that probe its layout."""
    if (path := agent.collector.file) is None:
        return

    def begin() -> None:
        if agent.surveyor is not None:
            agent.surveyor.begin()
        start_sampler(agent)

    def prepare() -> None:
        _make_surveyor(agent, torch, path)
        torch.cuda._lazy_call(begin)

    agent.collector.await_context()
    prepare()
    agent.on_attach.append(prepare)
