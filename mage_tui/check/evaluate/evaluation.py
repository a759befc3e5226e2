"""Checks candidates on every case, and then times those that passed, beside the reference."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from mage_tui.analysis.names.short_names import short_name
from mage_tui.check.evaluate.candidate_run import Dropped, Entrant
from mage_tui.check.evaluate.oracle_client import Oracle
from mage_tui.check.evaluate.timed_rounds import alive, get_ready, race
from mage_tui.check.evaluate.trials import Trials
from mage_tui.check.processes.worker_pool import Bench, Progress
from mage_tui.check.task.candidates import Candidate, reference_of
from mage_tui.check.task.cases import Case, Trial
from mage_tui.errors import MageError
from mage_tui.verdicts import REFERENCE, CaseResult, Entry, Failure, KernelUse, Objective, Ranking, Timing, Work

if TYPE_CHECKING:
    from mage_tui.records import Roofs

INTERPRETED = "It ran under Triton's interpreter, so it is not timed."
BY_TIME = Objective()
_HAS_KERNELS = ("cuda", "webgpu", "webgpu_host")


class Outcome(NamedTuple):
    entries: tuple[Entry, ...]
    cases: tuple[CaseResult, ...]


class Contest:
    def __init__(
        self, bench: Bench, candidates: Sequence[Candidate], roofs_for: Callable[[Case], "Roofs | None"]
    ) -> None:
        """`candidates` are those that will take part, or ones like them."""
        self._bench, self._roofs_for = bench, roofs_for
        self.cases: list[Case] = []
        self._calls: dict[str, list[dict[str, Any]] | None] = {}
        backends = {each.backend for each in candidates}
        setup = {"all_on_gpu": backends <= {"python", "cuda"}, "with_weights": backends != {"python"}}
        self.oracle = Oracle(bench, setup | {"contenders": 1 + len(candidates)})

    def entrant(self, candidate: Candidate) -> Entrant:
        return Entrant(self._bench, self.oracle, candidate)

    def prepare(self) -> None:
        """Chooses every trial, for a search that will check many candidates. Refuses a task that cannot judge them."""
        self._check_all([])
        if doubt := self._doubt():
            raise MageError(f"Inconclusive: {doubt.message} {doubt.hint}")

    def run(
        self,
        candidates: Sequence[Candidate],
        *,
        is_timed: bool = True,
        with_kernels: bool = False,
        objective: Objective = BY_TIME,
    ) -> Outcome:
        entrants = [self.entrant(each) for each in candidates]
        everyone = [self.entrant(reference_of(self._bench.task)), *entrants]
        if self.cases:
            self.check_again(everyone)
        else:
            self._check_all(everyone)
        for entrant in entrants:
            entrant.doubt = self._doubt() or entrant.doubt
        # A time would pass for a result.
        undecided = [each for each in entrants if each.doubt]
        everyone = [each for each in everyone if each not in undecided]
        rankings: dict[Case, list[Ranking]] = {}
        untimed = self.cases
        while True:
            rankings |= {case: self._time(everyone, case, objective) if is_timed else [] for case in untimed}
            results = tuple(self._result(everyone, case, rankings[case], with_kernels) for case in self.cases)
            # One that failed late has no place in the earlier ranks, which are then made again.
            names = {each.name for each in alive(everyone)}
            if not (untimed := [case for case in self.cases if _names(rankings[case]) - names]):
                break
        self.oracle.abandon()
        for entrant in (*everyone, *undecided):
            entrant.abandon()
        return Outcome(tuple(each.entry() for each in entrants), results)

    def check_again(self, entrants: Sequence[Entrant]) -> None:
        for case in self.cases:
            self._check(entrants, case, case.trials)

    def _doubt(self) -> Failure | None:
        """A sweep's edge case, such as a softmax over one column, may rightly have a constant answer."""
        telling = [case for case in self.cases if not case.is_constant] or self.cases
        found = (replace(case.doubt, during=case.label or None) for case in telling if case.doubt)
        return next(found, None)

    def _check_all(self, entrants: Sequence[Entrant]) -> None:
        bench, oracle = self._bench, self.oracle
        with bench.turnstile.turn(alone=False):
            for entrant in entrants:
                entrant.launch()
        for values in bench.task.cases:
            if entrants and not alive(entrants[1:]):
                break
            self.cases.append(case := oracle.begin(values))
            self._check(entrants, case, Trials(bench, oracle, case))
            is_costed = case.facts["device"] == "cuda" and bench.task.settings.flops is None
            self._calls[case.label] = oracle.op_calls(case) if is_costed else None

    def _check(self, entrants: Sequence[Entrant], case: Case, trials: Iterable[Trial]) -> None:
        bench = self._bench
        bench.tell(Progress("starting", case.label))
        trials = iter(trials)
        with bench.turnstile.turn(alone=False):
            for entrant in alive(entrants):
                entrant.start(case)
            # The oracle makes it while they load.
            first = next(trials)
            get_ready(bench, entrants, case)
        for number, trial in enumerate(itertools.chain([first], trials)):
            reference = [each for each in entrants if each.name == REFERENCE]
            candidates = [each for each in alive(entrants) if each.name != REFERENCE]
            for entrant in [*reference * (number == 0), *candidates]:
                bench.tell(Progress("checking", f"{entrant.name}: {case.label}; {trial.recipe.label}", number))
                with suppress(Dropped):
                    entrant.check(trial)
            # A trial that the reference itself cannot repeat is no candidate's fault.
            if number and any(each.failure and each.failure.cause in ("values", "nan") for each in candidates):
                for entrant in reference:
                    entrant.check(trial)
            if entrants and not alive(candidates):
                break

    def _time(self, entrants: Sequence[Entrant], case: Case, objective: Objective) -> list[Ranking]:
        """Each clock has a race of its own."""
        if len(alive(entrants)) == 1:
            return []
        for entrant in alive(entrants):
            entrant.pause()
            if entrant.clocks[case.label] is None:
                entrant.note(INTERPRETED)
        if not any(each.clocks[case.label] for each in alive(entrants) if each.name != REFERENCE):
            return []
        clocks = dict.fromkeys(filter(None, (each.clocks[case.label] for each in alive(entrants))))
        found = []
        for clock in clocks:
            racers = [each for each in alive(entrants) if each.clocks[case.label] == clock]
            found.append(race(self._bench, self.oracle, racers, case, clock, objective))
            for entrant in alive(racers):
                entrant.pause()
        return list(filter(None, found))

    def _result(
        self, entrants: Sequence[Entrant], case: Case, rankings: list[Ranking], with_kernels: bool
    ) -> CaseResult:
        by_name = {each.name: each for each in entrants}
        work = self._work(case) if any(each.clock == "cuda" for each in rankings) else None
        listed = [
            by_name[each.name] for ranking in rankings if ranking.clock in _HAS_KERNELS for each in ranking.timings
        ]
        kernels = self._kernels(listed, case) if with_kernels else {}

        def described(timing: Timing, ranking: Ranking) -> Timing:
            best_ns = work.best_ns if work and ranking.clock == "cuda" else None
            return replace(
                timing,
                peak_bytes=by_name[timing.name].peak_bytes[case.label],
                includes_host_time=case.label in by_name[timing.name].waits_for_card,
                roof_share=best_ns and best_ns / timing.time_ns.value,
                kernels=kernels.get(timing.name),
            )

        whole = (replace(each, timings=tuple(described(timing, each) for timing in each.timings)) for each in rankings)
        return CaseResult(case.label, case.values, tuple(each.record for each in case.trials), tuple(whole), work)

    def _work(self, case: Case) -> Work:
        from mage_tui.check.task.least_work import cost_of_case, work_of

        return work_of(cost_of_case(self._bench.task, case, self._calls[case.label]), self._roofs_for(case))

    def _kernels(self, entrants: Sequence[Entrant], case: Case) -> dict[str, tuple[KernelUse, ...]]:
        """Last of all, since a profiler leaves its process slower."""
        self._bench.tell(Progress("profiling", case.label))
        get_ready(self._bench, entrants, case)
        with self._bench.turnstile.turn(alone=False):
            for entrant in alive(entrants):
                with suppress(Dropped):
                    entrant.warm_up()
                    entrant.ask_for_launches()
            return {each.name: _uses(found) for each in alive(entrants) if (found := each.launches())}


def _names(rankings: Sequence[Ranking]) -> set[str]:
    return {timing.name for ranking in rankings for timing in ranking.timings}


def _uses(launches: Sequence[tuple[str, float | None]]) -> tuple[KernelUse, ...]:
    counts, times = Counter(name for name, _ in launches), Counter[str]()
    for name, duration_ns in launches:
        times[name] += round(duration_ns or 0)
    whole = times.total()
    return tuple(
        KernelUse(short_name(name), name, counts[name], ns / whole if whole else None)
        for name, ns in times.most_common()
    )
