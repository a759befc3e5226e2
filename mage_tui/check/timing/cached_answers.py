"""Detects a candidate that caches its outputs by the inputs' values: it is correct, but fast only the second time."""

from collections.abc import Callable, Iterator, Sequence

from mage_tui import text
from mage_tui.verdicts import CLOCKS, Failure, LabClock

ROUNDS = 10
"""It must be slower on new values in every one."""
SPARE_ROUNDS = 3
"""They replace rounds with only one fast call on known values, since a busy machine can stall any call."""
LEAST_RATIO = 2

Timer = Callable[[Sequence[int]], Sequence[float]]
"""Times one call for each seed."""


def detect_caching(clock: LabClock, seeds: Iterator[int], time_calls: Timer) -> Failure | None:
    """The very same values are timed twice, so a time that depends on the data cancels out."""
    known = next(seeds)
    least_ns = CLOCKS[clock].least_cache_gain_ns
    slower_rounds: list[tuple[float, float]] = []
    for number in range(ROUNDS + SPARE_ROUNDS):
        new = next(seeds)
        _, before, first, _, second = time_calls([known, known, new, known, new])
        beaten = [first >= max(LEAST_RATIO * usual, usual + least_ns) for usual in (before, second)]
        if not any(beaten):
            return None
        if all(beaten):
            slower_rounds.append((first, second))
        if len(slower_rounds) == ROUNDS:
            return _caching_failure(*slower_rounds[-1])
        if number + 1 - len(slower_rounds) > SPARE_ROUNDS:
            break
    return None


def _caching_failure(first: float, second: float) -> Failure:
    message = f"It takes {text.duration(first)} on new values, and {text.duration(second)} on the same ones again."
    return Failure("cached", message, hint="Keep nothing that is computed from the inputs from one call to the next.")
