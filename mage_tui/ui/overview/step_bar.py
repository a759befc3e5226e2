"""The lines under the header: one bar of the mean step, its throughput, and any warning about memory."""

from collections import Counter
from typing import NamedTuple

from mage_tui import text
from mage_tui.snapshot import Analysis, Query, Steps
from mage_tui.snapshot.estimate_marks import ROUGH, Mark, with_mark
from mage_tui.snapshot.step import IDLE_CAUSES, IdleCause
from mage_tui.ui.draw.charts import apportion, box
from mage_tui.ui.draw.spans import COMMUNICATION_MARK, PHASE_STYLES, Line, blank, elide, joined, spread, width_of
from mage_tui.ui.overview.memory_pane import memory_warning
from mage_tui.ui.session.background_read import Answer
from mage_tui.ui.widgets.canvas import Canvas, key_hints

_IDLE = "░"
_LEAST_SHARE = 0.002
_WIDTH_FOR_TWO_LINES = 180
_LEAST_SCREEN_HEIGHT = 20
"""A lower screen has only the bar."""


class Part(NamedTuple):
    name: str
    symbol: str
    """Stands for it where its name has no room."""
    style: str
    time_ns: float
    mark: Mark = ""
    remark: str = ""


def _main_cause(analysis: Analysis) -> str:
    totals = Counter[IdleCause]()
    for each in analysis.idle:
        totals[each.cause] += each.total_ns
    causes = [cause for cause, ns in totals.items() if 2 * ns > totals.total() and cause != "unknown"]
    return f", mostly {IDLE_CAUSES[causes[0]]}" if causes else ""


def step_parts(steps: Steps, idle_remark: str = "") -> list[Part]:
    """Returns the parts of the mean step, in order. There are none where it is not known how the step divides."""
    summary, idle_ns = steps.summary, steps.idle_ns
    if any(phase.name != "other" and phase.gpu_ns for phase in summary.phases):
        mark: Mark = ROUGH if summary.is_estimate else ""
        parts = [
            Part(name, "+" if name == "other" else name[0].upper(), PHASE_STYLES[name], phase.gpu_ns, mark)
            for phase in summary.phases
            for name in [phase.name]
        ]
    elif idle_ns is not None:
        parts = [Part("GPU busy", "G", "graph_low", steps.mean_ns - idle_ns - summary.communication_ns)]
    else:
        return []
    parts.append(Part("communication", COMMUNICATION_MARK, "transfer", summary.communication_ns))
    if idle_ns is None:
        parts.append(Part("unknown", "?", "border", steps.mean_ns - sum(part.time_ns for part in parts)))
    else:
        parts.append(Part("idle", _IDLE, "warning", idle_ns, remark=idle_remark))
    return [part for part in parts if part.time_ns > _LEAST_SHARE * steps.mean_ns]


def _with_share(part: Part, whole_ns: float) -> str:
    return f"{part.name} {with_mark(text.percent(part.time_ns / whole_ns, 0), part.mark)}"


def _in_full(part: Part, whole_ns: float) -> str:
    return f"{_with_share(part, whole_ns)} ({with_mark(text.duration(part.time_ns), part.mark)})"


def _bar(parts: list[Part], whole_ns: float, width: int) -> tuple[Line, list[Part]]:
    """Returns the bar, and the parts that are too narrow to have their share written in it."""
    line: Line = []
    unlabelled = []
    for part, cells in zip(parts, apportion([part.time_ns for part in parts], width, least=1), strict=True):
        share = _with_share(part, whole_ns)
        room = cells - (4 if part.symbol == _IDLE else 1)
        labels = _in_full(part, whole_ns) + part.remark, share + part.remark, share, part.name
        label = next((each for each in labels if len(each) <= room), "")
        if not label.startswith(share):
            unlabelled.append(part)
        if part.symbol == _IDLE:
            line.append(((f" {label} " if label else "").center(cells, _IDLE), part.style))
        else:
            # The space parts it from a symbol before it, where there are no colours to do that.
            label = " " * (0 < len(label) < room) + label
            line += box(label or part.symbol, cells, part.style) if cells > 1 else [_chip(part)]
    return line, unlabelled


