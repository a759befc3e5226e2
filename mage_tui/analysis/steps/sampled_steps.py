"""The steps of a sampled run: those that its windows hold whole, and what the edges add of the rest."""

from dataclasses import replace

import numpy as np

from mage_tui.agent.windows import WARM_UP_STEPS
from mage_tui.analysis.launches.arrays import Array
from mage_tui.analysis.launches.intervals import covered
from mage_tui.analysis.sampling.estimates import Weighed
from mage_tui.analysis.sampling.overhead import Paces
from mage_tui.analysis.sampling.window_sums import window_sums
from mage_tui.analysis.sampling.windows import FAR_NS, Windows, shares_between
from mage_tui.analysis.steps.step_marks import Launched, Marks
from mage_tui.analysis.trace.window import Trace
from mage_tui.snapshot import Steps

MOST_IN_A_PAUSE = 0.05
"""Of a step. An edge is made next to the mark between two steps, and not at the very same moment."""


def in_windows(windows: Windows, launched: Launched, ranges: Array, marks: Marks) -> Array:
    """Leaves out the steps that a pause cuts."""
    pauses = windows.pauses if marks.has_gpu_times else windows.host_pauses
    is_inside = covered(np.maximum(ranges["begin"], -FAR_NS), ranges["end"], pauses) == 0
    if marks.has_gpu_times or not len(ranges):
        inside: Array = ranges[is_inside]
        return inside
    (firsts, stops), ranges = launched.bounds(ranges), ranges.copy()
    if marks.has_lead_in:
        # The mark before a window's first step is outside the window, whose edge stands in for it.
        bounds = np.searchsorted(windows.start_ns, launched.launches.start[launched.by_order[firsts]], "right") - 1
        opens = ~is_inside & windows.at_step[bounds]
        ranges["begin"][opens] = np.maximum(ranges["begin"], windows.host_ns[bounds])[opens]
    begins, ends, counts = np.maximum(ranges["begin"], -FAR_NS), ranges["end"], stops - firsts
    is_at_edge = covered(begins, ends, pauses) <= MOST_IN_A_PAUSE * (ends - begins)
    if is_inside.any():
        is_at_edge &= counts >= np.quantile(counts[is_inside], 0.1)
    whole: Array = ranges[is_inside | is_at_edge]
    return whole


def of_whole_run(trace: Trace, pid: int, steps: Steps, each: int | None) -> Steps:
    """Gives the windows' steps the count and the pace of all the time that was asked for.

    A step is `each` of the optimizer steps or replays that the edges count, if it is made of those.
    """
    windows = trace.windows[pid]
    shares = windows.shares_within(*trace.sampled_span_ns)
    if windows.is_recording[shares > 0].all():
        return steps
    if not each or trace.in_ranges or (pace_ns := _mean_pace_ns(windows, *trace.sampled_span_ns)) is None:
        return replace(steps, count=_scaled_count(trace, pid, steps), recorded=steps.count, is_count_estimate=True)

    warm_up = max(steps.warm_up, WARM_UP_STEPS if shares[0] == 1 and windows.begins_unseen else 0)
    busy_ns = 0 if steps.idle_ns is None else steps.mean_ns - steps.idle_ns
    mean_ns = max(each * pace_ns, busy_ns)
    paces = Paces.of(windows, *trace.sampled_span_ns)
    speed_up = paces.median_ns() / paces.median_ns(paces.is_recording) if paces.is_recording.any() else 1
    idle_ns = None if steps.idle_ns is None else mean_ns - busy_ns
    summary, faster, idler = steps.summary, steps.mean_ns / mean_ns, (idle_ns or 0) / (steps.idle_ns or 1)
    return replace(
        steps,
        count=max(round(np.diff(windows.steps) @ shares / each) - warm_up, steps.count),
        recorded=steps.count,
        warm_up=warm_up,
        median_ns=max(steps.median_ns * speed_up, min(busy_ns, steps.median_ns)),
        mean_ns=mean_ns,
        idle_ns=idle_ns,
        summary=replace(
            summary,
            phases=tuple(replace(each, idle_ns=each.idle_ns and each.idle_ns * idler) for each in summary.phases),
            flops_per_s=summary.flops_per_s and summary.flops_per_s * faster,
            mfu=summary.mfu and summary.mfu * faster,
            items_per_s=summary.items_per_s and summary.items_per_s * faster,
        ),
    )


def _mean_pace_ns(windows: Windows, start_ns: int, end_ns: int) -> float | None:
    """Returns the host's time for one of the edges' steps, with all that comes between them."""
    moments, host_ns, counts, _, at_step = windows.readings
    rises = np.diff(counts) > 0
    # Any other reading may lie in the warm-up, or long after the last step.
    is_amid_steps = np.append(False, rises) & np.append(rises, False) & (counts > WARM_UP_STEPS)
    if not len(bounds := np.flatnonzero(is_amid_steps | at_step)):
        return None
    timed = slice(bounds[0], bounds[-1] + 1)
    shares = shares_between(moments[timed], start_ns, end_ns)
    count = np.diff(counts[timed]) @ shares
    return float(np.diff(host_ns[timed]) @ shares / count) if count else None


def _scaled_count(trace: Trace, pid: int, steps: Steps) -> int:
    """Estimates how many steps the launches make, from the window of the first step to that of the last."""
    own = {pid: trace.windows[pid]}
    start_ns, end_ns = trace.sampled_span_ns
    sums = window_sums(trace.launches, own)
    weighed = Weighed(
        own, sums, (max(start_ns, int(trace.spans[0][0])), end_ns), has_graphs=False, in_ranges=trace.in_ranges
    )
    first, last = np.searchsorted(own[pid].start_ns, (steps.window_ns[0], steps.window_ns[1] - 1), "right")
    calls = weighed.scaled("calls")[(sums["stretch"] >= first) & (sums["stretch"] <= last)].sum()
    return max(round(calls / sum(each.calls for each in steps.kernels)), steps.count)
