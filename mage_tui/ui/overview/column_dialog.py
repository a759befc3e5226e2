"""Showing and hiding the kernel table's columns."""

from operator import attrgetter
from typing import ClassVar

from textual.binding import Binding, BindingType

from mage_tui.report.columns import COLUMNS, KernelColumn
from mage_tui.ui.draw.spans import Line
from mage_tui.ui.draw.table_layout import Column
from mage_tui.ui.session.kernel_table import KernelPane
from mage_tui.ui.widgets.canvas import key_hints
from mage_tui.ui.widgets.dialogs import Dialog
from mage_tui.ui.widgets.key_names import close_key, key_for
from mage_tui.ui.widgets.table import Table


class _Choices(Table[KernelColumn]):
    def heading(self) -> Line:
        return [("[-] has no room", "muted")]


class ColumnDialog(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space,enter", "toggle_column", "Show or hide the column", False, id="columns.toggle"),
        Binding("c", "close", "Close", False, id="columns.close"),
    ]

    def __init__(self, kernels: KernelPane) -> None:
        def tick(column: KernelColumn, _: int) -> Line:
            if column.key in kernels.names_in_view:
                return [("[x] ", "accent"), (column.key, "")]
            return [("[-] " if column.key in kernels.names else "[ ] ", "muted"), (column.key, "")]

        self._kernels = kernels
        self._table = _Choices(
            "columns",
            [
                Column("column", 4 + max(map(len, COLUMNS)), tick, numeric=False),
                Column("shows", 10, lambda column, _: [(column.description, "muted")], numeric=False, elastic=True),
            ],
            attrgetter("key"),
        )
        super().__init__(self._table, 68)
        self._table.neighbours = key_hints((key_for("columns.toggle", "space"), "show or hide"), (close_key(), "close"))

    def content_height(self, width: int) -> int:
        return len(COLUMNS) + 1

    def on_mount(self) -> None:
        self._table.show(list(COLUMNS.values()))

    def action_toggle_column(self) -> None:
        self._table.choose()

    def on_table_chosen(self, event: Table.Chosen) -> None:
        self._kernels.toggle_column(event.key)
        self._table.redraw()
