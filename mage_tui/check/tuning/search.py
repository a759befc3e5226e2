"""Screens configurations until the budget is spent, and then hands the best to the finals."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from msgspec.structs import replace

from mage_tui.check.evaluate.evaluation import Evaluation, Outcome
from mage_tui.check.processes.worker_pool import Progress, WorkerPool
from mage_tui.check.task.candidates import Candidate, name_of
from mage_tui.check.timing.ranking import best_first
from mage_tui.check.tuning.finals import Finals
from mage_tui.check.tuning.journal import TASK_READS, Journal, Reads
from mage_tui.check.tuning.screening import Screening
from mage_tui.check.tuning.space import Space
from mage_tui.check.workers.oracle.memory_fit import proc_bytes
from mage_tui.verdicts import Attempt, Entry, Search

MOST_PROCESSES = 32
PROCESS_BYTES = 1 << 30
"""For a CUDA context or a compiler, with room to spare."""
JUDGED = ("values", "nan", "shape", "dtype")
"""A candidate that fails in these ways has told what it imported."""


class _OutOfTime(Exception):
    pass


class Searcher:
    def __init__(
        self, pool: WorkerPool, evaluation: Evaluation, candidate: Candidate, space: Space, journal: Journal
    ) -> None:
        self._pool, self._evaluation, self._candidate = pool, evaluation, candidate
        self._space, self._journal = space, journal
        lines = [each for each in journal.read() if space.holds(each[0].attempt.values)]
        valid = {name_of(line.attempt.values): line for line, is_valid in lines if is_valid}
        latest = {name_of(line.attempt.values): at for at, (line, _) in enumerate(lines)}
        self._stale = [lines[at][0].attempt for at in sorted(latest.values())]
        self._attempts = [each.attempt for each in valid.values()]
        self._reads = {name: each.reads for name, each in valid.items()}
        self._resumed = len(valid)

    def run(self, budget_s: float, free_gpu_bytes: int | None) -> tuple[Search, Outcome]:
        pool, space, attempts, size = self._pool, self._space, self._attempts, len(self._space.points)
        width, objective, started = self._width(free_gpu_bytes), pool.task.objective, time.monotonic()
        points = space.order(attempts, self._stale, objective, pool.seed)
        with closing(Screening(pool, self._evaluation, width)) as screening:
            with suppress(_OutOfTime), self._until(started + budget_s, screening):
                pool.progress(Progress("tuning", "compiling", len(attempts), size))
                for attempt, reads in screening.run(map(self._candidate.configured, points)):
                    attempts.append(attempt)
                    self._record(attempt, reads)
                    pool.progress(Progress("tuning", name_of(attempt.values), len(attempts) - 1, size))
            elapsed_ns = round((time.monotonic() - started) * 1e9)
        self._say_if_not_resumable()
        finals = Finals(pool, self._evaluation, self._candidate, attempts, space.as_written, width, self._write_failure)
        winner, outcome = finals.run()
        ordered = (*best_first(attempts, objective), *(each for each in attempts if each.failure))
        search = Search(size, ordered, self._resumed, "complete" if len(attempts) == size else "budget")
        search = replace(search, elapsed_ns=elapsed_ns, processes=width)
        if winner is not None:
            search = replace(search, winner=name_of(winner), winning_values=winner, paste=space.paste(winner))
        return search, outcome

    def _width(self, free_gpu_bytes: int | None) -> int:
        """One process for each core but one, as far as memory allows."""
        if not self._candidate.builds_apart:
            return 1
        cases = self._evaluation.cases
        call_bytes = max(
            sum(each.bytes for each in (*case.trials[0].inputs, *case.trials[0].outputs)) for case in cases
        )
        # It holds its inputs three times and its outputs twice, and what it allocates in a call is unknown.
        held = PROCESS_BYTES + 6 * call_bytes + 2 * max(case.facts["weight_bytes"] for case in cases)
        fitting = [proc_bytes("/proc/meminfo", "MemAvailable") // held]
        if cases[0].is_on_gpu:
            fitting.append(2 if free_gpu_bytes is None else free_gpu_bytes // held - 1)
        return max(1, min(MOST_PROCESSES, len(os.sched_getaffinity(0)) - 1, *fitting))

    @contextmanager
    def _until(self, deadline: float, screening: Screening) -> Iterator[None]:
        """Enforces the budget. One configuration always gets to finish, and so do the file's own values."""
        fork_server, report, own = self._pool.fork_server, self._pool.progress, self._space.as_written
        usual = fork_server.on_wait

        def on_wait() -> None:
            usual()
            is_late = time.monotonic() > deadline and len(self._attempts) > self._resumed
            if is_late and not (own and screening.is_trying(name_of(own))):
                raise _OutOfTime

        fork_server.on_wait, self._pool.progress = (
            on_wait,
            lambda progress: report(progress) if progress.stage == "tuning" else None,
        )
        try:
            yield
        finally:
            fork_server.on_wait, self._pool.progress = usual, report

    def _record(self, attempt: Attempt, reads: Reads) -> None:
        reads = self._reads[name_of(attempt.values)] = reads | Reads.logged_in(
            self._pool.fork_server.scratch / TASK_READS
        )
        self._journal.add(attempt, reads)

    def _write_failure(self, attempt: Attempt, entry: Entry) -> None:
        """Journals a finalist's incorrect output. Its reads are not logged, so any other failure is checked again."""
        if attempt.failure and attempt.failure.cause in JUDGED:
            self._record(attempt, self._reads[entry.name] | Reads(frozenset(entry.sources)))

    def _say_if_not_resumable(self) -> None:
        if not self._journal.is_kept:
            self._pool.note("The search could not be saved, so it cannot be resumed.")
        elif readers := sorted({each for reads in self._reads.values() for each in reads.unwatched}):
            self._pool.note(
                f"It is unknown which files are read by {', '.join(readers)}, so the next run will not reuse these "
                "results: it retries the best, then tries the untried, then the rest."
            )
