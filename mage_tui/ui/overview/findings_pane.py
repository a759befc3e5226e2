"""What to fix, largest potential saving first."""

from typing import NamedTuple

from mage_tui import text
from mage_tui.snapshot import Analysis, Finding
from mage_tui.snapshot.estimate_marks import AT_MOST, with_mark
from mage_tui.ui.draw.charts import bar
from mage_tui.ui.draw.spans import Line, centered_message, clip, fit, joined, labelled, paragraph, shorten, width_of
from mage_tui.ui.draw.table_layout import Column
from mage_tui.ui.overview.analysis_table import AnalysisTable
from mage_tui.ui.widgets.canvas import FAR, key_hints
from mage_tui.ui.widgets.key_names import key_for

_LABEL = 6
_LEAST_LISTED = 3


class Ranked(NamedTuple):
    key: str
    rank: int
    finding: Finding
    share: float | None
    """Of the time analysed."""


def _title(item: Ranked, width: int) -> Line:
    finding = item.finding
    line: Line = [(f"{item.rank} ", "muted"), (text.printable(finding.title), "bold")]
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
            key = f"{finding.rule} {finding.row_key or finding.kernel}"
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
