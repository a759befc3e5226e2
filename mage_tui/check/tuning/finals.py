"""Gives the best configurations of a search every trial, and times them again to choose the winner."""

import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from mage_tui.check.evaluate.candidate_run import close_all
from mage_tui.check.evaluate.evaluation import Evaluation, Outcome
from mage_tui.check.processes.worker_pool import WorkerPool
from mage_tui.check.task.candidates import Candidate, name_of
from mage_tui.check.timing.ranking import beats_apart, best_first, cost_of
from mage_tui.check.tuning.space import Point
from mage_tui.verdicts import Attempt, Entry, Ranking, Timing

FEWEST_FINALISTS, MOST_FINALISTS = 3, 5
CLOSE = 1.03
"""A brief time this near to the best may be behind it by chance."""


class Finals(NamedTuple):
    pool: WorkerPool
    evaluation: Evaluation
    candidate: Candidate
    attempts: list[Attempt]
    """Each is replaced as it passes or fails."""
    as_written: Point | None
    width: int
    """How many may be checked at once."""
    on_failure: Callable[[Attempt, Entry], None]

    def run(self) -> tuple[Point | None, Outcome]:
        """Chooses the winner from new times, since the best of many noisy times is biased low."""
        while points := self._finalists():
            groups = [points] if self.candidate.builds_apart else [[each] for each in points]
            outcomes = [self._evaluate(each) for each in groups]
            if all(entry.failure is None for outcome in outcomes for entry in outcome.entries):
                winner = self._winner(points, outcomes)
                return winner, next(each for each, group in zip(outcomes, groups, strict=True) if winner in group)
            if not self._ranked():
                return None, outcomes[0]
            self._drop_incorrect()
        # All failed. Evaluate one in full, to report its failure in detail.
        first = next((each for each in self.attempts if each.values == self.as_written), self.attempts[0])
        outcome = self._evaluate([first.values])
        return None if outcome.entries[0].failure else first.values, outcome

    def _ranked(self) -> list[Attempt]:
        return best_first(self.attempts, self.pool.task.objective)

    def _finalists(self) -> list[Point]:
        ranked = self._ranked()
        return [
            each.values
            for at, each in enumerate(ranked)
            if at < FEWEST_FINALISTS
            or each.values == self.as_written
            or (at < MOST_FINALISTS and (each.time_ns or 0) < CLOSE * (ranked[0].time_ns or 0))
        ]

    def _evaluate(self, points: Sequence[Point]) -> Outcome:
        candidates = [self.candidate.configured(each) for each in points]
        outcome = self.evaluation.run(candidates, with_kernels=True, objective=self.pool.task.objective)
        self._record(outcome.entries)
        return outcome

    def _drop_incorrect(self) -> None:
        """Checks the next best, without timing them, until the leaders have all passed."""
        while any(each.checked != "all" for each in self._ranked()[:FEWEST_FINALISTS]):
            unchecked = [each for each in self._ranked() if each.checked != "all"][: self.width]
            runs = [self.evaluation.candidate_run(self.candidate.configured(each.values)) for each in unchecked]
            self.evaluation.check_again(runs)
            close_all(runs)
            self._record([each.entry() for each in runs])

    def _record(self, entries: Sequence[Entry]) -> None:
        by_name = {each.name: each for each in entries}
        for at, attempt in enumerate(self.attempts):
            if entry := by_name.get(name_of(attempt.values)):
                if entry.failure is None:
                    self.attempts[at] = replace(attempt, failure=None, checked="all")
                elif attempt.failure is None:
                    self.attempts[at] = Attempt(attempt.values, None, replace(entry.failure, detail=None))
                    self.on_failure(self.attempts[at], entry)

    def _winner(self, points: Sequence[Point], outcomes: Sequence[Outcome]) -> Point:
        """The file's own values stay unless the best beats them in some case."""
        objective = self.pool.task.objective
        rankings = [each for outcome in outcomes for case in outcome.cases for each in case.rankings]

        def timings(point: Point) -> list[tuple[Ranking, Timing]]:
            return [(ranking, each) for ranking in rankings for each in ranking.timings if each.name == name_of(point)]

        def peak_of(point: Point) -> int:
            return round(statistics.geometric_mean(each.peak_bytes or 1 for _, each in timings(point)))

        def cost(point: Point) -> tuple[float, float]:
            time_ns = statistics.geometric_mean(each.time_ns.value for _, each in timings(point))
            return cost_of(objective, time_ns, peak_of(point), min(map(peak_of, points)))

        best, own = min(points, key=cost), self.as_written
        if own is None or own not in points:
            return best
        for (ranking, ours), (their_ranking, theirs) in zip(timings(best), timings(own), strict=True):
            if theirs.name in ours.beats if ranking is their_ranking else beats_apart(ranking, ours, theirs):
                return best
        return own
