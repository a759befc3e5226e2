"""The parts and the throughput of a step, and why the GPU waits, in the words that all views share."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from mage_tui import text
from mage_tui.snapshot import Steps
from mage_tui.snapshot.estimate_marks import ROUGH, Mark, with_mark
from mage_tui.snapshot.step import IDLE_CAUSES, IdleCause, IdleTime

LEAST_SHARE = 0.002
"""Of a step. A smaller part is not worth a place."""
QUEUED = (
    "Launch-bound time without a line is mostly the pause between kernels that were queued in time. "
    "Fewer kernels shorten it, and a faster host does not."
)


class StepPart(NamedTuple):
    name: str
    """A phase, "communication", "idle", "GPU busy" where no phase is known, or "unknown"."""
    time_ns: float
    share: float
    mark: Mark = ""

    @property
    def share_text(self) -> str:
        return with_mark(text.percent(self.share, 0), self.mark)

    @property
    def time_text(self) -> str:
        return with_mark(text.duration(self.time_ns), self.mark)


def summary_mark(steps: Steps) -> Mark:
    return ROUGH if steps.summary.is_estimate else ""


def has_phases(steps: Steps) -> bool:
    return any(phase.name != "other" and phase.gpu_ns for phase in steps.summary.phases)


def step_parts(steps: Steps) -> list[StepPart]:
    """Returns the parts of the mean step, in order. There are none where it is not known how the step divides."""
    summary, idle_ns = steps.summary, steps.idle_ns
    parts: list[tuple[str, float, Mark]]
    if has_phases(steps):
        parts = [(phase.name, phase.gpu_ns, summary_mark(steps)) for phase in summary.phases]
    elif idle_ns is not None:
        parts = [("GPU busy", steps.mean_ns - idle_ns - summary.communication_ns, "")]
    else:
        return []
    parts.append(("communication", summary.communication_ns, ""))
    rest_ns = steps.mean_ns - sum(time_ns for _, time_ns, _ in parts)
    parts.append(("unknown", rest_ns, "") if idle_ns is None else ("idle", idle_ns, ""))
    least_ns = LEAST_SHARE * steps.mean_ns
    return [StepPart(name, ns, ns / steps.mean_ns, mark) for name, ns, mark in parts if ns > least_ns > 0]


def throughput(steps: Steps) -> list[tuple[str, str]]:
    """Returns the title and the figure of each rate that is known, such as ("MFU", "~42%")."""
    summary, mark, rates = steps.summary, summary_mark(steps), []
    if summary.flops_per_s:
        rates.append(("matmul", with_mark(text.flop_rate(summary.flops_per_s), mark)))
    if summary.mfu:
        rates.append(("MFU", with_mark(text.percent(summary.mfu, 0), mark)))
    if (items := summary.items_per_s) is not None:
        rates.append((f"{summary.item}/s", f"{items:,.0f}" if items >= 100 else f"{items:.3g}"))
    return rates


def idle_by_cause(idle: Sequence[IdleTime]) -> list[tuple[IdleTime, float]]:
    """Returns each cause's longest line, with the share of all idle time that the cause has. Largest first."""
    totals, longest = Counter[IdleCause](), dict[IdleCause, IdleTime]()
    for each in sorted(idle, key=lambda each: -each.total_ns):
        totals[each.cause] += each.total_ns
        longest.setdefault(each.cause, each)
    return [(longest[cause], total_ns / totals.total()) for cause, total_ns in totals.most_common() if total_ns]


def idle_text(idle: Sequence[IdleTime], most: int = 3) -> str:
    """Such as "synchronisation 71% (train.py:41), launch-bound 20%"."""
    return ", ".join(
        f"{IDLE_CAUSES[each.cause]} {text.percent(share, 0)}" + (f" ({each.line})" if each.line else "")
        for each, share in idle_by_cause(idle)[:most]
        if share >= 0.05
    )
