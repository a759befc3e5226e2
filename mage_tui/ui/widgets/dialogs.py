"""Boxes that open over a screen."""

from collections.abc import Callable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.command import CommandPalette
from textual.events import Click
from textual.screen import ModalScreen

from mage_tui.ui.draw.spans import Line
from mage_tui.ui.widgets.canvas import Pane, TextPane, key_hints
from mage_tui.ui.widgets.key_names import close_key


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


class Palette(CommandPalette):
    # Textual's paging raises KeyError while the list is not laid out yet, so these keys go to its ends.
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("pagedown", "command_list('last')", "Last command", False, id="palette.last"),
        Binding("pageup", "command_list('first')", "First command", False, id="palette.first"),
    ]
