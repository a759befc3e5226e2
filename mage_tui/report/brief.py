"""The few lines under a table that sum a run up: its step, why the GPU waits, its memory, and what to fix first."""

from mage_tui import text
from mage_tui.report import step_facts
from mage_tui.report.text_table import fill, wrap
from mage_tui.snapshot import Analysis, memory_words, step_words

_LABEL_WIDTH = 8


def render_brief(analysis: Analysis, *, width: int = 120) -> str:
    """It is empty where there is nothing to say."""
    room, parts = max(width - _LABEL_WIDTH, 1), dict[str, list[str]]()
    if steps := analysis.steps:
        timed = steps.recorded if steps.is_count_estimate else steps.count
        whole = f"{text.duration(steps.mean_ns)}, the mean of {text.count(timed)}"
        parts["Step"] = fill([whole, *step_facts.rate_facts(steps)], " · ", room)
        parts["Step"] += fill(step_facts.part_facts(steps), " · ", room)
    if step_facts.is_often_idle(analysis):
        parts["Idle"] = wrap(step_words.idle_text(analysis.idle), room)
    if memory := analysis.memory:
        peak = f"peak {memory_words.peak_text(memory)}, {text.capacity(memory.peak_reserved_bytes)} reserved"
        parts["Memory"] = [line for each in (peak, *memory_words.warnings(memory)) for line in wrap(each, room)]
    for finding in analysis.findings[:1]:
        saving = None if finding.at_stake_ns is None else step_facts.saving_text(finding, analysis.span_ns)
        saving = saving and saving + " in the windows" * analysis.is_sampled
        facts = filter(None, (finding.title, finding.line or finding.kernel, saving))
        parts["Finding"] = wrap(" · ".join(facts) + ". `report --analyze` has the fix.", room)
    return "\n".join(
        (label if number == 0 else "").ljust(_LABEL_WIDTH) + line
        for label, lines in parts.items()
        for number, line in enumerate(lines)
    )
