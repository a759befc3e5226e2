"""Choosing a range by its name."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import ClassVar

from textual.binding import Binding, BindingType

from mage_tui import text
from mage_tui.errors import MageError
from mage_tui.snapshot import Query, RangeName, SessionView
from mage_tui.ui.draw.spans import Line, centered_message, shorten
from mage_tui.ui.draw.table_layout import Column
from mage_tui.ui.session.query_scope import with_patterns
from mage_tui.ui.widgets.canvas import key_hints
from mage_tui.ui.widgets.dialogs import Dialog
from mage_tui.ui.widgets.key_names import close_key, key_for
from mage_tui.ui.widgets.table import Table

_NONE = ("No ranges were recorded", "Mark parts of the program with torch.cuda.nvtx.range or record_function.")


class _Names(Table[RangeName]):
    def __init__(self, query: Query) -> None:
        def use(item: RangeName, _: int) -> Line:
            uses = ["counted"] * (item.name == query.range) + ["step"] * (item.name == query.step)
            return [(", ".join(uses), "accent")]

        def name(item: RangeName, width: int) -> Line:
            return [(shorten(text.printable(item.name), width), "")]

        columns = [
            Column[RangeName]("name", 20, name, attrgetter("name"), numeric=False, elastic=True),
            Column[RangeName]("", 0 if query.range is None and query.step is None else 13, use, numeric=False),
            Column[RangeName](
                "ranges", 9, lambda item, _: [(text.count(item.count), "")], attrgetter("count"), True, 1
            ),
        ]
        super().__init__("ranges", columns, attrgetter("name"))
        self.why_empty = ("Reading…", "")

    def placeholder(self, width: int, height: int) -> list[Line]:
        return centered_message(*self.why_empty, width, height)


class RangeDialog(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "count", "Count only this range, or stop that", False, id="ranges.count"),
        Binding("s", "step", "Take this range for the step, or stop that", False, id="ranges.step"),
    ]

    def __init__(self, view: SessionView, query: Query, ask: Callable[[Query], None]) -> None:
        self._view, self._asked, self._ask = view, query, ask
        self._names = _Names(query)
        super().__init__(self._names, 72)

    def content_height(self, width: int) -> int:
        return max(4, min(len(self._names.items) + 1, 30))

    def on_mount(self) -> None:
        self.run_worker(self._load())

    async def _load(self) -> None:
        try:
            names = await asyncio.to_thread(lambda: with_patterns(self._view.range_names()))
            self._names.why_empty = _NONE
        except MageError as error:
            names, self._names.why_empty = [], ("The ranges cannot be read", str(error))
        if names:
            self._names.neighbours = key_hints(
                (key_for("ranges.count", "enter"), "count only this"),
                (key_for("ranges.step", "s"), "take as the step"),
                (close_key(), "close"),
            )
        self._names.show(names)
        self._names.hold(self._asked.range)
        self.on_resize()

    def action_count(self) -> None:
        self._names.choose()

    def on_table_chosen(self, event: Table.Chosen) -> None:
        self.action_close()
        self._ask(replace(self._asked, range=None if event.key == self._asked.range else event.key))

    def action_step(self) -> None:
        if item := self._names.current:
            self.action_close()
            self._ask(replace(self._asked, step=None if item.name == self._asked.step else item.name))