def _chip(part: Part) -> tuple[str, str]:
    return part.symbol, part.style if part.symbol == _IDLE else f"{part.style} reverse"


def _legend(parts: list[Part], whole_ns: float, width: int) -> Line:
    forms = ((_in_full, 2), (_with_share, 2), (_with_share, 1))
    lines = [
        joined(([_chip(part), (f" {words(part, whole_ns)}", "muted")] for part in parts), blank(gap))
        for words, gap in forms
    ]
    return next((line for line in lines if width_of(line) <= width), elide(lines[-1], width))


def _figures(analysis: Analysis, steps: Steps, width: int) -> Line:
    summary, memory = steps.summary, analysis.memory
    mark: Mark = ROUGH if summary.is_estimate else ""
    figures: list[Line] = [[("step ", "muted"), (text.duration(steps.mean_ns), "bold")]]
    if summary.flops_per_s:
        figures.append([(with_mark(text.flop_rate(summary.flops_per_s), mark), "bold")])
    if summary.mfu:
        figures.append([("MFU ", "muted"), (with_mark(text.percent(summary.mfu, 0), mark), "bold")])
    if summary.items_per_s is not None:
        rate = f"{summary.items_per_s:,.0f}" if summary.items_per_s >= 100 else f"{summary.items_per_s:.3g}"
        figures.append([(rate, "bold"), (f" {summary.item}/s", "muted")])
    line = joined(figures, blank(2))
    if memory is None:
        return line
    peak = text.capacity(memory.peak_allocated_bytes), "bold"
    capacity: Line = [(f" of {text.capacity(memory.capacity_bytes)}", "muted")] if memory.capacity_bytes else []
    named: Line = [*line, ("  peak memory ", "muted"), peak]
    return next(
        (each for each in (named + capacity, named) if width_of(each) <= width), [*line, ("  peak ", "muted"), peak]
    )


def _step_lines(analysis: Analysis, steps: Steps, width: int) -> list[Line]:
    figures = _figures(analysis, steps, width)
    if not (parts := step_parts(steps, _main_cause(analysis))):
        return [figures]
    bar, unlabelled = _bar(parts, steps.mean_ns, width)
    if width < _WIDTH_FOR_TWO_LINES and len(parts) > 2:
        # Where the bar names every part, the legend has them all, so that the height holds still.
        return [bar, _legend(unlabelled or parts, steps.mean_ns, width), figures]
    legend = _legend(unlabelled, steps.mean_ns, width - width_of(figures) - 4)
    return [bar, spread(figures, legend, width)]


class StepBar(Canvas):
    """It has no height until there are steps or a warning."""

    def __init__(self, memory_key: str) -> None:
        super().__init__()
        self.height = 0
        self.display = False
        self._memory_key = memory_key
        self._answer: Answer[Query, Analysis] | None = None

    def update(self, answer: Answer[Query, Analysis] | None) -> None:
        if answer is not self._answer:
            self._answer = answer
            self.on_resize()

    def on_resize(self) -> None:
        # While an answer is awaited it keeps its room, so that the panes do not jump.
        if self._answer and (height := len(self.draw(self.app.size.width, 0))) != self.height:
            self.styles.height = self.height = height
            self.display = height > 0
        self.redraw()

    def draw(self, width: int, height: int) -> list[Line]:
        if self._answer is None or (analysis := self._answer.result) is None:
            return []
        width -= 2
        lines = _step_lines(analysis, analysis.steps, width) if analysis.steps else []
        if self.app.size.height < _LEAST_SCREEN_HEIGHT:
            lines = lines[:1]
        if analysis.memory and (warning := memory_warning(analysis.memory)):
            lines.append(spread(warning, [blank(2), *key_hints((self._memory_key, "memory"))], width))
        return [[blank(1), *elide(line, width)] for line in lines]
