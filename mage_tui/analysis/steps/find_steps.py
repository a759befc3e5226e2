"""A program's steps as the GPU ran them, with the warm-up set apart."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mage_tui import text
from mage_tui.analysis.aggregate.grouping import row_key
from mage_tui.analysis.launches.arrays import Array, union
from mage_tui.analysis.launches.intervals import Intervals, covered, missing_time, spread, time_in, without
from mage_tui.analysis.launches.named_ranges import matching
from mage_tui.analysis.steps.sampled_steps import in_windows
from mage_tui.analysis.steps.step_marks import Launched, Marks, marks_of, repeat_marks
from mage_tui.analysis.trace.window import Columns, Trace, has_true_clock
from mage_tui.records import Compilation, Tuning
from mage_tui.snapshot import StepKernel, Steps

MOST_DURATIONS = 240
FAR_SLOWER = 1.5
FAR_OUT = 4
"""Interquartile ranges above the median."""
EARLY_STEPS = 3
LONGEST_LULL = 2
"""Steps without compiling, after which more of it still belongs to the warm-up: a graph is captured on the third."""
FEWEST_BESIDE_A_GAP = 5
"""Steps that lack launches are left out if so many others remain."""
FEWEST_BESIDE_A_SURVEY = 2
SURVEYED_SHARE = 0.01
"""Of a step. A survey begins just before the previous step's mark, which is no reason to leave that out."""


class Measured(NamedTuple):
    """One process's steps. The arrays have an entry for each step that is counted."""

    pid: int
    steps: Steps
    notes: tuple[str, ...]
    launched: Launched
    ranges: Array
    starts: Array
    ends: Array
    durations: Array
    left_out: Intervals
    """When the steps ran that are not counted, since they lack launches or were surveyed."""
    is_complete: bool
    """Whether no gap in the recording touches the steps that are counted."""
    lacking_ns: int
    """The part of `left_out` in steps that lack launches."""
    round_size: int | None


def leading_steps(trace: Trace, launches: Columns, step: str | None) -> tuple[Measured | None, tuple[str, ...]]:
    """Returns the steps of the first process that has any, with notes on them or on why there are none."""
    has_marks = False
    for measured in steps_by_process(trace, launches, step):
        if measured:
            return measured, measured.notes
        has_marks = True
    return None, (_why_none(trace, step, has_marks),)


def steps_by_process(
    trace: Trace, launches: Columns, step: str | None, least_warm_up: int = 0
) -> Iterator[Measured | None]:
    """Measures each process that has marks, and yields None for one whose marks hold no whole step.

    Where none has any, repeating launches stand in for them.
    """
    pids, has_marks = leading_first(trace, launches), False
    for pid in pids:
        if (trace.ranges["pid"] == pid).any():
            launched = Launched(launches.where(launches.pid == pid))
            if marks := marks_of(trace, pid, launched, step):
                has_marks = True
                yield _measure(trace, launches, pid, launched, marks, least_warm_up)
    for pid in pids if step is None and not has_marks else ():
        launched = Launched(launches.where(launches.pid == pid))
        if marks := repeat_marks(trace, pid, launched):
            yield _measure(trace, launches, pid, launched, marks, least_warm_up)


def is_missing_from(trace: Trace, time: Intervals) -> bool:
    """Whether launches of any process may be missing from this time. A gap of unknown place may be anywhere."""
    return bool(covered(*time, missing_time(trace.gaps)).any()) if trace.gaps else trace.has_gaps


def preparing(trace: Trace, pid: int | None = None) -> Intervals:
    """When the host was compiling or tuning."""
    events: list[Compilation | Tuning] = [*trace.compilations, *trace.tunings]
    return time_in(each for each in events if pid is None or each.pid in (0, pid))


def process_name(trace: Trace, pid: int) -> str:
    return f"rank {trace.ranks[pid]}" if pid in trace.ranks else f"process {pid}"


def leading_first(trace: Trace, launches: Columns) -> list[int]:
    """The lowest rank, so that a live view stays with one process; without ranks, the busiest."""
    times = {pid: launches.duration[launches.pid == pid].sum() for pid in launches.pids}
    return sorted(times, key=lambda pid: (trace.ranks.get(pid, np.inf), -times[pid]))


def _why_none(trace: Trace, step: str | None, has_marks: bool) -> str:
    if has_marks and trace.windows:
        return "No steps: no window of this sampled run holds a whole step."
    if has_marks:
        return "No steps: the selected interval has no complete step that launched anything."
    if step is None:
        return "No steps: no optimizer step, graph replay or loop of launches repeats. --step RANGE names your own."
    if matching(trace.range_names, step):
        return f"No steps: no range '{step}' has ended in the selected interval."
    return f"No steps: no range is named '{step}'."


