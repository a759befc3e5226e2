"""Code with a cursor, tied by line numbers to the code in the pane beside it."""

from collections.abc import Sequence

from textual.events import Click
from textual.message import Message

from mage_tui.ui.draw.spans import Line, blank, fit, fold_code
from mage_tui.ui.widgets.canvas import Pane

_CONTEXT_LINES = 2


class LinkedLinesPane(Pane):
    PADDING = 0

    class Moved(Message):
        def __init__(self, source_line: int) -> None:
            super().__init__()
            self.source_line = source_line

    def __init__(self, title: str) -> None:
        super().__init__(title)
        self.origins: Sequence[int] = ()
        """For each line, the line of the kernel's file that it is or came from, or 0."""
        self._digits = 1
        self.cursor = 0
        self.has_cursor = True
        """Without one, the keys only scroll."""
        self.linked_line = 0
        self._top = 0
        self._indices_by_y: list[int] = []

    def code_of(self, index: int) -> Line:
        raise NotImplementedError

    def rows_of(self, index: int, width: int) -> list[Line]:
        first, *rest = fold_code(self.code_of(index), width - self._digits - 2)
        number = f"{self.origins[index] or '':>{self._digits}}  "
        return [[(number, "muted"), *first], *([blank(len(number)), *row] for row in rest)]

    def placeholder(self, width: int, height: int) -> list[Line]:
        raise NotImplementedError

    def load(self, origins: Sequence[int]) -> None:
        self.origins, self._digits = origins, len(str(max(origins, default=0)))
        self.cursor = self._top = 0
        self.link(self.linked_line)

    def link(self, source_line: int) -> None:
        """Mark what belongs to a line of the source, and go to the first of it."""
        self.linked_line = source_line
        if source_line and source_line in self.origins and self.origins[self.cursor] != source_line:
            self.cursor = self.origins.index(source_line)
            if self.cursor not in self._indices_by_y[:-_CONTEXT_LINES]:
                self._top = max(0, self.cursor - _CONTEXT_LINES)
        self.redraw()

    def next_linked(self) -> None:
        """To the next run of lines that came from the marked one."""
        origins, line = self.origins, self.linked_line
        starts = [at for at, origin in enumerate(origins) if origin == line and (not at or origins[at - 1] != line)]
        if line and starts:
            self.cursor = next((at for at in starts if at > self.cursor), starts[0])
            self._top = max(0, self.cursor - _CONTEXT_LINES)
            self.redraw()

    def action_move(self, lines: int) -> None:
        if not self.origins:
            return
        if self.has_cursor:
            self.cursor = max(0, min(self.cursor + lines, len(self.origins) - 1))
            self.post_message(self.Moved(self.origins[self.cursor]))
        else:
            self._top = max(0, self._top + lines)
        self.redraw()

    def on_click(self, event: Click) -> None:
        if self.has_cursor and 0 < event.y <= len(self._indices_by_y):
            self.action_move(self._indices_by_y[event.y - 1] - self.cursor)

    def extent(self) -> tuple[int, int, int]:
        return self._top, len(set(self._indices_by_y)), len(self.origins)

    def _top_that_ends_with(self, index: int, width: int, height: int) -> int:
        height -= len(self.rows_of(index, width))
        while index > 0 and (height := height - len(self.rows_of(index - 1, width))) >= 0:
            index -= 1
        return index

    def body(self, width: int, height: int) -> list[Line]:
        self._indices_by_y = []
        if not self.origins:
            return [[(" ", ""), *line] for line in self.placeholder(width - 2, height)]
        inner = width - 2
        self._top = min(self._top, self._top_that_ends_with(len(self.origins) - 1, inner, height))
        if self.has_cursor:
            self._top = max(min(self._top, self.cursor), self._top_that_ends_with(self.cursor, inner, height))
        lines: list[Line] = []
        for index in range(self._top, min(len(self.origins), self._top + height)):
            on_cursor = self.has_cursor and index == self.cursor and self.has_focus
            linked = self.has_cursor and self.origins[index] == self.linked_line != 0
            for row in self.rows_of(index, inner)[: height - len(lines)]:
                line: Line = [
                    ("▸" if on_cursor and index not in self._indices_by_y else "┃" if linked else " ", "accent"),
                    *row,
                ]
                if on_cursor or linked:
                    line = [(part, f"cursor {style}") for part, style in fit(line, width)]
                lines.append(line)
                self._indices_by_y.append(index)
            if len(lines) == height:
                break
        return lines
