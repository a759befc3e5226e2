"""Sampling and overhead, in the words that all views share."""

from collections.abc import Iterator

from mage_tui import text
from mage_tui.snapshot import Snapshot, Steps
from mage_tui.snapshot.estimate_marks import AT_LEAST, ROUGH, Mark, as_sampled, with_mark
from mage_tui.snapshot.sampling import Intervals95, Overhead, Sampling

HIGH_OVERHEAD = 0.05
BUDGET_FACTOR, BUDGET_SLACK = 1.5, 0.01
"""Overhead within so many times the budget, and so much more, counts as near it."""
LOWER_BOUND = (
    "The overhead compares steps in windows with steps in pauses. That is a lower bound, since some cost stays "
    "after CUPTI is disabled."
)
IN_WINDOWS_ONLY = "The overhead is estimated for the windows alone. Some cost stays after CUPTI is disabled."


def overhead_mark(overhead: Overhead) -> Mark:
    return "" if overhead.basis == "measured" else AT_LEAST if overhead.basis == "lower_bound" else ROUGH


def overhead_text(overhead: Overhead) -> str:
    figure = text.percent(overhead.share)
    return with_mark("0.0%" if overhead.basis == "lower_bound" and "<" in figure else figure, overhead_mark(overhead))


def recorded_text(sampling: Sampling) -> str:
    return f"{text.percent(sampling.share, 0)} of the time in {text.plural(sampling.windows, 'window')}"


def heading_facts(snapshot: Snapshot) -> list[str]:
    """Such as ["sampled 7%", "overhead 1.8%"]."""
    sampled = [f"sampled {text.percent(snapshot.sampling.share, 0)}"] if snapshot.sampling else []
    return sampled + ([f"overhead {overhead_text(snapshot.overhead)}"] if snapshot.overhead else [])


def interval_text(intervals: Intervals95) -> str | None:
    if intervals.calls is None or intervals.total_ns is None:
        return None
    calls = " to ".join(dict.fromkeys(text.count(round(each)) for each in intervals.calls))
    return f"{calls} calls, {' to '.join(dict.fromkeys(map(text.duration, intervals.total_ns)))}"


def step_count(steps: Steps) -> str:
    return as_sampled(text.count(steps.count), steps.is_count_estimate)


def missed_budget(snapshot: Snapshot) -> float | None:
    """Returns the budget of a sampled run whose overhead is far above it."""
    made, overhead = snapshot.session.provenance, snapshot.overhead
    if not (snapshot.sampling and overhead and made and made.budget):
        return None
    return made.budget if overhead.share > BUDGET_FACTOR * made.budget + BUDGET_SLACK else None


def is_worth_sampling(snapshot: Snapshot) -> bool:
    return snapshot.sampling is None and snapshot.overhead is not None and snapshot.overhead.share > HIGH_OVERHEAD


def why_nothing(snapshot: Snapshot) -> str:
    """Of a sampled run without rows."""
    if snapshot.session.calls:
        return "No kernels were recorded in this part of the run. It is sampled, so some may have run in a pause."
    if snapshot.session.status == "running":
        return "No kernels yet. The run is sampled, so they show with its next window."
    return "No kernels ran in a window of this sampled run. For a short program, leave out --sample."


def sampling_notes(snapshot: Snapshot) -> Iterator[str]:
    """What the reader of a sampled run must know."""
    if (sampling := snapshot.sampling) is None or not sampling.windows:
        return
    by = f", by {' and '.join(sampling.measures)}" if sampling.measures else ""
    interval = interval_text(sampling.intervals)
    sure = f"95% interval of all rows: {interval}." if interval else "How far off they may be is unknown."
    yield f"Sampled: {recorded_text(sampling)}. Calls and totals are scaled up{by}. {sure}"
    if sampling.unseen_until_ns is not None:
        start = f"Nothing before {text.duration(sampling.unseen_until_ns)} was recorded"
        steps = f"Steps in that time ({text.count(sampling.unseen_steps)}) count as later ones do, without any warm-up"
        yield f"{start}. {steps}." if sampling.unseen_steps else f"{start}, or is in the totals."
    if sampling.unseen_from_ns is not None and snapshot.session.status != "running":
        yield f"Nothing after {text.duration(sampling.unseen_from_ns)} was recorded, or is in the totals."
    if (overhead := snapshot.overhead) and overhead.basis != "measured":
        yield LOWER_BOUND if overhead.basis == "lower_bound" else IN_WINDOWS_ONLY
    if budget := missed_budget(snapshot):
        yield (
            f"The overhead is above the budget of {100 * budget:g}%. A window holds at least a "
            "whole step, and some cost stays in the pauses."
        )
