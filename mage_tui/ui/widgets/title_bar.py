"""The line at the top of a screen, and the badges in it."""

from mage_tui import text
from mage_tui.records import SessionInfo, Status
from mage_tui.ui.draw.spans import Line
from mage_tui.ui.widgets.canvas import Canvas

BADGE: Line = [(" mage-tui ", "accent bold"), ("│ ", "border")]
_STATES: dict[Status, tuple[str, str]] = {
    "running": ("●", "good"),
    "finished": ("○", ""),
    "failed": ("×", "error"),
    "killed": ("×", "warning"),
    "lost": ("?", "warning"),
}


def state_badge(session: SessionInfo) -> Line:
    glyph, style = _STATES[session.status]
    return [(f"{glyph} {text.state(session)}", style)]


class TitleBar(Canvas):
    def __init__(self, title: str) -> None:
        super().__init__()
        self._title = title

    def draw(self, width: int, height: int) -> list[Line]:
        return [[*BADGE, (self._title, "bold")]]


class WrappingHeader(Canvas):
    """A header that is as tall as its lines."""

    def on_mount(self) -> None:
        self.on_resize()

    def on_resize(self) -> None:
        self.styles.height = len(self.draw(self.app.size.width, 0))
