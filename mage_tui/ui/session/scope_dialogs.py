"""The dialogs that choose what is counted: one process, or the ranges of one name."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import ClassVar, Generic, NamedTuple

from textual.binding import Binding, BindingType

from mage_tui import text
from mage_tui.errors import MageError
from mage_tui.snapshot import Process, Query, RangeName, SessionView
from mage_tui.snapshot.estimate_marks import as_sampled
from mage_tui.ui.draw.spans import Line, shorten
from mage_tui.ui.session.query_scope import with_patterns
from mage_tui.ui.widgets.canvas import centered_message, close_key, key_for, key_hints
from mage_tui.ui.widgets.dialogs import Dialog
from mage_tui.ui.widgets.table import Column, Item, Table


class _Choices(Table[Item]):
    why_empty, scope = ("Reading…", ""), ""

    def heading(self) -> Line:
        return [(self.scope, "")] if self.scope and self.items else []

    def placeholder(self, width: int, height: int) -> list[Line]:
        return centered_message(*self.why_empty, width, height)


class _ChoiceDialog(Dialog, Generic[Item]):
    """A table of choices that are read from the session."""

    def __init__(self, table: _Choices[Item], width: int, query: Query, ask: Callable[[Query], None]) -> None:
        self._table, self._asked, self._ask = table, query, ask
        super().__init__(table, width)

    def content_height(self, width: int) -> int:
        return max(4, min(len(self._table.items) + 1, 30))

    async def load_choices(
        self, read: Callable[[], Sequence[Item]], held: str | None, why_none: tuple[str, str], *hints: tuple[str, str]
    ) -> None:
        table = self._table
        try:
            choices, table.why_empty = await asyncio.to_thread(read), why_none
        except MageError as error:
            choices, table.why_empty = [], (f"The {table.title} cannot be read", str(error))
        if choices:
            table.neighbours = key_hints(*hints, (close_key(), "close"))
        table.show(choices)
        table.hold(held)
        self.on_resize()

    def action_count(self) -> None:
        self._table.choose()


class _Process(NamedTuple):
    pid: int | None
    label: Line
    calls: int
    total_ns: int
    is_sampled: bool


def _processes(processes: tuple[Process, ...]) -> list[_Process]:
    choices = []
    for each in processes:
        rank: Line = [] if each.rank is None else [(f"rank {each.rank}  ", "")]
        label = [*rank, (f"pid {each.pid}", "muted" if rank else "")]
        choices.append(_Process(each.pid, label, each.calls, each.total_ns, each.is_sampled))
    sums = sum(each.calls for each in processes), sum(each.total_ns for each in processes)
    return (
        [_Process(None, [("all together", "")], *sums, any(each.is_sampled for each in processes)), *choices]
        if choices
        else []
    )


def _calls(process: _Process, _: int) -> Line:
    return [(as_sampled(text.count(process.calls), process.is_sampled), "")]


def _total(process: _Process, _: int) -> Line:
    return [(as_sampled(text.duration(process.total_ns), process.is_sampled), "")]


class ProcessDialog(_ChoiceDialog[_Process]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "count", "Count only this process", False, id="processes.count")
    ]

    def __init__(self, view: SessionView, query: Query, ask: Callable[[Query], None]) -> None:
        columns: list[Column[_Process]] = [
            Column("process", 20, lambda item, _: item.label, numeric=False, elastic=True),
            Column("", 7, lambda item, _: [("counted" * (item.pid == query.pid), "accent")], numeric=False),
            Column("calls", 13, _calls, attrgetter("calls"), priority=1),
            Column("total", 8, _total, attrgetter("total_ns"), True, 2),
        ]
        super().__init__(_Choices("processes", columns, lambda item: str(item.pid)), 66, query, ask)
        self._view, self._table.scope = view, "whole run"

    def on_mount(self) -> None:
        hint, why_none = (
            (key_for("processes.count", "enter"), "count only this"),
            ("No process has launched anything", ""),
        )
        self.run_worker(
            self.load_choices(lambda: _processes(self._view.processes()), str(self._asked.pid), why_none, hint)
        )

    def on_table_chosen(self) -> None:
        if self.is_active and (choice := self._table.current):
            self.action_close()
            self._ask(replace(self._asked, pid=choice.pid))


class RangeDialog(_ChoiceDialog[RangeName]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "count", "Count only this range, or undo that", False, id="ranges.count"),
        Binding("s", "step", "Use this range as the step, or undo that", False, id="ranges.step"),
    ]

    def __init__(self, view: SessionView, query: Query, ask: Callable[[Query], None]) -> None:
        def use(item: RangeName, _: int) -> Line:
            uses = ["counted"] * (item.name == query.range) + ["step"] * (item.name == query.step)
            return [(", ".join(uses), "accent")]

        def name(item: RangeName, width: int) -> Line:
            return [(shorten(text.printable(item.name), width), "")]

        columns: list[Column[RangeName]] = [
            Column("name", 20, name, attrgetter("name"), numeric=False, elastic=True),
            Column("", 0 if query.range is None and query.step is None else 13, use, numeric=False),
            Column("ranges", 9, lambda item, _: [(text.count(item.count), "")], attrgetter("count"), priority=1),
        ]
        super().__init__(_Choices("ranges", columns, attrgetter("name")), 72, query, ask)
        self._names = lambda: with_patterns(view.range_names())

    def on_mount(self) -> None:
        none = "No ranges were recorded", "Mark parts of the program with torch.cuda.nvtx.range or record_function."
        hints = (key_for("ranges.count", "enter"), "count only this"), (key_for("ranges.step", "s"), "use as the step")
        self.run_worker(self.load_choices(self._names, self._asked.range, none, *hints))

    def on_table_chosen(self, event: Table.Chosen) -> None:
        self.action_close()
        self._ask(replace(self._asked, range=None if event.key == self._asked.range else event.key))

    def action_step(self) -> None:
        if item := self._table.current:
            self.action_close()
            self._ask(replace(self._asked, step=None if item.name == self._asked.step else item.name))
