"""Detects a candidate that caches its outputs by the inputs' values: it is correct, but fast only the second time."""

from collections.abc import Callable, Iterator, Sequence

from mage_tui import text
from mage_tui.verdicts import CLOCKS, Failure, LabClock

ROUNDS = 10
"""It must be slower on new values in every one."""
SPARE_ROUNDS = 3
"""They replace rounds with only one fast call on known values, since a busy machine can stall any call."""
LEAST_RATIO = 2
HINT = "Do not cache anything computed from the inputs between calls."

Timer = Callable[[Sequence[int]], Sequence[float]]
"""Times one call for each seed."""


def detect_caching(clock: LabClock, seeds: Iterator[int], time_calls: Timer) -> Failure | None:
    """The very same values are timed twice, so a time that depends on the data cancels out."""
    known = next(seeds)
    least_ns = CLOCKS[clock].least_cache_gain_ns
    slower_rounds = 0
    for number in range(ROUNDS + SPARE_ROUNDS):
        new = next(seeds)
        _, before, first, _, second = time_calls([known, known, new, known, new])
        beaten = [first >= max(LEAST_RATIO * usual, usual + least_ns) for usual in (before, second)]
        if not any(beaten):
            return None
        if (slower_rounds := slower_rounds + all(beaten)) == ROUNDS:
            new_time, same_time = text.duration(first), text.duration(second)
            message = f"It takes {new_time} on new values, and {same_time} on the same ones again."
            return Failure("cached", message, hint=HINT)
        if number + 1 - slower_rounds > SPARE_ROUNDS:
            break
    return None
