"""The panes of a verdict or a scan."""

from collections.abc import Callable, Iterable

from mage_tui import text
from mage_tui.ui.draw.spans import Line, elide, fold, labelled, width_of
from mage_tui.ui.widgets.canvas import Canvas, TextPane
from mage_tui.ui.widgets.title_bar import BADGE


class ResultHeader(Canvas):
    def __init__(self, headline: str, tone: str, about: str) -> None:
        super().__init__()
        self._headline: Line = [(text.printable(headline), f"{tone} bold")]
        self._about: Line = [(f" {text.printable(about)}", "muted")]

    def on_mount(self) -> None:
        self.on_resize()

    def on_resize(self) -> None:
        self.styles.height = len(self.draw(self.app.size.width, 0))

    def draw(self, width: int, height: int) -> list[Line]:
        return [*labelled(BADGE, self._headline, width_of(BADGE), width)[:3], elide(self._about, width)]


class ReportPane(TextPane):
    def __init__(self, title: str, lines_at: Callable[[int], Iterable[tuple[str, str]]]) -> None:
        """`lines_at` gives the text and the style of each line, for a width."""
        super().__init__(title)
        self._lines_at = lines_at
        self._laid_out: tuple[int, list[Line]] = 0, []

    def text_lines(self, width: int) -> list[Line]:
        if self._laid_out[0] != width:
            self._laid_out = width, [row for span in self._lines_at(width) for row in fold([span], width)]
        return self._laid_out[1]
