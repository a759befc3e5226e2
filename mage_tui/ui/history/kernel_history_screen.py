"""One kernel's time across runs."""

import asyncio
from collections.abc import Callable, Sequence
from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen

from mage_tui import text
from mage_tui.errors import MageError
from mage_tui.snapshot import HistoryEntry
from mage_tui.snapshot.browsing import Archive, KernelSum
from mage_tui.snapshot.kernel_history import Point, is_same_program, points_of
from mage_tui.ui.history.history_panes import KERNEL_COLUMNS, name_of
from mage_tui.ui.history.kernel_history_panes import PlotPane, RunsPane
from mage_tui.ui.widgets.footer import KeyBar
from mage_tui.ui.widgets.table import Table
from mage_tui.ui.widgets.title_bar import TitleBar

MOST_RUNS = 200
_READ_DELAY_S = 0.05
"""A cursor that only passes over a kernel does not open every run."""


class KernelHistoryScreen(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = "#kernels"
    DEFAULT_CSS = """
    KernelHistoryScreen > #kernels { height: 3fr; }
    KernelHistoryScreen > PlotPane, KernelHistoryScreen > RunsPane { height: 4fr; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,p", "app.pop_screen", "Back", tooltip="Back to the history", id="across.back"),
        Binding("left,h", "run(1)", "Older", tooltip="The previous run", id="across.older"),
        Binding("right,l", "run(-1)", "Newer", tooltip="The next run", id="across.newer"),
        Binding("v", "scope", "Which runs", tooltip="This command's runs, or all that are listed", id="across.scope"),
        Binding("enter", "go", "Go to run", tooltip="Show the run in the history", id="across.go"),
        Binding("tab,shift+tab", "app.focus_next", "Next pane", False, id="across.pane"),
    ]

    def __init__(
        self,
        archive: Archive,
        entry: HistoryEntry,
        listed: Sequence[HistoryEntry],
        marked: Sequence[HistoryEntry],
        go_to: Callable[[str], None],
    ) -> None:
        """The kernels are those of `entry`. `go_to` takes a session's path."""
        super().__init__()
        self._archive, self._entry, self._go_to = archive, entry, go_to
        self._scopes = [("marked", marked)] if len(marked) > 1 else []
        self._scopes.append(("of this command", [each for each in listed if is_same_program(entry, each)]))
        self._scopes.append(("of any command", listed))
        self._kernels = Table[KernelSum]("kernels", KERNEL_COLUMNS, lambda kernel: str(kernel.id))
        self._runs = RunsPane()
        self._plot = PlotPane(self._runs)
        self._read_for: tuple[KernelSum, str] | None = None

    def compose(self) -> ComposeResult:
        title = TitleBar(f"the kernels of {text.printable(name_of(self._entry))}, across runs")
        yield from (title, self._kernels, self._plot, self._runs, KeyBar())

    def on_mount(self) -> None:
        self._runs.hold(self._entry.path)
        self.run_worker(self._read_kernels())

    async def _read_kernels(self) -> None:
        try:
            self._kernels.show((await asyncio.to_thread(self._archive.preview, self._entry)).kernels)
        except MageError as error:
            self._show([], ("Cannot read the session", str(error)))
        else:
            if not self._kernels.items:
                self._show([], ("This session has no kernels", "Choose another in the history."))

    def on_table_moved(self) -> None:
        kernel, (scope, entries) = self._kernels.current, self._scopes[0]
        if kernel and (kernel, scope) != self._read_for:
            self._read_for = kernel, scope
            self._read_runs(kernel, scope, entries)
        self._plot.redraw()

    @work(group="runs", exclusive=True)
    async def _read_runs(self, kernel: KernelSum, scope: str, entries: Sequence[HistoryEntry]) -> None:
        await asyncio.sleep(_READ_DELAY_S)
        others = [each for each in entries if not each.error and each.path != self._entry.path]
        others.sort(key=lambda each: abs(each.session.started_at - self._entry.session.started_at))
        chosen = [self._entry, *others[: MOST_RUNS - 1]]
        runs = await asyncio.to_thread(self._archive.kernel_runs, kernel, chosen)
        is_read = bool(runs) and runs[0].entry.path == self._entry.path
        points = points_of(runs, runs[0]) if is_read else []
        left_out = {
            "without it": len(chosen) - len(runs),
            "by another clock": len(runs) - len(points),
            f"beyond the nearest {MOST_RUNS}": 1 + len(others) - len(chosen),
        }
        reasons = ", ".join(f"{text.count(count)} {reason}" for reason, count in left_out.items() if count)
        self._runs.left_out = f"left out: {reasons}" if reasons and is_read else ""
        self._runs.scope = f"{text.count(len(points))} {scope}"
        self._plot.kernel = f"{kernel.name} · clock {kernel.clock}"
        self._show(points, ("Cannot read the session", "It has been changed or deleted."))

    def _show(self, points: list[Point], message: tuple[str, str]) -> None:
        self._plot.message = message
        self._runs.show(points[::-1])
        self._plot.redraw()

    def action_run(self, older: int) -> None:
        self._runs.action_move(older)

    def action_scope(self) -> None:
        self._scopes.append(self._scopes.pop(0))
        self.on_table_moved()

    def on_table_chosen(self) -> None:
        if self._runs.has_focus:
            self.action_go()

    def action_go(self) -> None:
        if self.is_active and (point := self._runs.current):
            self._go_to(point.run.entry.path)
            self.app.pop_screen()
