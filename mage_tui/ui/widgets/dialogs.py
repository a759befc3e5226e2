"""Boxes that open over a screen, and the errors that show in its corner."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, ClassVar

from rich.segment import Segment
from rich.style import Style
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.color import Color
from textual.command import CommandPalette
from textual.events import Click
from textual.geometry import Region
from textual.renderables.background_screen import BackgroundScreen
from textual.screen import ModalScreen
from textual.strip import Strip

from mage_tui import text
from mage_tui.ui.draw.spans import Line
from mage_tui.ui.textual_private import strips_of
from mage_tui.ui.widgets.canvas import Pane, TextPane, close_key, key_hints

LONG_NOTICE_S = 15


@lru_cache(1024)
def _dimmed(style: Style | None, tint: Color) -> Style | None:
    return next(iter(BackgroundScreen.process_segments([Segment("", style)], tint))).style


class Dialog(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q", "close", "Close", False, id="dialog.close")]

    def __init__(self, pane: Pane, width: int) -> None:
        super().__init__()
        self.pane = pane
        self._width = width
        pane.neighbours = key_hints((close_key(), "close"))

    def compose(self) -> ComposeResult:
        yield self.pane

    def render_lines(self, crop: Region) -> list[Strip]:
        """Shows the screen underneath, dimmed. Textual's way blends each colour anew at every update of a live run."""
        stack, tint = self.app.screen_stack, self.styles.background
        if self not in stack or (below := stack[stack.index(self) - 1]).is_modal or below.size != self.size:
            return super().render_lines(crop)
        return [
            Strip([Segment(text, _dimmed(style, tint)) for text, style, _ in strip], self.size.width).crop(
                *crop.column_span
            )
            for strip in strips_of(below)[crop.y : crop.bottom]
        ]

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


class WrittenPane(TextPane):
    def __init__(self, title: str, write: Callable[[int], list[Line]]) -> None:
        super().__init__(title)
        self._write = write

    def text_lines(self, width: int) -> list[Line]:
        return self._write(width)


class TextDialog(Dialog):
    def __init__(self, title: str, write: Callable[[int], list[Line]], width: int = 76) -> None:
        """`write` gives the lines for a width."""
        super().__init__(WrittenPane(title, write), width)
        self._write = write

    def content_height(self, width: int) -> int:
        return len(self._write(width))


class Palette(CommandPalette):
    # Textual's paging raises KeyError while the list is not laid out yet, so these keys go to its ends.
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("pagedown", "command_list('last')", "Last command", False, id="palette.last"),
        Binding("pageup", "command_list('first')", "First command", False, id="palette.first"),
    ]


def notify_error(app: App[Any], title: str, problem: object, timeout_s: float | None = None) -> None:
    app.notify(text.printable(str(problem)), title=title, severity="error", markup=False, timeout=timeout_s)


def shows_error(app: App[Any]) -> bool:
    return bool(app.screen.query("Toast.-error"))
