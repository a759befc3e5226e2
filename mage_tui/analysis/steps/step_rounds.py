"""Finds the rounds in a sequence of marks, where several optimizers or graphs take turns within one step."""

import numpy as np

from mage_tui.analysis.launches.arrays import Array

LONGEST_CYCLE = 256
FEWEST_FOR_A_VOTE = 16
"""Among fewer marks, the misses that `cycle_ends` forgives would hide a whole round."""


def cycle_ends(identities: Array) -> Array:
    """Returns the positions of the marks that close each round, where several take turns; otherwise all positions."""
    settled = identities[len(identities) // 4 :][-8 * LONGEST_CYCLE :]
    periods = range(1, min(max(len(settled) // 2, 1), LONGEST_CYCLE) + 1)
    misses = np.array([np.count_nonzero(settled[period:] != settled[:-period]) for period in periods])
    period = int(np.argmax(misses <= 2 * misses.min() + 2)) + 1
    if period == 1 or misses[period - 1] > 0.2 * (len(settled) - period):
        return np.arange(len(identities))
    members, counts = np.unique(settled[-period:], return_counts=True)
    if counts.min() > 1:
        return np.arange(period - 1, len(identities), period)
    closer = max(members[counts == 1], key=lambda member: int(np.argmax(identities == member)))
    ends = np.flatnonzero(identities == closer)
    # In its first round an optimizer also makes its state, and so looks like another.
    return np.concatenate((np.arange(ends[0] % period, ends[0], period), ends))


def optimizer_round_ends(names: Array, identities: Array) -> Array:
    """Like `cycle_ends`, but a few marks are enough if they repeat exactly, from the first round or the second."""
    count = len(names)
    if count < FEWEST_FOR_A_VOTE:
        periods = [each for each in range(1, count // 2 + 1) if _repeats(identities, each)]
        periods += [each for each in range(1, count // 3 + 1) if _repeats(identities[each:], each)]
        if (kinds := len(np.unique(names))) > 1:
            periods += [period for period in range(2, count) if _repeats(names, period)] + [count] * (kinds == count)
        if periods:
            return np.arange(min(periods) - 1, count, min(periods))
    return cycle_ends(identities)


def _repeats(values: Array, period: int) -> bool:
    return bool((values[period:] == values[:-period]).all())
