"""Times candidate runs in turns. One that fails meanwhile drops out, and the rest go on."""

import random
import time
from collections.abc import Sequence
from contextlib import suppress

from mage_tui.check.evaluate.candidate_run import CandidateFailed, CandidateRun, close_all
from mage_tui.check.evaluate.oracle_client import Oracle
from mage_tui.check.processes.worker_pool import Progress, WorkerPool
from mage_tui.check.task.cases import Case
from mage_tui.check.timing import ranking
from mage_tui.check.timing.rounds import Plan, take_turns
from mage_tui.verdicts import REFERENCE, LabClock, Objective, Ranking

BATCH = Plan(rounds=10, turn_ns=5e6, most_calls=5, warm_up_calls=2)
FEWEST_BATCHES, MOST_BATCHES = 2, 8
TIME_PER_CANDIDATE_S = 0.4
"""After this long for each candidate, timing stops even if an interval is still wide."""
LONG_BATCH_S, SLOW_BATCH_S = 1.5, 10
"""These include generating the inputs. Timing stops after a long batch if the ranks are settled, or a slow one."""
MOST_JUDGED, LAST_SEED = 40, 499


def start_all(pool: WorkerPool, runs: Sequence[CandidateRun], case: Case) -> None:
    with pool.gpu_lock.hold(exclusive=False):
        for run in alive(runs):
            run.start(case)
        for run in alive(runs):
            with suppress(CandidateFailed):
                run.finish_starting()


def alive(runs: Sequence[CandidateRun]) -> list[CandidateRun]:
    return [each for each in runs if each.failure is None]


def time_and_rank(
    pool: WorkerPool, oracle: Oracle, runs: Sequence[CandidateRun], case: Case, clock: LabClock, objective: Objective
) -> Ranking | None:
    peaks = {each.name: each.peak_bytes[case.label] for each in runs}
    repetitions, scoring = [_time_once(pool, oracle, runs, case, clock)], ranking.Scoring(objective, peaks)
    if repetitions[0] and ranking.has_narrow_win(clock, repetitions[0], scoring):
        close_all(runs)
        repetitions.append(_time_once(pool, oracle, runs, case, clock))
    return ranking.rank(clock, repetitions, scoring) if repetitions[-1] else None


def _time_once(
    pool: WorkerPool, oracle: Oracle, runs: Sequence[CandidateRun], case: Case, clock: LabClock
) -> ranking.Repetition:
    start_all(pool, runs, case)
    for run in alive(runs):
        with suppress(CandidateFailed):
            run.warm_up()
            run.pause()
    oracle.free_memory()
    with pool.gpu_lock.hold(exclusive=True):
        times = _rounds(pool, runs, case, clock)
    pool.progress(Progress("checking", f"{case.label}; after the timing"))
    for run in alive(runs):
        with suppress(CandidateFailed):
            run.detect_caching(clock)
            run.free_memory()
    _judge_timed_calls(oracle, runs, case)
    return {each.name: times[each.name] for each in alive(runs)}


def _judge_timed_calls(oracle: Oracle, runs: Sequence[CandidateRun], case: Case) -> None:
    """Spot-checks a sample of the timed calls, which no candidate can foresee, and then all of one more call."""
    if not (timed := alive(runs)):
        return
    seeds = sorted({seed for each in timed for seed in each.spots})
    shared = [seed for seed in seeds if all(seed in each.spots for each in timed)]
    drawn = random.Random(case.seed).sample(shared, min(len(shared), MOST_JUDGED))
    sample = dict.fromkeys([*(max(each.spots) for each in timed), *drawn])
    calls = [(seed, {each.name: each.spots[seed] for each in timed if seed in each.spots}) for seed in sample]
    failures = oracle.judge_spots(case, calls)
    for run in timed:
        run.spots = {}
        with suppress(CandidateFailed):
            if run.name in failures:
                run.drop_for_spots(failures[run.name])
    if candidates := [each for each in alive(timed) if each.name != REFERENCE]:
        whole = oracle.make(case, case.trials[0].recipe._replace(seed=case.seed + LAST_SEED))
        for run in candidates:
            with suppress(CandidateFailed):
                run.check_timed(whole)
                run.free_memory()


def _rounds(pool: WorkerPool, runs: Sequence[CandidateRun], case: Case, clock: LabClock) -> ranking.Repetition:
    samplers = {each.name: each.time for each in alive(runs)}
    times: dict[str, list[float]] = {name: [] for name in samplers}
    started, batches = time.monotonic(), 0
    while samplers and batches < MOST_BATCHES:
        pool.progress(Progress("timing", case.label, batches * BATCH.rounds))
        try:
            batch = take_turns(samplers, BATCH)
        except CandidateFailed:
            samplers = {each.name: each.time for each in alive(runs)}
            continue
        pool.sample_gpu()
        times = {name: times[name] + batch[name] for name in samplers}
        batches, spent_s = batches + 1, time.monotonic() - started
        is_settled = ranking.is_settled(clock, times)
        is_enough = spent_s > TIME_PER_CANDIDATE_S * len(samplers) or is_settled
        if spent_s > (LONG_BATCH_S if is_settled else SLOW_BATCH_S) or (batches >= FEWEST_BATCHES and is_enough):
            break
    return times
