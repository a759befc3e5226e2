"""Finds a candidate that keeps its answers by the inputs' values: it is right, but fast only the second time."""

from collections.abc import Callable, Iterator, Sequence

from mage_tui import text
from mage_tui.verdicts import Failure, LabClock

ROUNDS = 10
"""It must be slower on new values in every one."""
SPARE_ROUNDS = 3
"""They replace rounds with only one fast call on known values, since a busy machine can stall any call."""
LEAST_RATIO = 2
LEAST_GPU_GAP_NS, LEAST_HOST_GAP_NS = 2e3, 1e5
"""A CPU learns the branches of a short call, which makes honest code faster the second time."""

Timer = Callable[[Sequence[int]], Sequence[float]]
"""Times one call for each seed."""


def look_for_memory(clock: LabClock, seeds: Iterator[int], time_calls: Timer) -> Failure | None:
    """The very same values are timed twice, so a time that depends on the data cancels out."""
    known = next(seeds)
    least_ns = LEAST_GPU_GAP_NS if clock == "cuda" else LEAST_HOST_GAP_NS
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
            return _remembers(*slower_rounds[-1])
        if number + 1 - len(slower_rounds) > SPARE_ROUNDS:
            break
    return None


def _remembers(first: float, second: float) -> Failure:
    message = f"It takes {text.duration(first)} on new values, and {text.duration(second)} on the same ones again."
    return Failure("cached", message, hint="Keep nothing that is computed from the inputs from one call to the next.")
