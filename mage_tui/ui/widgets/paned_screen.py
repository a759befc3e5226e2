"""A screen of numbered panes, any of which can be brought up or zoomed."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widget import Widget

from mage_tui.ui.draw.pane_layout import Box
from mage_tui.ui.draw.spans import Line, width_of
from mage_tui.ui.widgets.canvas import Pane, key_for, key_hints

_FRAME_CELLS = 7
_FOOTING_CELLS = 10


def _corner_hints(hidden: list[tuple[str, str]], zoom: tuple[str, str], width: int, is_zoomed: bool) -> Line:
    """In too little room the zoom's key goes first, unless it is the way back. The first pane's key stays."""
    room = width - _FRAME_CELLS
    has_zoom = is_zoomed or width_of(key_hints(*hidden, zoom)) <= room - _FOOTING_CELLS
    hints = [*hidden, zoom] if has_zoom else [*hidden]
    while width_of(key_hints(*hints)) > room and len(hints) > 2:
        del hints[hints[0][0] == "1"]
    return key_hints(*hints)


class PaneArea(Widget):
    BLANK = True

    def __init__(self, panes: Sequence[Pane], on_resize: Callable[[], None]) -> None:
        super().__init__(*panes)
        self._resized = on_resize

    def on_resize(self) -> None:
        self._resized()


class PanedScreen(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = ""
    BLANK = True
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(str(n), f"pane({n - 1})", "Go to that pane", False, id=f"pane.{n}") for n in range(1, 10)),
        Binding("tab", "next_pane(1)", "Next pane", False, id="pane.next"),
        Binding("shift+tab", "next_pane(-1)", "Previous pane", False, id="pane.previous"),
        Binding("z", "zoom", "Zoom", False, tooltip="Zoom the pane, or back", id="pane.zoom"),
    ]

    def __init__(self, panes: Sequence[Pane]) -> None:
        super().__init__()
        self.panes = panes
        self.pane_area = PaneArea(panes, self.arrange_panes)
        self.zoomed = False
        self.visited: list[str] = []
        """The panes that the user went to, latest first, apart from the first pane."""
        self._active = panes[0]
        self._arranged: tuple[dict[str, Box], list[tuple[str, str]]] | None = None
        for number, pane in enumerate(panes, 1):
            pane.hotkey = pane.hotkey or str(number)

    def boxes(self, area: Box) -> dict[str, Box]:
        raise NotImplementedError

    def panes_arranged(self) -> None:
        """For a screen that reads only what is in sight."""

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "pane" or parameters[0] in range(len(self.panes))

    def on_mount(self) -> None:
        self.set_focus(self._active)

    def on_descendant_focus(self) -> None:
        if isinstance(self.focused, Pane):
            self._active = self.focused

    def arrange_panes(self) -> None:
        area = Box(0, 0, *self.pane_area.size)
        if not area.width:
            return
        boxes = self.boxes(area)
        if self.zoomed or self._active.title not in boxes:
            boxes = {self._active.title: area}
        hidden = [(pane.hotkey, pane.title) for pane in self.panes if pane.title not in boxes and pane.offered]
        if (boxes, hidden) != self._arranged:
            self._arranged = boxes, hidden
            self._place(area, boxes, hidden)
        self.panes_arranged()

    def _place(self, area: Box, boxes: dict[str, Box], hidden: list[tuple[str, str]]) -> None:
        zoom = key_for("pane.zoom", "z"), "unzoom" if self.zoomed else "zoom"
        for pane in self.panes:
            pane.display = pane.title in boxes
            if box := boxes.get(pane.title):
                pane.styles.offset = box.x, box.y
                pane.styles.width, pane.styles.height = box.width, box.height
                in_corner = (box.x + box.width, box.y + box.height) == (area.width, area.height)
                pane.neighbours = _corner_hints(hidden, zoom, box.width, self.zoomed) if in_corner else []
            pane.redraw()

    def action_pane(self, index: int) -> None:
        self.go_to(self.panes[index])

    def go_to(self, pane: Pane) -> None:
        self._active = pane
        if pane is not self.panes[0]:
            self.visited = list(dict.fromkeys([pane.title, *self.visited]))
        # Shown and focused before the others are hidden, or Textual would choose who gets the focus.
        self._active.display = True
        self.set_focus(self._active, scroll_visible=False)
        self.arrange_panes()

    def action_next_pane(self, step: int) -> None:
        panes = [pane for pane in self.panes if pane.offered or pane.display or pane is self._active]
        self.go_to(panes[(panes.index(self._active) + step) % len(panes)])

    def action_zoom(self) -> None:
        self.zoomed = not self.zoomed
        self.arrange_panes()
