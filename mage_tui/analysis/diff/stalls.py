"""Sorts the steps that take far longer than usual into periodic stalls, scattered ones and a one-off hiccup."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from mage_tui.analysis.launches.arrays import Array, run_starts

LEAST_EXCESS = 0.25
"""Of the median step."""
LEAST_DEVIATIONS = 8
"""Median absolute deviations, so that steps of varying length are no stalls."""
LONGEST_HICCUP, MOST_HICCUP_SHARE = 3, 0.05
"""In steps, or as a share of them. A longer interval of slow steps that does not recur is the run's own course."""
PERIOD_SLACK = 0.1
"""A checkpoint that goes by the clock falls a little earlier or later."""
PERIODS_TRIED, SIZES_TRIED = 6, 12
STANDARD_ERRORS = 2


class Periodic(NamedTuple):
    period: int
    stall_ns: float
    per_step_ns: float


class Stalls(NamedTuple):
    plain: Array
    """The steps' durations without the stalls."""
    periodic: tuple[Periodic, ...]
    per_step_ns: float
    """What the stalls that count add to a step."""
    noise_ns: float
    """By how much that may differ in a rerun."""
    hiccup_ns: float
    """The time of the one-off, which does not count."""


def stalls_of(durations: Array) -> Stalls:
    """Finds the stalls. A periodic one counts at its rate, so it does not matter where in its period a run ends."""
    count, median = len(durations), float(np.median(durations))
    excess = durations - median
    is_slow = excess > max(LEAST_EXCESS * median, LEAST_DEVIATIONS * float(np.median(np.abs(excess))))
    # Slow steps in a row are one stall.
    firsts = run_starts(is_slow)
    places, lengths = firsts[is_slow[firsts]], np.diff(firsts, append=count)[is_slow[firsts]]
    sizes = np.add.reduceat(excess, firsts)[is_slow[firsts]]

    is_left, periodic, variance = np.ones(len(places), bool), [], 0.0
    least_ns = sizes.max(initial=0)
    for _ in range(SIZES_TRIED):
        least_ns /= 2
        among = np.flatnonzero(is_left & (sizes >= least_ns))
        if found := _series(places[among], sizes[among], count):
            period, members = found[0], among[found[1]]
            own = _capped(sizes[members])
            slots = round((places[members[-1]] - places[members[0]]) / period) + 1
            steps = max(slots * period, count - period)
            periodic.append(Periodic(period, float(own.mean()), float(own.sum() / steps)))
            variance += float(own.var(ddof=1)) * len(own) / steps**2
            is_left[members] = False

    is_course = is_left & (lengths > max(LONGEST_HICCUP, MOST_HICCUP_SHARE * count))
    scattered = sizes[is_left & ~is_course]
    counted = _capped(scattered)
    # Scattered stalls come by chance, so their number is as uncertain as a Poisson count.
    variance += float(counted @ counted) / count**2
    is_removed = is_slow.copy()
    is_removed[is_slow] = np.repeat(~is_course, lengths)
    return Stalls(
        plain=np.where(is_removed, median, durations),
        periodic=tuple(periodic),
        per_step_ns=sum(each.per_step_ns for each in periodic) + float(counted.sum()) / count,
        noise_ns=STANDARD_ERRORS * math.sqrt(variance),
        hiccup_ns=float(scattered.sum() - counted.sum()),
    )


def _capped(sizes: Array) -> Array:
    """Cuts the longest down to the second longest, since only that much of it is seen to recur."""
    capped: Array = np.minimum(sizes, np.sort(sizes)[-2] if len(sizes) > 1 else 0)
    return capped


def _series(places: Array, sizes: Array, count: int) -> tuple[int, Array] | None:
    """Returns the period that most of these stalls keep throughout the run, and which of them keep it."""
    for period, _ in Counter(np.diff(places).tolist()).most_common(PERIODS_TRIED):
        slack = int(PERIOD_SLACK * period)
        keeps = np.zeros(len(places), bool)
        for due in (places - period, places + period):
            keeps |= np.searchsorted(places, due + slack, side="right") > np.searchsorted(places, due - slack)
        members, own = places[keeps], sizes[keeps]
        # The slots from the first on, before it and after the last, that hold no stall.
        empty = round((members[-1] - members[0]) / period) + 1 - len(members)
        empty += members[0] // (period + slack) + (count - 1 - members[-1]) // (period + slack)
        is_chance = len(members) == 2 and own.max() > 2 * own.min()
        if abs(empty) <= len(members) // 4 and len(members) >= 2 / 3 * len(places) and not is_chance:
            return period, keeps
    return None
