"""The kernel table's columns. A new column is one entry in COLUMNS."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

from mage_tui import text
from mage_tui.errors import MageError
from mage_tui.records import Kind
from mage_tui.snapshot import Row, Snapshot
from mage_tui.snapshot.estimate_marks import flops_per_byte, marked
from mage_tui.ui.draw.graphs import bar, gauge, sparkline
from mage_tui.ui.draw.spans import Line, elide, fit, shorten, width_of
from mage_tui.ui.draw.tabular import Column
from mage_tui.ui.marks import (
    COMMUNICATION_MARK,
    MIXED_MARK,
    best_of,
    intensity_of,
    roof_share_of,
    source_of,
    win_back_of,
)

KIND_INKS: dict[Kind, str] = {
    "triton": "triton",
    "inductor": "triton",
    "library": "",
    "communication": "transfer",
    "memcpy": "transfer",
    "memset": "transfer",
}


def _name(row: Row, width: int) -> Line:
    label: Line = [(" " + text.printable(row.label), "muted")] if row.label else []
    if row.kind == "communication":
        label.insert(0, (f" {COMMUNICATION_MARK}", "transfer bold"))
    # The label is all that tells two such rows apart, so a long name must leave room for it.
    name = shorten(text.printable(row.name), max(width // 2, width - width_of(label)))
    return [(name, KIND_INKS[row.kind] if row.calls else "muted"), *label]


def _share(row: Row, width: int, full_bar: float = 1.0) -> Line:
    if not row.calls:
        return fit([("tuning only", "muted")], width)
    return fit([(f"{text.percent(row.share):>6} ", ""), *bar((row.share or 0.0) / full_bar, width - 7)], width)


def _figure(name: str, width: int, field: str, show: Callable[[Any], str], priority: int, about: str) -> Column[Row]:
    value = attrgetter(field)
    return Column(
        name,
        width,
        lambda row, _: [(show(value(row)), "" if row.calls else "muted")],
        value,
        True,
        priority,
        about=about,
    )


def _median(row: Row, _: int) -> Line:
    return [(text.duration(row.median_ns), ""), (MIXED_MARK if "median_ns" in row.mixed else " ", "muted")]


def _launch(name: str, width: int, field: str, show: Callable[[Any], str], priority: int, about: str) -> Column[Row]:
    def cell(row: Row, width: int) -> Line:
        mark = MIXED_MARK if field in row.mixed else " "
        return [*elide([(show(getattr(row, field)), "muted")], width - 1), (mark, "muted")]

    def order(row: Row) -> int | None:
        value: int | tuple[int, ...] | None = getattr(row, field)
        return math.prod(value) if isinstance(value, tuple) else value

    return Column(name, width, cell, order, priority=priority, about=about)


def _known(figure: str, ink: str = "") -> Line:
    return [(figure, "muted" if figure == text.UNKNOWN else ink)]


def _cost(name: str, width: int, field: str, show: Callable[[Any], str], priority: int, about: str) -> Column[Row]:
    value = attrgetter(field)
    return Column(
        name, width, lambda row, _: _known(marked(show(value(row)), row.cost)), value, True, priority, about=about
    )


def _word(name: str, width: int, value: Callable[[Row], str | None], priority: int, about: str) -> Column[Row]:
    def cell(row: Row, width: int) -> Line:
        mark = MIXED_MARK if name in ("op", "caller") and "op" in row.mixed else ""
        return [(shorten(text.printable(value(row) or text.UNKNOWN), width - len(mark)) + mark, "muted")]

    return Column(name, width, cell, value, False, priority, about=about)


def _rate(name: str, title: str, field: str, unit: float, priority: int, about: str) -> Column[Row]:
    """In one unit all the way down, so that rows compare at a glance."""

    def show(per_second: float | None) -> str:
        if per_second is None:
            return text.UNKNOWN
        value = per_second / unit
        if 0 < value < 0.005:
            return "<0.01"
        return f"{value:,.{0 if value >= 99.95 or not value else 1 if value >= 9.995 else 2}f}"

    return replace(_cost(name, len(title) + 2, field, show, priority, about), title=title)


def _roof(row: Row, width: int) -> Line:
    figure = fit(_known(roof_share_of(row)), 5, right=True)
    if row.roof_share is None or width < 9:
        return fit(figure, width)
    return [*figure, (" ", ""), *gauge(row.roof_share, width - 6)]


def _best(row: Row, _: int) -> Line:
    return _known(best_of(row))


def _win_back(row: Row, _: int) -> Line:
    if row.kind == "communication":
        return [(COMMUNICATION_MARK, "transfer")]
    return _known(win_back_of(row), "bold" if row.win_back_ns else "muted")


def _occupancy(row: Row, width: int) -> Line:
    if row.occupancy is None:
        return fit(_known(text.UNKNOWN.rjust(4), "muted"), width)
    limiter = {"registers": "regs", "shared memory": "shared"}.get(row.occupancy.limiter, row.occupancy.limiter)
    mark = MIXED_MARK if "occupancy" in row.mixed else ""
    return [(f"{text.percent(row.occupancy.share, 0):>4}", ""), (f" {limiter}{mark}", "muted")]


def _caller(row: Row) -> str | None:
    if row.op is None:
        return None
    place = row.op.file and os.path.basename(row.op.file) + (f":{row.op.line}" if row.op.line else "")
    return row.op.module or place


def _trend(row: Row, width: int) -> Line:
    return [(sparkline(row.trend, width), "graph_low")]


_COMFORTABLE_NAME = 40
NAME = Column[Row]("name", 22, _name, lambda row: row.name.casefold(), numeric=False, stretch=22, elastic=True)
COLUMNS: dict[str, Column[Row]] = {
    column.name: column
    for column in (
        Column[Row]("share", 13, _share, attrgetter("total_ns"), priority=16, stretch=10, about="Share of GPU time"),
        _figure("calls", 9, "calls", text.count, 8, "Launches, without tuning trials"),
        _figure("total", 7, "total_ns", lambda ns: text.duration(ns or None), 11, "GPU time of all calls"),
        Column[Row]("median", 8, _median, attrgetter("median_ns"), priority=7, about="Time of the middle call"),
        _figure("p99", 7, "p99_ns", text.duration, 6, "Time that 99% of calls stay within"),
        Column[Row]("trend", 8, _trend, numeric=False, priority=5, stretch=8, about="GPU time, oldest first"),
        _launch("grid", 11, "grid", text.dim3, 3, "Blocks in a launch"),
        _launch("block", 8, "block", text.dim3, 2, "Threads in a block"),
        _word("kind", 13, attrgetter("kind"), 0, "Triton, Inductor, library, copy and so on"),
        _figure("min", 7, "min_ns", text.duration, 0, "Shortest call"),
        _figure("max", 7, "max_ns", text.duration, 0, "Longest call"),
        _figure("tuning", 8, "autotune_calls", text.count, 0, "Tuning trials and cache flushes"),
        _figure("variants", 10, "variant_count", text.count, 0, "Distinct ways it was launched"),
        _launch("regs", 6, "registers", text.count, 0, "Registers a thread"),
        _launch("shared", 9, "shared_bytes", text.capacity, 0, "Shared memory a block"),
        _cost("flops", 11, "cost.flops", text.flops, 0, "Floating-point operations a call"),
        _cost("bytes", 8, "cost.bytes", text.size, 0, "Distinct bytes read and written a call"),
        _word("bound", 7, attrgetter("bound"), 13, "What limits it: memory, compute or latency"),
        _rate("gbps", "GB/s", "bytes_per_s", 1e9, 10, "Distinct bytes over time taken"),
        _rate("tflops", "TFLOP/s", "flops_per_s", 1e12, 9, "Operations over time taken"),
        Column[Row]("roof", 6, _roof, attrgetter("roof_share"), True, 14, 10, about="Time at the roof over time taken"),
        Column[Row](
            "occupancy",
            12,
            _occupancy,
            lambda row: row.occupancy and row.occupancy.share,
            numeric=False,
            priority=4,
            about="Warps that an SM can hold, and what limits them",
        ),
        Column[Row](
            "winback",
            10,
            _win_back,
            attrgetter("win_back_ns"),
            priority=15,
            about="Total time less time at the roof",
            title="win back",
        ),
        Column[Row](
            "intensity",
            13,
            lambda row, _: _known(intensity_of(row.cost)),
            lambda row: flops_per_byte(row.cost),
            priority=14,
            about="Operations a byte",
        ),
        Column[Row]("best", 8, _best, attrgetter("best_ns"), priority=17, about="Time of a call at the roof"),
        _word("source", 11, lambda row: row.cost.source and source_of(row.cost), 1, "Where its cost comes from"),
        _word("op", 22, lambda row: row.op.name if row.op else None, 1, "The PyTorch op that launched it"),
        _word("caller", 24, _caller, 0, "The module or line that called that op"),
    )
}
DEFAULT_COLUMNS = ("share", "calls", "total", "median", "p99", "trend", "grid", "block")
ROOF_COLUMNS = ("roof", "bound", "winback", "gbps", "tflops")
PREDICTION_COLUMNS = ("calls", "intensity", "best", "bound", "flops", "bytes", "source", "grid")
_LIVE_ROWS_LOOKED_AT = 200


def leading_rows(snapshot: Snapshot) -> tuple[Row, ...]:
    """Those that decide what is worth showing. A live row's figures are worked out only when they are read."""
    return snapshot.rows[:_LIVE_ROWS_LOOKED_AT] if snapshot.session.status == "running" else snapshot.rows


