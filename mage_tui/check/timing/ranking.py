"""Turns rounds of times into ranks. A win needs its whole confidence interval beyond a margin, in every repetition.

The objective is time to the power of its weight, times peak memory to the power of its own.
"""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mage_tui.check.timing.rounds import Estimate, median_of, speedup
from mage_tui.verdicts import CLOCKS, REFERENCE, Attempt, Interval, LabClock, Objective, Ranking, Timing

Repetition = Mapping[str, Sequence[float]]
"""Each candidate's time in each round, from one process each."""

LEAST_DIFFERENCE_NS = 150
NARROW = 5
"""A win by fewer margins than this must be repeated."""
MEMORY_MARGIN = 0.01
LEAST_BYTES = 4096
"""Smaller peaks count as this. Python's own objects come to as much, and no ratio to 0 exists."""


class Scoring(NamedTuple):
    objective: Objective
    peaks: Mapping[str, int | None]

    def can_rank(self, name: str) -> bool:
        return not self.objective.memory or self.peaks[name] is not None

    def gain(self, one: str, other: str, time_gain: Interval | Estimate) -> Interval:
        """Weighs in the peaks, which have no noise. Above 1, `one` is the better."""
        weights, ours, theirs = self.objective, self.peaks.get(one) or 0, self.peaks.get(other) or 0
        factor = memory_gain(ours, theirs) ** weights.memory
        return Interval(*(each**weights.time * factor for each in (time_gain.value, time_gain.low, time_gain.high)))

    def bar(self, margin: float) -> float:
        """The gain that a win needs. Between equal peaks, it is a win in time."""
        return float((1 + margin) ** self.objective.time)


BY_TIME = Scoring(Objective(), {})


def margin_of(clock: LabClock, repetitions: Sequence[Repetition]) -> float:
    fastest_ns = min(statistics.median(times) for times in repetitions[0].values())
    return max(CLOCKS[clock].margin, LEAST_DIFFERENCE_NS / fastest_ns)


def is_settled(clock: LabClock, repetition: Repetition) -> bool:
    """Whether each pair is either a win, or known to be within the margin."""
    bar = 1 + margin_of(clock, [repetition])
    gains = (speedup(one, other) for one, other in itertools.combinations(repetition.values(), 2))
    return all(each.low > bar or each.high < 1 / bar or (each.low > 1 / bar and each.high < bar) for each in gains)


def has_narrow_win(clock: LabClock, repetition: Repetition, scoring: Scoring = BY_TIME) -> bool:
    margin, pairs = margin_of(clock, [repetition]), itertools.permutations(filter(scoring.can_rank, repetition), 2)
    gains = (scoring.gain(one, other, speedup(repetition[one], repetition[other])) for one, other in pairs)
    return any(scoring.bar(margin) < each.low < scoring.bar(NARROW * margin) for each in gains)


def rank(clock: LabClock, repetitions: Sequence[Repetition], scoring: Scoring = BY_TIME) -> Ranking:
    """Of the candidates in the last repetition. Those that cannot be ranked come last."""
    margin = margin_of(clock, repetitions)
    times = {name: _pooled([median_of(each[name]) for each in repetitions]) for name in repetitions[-1]}
    names = sorted(times, key=lambda name: times[name].value)

    def time_gain(one: str, other: str) -> Interval:
        return _pooled([speedup(each[one], each[other]) for each in repetitions])

    def gain(one: str, other: str) -> Interval:
        return scoring.gain(one, other, time_gain(one, other))

    ranked = list(filter(scoring.can_rank, names))
    beats = {one: tuple(other for other in ranked if gain(one, other).low > scoring.bar(margin)) for one in ranked}
    ranks = {name: 1 + sum(name in beaten for beaten in beats.values()) for name in ranked}
    ordered = sorted(names, key=lambda name: ranks.get(name, len(names) + 1))
    fastest = names[0] if scoring.objective.memory else ordered[0]
    timings = (
        Timing(
            name,
            ranks.get(name),
            times[name],
            speedup=time_gain(name, REFERENCE) if REFERENCE in times and name != REFERENCE else None,
            against_best=None if name == fastest else time_gain(fastest, name),
            beats=beats.get(name, ()),
            score=gain(ordered[0], name) if scoring.objective.memory and name in ranks else None,
        )
        for name in ordered
    )
    rounds = sum(len(each[names[0]]) for each in repetitions)
    return Ranking(clock, margin, rounds, len(repetitions), tuple(timings), scoring.objective)


def beats_apart(ranking: Ranking, ours: Timing, theirs: Timing) -> bool:
    """For two that were not timed in turns. The win must hold between the nearest ends of their intervals."""
    least = theirs.time_ns.low / ours.time_ns.high
    scoring = Scoring(ranking.objective, {each.name: each.peak_bytes for each in (ours, theirs)})
    return scoring.gain(ours.name, theirs.name, Interval(least, least, least)).low > scoring.bar(ranking.margin)


def _pooled(estimates: Sequence[Estimate]) -> Interval:
    """The interval spans those of all repetitions, since their rounds are not alike enough to be counted together."""
    value = statistics.median(each.value for each in estimates)
    return Interval(value, min(each.low for each in estimates), max(each.high for each in estimates))


def memory_gain(ours: int, theirs: int) -> float:
    """Above 1, ours is the smaller. Peaks within the margin are equal."""
    ratio = max(theirs, LEAST_BYTES) / max(ours, LEAST_BYTES)
    return 1.0 if 1 / (1 + MEMORY_MARGIN) <= ratio <= 1 + MEMORY_MARGIN else ratio


def cost_of(objective: Objective, time_ns: float, peak_bytes: int, least_bytes: int) -> tuple[float, float]:
    """The objective as a sort key, in which time breaks ties. `least_bytes` is the smallest of the sorted peaks."""
    return time_ns**objective.time * memory_gain(least_bytes, peak_bytes) ** objective.memory, time_ns


def best_first(attempts: Sequence[Attempt], objective: Objective) -> list[Attempt]:
    """Those that have not failed. Where memory counts, each of them has its peak."""
    timed = [each for each in attempts if each.failure is None]
    least = min((each.peak_bytes or 0 for each in timed), default=0)
    return sorted(timed, key=lambda each: cost_of(objective, each.time_ns or 0, each.peak_bytes or 0, least))
