"""How many times its own work each window stands for.

A job runs slower in a window than in a pause, so time is the last choice among the measures of progress.
"""

from typing import NamedTuple

import numpy as np

from mage_tui.analysis.launches.arrays import Array
from mage_tui.analysis.sampling.windows import Windows

BY_STEPS, BY_ALLOCATIONS, BY_TIME = range(3)
UNUSED = -1
FEWEST_CUT_STEPS = 8
"""In a window that does not begin and end between steps."""
FEWEST_ALLOCATIONS = 16
MOST_WORK = 2
"""Times the usual window's launches or GPU time per step. One with more holds something else, such as an evaluation."""
SHORTEST_CUT_NS = 100_000_000
"""Less of a window is too little to stand for a pause, if there is another."""


class Weights(NamedTuple):
    """An entry for each stretch."""

    weights: Array
    measures: Array
    """What each window is weighted by. UNUSED for a pause, and for a window that stands only for itself."""
    progress: Array
    """A window's own, in that measure."""


def weights_of(windows: Windows, start_ns: int, end_ns: int, work: Array, overhead_ns: Array) -> Weights:
    """Weighs the windows between two moments.

    `work` has a row for each measure of what they hold, such as calls, and `overhead_ns` what recording added to each.

    The best measure that any window has takes each pause's progress to the nearest such window on either side. What
    time that leaves unexplained goes to the windows next to the pause that lack it, by the best measure that they have.
    """
    shares = windows.shares_within(start_ns, end_ns)
    steps, allocations, time_ns = (
        np.diff(each) * shares for each in (windows.steps, windows.allocations, windows.host_ns)
    )
    is_window, is_pause = windows.is_recording & (shares > 0), ~windows.is_recording & (shares > 0)
    time_ns = np.where(is_window, time_ns - np.minimum(overhead_ns, time_ns / 2), time_ns)
    is_whole = shares == 1
    is_whole[-1:] &= not windows.edges[-1].is_recording
    is_free = is_window & (is_whole | (time_ns >= SHORTEST_CUT_NS))
    is_free = is_free if is_free.any() else is_window
    can_use = (_has_steps(windows, steps, work, is_free, is_whole), allocations >= FEWEST_ALLOCATIONS, time_ns > 0)

    found = Weights(np.ones(len(windows)), np.full(len(windows), UNUSED), np.zeros(len(windows)))
    unexplained = is_pause.astype(float)
    for measure, progress in enumerate((steps, allocations, time_ns)):
        if measure != BY_STEPS and windows.begins_unseen:
            # A program's start is unlike the rest. Only its steps, which were counted, are taken to be alike.
            unexplained[:1] = 0
        if not len(own := np.flatnonzero(is_free & can_use[measure])):
            continue
        unseen, is_best = progress * unexplained, (found.measures == UNUSED).all()
        given, is_taken = _to_nearest(unseen, own, len(windows) if is_best else 1)
        found.weights[own] += given / progress[own]
        found.measures[own], found.progress[own], is_free[own] = measure, progress[own], False
        explained_ns = unseen * is_taken * np.median(time_ns[own] / progress[own])
        unexplained = np.maximum(unexplained - explained_ns / np.maximum(time_ns, 1), 0)
    return found


def _has_steps(windows: Windows, steps: Array, work: Array, is_free: Array, is_whole: Array) -> Array:
    is_aligned = windows.at_step[:-1] & windows.at_step[1:] & is_whole
    has_steps: Array = is_free & (steps >= np.where(is_aligned, 1, FEWEST_CUT_STEPS))
    if windows.is_recording[:1].any():
        # It was open from the program's start.
        has_steps[0] = False
    if has_steps.any():
        per_step = work / np.maximum(steps, 1)
        usual = np.quantile(per_step[:, has_steps], 0.5, axis=1, method="lower", keepdims=True)
        has_steps &= (per_step <= MOST_WORK * usual).all(axis=0)
    return has_steps


def _to_nearest(amounts: Array, takers: Array, reach: int) -> tuple[Array, Array]:
    """Splits each amount between the nearest takers within reach. Returns what each gets, and which were taken."""
    places = np.arange(len(amounts))
    after = np.searchsorted(takers, places)
    sides = np.clip([after - 1, after], 0, len(takers) - 1)
    takes = (np.abs(takers[sides] - places) <= reach) & np.array([after > 0, after < len(takers)])
    parts = takes * amounts / np.maximum(takes.sum(axis=0), 1)
    return np.bincount(sides.ravel(), parts.ravel(), len(takers)), takes.any(axis=0)
