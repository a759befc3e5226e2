"""Metrics that the screen, the reports and MCP put in the same words."""

from mage_tui import text
from mage_tui.records import Overlap, SessionInfo, clocks
from mage_tui.snapshot import Snapshot, Steps
from mage_tui.snapshot.estimate_marks import AT_LEAST, ROUGH, Mark, with_mark


def busy_share(snapshot: Snapshot) -> float | None:
    """The one to show: without the start-up, where there was one."""
    return snapshot.steady.busy_share if snapshot.steady else snapshot.busy_share


def busy_mark(snapshot: Snapshot) -> Mark:
    return ROUGH if snapshot.sampling else AT_LEAST if snapshot.gaps else ""


def busy_text(snapshot: Snapshot, decimals: int = 1) -> str:
    figure, mark = text.percent(busy_share(snapshot), decimals), busy_mark(snapshot)
    return figure if mark == AT_LEAST and figure.startswith("100") else with_mark(figure, mark)


def busy_scope(snapshot: Snapshot) -> str:
    """What follows `busy_text`, where there is room."""
    after = f" after {text.duration(snapshot.steady.start_ns)}" if snapshot.steady else ""
    return after + text.mean_of(len(snapshot.gpus))


def raw_span(overlap: Overlap) -> str:
    span, counted = (text.duration(total_ns / overlap.calls) for total_ns in (overlap.span_ns, overlap.counted_ns))
    calls = "1 call" if overlap.calls == 1 else f"{text.count(overlap.calls)} calls"
    return f"{span}, counted as {counted}: the mean of the run's {calls} that overlapped other kernels on the stream"


def idle_share(steps: Steps) -> float | None:
    return steps.idle_ns / steps.mean_ns if steps.idle_ns is not None and steps.mean_ns else None


def share_of_step(time_ns: float, steps: Steps) -> float | None:
    return time_ns / steps.mean_ns if steps.mean_ns else None


def calls_per_step(mean: float) -> str:
    return f"{mean:,.0f}" if mean >= 100 else f"{mean:.3g}"


def gpu_time_ns(session: SessionInfo) -> int | None:
    """Returns the session's total time, unless that is a CPU's, under Triton's interpreter."""
    return session.total_ns if session.clock and clocks.traits(session.clock).on_gpu else None
