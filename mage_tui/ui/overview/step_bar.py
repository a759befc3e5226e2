"""The lines under the header: one bar of the mean step, its throughput, and any warning about memory."""

from itertools import starmap

from mage_tui import text
from mage_tui.snapshot import Analysis, Query, Steps, memory_words
from mage_tui.snapshot.step import IDLE_CAUSES
from mage_tui.snapshot.step_words import StepPart, has_phases, idle_by_cause, step_parts, throughput
from mage_tui.ui.draw.charts import apportion, box
from mage_tui.ui.draw.spans import COMMUNICATION_MARK, PHASE_STYLES, Line, Span, blank, elide, joined, spread, width_of
from mage_tui.ui.overview.memory_pane import memory_warning
from mage_tui.ui.session.background_read import Answer
from mage_tui.ui.widgets.canvas import Canvas, key_hints

_IDLE = "░"
_SYMBOLS = {"other": "+", "communication": COMMUNICATION_MARK, "unknown": "?", "idle": _IDLE}
"""They stand for parts whose names have no room. The other parts have their initials."""
_STYLES = PHASE_STYLES | {"GPU busy": "graph_low", "communication": "transfer", "unknown": "muted", "idle": "warning"}
_WIDTH_FOR_TWO_LINES = 180
_LEAST_SCREEN_HEIGHT = 20
"""A lower screen has only the bar."""


def _with_share(part: StepPart) -> str:
    return f"{part.name} {part.share_text}"


def _in_full(part: StepPart) -> str:
    return f"{_with_share(part)} ({part.time_text})"


def _symbol(part: StepPart) -> Span:
    style = _STYLES[part.name]
    return _SYMBOLS.get(part.name, part.name[0].upper()), style if part.name == "idle" else f"{style} reverse"


def _main_cause(analysis: Analysis) -> str:
    causes = [each.cause for each, share in idle_by_cause(analysis.idle) if share > 0.5 and each.cause != "unknown"]
    return f", mostly {IDLE_CAUSES[causes[0]]}" if causes else ""


def _bar(parts: list[StepPart], main_cause: str, width: int) -> tuple[Line, list[StepPart]]:
    """Returns the bar, and the parts that are too narrow to have their share written in it."""
    line: Line = []
    unlabelled = []
    for part, cells in zip(parts, apportion([part.time_ns for part in parts], width, least=1), strict=True):
        share, style = _with_share(part), _STYLES[part.name]
        room, remark = (cells - 4, main_cause) if part.name == "idle" else (cells - 1, "")
        labels = _in_full(part) + remark, share + remark, share, part.name
        label = next((each for each in labels if len(each) <= room), "")
        if not label.startswith(share):
            unlabelled.append(part)
        if part.name == "idle":
            line.append(((f" {label} " if label else "").center(cells, _IDLE), style))
        elif cells == 1:
            line.append(_symbol(part))
        else:
            # The space parts it from a symbol before it, where there are no colours to do that.
            line += box(" " * (len(label) < room) + label if label else _symbol(part)[0], cells, style)
    return line, unlabelled


def _legend(parts: list[StepPart], width: int) -> Line:
    forms = (_in_full, 2), (_with_share, 2), (_with_share, 1)
    lines = [joined(([_symbol(part), (f" {say(part)}", "muted")] for part in parts), blank(gap)) for say, gap in forms]
    return next((line for line in lines if width_of(line) <= width), elide(lines[-1], width))


def _figure(title: str, figure: str) -> Line:
    if title.endswith("/s"):
        return [(figure, "bold"), (f" {title}", "muted")]
    return [(figure, "bold")] if figure.endswith("/s") else [(f"{title} ", "muted"), (figure, "bold")]


def _figures(analysis: Analysis, steps: Steps, width: int) -> Line:
    figures = [("step", text.duration(steps.mean_ns)), *throughput(steps)]
    if (memory := analysis.memory) is None:
        return joined(starmap(_figure, figures), blank(2))
    peak = text.capacity(memory.peak_allocated_bytes)
    forms = ("peak memory", memory_words.peak_text(memory)), ("peak memory", peak), ("peak", peak)
    lines = [joined(starmap(_figure, [*figures, form]), blank(2)) for form in forms]
    return next((line for line in lines if width_of(line) <= width), lines[-1])


def _step_lines(analysis: Analysis, steps: Steps, width: int) -> list[Line]:
    figures = _figures(analysis, steps, width)
    if not (parts := step_parts(steps)):
        return [figures]
    bar, unlabelled = _bar(parts, _main_cause(analysis), width)
    if width < _WIDTH_FOR_TWO_LINES and (has_phases(steps) or throughput(steps)):
        # Where the bar names every part, the legend has them all, so that the height holds still.
        return [bar, _legend(unlabelled or parts, width), figures]
    return [bar, spread(figures, _legend(unlabelled, width - width_of(figures) - 2), width)]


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
