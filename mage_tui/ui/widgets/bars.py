"""The lines at a screen's edges: its title above, and the keys that work now or a prompt below."""

from collections.abc import Callable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import ActiveBinding, Binding, BindingType
from textual.containers import Horizontal
from textual.events import Click
from textual.widget import Widget
from textual.widgets import Input, Label

from mage_tui import text
from mage_tui.records import SessionInfo, Status
from mage_tui.ui.draw.spans import Line, blank, width_of
from mage_tui.ui.widgets.canvas import Canvas, key_hints

BADGE: Line = [(" mage-tui ", "accent bold"), ("│ ", "border")]
_STATES: dict[Status, tuple[str, str]] = {
    "running": ("●", "good"),
    "finished": ("○", ""),
    "failed": ("×", "error"),
    "killed": ("×", "warning"),
    "lost": ("?", "warning"),
}
_ALWAYS_SHOWN = ("app.help", "app.quit")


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


class KeyBar(Canvas):
    """Built from the active bindings, less the screen's `idle_keys`. Help and quit stay when others do not fit."""

    def __init__(self) -> None:
        super().__init__()
        self._targets: list[tuple[range, ActiveBinding]] = []

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.redraw())

    def draw(self, width: int, height: int) -> list[Line]:
        shown: dict[str | None, ActiveBinding] = {}
        idle = getattr(self.screen, "idle_keys", ())
        for active in _as_declared(list(self.screen.active_bindings.values())):
            if active.binding.show and active.enabled and active.binding.id not in idle:
                shown.setdefault(active.binding.id, active)
        hints = {
            name: [blank(1), *key_hints((self.app.get_key_display(a.binding), a.binding.description.lower())), blank(1)]
            for name, a in shown.items()
        }
        last = [name for name in _ALWAYS_SHOWN if name in hints]
        first = [name for name in hints if name not in last]
        while first and sum(width_of(hints[name]) for name in first + last) > width:
            first.pop()
        line: Line = []
        self._targets = []
        for name in first + last:
            if last and name == last[0]:
                line.append(blank(width - sum(width_of(hints[name]) for name in first + last)))
            self._targets.append((range(width_of(line), width_of(line + hints[name])), shown[name]))
            line += hints[name]
        return [line]

    def on_click(self, event: Click) -> None:
        for cells, active in self._targets:
            if event.x in cells:
                self.app.call_later(self.app.run_action, active.binding.action, active.node)


def _as_declared(actives: list[ActiveBinding]) -> list[ActiveBinding]:
    """Textual moves a rebound key to the end, where it would be the first to be dropped."""
    nodes = dict.fromkeys(active.node for active in actives)
    ids = [each.id for node in nodes for each in node.BINDINGS if isinstance(each, Binding)]
    return sorted(actives, key=lambda active: ids.index(active.binding.id) if active.binding.id in ids else -1)


class _Line(Input):
    def check_consume_key(self, key: str, character: str | None) -> bool:
        # Textual knows no character for this key, so the filter's binding would take its key out of what is typed.
        return key == "slash" or super().check_consume_key(key, character)


class Prompt(Horizontal):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "cancel", "Cancel", False, id="prompt.cancel")]

    def __init__(self) -> None:
        super().__init__()
        self._label, self._hint = Label(markup=False), Label(markup=False, classes="hint")
        self._input = _Line(restrict=r"[^\x00-\x1f\x7f-\x9f]*", select_on_focus=False, compact=True)
        self._input.cursor_blink = self._input.can_focus = False
        self._on_change: Callable[[str], None] | None = None
        self._on_line: Callable[[str], object] | None = None
        self._return_to: Widget | None = None

    def compose(self) -> ComposeResult:
        yield from (self._label, self._input, self._hint)

    def edit_filter(self, value: str, on_change: Callable[[str], None]) -> None:
        self._on_change, self._on_line = on_change, None
        self._open("/", value, "enter keep  esc clear")

    def read_lines(self, on_line: Callable[[str], object]) -> None:
        """Stays open after each line, as a debugger asks for many."""
        self._on_change, self._on_line = None, on_line
        self._open("to the program>", "", "enter send  esc close")

    def edit_line(self, label: str, value: str, on_done: Callable[[str], None]) -> None:
        def finish(line: str) -> None:
            self.close()
            on_done(line)

        self._on_change, self._on_line = None, finish
        self._open(label, value, "enter save  esc cancel")

    def _open(self, label: str, value: str, hint: str) -> None:
        self._label.update(label)
        self._hint.update(hint)
        self._input.value, self._input.cursor_position = value, len(value)
        self._return_to = self.screen.focused
        self._input.can_focus = True
        self.screen.add_class("prompting")
        self.screen.set_focus(self._input)

    def close(self) -> None:
        if self.screen.has_class("prompting"):
            if self.screen.focused is self._input:
                self.screen.set_focus(self._return_to)
            self._input.can_focus = False
            self.screen.remove_class("prompting")

    def on_input_changed(self, event: Input.Changed) -> None:
        if self._on_change:
            self._on_change(event.value)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if self._on_line:
            self._input.value = ""
            self._on_line(event.value)
        else:
            self.close()

    def on_input_blurred(self) -> None:
        if self.screen.focused not in (self._input, None):
            self.close()

    def action_cancel(self) -> None:
        if self._on_change:
            self._input.value = ""
        self.close()
