"""The panes that show an analysis: what to fix, a step of training or inference, and the ranks that communicate."""

from typing import NamedTuple

from mage_tui import text
from mage_tui.snapshot import Analysis, Finding, Query, Rank, StepKernel, Steps, phrases, sampling_words
from mage_tui.snapshot.estimate_marks import AT_MOST, with_mark
from mage_tui.ui.draw.charts import SCALE_WIDTH, bar, histogram, with_scale
from mage_tui.ui.draw.spans import (
    COMMUNICATION_MARK,
    KIND_STYLES,
    Line,
    blank,
    clip,
    elide,
    fit,
    joined,
    labelled,
    paragraph,
    shorten,
    width_of,
    wrap,
)
from mage_tui.ui.session.background_read import Answer
from mage_tui.ui.widgets.canvas import FAR, centered_message, facts, key_for, key_hints
from mage_tui.ui.widgets.table import Column, Item, Table

_LABEL = 6
_LEAST_LISTED = 3


class AnalysisTable(Table[Item]):
    _answer: Answer[Query, Analysis] | None = None

    @property
    def analysis(self) -> Analysis | None:
        return self._answer.result if self._answer else None

    @property
    def is_empty(self) -> bool:
        """Not while the first answer is awaited."""
        return self._answer is not None and not self.items

    def items_of(self, analysis: Analysis) -> tuple[Item, ...]:
        raise NotImplementedError

    def why_empty(self, analysis: Analysis, width: int, height: int) -> list[Line]:
        raise NotImplementedError

    def update(self, answer: Answer[Query, Analysis] | None) -> None:
        if answer is not self._answer:
            self._answer = answer
            self.show(self.items_of(self.analysis) if self.analysis else ())

    def placeholder(self, width: int, height: int) -> list[Line]:
        if self.analysis:
            return self.why_empty(self.analysis, width, height)
        if self._answer and self._answer.error:
            return centered_message("No analysis", self._answer.error, width, height, "error bold")
        return centered_message("Reading the launches…", "", width, height, "muted")


class Ranked(NamedTuple):
    key: str
    rank: int
    finding: Finding
    share: float | None
    """Of the time analysed."""