def _measure(
    trace: Trace, everyone: Columns, pid: int, launched: Launched, marks: Marks, least_warm_up: int
) -> Measured | None:
    own = launched.launches
    ranges = _whole(trace, launched, marks.steps)
    if windows := trace.windows.get(pid):
        ranges = in_windows(windows, launched, ranges, marks)
    has_lead_in = marks.has_lead_in and len(ranges) > 0 and ranges[0] == marks.steps[0]
    if len(ranges) <= has_lead_in or not len(trace.recorded([pid])[0]):
        return None

    # The GPU passes a mark once the host has reached it and all that was launched before it has ended.
    spans = trace.spans if marks.has_lead_in else _with_outer_steps(trace, ranges)
    spans = without(spans, windows.pauses) if windows else spans
    firsts, stops = launched.bounds(ranges)
    reach = np.concatenate(([spans[0][0]], np.maximum.accumulate(own.end[launched.by_order])))
    starts, ends = np.maximum(ranges["begin"], reach[firsts]), np.maximum(ranges["end"], reach[stops])
    durations = covered(starts, ends, spans)
    prepares = (launched.sums(own.tuning, ranges) > 0) | (
        covered(ranges["begin"], ranges["end"], preparing(trace, pid)) > 0
    )

    surveys = time_in(each for each in trace.surveys if each.pid in (0, pid))
    # A survey does not slow what the GPU ran only after it, nor what the host had launched before it.
    surveyed_ns = np.minimum(covered(ranges["begin"], ranges["end"], surveys), covered(starts, ends, surveys))
    is_surveyed = surveyed_ns > SURVEYED_SHARE * durations

    def after_warm_up(among: Array) -> Array:
        among_later = among[_compiling(prepares[among], int(has_lead_in and among[0] == 0)) :]
        if (~is_surveyed[among_later]).sum() >= FEWEST_BESIDE_A_SURVEY:
            among, among_later = among[~is_surveyed[among]], among_later[~is_surveyed[among_later]]
        return among[_settling(launched, ranges[among], durations[among], len(among) - len(among_later)) :]

    missing = missing_time(gap for gap in trace.gaps if gap.pid in (None, pid))
    lacks = (covered(starts, ends, missing) > 0) | (covered(ranges["begin"], ranges["end"], missing) > 0)
    counted = np.flatnonzero(~lacks)
    counted = after_warm_up(counted) if len(counted) else counted
    if lacks.any() and len(counted) < FEWEST_BESIDE_A_GAP:
        counted = after_warm_up(np.arange(len(ranges)))
    counted = counted[counted >= min(least_warm_up, counted[-1])]
    is_complete, warm_up = not lacks[counted].any(), int(counted[0])
    while warm_up > max(has_lead_in, least_warm_up) and is_surveyed[warm_up - 1] and not prepares[warm_up - 1]:
        warm_up -= 1
    skipped = np.setdiff1d(np.arange(warm_up, len(ranges)), counted)
    lacking = int(lacks[skipped].sum())
    left_out = union(starts[skipped], ends[skipped])
    lacking_ns = int((ends - starts)[skipped] @ lacks[skipped])
    ranges, starts, ends, durations = ranges[counted], starts[counted], ends[counted], durations[counted]
    if windows:
        is_apart = covered(ends[:-1], starts[1:], windows.pauses) > 0
        left_out = union(np.append(left_out[0], ends[:-1][is_apart]), np.append(left_out[1], starts[1:][is_apart]))

    idle_ns = None
    if has_true_clock(trace, own) and is_complete and not is_missing_from(trace, (starts, ends)):
        busy = everyone.where(everyone.device == own.busiest_device()).busy
        idle_ns = float(covered(starts, ends, without(spans, busy)).mean())
    steps = Steps(
        origin=marks.origin + (f" in {process_name(trace, pid)}" if len(everyone.pids) > 1 else ""),
        count=len(durations),
        warm_up=warm_up,
        window_ns=(int(starts[0]), int(ends.max())),
        median_ns=float(np.median(durations)),
        mean_ns=float(durations.mean()),
        idle_ns=idle_ns,
        durations_ns=tuple(durations[-MOST_DURATIONS:].tolist()),
        kernels=_kernels(trace, launched, ranges),
    )
    notes = []
    if late := int(prepares[counted].sum()):
        notes.append(
            f"Compilation or autotuning continues in {text.count(late)} of the {text.count(steps.count)} steps counted."
        )
    if lacking:
        notes.append(f"Steps with missing launches are excluded: {text.count(lacking)}.")
    if surveyed := len(skipped) - lacking:
        notes.append(f"Surveyed steps are slower on the host, and are excluded: {text.count(surveyed)}.")
    if surveyed := int(is_surveyed[counted].sum()):
        notes.append(
            f"Surveying slows the host in {text.count(surveyed)} of the {text.count(steps.count)} steps counted."
        )
    if not is_complete:
        notes.append("Launches are missing from the steps, so their metrics may be wrong.")
    return Measured(
        pid,
        steps,
        tuple(notes),
        launched,
        ranges,
        starts,
        ends,
        durations,
        left_out,
        is_complete,
        lacking_ns,
        marks.round_size,
    )