def default_columns(snapshot: Snapshot | None) -> tuple[str, ...]:
    """Those that explain a kernel join the rest once some row has their figures."""
    if snapshot is None:
        return DEFAULT_COLUMNS
    if snapshot.prediction:
        return PREDICTION_COLUMNS
    rows = leading_rows(snapshot)

    def known(*names: str) -> list[str]:
        orders = {name: COLUMNS[name].order for name in names}
        return [name for name, order in orders.items() if order and any(order(r) is not None for r in rows)]

    times, spread, shape = DEFAULT_COLUMNS[:4], DEFAULT_COLUMNS[4:6], DEFAULT_COLUMNS[6:]
    return (*times, *known(*ROOF_COLUMNS), *spread, *known("occupancy"), *shape, *known("op"))


def parse_columns(listed: str) -> tuple[str, ...]:
    """The columns that `--columns A,B` names. The kernel's name always shows, so it may be given or left out."""
    names = [name.strip().lower() for name in listed.split(",") if name.strip()]
    valid = f"Choose from: {', '.join(COLUMNS)}."
    if not names:
        raise MageError(f"No columns given. {valid}")
    for name in names:
        if name not in COLUMNS and name != NAME.name:
            raise MageError(f"Unknown column '{text.printable(name)}'. {valid}")
    return tuple(dict.fromkeys(name for name in names if name != NAME.name))


def table_columns(
    names: tuple[str, ...], asked_for: frozenset[str], largest_share: float, name_width: int = 0
) -> list[Column[Row]]:
    """Columns that the user asked for outlast the defaults when the table is narrow."""
    # Against 100%, a model's many kernels of a few percent each would all get the same stub of a bar.
    columns = COLUMNS | {"share": replace(COLUMNS["share"], cell=partial(_share, full_bar=largest_share))}
    above_defaults = 1 + max(column.priority for column in COLUMNS.values())
    name = replace(NAME, comfort=(min(name_width, _COMFORTABLE_NAME), COLUMNS["median"].priority))
    return [name, *(replace(columns[n], priority=above_defaults) if n in asked_for else columns[n] for n in names)]
