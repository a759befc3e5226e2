"""Lets candidates take turns, so that heat, clocks and neighbours weigh on all alike, and sums up their rounds.

The confidence intervals of medians and ratios assume no distribution, since times have long tails.
Further rounds detect a candidate that caches its outputs by the inputs' values, and so is fast only the second time.
"""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from mage_tui import text
from mage_tui.verdicts import CLOCKS, Failure, LabClock

Sampler = Callable[[int], Sequence[float]]
"""Makes so many calls, and gives the nanoseconds of each."""
CONFIDENCE = 0.95
CACHING_ROUNDS = 10
"""It must be slower on new values in every one."""
SPARE_ROUNDS = 3
"""They replace rounds with only one fast call on known values, since a busy machine can stall any call."""
LEAST_RATIO = 2
CACHING_HINT = "Do not cache anything computed from the inputs between calls."

Timer = Callable[[Sequence[int]], Sequence[float]]
"""Times one call for each seed."""


class Plan(NamedTuple):
    rounds: int = 20
    turn_ns: float = 1e6
    """A turn has as many calls as fit in this, and at least one."""
    most_calls: int = 5
    warm_up_calls: int = 3


def take_turns(samplers: Mapping[str, Sampler], plan: Plan | None = None) -> dict[str, list[float]]:
    """Each candidate's median time in each round."""
    plan = plan or Plan()
    slowest_ns = max(min(sample(plan.warm_up_calls)) for sample in samplers.values())
    calls = max(1, min(plan.most_calls, math.floor(plan.turn_ns / max(slowest_ns, 1))))
    times: dict[str, list[float]] = {name: [] for name in samplers}
    for number in range(plan.rounds):
        for name in order_of_round(list(samplers), number):
            times[name].append(statistics.median(samplers[name](calls)))
    return times


def order_of_round(names: list[str], number: int) -> list[str]:
    """Every other round goes backwards, and each pair of rounds starts one place further on."""
    start = number // 2 % len(names)
    rotated = names[start:] + names[:start]
    return rotated[::-1] if number % 2 else rotated


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def median_of(samples: Sequence[float]) -> Estimate:
    """Each sample lies below the true median as often as a coin shows heads, which says what ranks enclose it."""
    ordered, count = sorted(samples), len(samples)
    outside, ways = 0, 1
    while 2 * ways / 2**count <= 1 - CONFIDENCE:
        outside += 1
        ways += math.comb(count, outside)
    if not outside:
        raise ValueError(f"{count} samples are too few for a confidence of {CONFIDENCE:.1%}")
    return Estimate(statistics.median(ordered), ordered[outside - 1], ordered[-outside])


def speedup(times: Sequence[float], baseline: Sequence[float]) -> Estimate:
    """Round by round, so that a clock that drifts cancels out. Above 1, `times` is the faster."""
    return median_of([theirs / ours for ours, theirs in zip(times, baseline, strict=True)])


def detect_caching(clock: LabClock, seeds: Iterator[int], time_calls: Timer) -> Failure | None:
    """The very same values are timed twice, so a time that depends on the data cancels out."""
    known = next(seeds)
    least_ns = CLOCKS[clock].least_cache_gain_ns
    slower_rounds = 0
    for number in range(CACHING_ROUNDS + SPARE_ROUNDS):
        new = next(seeds)
        _, before, first, _, second = time_calls([known, known, new, known, new])
        beaten = [first >= max(LEAST_RATIO * usual, usual + least_ns) for usual in (before, second)]
        if not any(beaten):
            return None
        if (slower_rounds := slower_rounds + all(beaten)) == CACHING_ROUNDS:
            new_time, same_time = text.duration(first), text.duration(second)
            message = f"It takes {new_time} on new values, and {same_time} on the same ones again."
            return Failure("cached", message, hint=CACHING_HINT)
        if number + 1 - slower_rounds > SPARE_ROUNDS:
            break
    return None