def _title(item: Ranked, width: int) -> Line:
    finding = item.finding
    line: Line = [(f"{item.rank} ", "muted"), (text.printable(finding.title), "bold")]
    if finding.line:
        place: Line = [("  " + shorten(text.printable(finding.line), width // 2), "accent")]
        line = elide(line, width - width_of(place)) + place
    if finding.kernel and finding.kernel not in finding.title and (room := width - width_of(line) - 2) >= 8:
        line.append(("  " + shorten(text.printable(finding.kernel), room), ""))
    return line


def _saving(item: Ranked, _: int) -> Line:
    return [(with_mark(text.duration(item.finding.at_stake_ns), AT_MOST), "")]


def _share(item: Ranked, width: int) -> Line:
    figure: Line = [(f"{text.percent(item.share, 0):>4} ", "")]
    return fit(figure if item.share is None else [*figure, *bar(item.share, width - 5)], width)


def _explanation(finding: Finding, width: int, room: int = FAR) -> list[Line]:
    """The evidence gives way before the next step does."""
    evidence = labelled([("why", "muted")], [(text.printable(finding.evidence), "")], _LABEL, width)
    advice = labelled([("fix", "good bold")], [(text.printable(finding.advice), "")], _LABEL, width)
    return clip(evidence, max(1, room - len(advice)), width) + advice


class FindingsPane(AnalysisTable[Ranked]):
    def __init__(self) -> None:
        columns = [
            Column[Ranked]("what to fix", 40, _title, numeric=False, elastic=True, stretch=40),
            Column[Ranked]("saving", 8, _saving, priority=1),
            Column[Ranked]("% of time", 11, _share, stretch=4),
        ]
        super().__init__("findings", columns, lambda item: item.key)

    def items_of(self, analysis: Analysis) -> tuple[Ranked, ...]:
        items: dict[str, Ranked] = {}
        for rank, finding in enumerate(analysis.findings, 1):
            # Titles may hold figures, which change as a run goes on.
            key = f"{finding.rule} {finding.row_key or finding.kernel} {finding.line}"
            key += f" {rank}" * (key in items)
            known = finding.at_stake_ns is not None and analysis.span_ns
            items[key] = Ranked(key, rank, finding, (finding.at_stake_ns or 0) / analysis.span_ns if known else None)
        return tuple(items.values())

    def why_empty(self, analysis: Analysis, width: int, height: int) -> list[Line]:
        notes = " ".join(analysis.notes)
        if not analysis.span_ns:
            return centered_message("Nothing to analyse", notes, width, height)
        caution = "The rules cover only common problems, so the run may still be slow."
        headline = f"No findings in the {text.duration(analysis.span_ns)} analysed"
        return centered_message(headline, f"{caution} {notes}".strip(), width, height)

    def heading(self) -> Line:
        if self.analysis is None or (item := self.current) is None:
            return []
        hints = [(key_for("session.details", "enter"), "kernel")] if item.finding.row_key else []
        to_timeline = key_for("session.timeline", "T") if hints else key_for("session.details", "enter")
        hints += [(to_timeline, "timeline")] if item.finding.window_ns else []
        hints += [(key_for("session.notes", "n"), "notes")] if self.analysis.notes else []
        span: Line = [(text.duration(self.analysis.span_ns), ""), (" analysed", "muted")]
        return joined([key_hints(*hints) if self.has_focus else [], span])

    def footing(self) -> Line:
        return [(f"{self.current.rank}/{len(self.items)}", "muted")] if self.current else []

    def below(self, width: int, height: int) -> list[Line]:
        if self.current is None or self.analysis is None:
            return []
        # Room for the longest, so that the list holds still under the cursor.
        longest = max(len(_explanation(item.finding, width)) for item in self.items)
        listed = min(len(self.items), max(_LEAST_LISTED, height - 2 - longest))
        room = height - 1 - listed
        if room < 2:
            return []
        lines: list[Line] = [[("─" * width, "border")], *_explanation(self.current.finding, width, room - 1)]
        notes = paragraph(" ".join(self.analysis.notes), width, "muted") if self.analysis.notes else []
        if len(notes) > room - 1 - longest:
            notes = []
        return [*clip(lines, room, width), *([] for _ in range(room - len(lines) - len(notes))), *notes]


def _name(kernel: StepKernel, width: int) -> Line:
    mark: Line = [(f" {COMMUNICATION_MARK}", "transfer bold")] if kernel.kind == "communication" else []
    return [(shorten(text.printable(kernel.name), width - 2 * len(mark)), KIND_STYLES[kernel.kind]), *mark]


def _calls(kernel: StepKernel, _: int) -> Line:
    return [("<0.01" if 0 < kernel.calls < 0.005 else f"{kernel.calls:,.2f}".removesuffix(".00"), "")]


def portion(share: float | None, width: int) -> Line:
    graph: Line = [] if share is None or width < 9 else [blank(1), *bar(share, width - 7)]
    return fit([(f"{text.percent(share):>6}", ""), *graph], width)


def _trend(steps: Steps, width: int, height: int) -> list[Line]:
    """A bar for each step, from zero. Where steps must share a bar it is the longest's, so that no stall is hidden."""
    durations, room = steps.durations_ns, width - SCALE_WIDTH
    count = min(room, len(durations))
    tallest = [max(durations[at * len(durations) // count : (at + 1) * len(durations) // count]) for at in range(count)]
    cells = min(4, room // count)
    bins = [part for ns in tallest for part in ([ns] * (cells - 1) + [0] if cells > 1 else [ns])]
    return with_scale(histogram(bins, height, 1), text.duration(max(bins)))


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
        return portion(phrases.share_of_step(kernel.time_ns, self._steps) if self._steps else None, width)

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
        counted = f"{sampling_words.step_count(steps)} {'step' if steps.count == 1 else 'steps'}{warm_up}"
        counted += "" if steps.recorded is None else f", {text.count(steps.recorded)} recorded"
        lines.append(elide([(counted, ""), (f" · {text.printable(steps.origin)}", "muted")], width))
        if len(steps.durations_ns) > 1 and height >= 7 and width > SCALE_WIDTH:
            lines += _trend(steps, width, max(1, min(8, height // 4)))
        return clip(lines, height - 2, width)


def _called(rank: Rank) -> str:
    return f"pid {rank.pid}" if rank.rank is None else f"rank {rank.rank}"


def _rank(rank: Rank, _: int) -> Line:
    return [(_called(rank).removeprefix("rank "), ""), (" slowest" if rank.slowest else "", "warning bold")]


def _exposed_share(rank: Rank, width: int) -> Line:
    return portion(rank.exposed_ns / rank.communication_ns if rank.communication_ns else None, width)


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
