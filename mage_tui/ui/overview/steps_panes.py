"""A step of training or inference, and the ranks that communicate."""

from mage_tui import text
from mage_tui.snapshot import Analysis, Rank, StepKernel, Steps, phrases
from mage_tui.ui.draw.charts import bar, histogram
from mage_tui.ui.draw.kernel_kinds import COMMUNICATION_MARK, KIND_STYLES
from mage_tui.ui.draw.spans import Line, blank, centered_message, clip, elide, fit, joined, paragraph, shorten, wrap
from mage_tui.ui.draw.table_layout import Column
from mage_tui.ui.overview.analysis_table import AnalysisTable
from mage_tui.ui.widgets.canvas import facts, key_hints
from mage_tui.ui.widgets.key_names import key_for

_SCALE_WIDTH = 8


def _name(kernel: StepKernel, width: int) -> Line:
    mark: Line = [(f" {COMMUNICATION_MARK}", "transfer bold")] if kernel.kind == "communication" else []
    return [(shorten(text.printable(kernel.name), width - 2 * len(mark)), KIND_STYLES[kernel.kind]), *mark]


def _calls(kernel: StepKernel, _: int) -> Line:
    return [("<0.01" if 0 < kernel.calls < 0.005 else f"{kernel.calls:,.2f}".removesuffix(".00"), "")]


def _portion(share: float | None, width: int) -> Line:
    return fit([(f"{text.percent(share):>6} ", ""), *([] if share is None else bar(share, width - 7))], width)


def _trend(steps: Steps, width: int, height: int) -> list[Line]:
    """A bar for each step, from zero. Where steps must share a bar it is the longest's, so that no stall is hidden."""
    durations, room = steps.durations_ns, width - _SCALE_WIDTH
    count = min(room, len(durations))
    tallest = [max(durations[at * len(durations) // count : (at + 1) * len(durations) // count]) for at in range(count)]
    cells = min(4, room // count)
    rows = histogram([part for ns in tallest for part in ([ns] * (cells - 1) + [0] if cells > 1 else [ns])], height, 1)
    scale = {height - 1: "0", 0: text.duration(max(durations))}
    return [[(f"{scale.get(y, ''):>{_SCALE_WIDTH - 1}} ", "muted"), *row] for y, row in enumerate(rows)]


class StepsPane(AnalysisTable[StepKernel]):
    def __init__(self) -> None:
        columns = [
            Column[StepKernel]("each step runs", 22, _name, numeric=False, elastic=True, stretch=22),
            Column[StepKernel]("calls", 8, _calls, lambda kernel: kernel.calls, priority=1),
            Column[StepKernel](
                "time", 7, lambda kernel, _: [(text.duration(kernel.time_ns), "")], lambda k: k.time_ns, priority=2
            ),
            Column[StepKernel]("% of step", 13, self._share, stretch=10),
        ]
        super().__init__("steps", columns, lambda kernel: kernel.key)

    @property
    def _steps(self) -> Steps | None:
        return self.analysis.steps if self.analysis else None

    def _share(self, kernel: StepKernel, width: int) -> Line:
        return _portion(phrases.share_of_step(kernel.time_ns, self._steps) if self._steps else None, width)

    def items_of(self, analysis: Analysis) -> tuple[StepKernel, ...]:
        return analysis.steps.kernels if analysis.steps else ()

    def why_empty(self, analysis: Analysis, width: int, height: int) -> list[Line]:
        if analysis.steps:
            return self.above(width, height)
        advice = (
            f"To use a range as the step, press {key_for('window.range', 'R')}, then {key_for('ranges.step', 's')}."
        )
        return centered_message("No steps were found", " ".join([advice, *analysis.notes]), width, height)

    def heading(self) -> Line:
        return key_hints((key_for("session.steady_steps", "W"), "count only these steps")) if self._steps else []

    def above(self, width: int, height: int) -> list[Line]:
        if (steps := self._steps) is None:
            return []
        idle = text.duration(steps.idle_ns)
        if (share := phrases.idle_share(steps)) is not None:
            idle += f" ({text.percent(share, 0)})"
        times = facts(("mean", text.duration(steps.mean_ns)), ("idle", idle))
        lines = wrap([("median ", "muted"), (text.duration(steps.median_ns), "bold"), blank(2), *times], width)
        warm_up = f" after {text.count(steps.warm_up)} of warm-up" if steps.warm_up else ""
        counted = f"{text.count(steps.count)} {'step' if steps.count == 1 else 'steps'}{warm_up}"
        lines.append(elide([(counted, ""), (f" · {text.printable(steps.origin)}", "muted")], width))
        if len(steps.durations_ns) > 1 and height >= 7 and width > _SCALE_WIDTH:
            lines += _trend(steps, width, max(1, min(8, height // 4)))
        return clip(lines, height - 2, width)


def _called(rank: Rank) -> str:
    return f"pid {rank.pid}" if rank.rank is None else f"rank {rank.rank}"


def _rank(rank: Rank, _: int) -> Line:
    return [(_called(rank).removeprefix("rank "), ""), (" slowest" if rank.slowest else "", "warning bold")]


def _exposed_share(rank: Rank, width: int) -> Line:
    return _portion(rank.exposed_ns / rank.communication_ns if rank.communication_ns else None, width)


def _time(name: str, priority: int) -> Column[Rank]:
    def value(rank: Rank) -> int:
        return int(getattr(rank, f"{name}_ns"))

    return Column(name, len(name) + 2, lambda rank, _: [(text.duration(value(rank)), "")], value, priority=priority)


class RanksPane(AnalysisTable[Rank]):
    def __init__(self) -> None:
        columns = [
            Column[Rank]("rank", 11, _rank, numeric=False, elastic=True, stretch=8),
            _time("compute", 2),
            _time("communication", 3),
            _time("exposed", 4),
            Column[Rank]("of communication", 16, _exposed_share, priority=1, stretch=10),
        ]
        super().__init__("ranks", columns, lambda rank: str(rank.pid))

    def items_of(self, analysis: Analysis) -> tuple[Rank, ...]:
        return analysis.ranks

    def heading(self) -> Line:
        if len(self.items) < 2:
            return []
        # Its row may be out of view.
        slowest: list[Line] = [[(f"{_called(rank)} is slowest", "warning bold")] for rank in self.items if rank.slowest]
        hint = key_hints((key_for("window.process", "P"), "count one"))
        return joined([*slowest, [(f"{text.count(len(self.items))} in all", "muted")], hint])

    def why_empty(self, analysis: Analysis, width: int, height: int) -> list[Line]:
        return centered_message("No communication", "No communication kernel ran in this interval.", width, height)

    def below(self, width: int, height: int) -> list[Line]:
        words = "Exposed is the communication that no compute overlaps. Such kernels spin while they wait"
        words += " for the slowest rank." if any(rank.slowest for rank in self.items) else "."
        lines = paragraph(words, width, "muted")
        return lines if len(lines) + min(len(self.items), 4) < height else []
