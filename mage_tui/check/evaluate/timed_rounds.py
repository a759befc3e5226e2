"""Times entrants in turns. One that fails meanwhile drops out, and the rest go on."""

import random
import time
from collections.abc import Sequence
from contextlib import suppress

from mage_tui.check.evaluate.candidate_run import Dropped, Entrant, close_all
from mage_tui.check.evaluate.oracle_client import Oracle
from mage_tui.check.processes.worker_pool import Bench, Progress
from mage_tui.check.task.cases import Case
from mage_tui.check.timing import ranking
from mage_tui.check.timing.turns import Plan, take_turns
from mage_tui.verdicts import REFERENCE, LabClock, Objective, Ranking

BATCH = Plan(rounds=10, turn_ns=5e6, most_calls=5, warm_up_calls=2)
FEWEST_BATCHES, MOST_BATCHES = 2, 8
PATIENCE_S = 0.4
"""For each contender. After this, an interval that is still wide stays so."""
LONG_BATCH_S, SLOW_BATCH_S = 1.5, 10
"""With the drawing of its inputs. After a long one, ranks that are settled need no other."""
MOST_JUDGED, LAST_SEED = 40, 499


def get_ready(bench: Bench, entrants: Sequence[Entrant], case: Case) -> None:
    with bench.turnstile.turn(alone=False):
        for entrant in alive(entrants):
            entrant.start(case)
        for entrant in alive(entrants):
            with suppress(Dropped):
                entrant.finish_starting()


def alive(entrants: Sequence[Entrant]) -> list[Entrant]:
    return [each for each in entrants if each.failure is None]


def race(
    bench: Bench, oracle: Oracle, entrants: Sequence[Entrant], case: Case, clock: LabClock, objective: Objective
) -> Ranking | None:
    peaks = {each.name: each.peak_bytes[case.label] for each in entrants}
    sittings, scoring = [_sit(bench, oracle, entrants, case, clock)], ranking.Scoring(objective, peaks)
    if sittings[0] and ranking.has_narrow_win(clock, sittings[0], scoring):
        close_all(entrants)
        sittings.append(_sit(bench, oracle, entrants, case, clock))
    return ranking.rank(clock, sittings, scoring) if sittings[-1] else None


def _sit(bench: Bench, oracle: Oracle, entrants: Sequence[Entrant], case: Case, clock: LabClock) -> ranking.Sitting:
    get_ready(bench, entrants, case)
    for entrant in alive(entrants):
        with suppress(Dropped):
            entrant.warm_up()
            entrant.pause()
    oracle.rest()
    with bench.turnstile.turn(alone=True):
        times = _rounds(bench, entrants, case, clock)
    bench.tell(Progress("checking", f"{case.label}; after the timing"))
    for entrant in alive(entrants):
        with suppress(Dropped):
            entrant.look_for_memory(clock)
            entrant.rest()
    _judge_timed_calls(oracle, entrants, case)
    return {each.name: times[each.name] for each in alive(entrants)}


def _judge_timed_calls(oracle: Oracle, entrants: Sequence[Entrant], case: Case) -> None:
    """Some elements of a sample of the calls, which no candidate can foresee, and then all of one more call."""
    if not (racers := alive(entrants)):
        return
    seeds = sorted({seed for each in racers for seed in each.spots})
    shared = [seed for seed in seeds if all(seed in each.spots for each in racers)]
    sample = [
        *(max(each.spots) for each in racers),
        *random.Random(case.seed).sample(shared, min(len(shared), MOST_JUDGED)),
    ]
    calls = [
        (seed, {each.name: each.spots[seed] for each in racers if seed in each.spots}) for seed in dict.fromkeys(sample)
    ]
    failures = oracle.judge_spots(case, calls)
    for entrant in racers:
        entrant.spots = {}
        with suppress(Dropped):
            if entrant.name in failures:
                entrant.drop_for_spots(failures[entrant.name])
    if candidates := [each for each in alive(racers) if each.name != REFERENCE]:
        whole = oracle.make(case, case.trials[0].recipe._replace(seed=case.seed + LAST_SEED))
        for entrant in candidates:
            with suppress(Dropped):
                entrant.check_timed(whole)
                entrant.rest()


def _rounds(bench: Bench, entrants: Sequence[Entrant], case: Case, clock: LabClock) -> ranking.Sitting:
    samplers = {each.name: each.time for each in alive(entrants)}
    times: dict[str, list[float]] = {name: [] for name in samplers}
    started, batches = time.monotonic(), 0
    while samplers and batches < MOST_BATCHES:
        bench.tell(Progress("timing", case.label, batches * BATCH.rounds))
        try:
            batch = take_turns(samplers, BATCH)
        except Dropped:
            samplers = {each.name: each.time for each in alive(entrants)}
            continue
        bench.look_at_card()
        times = {name: times[name] + batch[name] for name in samplers}
        batches, spent_s = batches + 1, time.monotonic() - started
        is_settled = ranking.is_settled(clock, times)
        is_enough = spent_s > PATIENCE_S * len(samplers) or is_settled
        if spent_s > (LONG_BATCH_S if is_settled else SLOW_BATCH_S) or (batches >= FEWEST_BATCHES and is_enough):
            break
    return times
