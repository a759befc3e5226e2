"""Boxes that open over a screen."""

from collections.abc import Callable
from operator import attrgetter
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.command import CommandPalette
from textual.events import Click
from textual.screen import ModalScreen

from mage_tui import text
from mage_tui.report.columns import COLUMNS, KernelColumn
from mage_tui.ui.draw.spans import Line, labelled
from mage_tui.ui.draw.tabular import Column
from mage_tui.ui.feed import Feed
from mage_tui.ui.keys import close_key, key_for
from mage_tui.ui.panes.canvas import Pane, TextPane, key_hints
from mage_tui.ui.panes.header import notice_lines
from mage_tui.ui.panes.kernels import KernelPane
from mage_tui.ui.panes.table import Table
from mage_tui.ui.panes.unfinished import full_lines


class Dialog(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q", "close", "Close", False, id="dialog.close")]

    def __init__(self, pane: Pane, width: int) -> None:
        super().__init__()
        self.pane = pane
        self._width = width
        pane.neighbours = key_hints((close_key(), "close"))

    def compose(self) -> ComposeResult:
        yield self.pane

    def content_height(self, width: int) -> int:
        raise NotImplementedError

    def on_mount(self) -> None:
        self.on_resize()

    def on_resize(self) -> None:
        width = min(self._width, self.app.size.width)
        self.pane.styles.width = width
        rows = self.app.size.height
        # A tall terminal keeps its header in sight.
        self.pane.styles.height = min(self.content_height(width - 4) + 2, rows - 2 * (rows >= 30))
        self.pane.redraw()

    def on_click(self, event: Click) -> None:
        if event.widget is self:
            self.action_close()

    def action_close(self) -> None:
        if self.is_active:
            self.app.pop_screen()


class _Text(TextPane):
    def __init__(self, title: str, write: Callable[[int], list[Line]]) -> None:
        super().__init__(title)
        self._write = write

    def text_lines(self, width: int) -> list[Line]:
        return self._write(width)


class TextDialog(Dialog):
    def __init__(self, title: str, write: Callable[[int], list[Line]], width: int = 76) -> None:
        """`write` gives the lines for a width."""
        super().__init__(_Text(title, write), width)
        self._write = write

    def content_height(self, width: int) -> int:
        return len(self._write(width))


class NotesDialog(TextDialog):
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        super().__init__("notes", self._notes)

    def on_mount(self) -> None:
        self._feed.listeners.append(self.on_resize)

    def on_unmount(self) -> None:
        self._feed.listeners.remove(self.on_resize)

    def _notes(self, width: int) -> list[Line]:
        lines, answer = notice_lines(self._feed, width), self._feed.analysis_now
        for note in answer.result.notes if answer and answer.result else ():
            lines += labelled([(" ·", "muted")], [(text.printable(note), "")], 3, width - 1)
        if unfinished := full_lines(self._feed.snapshot, width):
            lines = [*unfinished, *([[]] if lines else []), *lines]
        return lines or [[("Nothing to note.", "muted")]]


class _Choices(Table[KernelColumn]):
    def heading(self) -> Line:
        return [("[-] has no room", "muted")]


class ColumnDialog(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space,enter", "toggle_column", "Show or hide the column", False, id="columns.toggle"),
        Binding("c", "close", "Close", False, id="columns.close"),
    ]

    def __init__(self, kernels: KernelPane) -> None:
        def tick(column: KernelColumn, _: int) -> Line:
            if column.key in kernels.names_in_view:
                return [("[x] ", "accent"), (column.key, "")]
            return [("[-] " if column.key in kernels.names else "[ ] ", "muted"), (column.key, "")]

        self._kernels = kernels
        self._table = _Choices(
            "columns",
            [
                Column("column", 13, tick, numeric=False),
                Column("shows", 10, lambda column, _: [(column.description, "muted")], numeric=False, elastic=True),
            ],
            attrgetter("key"),
        )
        super().__init__(self._table, 68)
        self._table.neighbours = key_hints((key_for("columns.toggle", "space"), "show or hide"), (close_key(), "close"))

    def content_height(self, width: int) -> int:
        return len(COLUMNS) + 1

    def on_mount(self) -> None:
        self._table.show(list(COLUMNS.values()))

    def action_toggle_column(self) -> None:
        self._table.choose()

    def on_table_chosen(self, event: Table.Chosen) -> None:
        self._kernels.toggle_column(event.key)
        self._table.redraw()


class Palette(CommandPalette):
    # Textual's paging raises KeyError while the list is not laid out yet, so these keys go to its ends.
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("pagedown", "command_list('last')", "Last command", False, id="palette.last"),
        Binding("pageup", "command_list('first')", "First command", False, id="palette.first"),
    ]
