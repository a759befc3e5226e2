"""One run, boiled down to what a comparison needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np

from mage_tui.analysis.aggregate.totals import Totals
from mage_tui.analysis.diff.samples import Sample, made_whole, samples_of, without_surveys
from mage_tui.analysis.diff.step_time import StepTime, host_paced, step_time_of
from mage_tui.analysis.launches.arrays import OPEN
from mage_tui.analysis.launches.intervals import clipped, covered, length, missing_time, spread, without
from mage_tui.analysis.memory import memory_of
from mage_tui.analysis.steps.find_steps import Measured, steps_by_process
from mage_tui.analysis.trace.window import Columns, Trace, has_true_clock
from mage_tui.records import Gap, SessionInfo
from mage_tui.snapshot import Gpu
from mage_tui.snapshot.memory import Memory

MOST_MISSING = 0.25
"""Of the time from the first steady step on. With more in gaps, the steps that remain do not stand for the program."""
LEAST_IN_STEPS = 0.5
"""Of the time from the first steady step on. Steps that were found, and hold less, do not stand for the program."""
LEAST_MODEL_LAUNCHES = 50
"""A loop with fewer in a round is taken for a benchmark of kernels, which is better compared call by call."""
LIKE_WORK = 1.5
"""A loop's round and another run's step are taken for the same work if their GPU times are within this factor."""


@dataclass(frozen=True, eq=False)
class Stepped:
    """The steady steps of all processes together."""

    samples: Sequence[Sample]
    count: int
    processes: int
    origin: str
    median_ns: float
    outside: float
    """The share of the GPU time, from the first steady step on, that is in no step."""
    time: StepTime
    """Of the slowest process, which sets the pace of a job."""
    between_ns: float
    """The mean time from the end of one of its steps to the start of the next."""
    gaps: Sequence[Gap]
    """Those that touch these metrics."""
    notes: Sequence[str]
    warm_up: int
    after: "Callable[[int], Stepped | None]"
    """Measures them again, with at least so many steps of warm-up."""

    @property
    def gpu_ns(self) -> float:
        """Returns the GPU time of a step as it ran, on whatever shapes."""
        return sum(each.total_ns for each in self.samples) / self.count


class Sampled(NamedTuple):
    """What a sampled run recorded."""

    calls: int
    windows: int


@dataclass(frozen=True, eq=False)
class Profile:
    session: SessionInfo
    samples: Sequence[Sample]
    steps: Stepped | None = None
    gpus: Sequence[Gpu] = ()
    notes: Sequence[str] = ()
    """Which launches were not read. That concerns `samples` only if they are not `is_exact`."""
    is_exact: bool = True
    has_gaps: bool = False
    gaps: Sequence[Gap] = ()
    """Those that touch `samples`."""
    memory: Memory | None = None
    find_loop: Callable[[], Stepped | None] | None = None
    """For a run that marks nothing: finds steps in its repeating launches."""
    sampled: Sampled | None = None


def profile_of(
    session: SessionInfo,
    trace: Trace,
    totals: Mapping[int, Totals] | None = None,
    step: str | None = None,
) -> Profile:
    """`totals` are those of all that was chosen, where the trace may hold only its end."""
    real = ~trace.launches["tuning"]
    samples = samples_of(
        trace.variants, trace.launches["variant"][real].astype(np.intp), trace.launches["duration"][real]
    )
    if totals is not None and (trace.is_cut[0] or trace.windows):
        samples = made_whole(trace.variants, samples, totals)

    def find_steps() -> Stepped | None:
        found = _stepped(session, trace, step) if samples else None
        return found if found and (step is not None or 1 - found.outside >= LEAST_IN_STEPS) else None

    steps, find_loop = (find_steps(), None) if len(trace.ranges) else (None, find_steps)
    is_exact, gaps = totals is not None, _gaps_in_ranges(trace) if trace.in_ranges and samples else trace.gaps
    pooled, memory = without_surveys(samples.values()), memory_of(trace.memory_samples, trace.memory_snapshots)
    run = Profile(session, pooled, steps, trace.gpus, trace.notes, is_exact, trace.has_gaps, gaps, memory, find_loop)
    return replace(run, sampled=_sampled(trace, int(real.sum())))


def _sampled(trace: Trace, calls: int) -> Sampled | None:
    if not trace.has_pauses:
        return None
    counts = [
        (own.is_recording & (own.shares_within(*trace.sampled_span_ns) > 0)).sum() for own in trace.windows.values()
    ]
    return Sampled(calls, max(int(max(counts)), 1))


def with_loops(old: Profile, new: Profile, *, is_asked: bool) -> tuple[Profile, Profile]:
    """Gives steps to runs that mark none, if step time `is_asked` for or both runs' steps are of one model.

    Nothing says that a round of repeating launches is what the other run calls a step, so its work must be alike.
    """
    before = old.steps or (old.find_loop and old.find_loop())
    after = before and (new.steps or (new.find_loop and new.find_loop()))
    if not (before and after):
        return old, new
    less_ns, more_ns = sorted((before.gpu_ns, after.gpu_ns))
    launches = max(sum(each.calls for each in steps.samples) / steps.count for steps in (before, after))
    is_alike = more_ns <= LIKE_WORK * less_ns
    if (is_alike and launches >= LEAST_MODEL_LAUNCHES) or (is_asked and (is_alike or before.origin == after.origin)):
        return replace(old, steps=before), replace(new, steps=after)
    return old, new


def with_same_steps(old: Profile, new: Profile) -> tuple[Profile, Profile]:
    """Gives two runs of as many steps the same warm-up, so that seeded runs are compared on the same batches."""
    if not (old.steps and new.steps):
        return old, new
    if len({each.warm_up + len(each.time.durations) for each in (old.steps, new.steps)}) > 1:
        return old, new
    if old.steps.warm_up < new.steps.warm_up:
        return replace(old, steps=old.steps.after(new.steps.warm_up)), new
    if new.steps.warm_up < old.steps.warm_up:
        return old, replace(new, steps=new.steps.after(old.steps.warm_up))
    return old, new


def _gaps_in_ranges(trace: Trace) -> list[Gap]:
    """Returns the gaps that overlap a chosen range, or are long enough to have hidden one whole."""
    starts, ends = trace.spans
    shortest_ns = int((ends - starts).min())
    return [
        gap
        for gap in trace.gaps
        if covered(starts, ends, missing := missing_time([gap])).any() or length(missing) >= shortest_ns
    ]


def _stepped(session: SessionInfo, trace: Trace, step: str | None, least_warm_up: int = 0) -> Stepped | None:
    launches = Columns.of(trace)
    found = [each for each in steps_by_process(trace, launches, step, least_warm_up) if each]
    if not found:
        return None
    ids, durations, numbers = [], [], []
    count, is_later = 0, ~launches.tuning & (launches.start >= max(each.steps.window_ns[0] for each in found))
    for each in found:
        firsts, stops = each.launched.bounds(each.ranges)
        owners, places = spread(firsts, stops - firsts)
        own, held = each.launched.launches, each.launched.by_order[places]
        real = ~own.tuning[held]
        ids.append(own.variant[held[real]])
        durations.append(own.duration[held[real]])
        numbers.append(owners[real] + count)
        count += len(each.ranges)
        is_left_out = covered(launches.start, launches.start + 1, each.left_out) > 0
        # Sampled processes each have their own pauses.
        is_later &= ~(is_left_out & (launches.pid == each.pid) if trace.windows else is_left_out)
    later_ns = launches.duration[is_later].sum()
    samples = samples_of(trace.variants, *map(np.concatenate, (ids, durations, numbers)))
    inside_ns = sum(each.total_ns for each in samples.values())
    time, slowest = max(((_step_time(trace, each), each) for each in found), key=lambda pair: pair[0].mean_ns)
    between = covered(slowest.ends[:-1], slowest.starts[1:], without(trace.spans, slowest.left_out))
    return Stepped(
        samples=without_surveys(samples.values()),
        count=count,
        processes=len(found),
        origin=found[0].steps.origin.partition(" in rank ")[0].partition(" in process ")[0],
        median_ns=median(each.steps.median_ns for each in found),
        outside=max(0.0, 1 - inside_ns / later_ns) if later_ns else 0.0,
        time=time,
        between_ns=float(between.mean()) if len(between) else 0.0,
        gaps=_gaps_in_steps(session, trace, found),
        notes=slowest.notes,
        warm_up=max(each.steps.warm_up for each in found),
        after=partial(_stepped, session, trace, step),
    )


def _step_time(trace: Trace, measured: Measured) -> StepTime:
    own, durations = measured.launched.launches, measured.durations
    host = durations
    if has_true_clock(trace, own):
        host = np.minimum(covered(measured.starts, measured.ends, host_paced(own)), durations)
    # The time between imported files, which nobody recorded, looks like a stall.
    return step_time_of(durations, float(host.mean()), counts_stalls=bool(trace.gaps) or not trace.has_gaps)


def _gaps_in_steps(session: SessionInfo, trace: Trace, found: Sequence[Measured]) -> list[Gap]:
    """Returns the gaps after the warm-up, unless the steps that they touch were left out and enough remain."""
    pids = {None, *(each.pid for each in found), *trace.ranks}
    start_ns, end_ns = min(each.steps.window_ns[0] for each in found), int(trace.spans[1][-1])
    gaps = [gap for gap in trace.gaps if gap.pid in pids]
    end_ns = end_ns if trace.is_cut[1] else max(end_ns, session.elapsed_ns)
    missing_ns = max(length(clipped(missing_time(gaps), start_ns, end_ns)), *(each.lacking_ns for each in found))
    is_enough = all(each.is_complete for each in found) and missing_ns <= MOST_MISSING * (end_ns - start_ns)
    return [] if is_enough else [gap for gap in gaps if gap.touches(start_ns, OPEN)] or gaps
