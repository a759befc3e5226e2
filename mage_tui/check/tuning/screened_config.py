"""Screens one configuration in a borrowed worker: compiles it, judges it on one trial and times it briefly."""

import statistics
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from typing import cast

from msgspec.structs import replace

from mage_tui.check.evaluate.candidate_run import CandidateRun, timed_seeds
from mage_tui.check.evaluate.oracle_client import Oracle, task_request
from mage_tui.check.processes.worker_pool import WorkerPool
from mage_tui.check.processes.worker_process import Answer, Worker
from mage_tui.check.task.candidates import Candidate
from mage_tui.check.task.cases import Case
from mage_tui.check.workers.faults import Fault
from mage_tui.errors import MageError
from mage_tui.verdicts import Attempt, Cause, Failure

FIRST_CALLS, MORE_CALLS = 3, 8
"""More are made unless the first were slow, or far behind the best."""
SLOW_CALLS_S, FAR_BEHIND = 0.25, 1.3
NO_TIMES = "Triton's interpreter gives no times to tune by. `tune` needs a GPU for this."
NO_PEAK = 'The task\'s objective counts peak memory, which cannot be measured for {}. Set objective = "time".'


class ScreenedConfig(CandidateRun):
    def __init__(self, pool: WorkerPool, oracle: Oracle, candidate: Candidate, worker: Worker) -> None:
        super().__init__(pool, oracle, candidate)
        self._worker = self.worker = worker
        self.is_reusable = not candidate.traits.is_external
        """Whether the process can take another configuration afterwards."""

    def steps(
        self, cases: Sequence[Case], best_ns: dict[Case, float], exclusive: Callable[[], AbstractContextManager[None]]
    ) -> Generator[None, None, Attempt]:
        """Yields whenever the worker is busy away from the GPU, to be resumed once it has answered.

        Only the first case is judged, so that the oracle keeps one answer for the whole search.
        It updates `best_ns`.
        """
        program, task = self._program(self.worker), task_request(self._pool.task)
        log, backend, times = str(self.worker.folder / "reads"), self.candidate.backend, []
        try:
            self.worker.send("screening", log=log, backend=backend, program=program, task=task)
            yield
            self.worker.receive(self.limit_s)
            for case in cases:
                answer = yield from self._first_call(case)
                if case is cases[0]:
                    self._oracle.hold(case, case.trials[0])
                    if failure := self._assess(answer, case.trials[0], is_guarded=False):
                        return self.failed(failure)
                    if self.doubt:
                        raise MageError(f"Inconclusive: {self.doubt.message} {self.doubt.hint}")
                if answer["clock"] is None:
                    raise MageError(NO_TIMES)
                self._measure_peak()
                with exclusive():
                    times.append(self._time_briefly(best_ns.get(case)))
                best_ns[case] = min(best_ns.get(case, times[-1]), times[-1])
                self._ask("free_memory")
        except Fault as fault:
            if fault.cause in ("task", "unavailable"):
                raise MageError(fault.message) from fault
            return self.faulted(fault)
        peaks = [each for each in self.peak_bytes.values() if each is not None]
        peak_bytes = round(statistics.geometric_mean(max(each, 1) for each in peaks)) if any(peaks) else 0
        is_known = self._pool.task.objective.memory > 0
        return Attempt(
            self.candidate.tuned, statistics.geometric_mean(times), None, peak_bytes if is_known else None, "first"
        )

    def faulted(self, fault: Fault) -> Attempt:
        self.is_reusable &= fault.cause == "compile"
        return self.failed(Failure(cast(Cause, fault.cause), fault.message))

    def failed(self, failure: Failure) -> Attempt:
        during = self._case.label if self._case and len(self._pool.task.cases) > 1 else None
        return Attempt(self.candidate.tuned, None, replace(failure, during=during, detail=None), checked="first")

    def _first_call(self, case: Case) -> Generator[None, None, Answer]:
        self._case, self._seeds = case, timed_seeds(case)
        self.worker.send("begin", case=case.request)
        yield
        self._has_begun(self.worker.receive(self.limit_s))
        answer = self._ask("first_call", trial=case.trials[0].request())
        while "turn" in answer:
            yield
            self.worker.receive(self.limit_s)
            answer = self._ask("go on")
        self.is_reusable &= answer["is_reusable"]
        return answer

    def _measure_peak(self) -> None:
        """Measures peak memory in a second call, since the first also holds what compiling needs."""
        if self._pool.task.objective.memory:
            answer = self._ask("call", trial=self.case.trials[0].request(next(self._seeds)), is_guarded=False)
            if answer["peak_bytes"] is None:
                raise MageError(NO_PEAK.format(self.candidate.source.path.name))
            self.peak_bytes[self.case.label] = answer["peak_bytes"]

    def _time_briefly(self, best_ns: float | None) -> float:
        def time_calls(count: int) -> list[float]:
            answer = self._time([next(self._seeds) for _ in range(count)], with_spots=False)
            return [max(float(each), 1.0) for each in answer["times"]]

        started = time.monotonic()
        first_ns = min(time_calls(FIRST_CALLS))
        if time.monotonic() - started > SLOW_CALLS_S or (best_ns and first_ns > FAR_BEHIND * best_ns):
            return first_ns
        return statistics.median(time_calls(MORE_CALLS))
