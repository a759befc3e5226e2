"""Two sessions, compared."""

from dataclasses import replace
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from mage_tui.report.diff import diff_words as words
from mage_tui.snapshot.comparison import Comparison
from mage_tui.ui.diff.diff_panes import ChangesPane, DiffHeader, DiffTable, SourceDiffPane, warning_lines
from mage_tui.ui.draw.pane_layout import Box
from mage_tui.ui.draw.spans import Line, paragraph
from mage_tui.ui.widgets.bars import KeyBar, Prompt
from mage_tui.ui.widgets.dialogs import TextDialog
from mage_tui.ui.widgets.paned_screen import PanedScreen

_WIDE = 120


class DiffScreen(PanedScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "details", "Details", tooltip="The kernel's source or changes, zoomed", id="diff.details"),
        Binding("ctrl+r", "app.rerun", "Rerun", tooltip="Run the new one again; asks first", id="diff.rerun"),
        Binding("slash", "filter", "Filter", tooltip="Filter by name or verdict", priority=True, id="diff.filter"),
        Binding("s", "sort", "Sort", tooltip="Sort by the next column", id="diff.sort"),
        Binding("r", "reverse", "Reverse the order", False, id="session.reverse"),
        Binding("a", "whole_source", "All of the source, or what changed", False, id="diff.whole_source"),
        Binding("b", "by", "Step/GPU", tooltip="Compare step time or GPU time", id="diff.by"),
        Binding("n", "notes", "Notes", tooltip="Warnings, and how the runs were matched", id="diff.notes"),
        Binding("escape", "back", "Back", tooltip="Leave the zoom, clear the filter, or go back", id="diff.back"),
    ]

    def __init__(self, comparison: Comparison, *, can_go_back: bool = True) -> None:
        self.comparison, self._can_go_back = comparison, can_go_back
        self._table, self._changes, self._source = DiffTable(comparison), ChangesPane(), SourceDiffPane()
        super().__init__([self._table, self._changes, self._source])
        self._prompt = Prompt()

    def compose(self) -> ComposeResult:
        yield from (DiffHeader(self.comparison), self.pane_area, KeyBar(), self._prompt)

    def on_mount(self) -> None:
        self._table.set_filter("")

    def boxes(self, area: Box) -> dict[str, Box]:
        if area.height < 12:
            return {"kernels": area}
        kernels, rest = area.above(min(max(len(self.comparison.kernels), 2) + 3, area.height * 11 // 20))
        if area.width >= _WIDE and any(each.source for each in self.comparison.kernels):
            changes, source = rest.beside(area.width * 2 // 5)
            return {"kernels": kernels, "changes": changes, "source": source}
        return {"kernels": kernels, (self.visited or ["changes"])[0]: rest}

    def on_table_moved(self) -> None:
        self._changes.update(self._table.current)
        self._source.update(self._table.current)

    def on_table_chosen(self) -> None:
        self.action_details()

    def action_details(self) -> None:
        if kernel := self._table.current:
            self.zoomed = True
            self.go_to(self._source if kernel.source and not self._changes.has_focus else self._changes)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self.comparison.step_time is not None if action == "by" else super().check_action(action, parameters)

    def action_by(self) -> None:
        self.comparison = replace(self.comparison, by="gpu" if self.comparison.by == "step" else "step")
        self.query_one(DiffHeader).update(self.comparison)

    def action_filter(self) -> None:
        self._prompt.edit_filter(self._table.filter_text, self._table.set_filter)

    def action_sort(self) -> None:
        self._table.sort_by_neighbour(1)

    def action_reverse(self) -> None:
        if self._table.sort_column:
            self._table.sort_by(self._table.sort_column)
        else:
            self._table.show(self._table.items[::-1])

    def action_whole_source(self) -> None:
        self._source.toggle_whole()

    def action_notes(self) -> None:
        self.app.push_screen(TextDialog("notes", self._notes))

    def _notes(self, width: int) -> list[Line]:
        comparison = self.comparison
        sides = (("Old", comparison.old), ("New", comparison.new))
        notes = [*words.remarks(comparison), *(f"{word}: {' · '.join(words.side_facts(side))}" for word, side in sides)]
        lines = warning_lines(comparison, width)
        for note in notes:
            lines += [*([[]] if lines else []), *paragraph(note, width)]
        return lines

    def action_back(self) -> None:
        if self.zoomed:
            self.zoomed = False
            self.visited = []
            self.go_to(self._table)
        elif self._table.filter_text:
            self._table.set_filter("")
        elif self._can_go_back:
            self.app.pop_screen()
        else:
            self.app.call_later(self.app.run_action, "history")
