"""Choosing one rank or process, or all together."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import ClassVar, NamedTuple

from textual.binding import Binding, BindingType

from mage_tui import text
from mage_tui.errors import MageError
from mage_tui.snapshot import Process, Query, SessionView
from mage_tui.ui.draw.spans import Line, centered_message
from mage_tui.ui.draw.table_layout import Column
from mage_tui.ui.widgets.canvas import key_hints
from mage_tui.ui.widgets.dialogs import Dialog
from mage_tui.ui.widgets.key_names import close_key, key_for
from mage_tui.ui.widgets.table import Table


class _Choice(NamedTuple):
    pid: int | None
    label: Line
    calls: int
    total_ns: int


def _choices(processes: tuple[Process, ...]) -> list[_Choice]:
    choices = []
    for each in processes:
        rank: Line = [] if each.rank is None else [(f"rank {each.rank}  ", "")]
        label = [*rank, (f"pid {each.pid}", "muted" if rank else "")]
        choices.append(_Choice(each.pid, label, each.calls, each.total_ns))
    sums = sum(each.calls for each in processes), sum(each.total_ns for each in processes)
    return [_Choice(None, [("all together", "")], *sums), *choices] if choices else []


class _Processes(Table[_Choice]):
    def __init__(self, counted: int | None) -> None:
        columns = [
            Column[_Choice]("process", 20, lambda item, _: item.label, numeric=False, elastic=True),
            Column[_Choice]("", 7, lambda item, _: [("counted" * (item.pid == counted), "accent")], numeric=False),
            Column[_Choice]("calls", 13, lambda item, _: [(text.count(item.calls), "")], attrgetter("calls"), True, 1),
            Column[_Choice](
                "total", 8, lambda item, _: [(text.duration(item.total_ns), "")], attrgetter("total_ns"), True, 2
            ),
        ]
        super().__init__("processes", columns, lambda item: str(item.pid))
        self.why_empty = ("Reading…", "")

    def heading(self) -> Line:
        return [("whole run", "")] if self.items else []

    def placeholder(self, width: int, height: int) -> list[Line]:
        return centered_message(*self.why_empty, width, height)


class ProcessDialog(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "count", "Count only this process", False, id="processes.count")
    ]

    def __init__(self, view: SessionView, query: Query, ask: Callable[[Query], None]) -> None:
        self._view, self._asked, self._ask = view, query, ask
        self._table = _Processes(query.pid)
        super().__init__(self._table, 66)

    def content_height(self, width: int) -> int:
        return max(4, min(len(self._table.items) + 1, 30))

    def on_mount(self) -> None:
        self.run_worker(self._load())

    async def _load(self) -> None:
        try:
            choices = _choices(await asyncio.to_thread(self._view.processes))
            self._table.why_empty = ("No process has launched anything", "")
        except MageError as error:
            choices, self._table.why_empty = [], ("The processes cannot be read", str(error))
        if choices:
            self._table.neighbours = key_hints(
                (key_for("processes.count", "enter"), "count only this"), (close_key(), "close")
            )
        self._table.show(choices)
        self._table.hold(str(self._asked.pid))
        self.on_resize()

    def action_count(self) -> None:
        self._table.choose()

    def on_table_chosen(self) -> None:
        if self.is_active and (choice := self._table.current):
            self.action_close()
            self._ask(replace(self._asked, pid=choice.pid))
