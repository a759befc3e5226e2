"""The length of a step, with its idle time and its recurring stalls, and how far apart reruns may have it."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mage_tui import text
from mage_tui.analysis.diff.noise import MOST_UNSHARED, UNSEEN_SPREAD, spread_ns_of
from mage_tui.analysis.diff.samples import BLOCKS, block_residuals
from mage_tui.analysis.launches.arrays import OPEN, Array, run_starts, union
from mage_tui.analysis.launches.intervals import Intervals
from mage_tui.analysis.trace.window import Columns
from mage_tui.snapshot.comparison import Difference

LEAST_EXCESS = 0.25
"""Of the median step."""
LEAST_DEVIATIONS = 8
"""Median absolute deviations, so that steps of varying length are no stalls."""
LONGEST_HICCUP, MOST_HICCUP_SHARE = 3, 0.05
"""In steps, or as a share of them. A longer interval of slow steps that does not recur is the run's own course."""
PERIOD_SLACK = 0.1
"""A checkpoint that goes by the clock falls a little earlier or later."""
PERIODS_TRIED, SIZES_TRIED = 6, 12
STALL_STANDARD_ERRORS = 2

HOST_PACE_DRIFT = 0.15
"""Of the time in which the host sets the pace. Its cores' clocks, caches and neighbours differ from run to run."""
QUEUED_GAP_NS = 3_000
"""A longer gap means that the host had queued nothing."""
LEAD_FACTOR, LONGEST_LEAD_NS = 4, 200_000
"""Before a gap the host was at work on the next launch, for up to so many times the gap."""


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


def _stalls_of(durations: Array) -> Stalls:
    """Sorts the steps that take far longer than usual into periodic stalls, scattered ones and a one-off hiccup.

    A periodic one counts at its rate, so it does not matter where in its period a run ends.
    """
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
        noise_ns=STALL_STANDARD_ERRORS * math.sqrt(variance),
        hiccup_ns=float(scattered.sum() - counted.sum()),
    )


def _capped(sizes: Array) -> Array:
    """Cuts the longest down to the second longest, since only that much of it is seen to recur."""
    return np.minimum(sizes, np.sort(sizes)[-2] if len(sizes) > 1 else 0)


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


@dataclass(frozen=True, eq=False)
class StepTime:
    durations: Array
    stalls: Stalls
    mean_ns: float
    host_ns: float
    """The part of the mean in which the host sets the pace."""

    @property
    def notes(self) -> Iterator[str]:
        """What was made of the stalls that amount to a hundredth of the time."""
        for each in self.stalls.periodic:
            if each.per_step_ns >= self.mean_ns / 100:
                stall = f"A stall of {text.duration(each.stall_ns)} every {text.count(each.period)} steps"
                yield f"{stall} adds {text.duration(each.per_step_ns)} to the step time."
        if self.stalls.hiccup_ns >= self.mean_ns * len(self.durations) / 100:
            yield f"A one-off stall of {text.duration(self.stalls.hiccup_ns)} is left out of the step time."


def host_paced(launches: Columns) -> Intervals:
    """Returns the time in which the GPU waited for the host, with the short kernels between such waits."""
    before, after = launches.gaps(QUEUED_GAP_NS)
    starts, ends = launches.end[before], launches.start[after]
    in_one_graph = launches.order[before] == launches.order[after]
    starts, ends = starts[~in_one_graph], ends[~in_one_graph]
    starts = starts - np.minimum(LEAD_FACTOR * (ends - starts), LONGEST_LEAD_NS)
    return union(np.r_[-OPEN // 2, starts, launches.end.max()], np.r_[launches.start[0], ends, OPEN // 2])


def step_time_of(durations: Array, host_ns: float, *, counts_stalls: bool = True) -> StepTime:
    """`host_ns` is the mean time per step that `host_paced` covers."""
    stalls = _stalls_of(durations)
    if not counts_stalls:
        stalls = Stalls(stalls.plain, (), 0, 0, 0)
    mean_ns = float(stalls.plain.mean()) + stalls.per_step_ns
    return StepTime(durations, stalls, mean_ns, max(0.0, host_ns + mean_ns - float(durations.mean())))


def step_difference(old: StepTime, new: StepTime, gpu_drift: float) -> Difference:
    """`gpu_drift` is the share by which the kernels' own times may drift."""
    host_drift = max(HOST_PACE_DRIFT, gpu_drift)
    drift_ns = min(gpu_drift * (each.mean_ns - each.host_ns) + host_drift * each.host_ns for each in (old, new))
    unseen_ns = math.hypot(*(UNSEEN_SPREAD * each.mean_ns / math.sqrt(len(each.durations)) for each in (old, new)))
    spreads = [ns for each in (old, new) for ns in (_spread_ns(each.stalls.plain), each.stalls.noise_ns)]
    spread_ns = min(math.hypot(*spreads), _paired_spread_ns(old.durations, new.durations))
    unmet_ns = _unmet_ns(old, new) + _unmet_ns(new, old)
    return Difference(old.mean_ns, new.mean_ns, drift_ns + max(spread_ns, unseen_ns) + unmet_ns)


def stall_difference(old: StepTime, new: StepTime) -> Difference:
    """Returns what periodic stalls add to a step. They show against their own run's steps, however the host drifts."""
    before_ns = old.stalls.per_step_ns
    # Stalls near the threshold may be told from plain steps in only one run, so the steps must be more uneven too.
    old_excess, new_excess = (each.mean_ns - float(np.quantile(each.durations, 0.25)) for each in (old, new))
    after_ns = min(sum(each.per_step_ns for each in new.stalls.periodic), before_ns + new_excess - old_excess)
    noise_ns = HOST_PACE_DRIFT * before_ns + math.hypot(old.stalls.noise_ns, new.stalls.noise_ns) + _unmet_ns(new, old)
    return Difference(before_ns, max(after_ns, 0), noise_ns)


def _spread_ns(values: Array) -> float:
    """Returns the allowance for the mean of these."""
    blocks = np.arange(len(values)) * BLOCKS // len(values)
    times, counts = np.bincount(blocks, values, BLOCKS), np.bincount(blocks, minlength=BLOCKS)
    return spread_ns_of(block_residuals(times[None], counts[None])[0] / len(values))


def _paired_spread_ns(old: Array, new: Array) -> float:
    """A course that both runs take, as when they are given the same batches, is the program's and no noise."""
    if len(old) != len(new) or len(old) < BLOCKS:
        return math.inf
    rest = min(new - old, new - old * (new.sum() / max(old.sum(), 1)), key=lambda each: float(each.var()))
    return _spread_ns(rest) if rest.var() < MOST_UNSHARED * (old.var() + new.var()) else math.inf


def _unmet_ns(one: StepTime, other: StepTime) -> float:
    """Returns what `one` owes to periodic stalls that `other` was too short to meet, or met only once."""
    count, hiccup_ns = len(other.durations), other.stalls.hiccup_ns
    return sum(
        each.per_step_ns
        for each in one.stalls.periodic
        if count < each.period or (count < 2 * each.period and hiccup_ns >= each.stall_ns / 2)
    )
