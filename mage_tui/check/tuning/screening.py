"""Screens many configurations at once. They compile side by side, and take turns to run and to be timed."""

import select
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from mage_tui.check.evaluate.evaluation import Evaluation
from mage_tui.check.processes.worker_pool import WorkerPool
from mage_tui.check.processes.worker_process import POLL_S, Worker
from mage_tui.check.task.candidates import Candidate
from mage_tui.check.task.cases import Case
from mage_tui.check.tuning.journal import Reads
from mage_tui.check.tuning.screened_config import ScreenedConfig
from mage_tui.verdicts import Attempt

FIRST_TURN_S, LEAST_TURN_S, LEAST_COMPILE_S = 20.0, 3.0, 15.0
TIMEOUT_FACTOR = 10
"""A step may take this many times as long as the longest of a configuration that passed. One that takes longer is
deferred to the end, so that a hang does not use up the budget."""
CANNOT_FIT = "OutOfResources"


class Job(NamedTuple):
    candidate: Candidate
    is_deferred: bool = False
    """It gets the whole time limit."""


@dataclass(eq=False)
class _Running:
    job: Job
    screened: ScreenedConfig
    steps: Generator[None, None, Attempt]
    is_fresh: bool
    """No other configuration has been in its process."""
    limit_s: float = 0.0
    """Of its latest step."""
    waited_s: float = 0.0
    longest_turn_s: float = 0.0
    longest_compile_s: float = 0.0


class Screening:
    def __init__(self, pool: WorkerPool, evaluation: Evaluation, width: int) -> None:
        """`width` is the number of processes."""
        self._pool, self._oracle, self._width = pool, evaluation.oracle, width
        # The largest is judged, since a tile that is too small shows there.
        self._cases = sorted(evaluation.cases, key=lambda case: -sum(each.bytes for each in case.trials[0].inputs))
        self._best_ns: dict[Case, float] = {}
        self._running: list[_Running] = []
        self._idle: list[Worker] = []
        self._deferred: deque[Job] = deque()
        self._turn_limit_s, self._compile_limit_s, self._has_passed = FIRST_TURN_S, pool.limit_s, False

    def run(self, candidates: Iterator[Candidate]) -> Iterator[tuple[Attempt, Reads]]:
        """Takes each candidate only when a process is free, so that the results so far can choose it."""
        self._oracle.hold(self._cases[0], self._cases[0].trials[0])
        while True:
            while len(self._running) < self._width:
                if (candidate := next(candidates, None)) is not None:
                    self._start(Job(candidate))
                elif self._deferred and all(each.job.is_deferred for each in self._running):
                    self._start(self._deferred.popleft())
                else:
                    break
            if not self._running:
                return
            running = self._wait_for_one()
            if (attempt := self._advance(running)) and (result := self._finish(running, attempt)):
                yield result

    def is_trying(self, name: str) -> bool:
        return any(each.job.candidate.name == name for each in self._running)

    def close(self) -> None:
        workers = [*self._idle, *(each.screened.worker for each in self._running)]
        for worker in workers:
            worker.kill()
        for worker in workers:
            worker.close()

    def _start(self, job: Job, *, needs_fresh: bool = False) -> None:
        is_fresh = needs_fresh or not self._idle
        worker = self._pool.fork_server.spawn() if is_fresh else self._idle.pop()
        screened = ScreenedConfig(self._pool, self._oracle, job.candidate, worker)
        steps = screened.steps(self._cases, self._best_ns, lambda: self._exclusive(worker))
        self._running.append(_Running(job, screened, steps, is_fresh))
        next(steps)

    def _limit_s(self, job: Job, timeout_s: float) -> float:
        return self._pool.limit_s if job.is_deferred else min(self._pool.limit_s, timeout_s)

    def _adapt_timeouts(self, passed: _Running) -> None:
        if not self._has_passed:
            self._turn_limit_s, self._compile_limit_s, self._has_passed = LEAST_TURN_S, LEAST_COMPILE_S, True
        self._turn_limit_s = max(self._turn_limit_s, TIMEOUT_FACTOR * passed.longest_turn_s)
        self._compile_limit_s = max(self._compile_limit_s, TIMEOUT_FACTOR * passed.longest_compile_s)

    def _wait_for_one(self) -> _Running:
        """Until one has answered or is overdue."""
        while True:
            self._pool.fork_server.on_wait()
            for each in self._running:
                if each.screened.worker.has_answered() or each.waited_s > self._limit_s(
                    each.job, self._compile_limit_s
                ):
                    return each
            poller, started = select.poll(), time.monotonic()
            for each in self._running:
                poller.register(each.screened.worker, select.POLLIN)
            with self._pool.gpu_lock.hold(exclusive=False):
                poller.poll(POLL_S * 1000)
            for each in self._running:
                # At most a poll's time, so that a Ctrl-Z of this command does not count against it.
                each.waited_s += min(time.monotonic() - started, POLL_S)

    def _advance(self, running: _Running) -> Attempt | None:
        worker, started = running.screened.worker, time.monotonic()
        if not worker.has_answered():
            running.limit_s = self._limit_s(running.job, self._compile_limit_s)
            return running.screened.faulted(worker.hung(running.limit_s))
        running.longest_compile_s, running.waited_s = max(running.longest_compile_s, running.waited_s), 0.0
        running.limit_s = running.screened.limit_s = self._limit_s(running.job, self._turn_limit_s)
        try:
            next(running.steps)
        except StopIteration as end:
            attempt: Attempt = end.value
            return attempt
        finally:
            running.longest_turn_s = max(running.longest_turn_s, time.monotonic() - started)
        return None

    def _finish(self, running: _Running, attempt: Attempt) -> tuple[Attempt, Reads] | None:
        """None if it is to be tried again: a failure may be the doing of what was in the process before."""
        self._running.remove(running)
        job, worker, failure = running.job, running.screened.worker, attempt.failure
        is_late = failure is not None and failure.cause == "timeout"
        is_doubted = failure is not None and not running.is_fresh and not failure.message.startswith(CANNOT_FIT)
        reads = Reads.logged_in(worker.folder / "reads")
        if running.screened.is_reusable and not is_doubted:
            self._idle.append(worker)
        else:
            worker.close()
        if failure is None:
            self._adapt_timeouts(running)
        elif is_late and running.limit_s < self._pool.limit_s:
            # Until one has passed, it may be that all of them are slow.
            self._turn_limit_s *= 1 if self._has_passed else 2
            self._deferred.append(job._replace(is_deferred=True))
            return None
        elif is_doubted and not is_late:
            self._start(job, needs_fresh=True)
            return None
        return attempt, reads

    @contextmanager
    def _exclusive(self, timed: Worker) -> Iterator[None]:
        """Stops every other worker, with its compilers."""
        others = [each for each in (*self._idle, *(e.screened.worker for e in self._running)) if each is not timed]
        for worker in others:
            worker.pause()
        try:
            with self._pool.gpu_lock.hold(exclusive=True):
                yield
        finally:
            for worker in others:
                worker.resume()
