"""What every form of report says of the step, of idle time and of memory."""

from collections.abc import Sequence
from typing import NamedTuple

from mage_tui import text
from mage_tui.snapshot import Analysis, Finding, Steps, memory_words, phrases, sampling_words, step_words
from mage_tui.snapshot.memory import Memory
from mage_tui.snapshot.step import IDLE_CAUSES

MOST_LINES = 8
LEAST_IDLE_SHARE = 0.05
"""Of the time analysed. A short report does not explain less."""


class Listed(NamedTuple):
    """A small table of plain text."""

    titles: Sequence[str]
    rows: Sequence[Sequence[str]]
    word_columns: int
    """So many columns come first and hold words. The rest hold figures."""


def step_facts(steps: Steps) -> list[str]:
    warm_up = f", after {text.count(steps.warm_up)} of warm-up" if steps.warm_up else ""
    times = [f"median {text.duration(steps.median_ns)}", f"mean {text.duration(steps.mean_ns)}"]
    if (share := phrases.idle_share(steps)) is not None:
        times.append(f"idle {text.duration(steps.idle_ns)} per step ({text.percent(share)})")
    recorded = [] if steps.recorded is None else [f"{text.count(steps.recorded)} recorded"]
    return [f"{sampling_words.step_count(steps)} counted{warm_up}", *recorded, *times]


def part_facts(steps: Steps) -> list[str]:
    return [f"{part.name} {part.share_text}" for part in step_words.step_parts(steps)]


def rate_facts(steps: Steps) -> list[str]:
    return [
        f"{figure} {title}" if title.endswith("/s") else f"{title} {figure}"
        for title, figure in step_words.throughput(steps)
    ]


def phases_listed(steps: Steps) -> Listed | None:
    """Lists each phase's GPU time per step, and the idle time while the host was in it."""
    if not step_words.has_phases(steps):
        return None
    least_ns, mark = step_words.LEAST_SHARE * steps.mean_ns, step_words.summary_mark(steps)
    rows = [
        (part.name, part.time_text, part.share_text, text.duration(phase.idle_ns))
        for phase in steps.summary.phases
        if max(phase.gpu_ns, phase.idle_ns or 0) > least_ns > 0
        for part in [step_words.StepPart(phase.name, phase.gpu_ns, phase.gpu_ns / steps.mean_ns, mark)]
    ]
    names = {phase.name for phase in steps.summary.phases}
    rest = [
        (each.name, each.time_text, each.share_text, "")
        for each in step_words.step_parts(steps)
        if each.name not in names
    ]
    return Listed(("Phase", "Time/step", "% of step", "Idle in it"), [*rows, *rest], 1)


def idle_listed(analysis: Analysis) -> Listed | None:
    if not (whole_ns := sum(each.total_ns for each in analysis.idle)):
        return None
    shown, hidden = analysis.idle[:MOST_LINES], analysis.idle[MOST_LINES:]
    lines = [
        (IDLE_CAUSES[each.cause], each.line or text.UNKNOWN, each.op or text.UNKNOWN, text.count(each.count))
        for each in shown
    ]
    times = [each.total_ns for each in shown]
    if hidden:
        lines.append((f"{text.count(len(hidden))} more", "", "", ""))
        times.append(sum(each.total_ns for each in hidden))
    rows = [(*line, text.duration(ns), text.percent(ns / whole_ns, 0)) for line, ns in zip(lines, times, strict=True)]
    return Listed(("Cause", "Line", "Op", "Count", "Time", "% of idle"), rows, 3)


def idle_title(analysis: Analysis) -> str:
    idle_ns = sum(each.total_ns for each in analysis.idle)
    return f"Idle for {text.duration(idle_ns)} of the {text.duration(analysis.span_ns)} analysed"


def is_often_idle(analysis: Analysis) -> bool:
    return sum(each.total_ns for each in analysis.idle) > LEAST_IDLE_SHARE * analysis.span_ns > 0


def memory_sentences(memory: Memory) -> list[str]:
    return [memory_words.peak_sentence(memory), *memory_words.warnings(memory)]


def holders_listed(memory: Memory) -> Listed | None:
    if not (memory.holders and memory.holders_reason):
        return None
    rows = [
        (memory_words.holder_text(each).replace("`", "'"), text.capacity(each.bytes), text.count(each.blocks))
        for each in memory.holders[:MOST_LINES]
    ]
    return Listed((memory_words.HOLDERS_TITLES[memory.holders_reason], "Size", "Blocks"), rows, 1)


def saving_text(finding: Finding, span_ns: int) -> str:
    if finding.at_stake_ns is None:
        return "potential saving unknown"
    share = f" ({text.percent(finding.at_stake_ns / span_ns, 0)})" if span_ns else ""
    return f"saves up to {text.duration(finding.at_stake_ns)}{share}"
