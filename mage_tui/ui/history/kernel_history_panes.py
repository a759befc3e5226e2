"""One kernel's time in several runs, as a plot and as a table."""

from itertools import groupby

from mage_tui import text
from mage_tui.report.diff.diff_words import signed
from mage_tui.snapshot.kernel_history import Point
from mage_tui.ui.draw.spans import Line, blank, centered_message, fit, joined, spread
from mage_tui.ui.draw.table_layout import Column
from mage_tui.ui.history.history_panes import commit_cell, name_of
from mage_tui.ui.widgets.canvas import Pane
from mage_tui.ui.widgets.table import Table

_AXIS = 9
_LEAST_SPREAD = 0.1
"""Or a kernel that hardly changes would look like one that jumps about."""
_WIDEST_STEP = 16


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
    Column("calls", 9, lambda p, _: [(text.count(p.run.calls), "")], priority=2),
    Column("total", 7, lambda p, _: [(text.duration(p.run.total_ns), "")], priority=1),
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