def _with_outer_steps(trace: Trace, ranges: Array) -> Intervals:
    """Widens a whole run's time, which is that of its launches, to the host's part of its first and last step."""
    starts, ends = trace.spans
    if len(starts) > 1 or len(ranges) < 2:
        return trace.spans
    return (
        starts if trace.is_cut[0] else np.minimum(starts, ranges["begin"][0]),
        ends if trace.is_cut[1] else np.maximum(ends, ranges["end"][-1]),
    )


def _whole(trace: Trace, launched: Launched, ranges: Array) -> Array:
    """Leaves out the steps that launched nothing, and one at either end that the window or the present cuts short."""
    ranges = ranges[launched.sums(~launched.launches.tuning, ranges) > 0]
    firsts, stops = launched.bounds(ranges)
    at_edge = (firsts == 0) | (stops == len(launched.by_order))
    counts = stops - firsts
    if at_edge.all():
        # With no whole step to compare them with, those that could have been cut cannot be trusted.
        cut_before = (firsts == 0) & trace.is_cut[0] & (ranges["begin"] < trace.spans[0][0])
        is_whole = ~cut_before & ~((stops == len(launched.by_order)) & trace.is_cut[1])
    else:
        is_whole = ~at_edge | (counts >= np.quantile(counts[~at_edge], 0.1))
    whole: Array = ranges[is_whole]
    return whole


def _stands_out(launched: Launched, ranges: Array, durations: Array) -> Array:
    """Whether each step is far slower than those of the later half, or is an early one with kernels of its own.

    Where lengths vary, libraries pick other kernels from step to step, but make about as many launches.
    """
    later = len(ranges) // 2
    kernels, (firsts, stops) = launched.launches.kernel, launched.bounds(ranges)
    is_usual = np.zeros(kernels.max() + 1, bool)
    is_usual[kernels[launched.by_order[firsts[later] :]]] = True
    counts = stops - firsts
    sets_up = (launched.sums(~is_usual[kernels], ranges) > 0) & (
        counts > np.quantile(counts[later:], 0.9, method="higher")
    )
    sets_up[max(EARLY_STEPS, len(ranges) // 10) :] = False
    low, median, high, top = np.quantile(durations[later:], (0.25, 0.5, 0.75, 0.9), method="lower")
    stands_out: Array = sets_up | (durations > max(FAR_SLOWER * median, median + FAR_OUT * (high - low), top))
    return stands_out


def _compiling(prepares: Array, least: int) -> int:
    """Counts the leading steps that compile or tune. A program that does so to its very end has no such warm-up."""
    count = least
    for position in np.flatnonzero(prepares).tolist():
        if position > count + LONGEST_LULL:
            break
        count = max(count, position + 1)
    return least if len(prepares) - count <= min(LONGEST_LULL, len(prepares) // 8) else count


def _settling(launched: Launched, ranges: Array, durations: Array, least: int) -> int:
    """Counts the leading steps that stand out. More than a few are slow for a lasting reason, such as new lengths."""
    stands_out, count = _stands_out(launched, ranges, durations), least
    few = max(EARLY_STEPS, len(ranges) // 10)
    if (stop := least + 2 * few) < len(ranges) and stands_out[least:stop].sum() > few:
        return _settling(launched, ranges[:stop], durations[:stop], least)
    while count < len(ranges) // 2 and stands_out[count]:
        count += 1
    return count


def _kernels(trace: Trace, launched: Launched, ranges: Array) -> tuple[StepKernel, ...]:
    firsts, stops = launched.bounds(ranges)
    own = launched.launches
    held = launched.by_order[spread(firsts, stops - firsts)[1]]
    held = held[~own.tuning[held]]
    calls, times = np.bincount(own.kernel[held]), np.bincount(own.kernel[held], own.duration[held])
    return tuple(
        StepKernel(
            row_key(each),
            trace.kernels[each].name,
            trace.kernels[each].kind,
            float(calls[each] / len(ranges)),
            float(times[each] / len(ranges)),
        )
        for each in np.argsort(-times, kind="stable").tolist()
        if calls[each]
    )
