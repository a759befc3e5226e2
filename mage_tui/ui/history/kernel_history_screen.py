"""One kernel's time across runs, as a plot and as a table."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen

from mage_tui import text
from mage_tui.errors import MageError
from mage_tui.masking import is_same_command
from mage_tui.report.diff.diff_words import signed
from mage_tui.snapshot import HistoryEntry
from mage_tui.snapshot.browsing import Archive, KernelRun, KernelSum
from mage_tui.snapshot.estimate_marks import as_sampled, short_count
from mage_tui.ui.draw.spans import Line, blank, fit, joined, spread
from mage_tui.ui.history.history_panes import KERNEL_COLUMNS, commit_cell, name_of
from mage_tui.ui.widgets.bars import KeyBar, TitleBar
from mage_tui.ui.widgets.canvas import Pane, centered_message
from mage_tui.ui.widgets.table import Column, Table

_AXIS = 9
_LEAST_SPREAD = 0.1
"""Or a kernel that hardly changes would look like one that jumps about."""
_WIDEST_STEP = 16
MOST_RUNS = 200
_READ_DELAY_S = 0.05
"""A cursor that only passes over a kernel does not open every run."""


@dataclass(frozen=True, slots=True)
class Point:
    run: KernelRun
    change: float | None
    """Of its median, from that of the last run like it."""
    unlike: tuple[str, ...]
    """How it differs from the run that the plot was opened on, in what makes times differ."""


def points_of(runs: Sequence[KernelRun], reference: KernelRun) -> list[Point]:
    """Oldest first. Those timed by another clock are left out."""
    points, latest = [], dict[object, float]()
    for run in sorted(runs, key=lambda each: each.entry.session.started_at):
        if run.clock != reference.clock:
            continue
        unlike = ["other GPU"] if run.entry.gpu != reference.entry.gpu else []
        if run.shapes != reference.shapes:
            kinds = {shape.split()[0] for shape in run.shapes | reference.shapes}
            unlike.append(f"other {kinds.pop()}" if len(kinds) == 1 else "shapes unknown")
        before = latest.get(like := (run.entry.gpu, run.shapes))
        points.append(Point(run, run.median_ns / before - 1 if before else None, tuple(unlike)))
        latest[like] = run.median_ns
    return points


def is_same_program(one: HistoryEntry, other: HistoryEntry) -> bool:
    folders = {each.session.provenance.folder for each in (one, other) if each.session.provenance} - {None}
    is_same_sort = (one.bundled, one.session.parent is None) == (other.bundled, other.session.parent is None)
    return is_same_command(one.session, other.session) and len(folders) <= 1 and is_same_sort


def _change(point: Point, _: int) -> Line:
    return [(signed(point.change), "muted" if point.change is None else "")]


def _remarks(point: Point, _: int) -> Line:
    run, note = point.run, point.run.entry.session.annotation
    remarks = [(", ".join(point.unlike), "error"), (note and f"# {note}", "warning")]
    remarks.append((run.renumbered and f"as {run.renumbered}", "muted"))
    return joined(([(text.printable(words), style)] for words, style in remarks if words), blank(2))


def _started(point: Point, _: int) -> Line:
    return [(text.moment(point.run.entry.session.started_at), "muted")]


_COLUMNS: list[Column[Point]] = [
    Column("session", 20, lambda p, _: [(text.printable(name_of(p.run.entry)), "triton")], None, False, 9),
    Column("started", 16, _started, numeric=False, priority=3),
    Column("commit", 8, lambda p, width: commit_cell(p.run.entry, width), numeric=False, priority=5),
    Column("median", 7, lambda p, _: [(text.duration(p.run.median_ns), "bold")], priority=8),
    Column("change", 7, _change, priority=7),
    Column("calls", 9, lambda p, _: [(short_count(p.run.calls, p.run.entry.is_sampled), "")], priority=2),
    Column(
        "total", 8, lambda p, _: [(as_sampled(text.duration(p.run.total_ns), p.run.entry.is_sampled), "")], priority=1
    ),
    Column("remarks", 14, _remarks, numeric=False, elastic=True),
]


class RunsPane(Table[Point]):
    """Newest first, as in the history."""

    def __init__(self) -> None:
        super().__init__("runs", _COLUMNS, lambda point: point.run.entry.path)
        self.scope = self.left_out = ""

    def heading(self) -> Line:
        return [(self.scope, "muted")]

    def footing(self) -> Line:
        return [(self.left_out, "warning")] if self.left_out else []


class PlotPane(Pane, can_focus=False):
    def __init__(self, runs: RunsPane) -> None:
        super().__init__("median")
        self._runs = runs
        self.kernel = ""
        self.message = "Reading the runs…", ""
        """For while there are none."""

    def heading(self) -> Line:
        return [(text.printable(self.kernel), "bold")] if self.kernel else []

    def footing(self) -> Line:
        if any(point.unlike for point in self._runs.items):
            return [("○", "error"), (" not comparable: see the remarks", "muted")]
        return [("the only run with this kernel", "muted")] if len(self._runs.items) == 1 else []

    def body(self, width: int, height: int) -> list[Line]:
        points, chosen = self._runs.items[::-1], self._runs.current
        if chosen is None:
            return centered_message(*self.message, width, height)
        columns, rows = width - _AXIS, max(2, height - 1)
        first = min(max(0, len(points) - columns), points.index(chosen))
        points = points[first : first + columns]
        step = min(_WIDEST_STEP, columns // len(points))
        low, high = _bounds([point.run.median_ns for point in points])
        grid = [[(" ", "")] * columns for _ in range(rows)]
        for at, point in enumerate(points):
            x, top = at * step + step // 2, round((high - point.run.median_ns) / (high - low) * (rows - 1))
            for y in range(top + 1, rows):
                grid[y][x] = ("┃", "accent") if point is chosen else ("│", "border")
            style = "accent bold reverse" if point is chosen else "error" if point.unlike else "graph_low"
            grid[top][x] = "○" if point.unlike else "●", style
        lines: list[Line] = []
        for y, cells in enumerate(grid):
            tick = text.duration(high - (high - low) * y / (rows - 1)) if y in (0, rows // 2, rows - 1) else ""
            axis: Line = [*fit([(tick, "muted")], _AXIS - 2, right=True), (" ┤" if tick else " │", "border")]
            lines.append(axis + [("".join(c for c, _ in run), style) for style, run in groupby(cells, lambda c: c[1])])
        oldest, newest = _started(points[0], 0), _started(points[-1], 0) if len(points) > 1 else []
        return [*lines, [blank(_AXIS), *spread(oldest, newest, min(columns, max(36, step * len(points))))]]


def _bounds(medians: list[float]) -> tuple[float, float]:
    low, high = min(medians), max(medians)
    margin = max(0.0, max(1.0, _LEAST_SPREAD * high) - (high - low)) / 2
    return max(0.0, low - margin), high + margin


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
