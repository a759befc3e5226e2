"""The kernel table's columns, for the screen and every report. A new column is one entry in COLUMNS."""

import math
import os
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, get_args

from mage_tui import text
from mage_tui.errors import MageError
from mage_tui.records import clocks
from mage_tui.snapshot import Grouping, OpGrouping, Row, Snapshot
from mage_tui.snapshot.estimate_marks import (
    Mark,
    cost_mark,
    flops_per_byte,
    intensity_mark,
    op_mark,
    roof_mark,
    saving_mark,
    share_mark,
    time_mark,
    with_mark,
)

MIXED_MARK = "†"
"""Not a star, which folded layers such as `layers.*` end in."""
BARS = "▁▂▃▄▅▆▇█"
_TREND_WIDTH = 16


class KernelColumn(NamedTuple):
    key: str
    """What `--columns`, `--sort` and the config file call it."""
    description: str
    value: Callable[[Row], Any]
    """Gives what the column sorts by, or None for unknown."""
    format: Callable[[Any], str] | None = None
    """Writes a known number. Without it the value is text, which aligns to the left and sorts from A."""
    width: int = 10
    """On the screen, in cells. It must hold the title and a sort arrow."""
    priority: int = 0
    """A narrow screen drops the lowest first."""
    title: str = ""
    """Where it is not the key. Tables write a lower-case title in capitals."""
    long_title: str = ""
    """For Markdown and HTML, where it is not the title."""
    mark: Callable[[Row], Mark] | None = None
    """Tells whether the number is a bound or an estimate."""
    mixed: str = ""
    """The name in `Row.mixed` that says that it differs between calls."""
    shown: Callable[[Row], Any] | None = None
    """Gives what is written, where that is not the value."""
    left_aligned: bool = False
    """For a number that is written as words or a graph."""

    @property
    def is_left_aligned(self) -> bool:
        return self.left_aligned or self.format is None

    @property
    def table_title(self) -> str:
        title = self.title or self.key
        return title.upper() if title.islower() else title

    @property
    def document_title(self) -> str:
        title = self.title or self.key
        return self.long_title or (title.capitalize() if title.islower() else title)

    def marked_text(self, row: Row) -> str:
        """Writes the row's value, with its estimate mark."""
        if (shown := (self.shown or self.value)(row)) is None:
            return text.UNKNOWN
        return with_mark((self.format or text.printable)(shown), self.mark(row) if self.mark else "")

    def mixed_mark(self, row: Row) -> str:
        return MIXED_MARK if self.mixed and self.mixed in row.mixed else ""

    def cell(self, row: Row) -> str:
        return self.marked_text(row) + self.mixed_mark(row)


def intensity(row: Row) -> float | None:
    return flops_per_byte(row.cost)


def caller(row: Row) -> str | None:
    """Returns the module that called the row's op, or else the file and line."""
    if row.op is None or row.op.module or not row.op.file:
        return row.op.module if row.op else None
    return ":".join(map(str, filter(None, (os.path.basename(row.op.file), row.op.line))))


def _if_called(field: str) -> Callable[[Row], Any]:
    """Reads a time. A row that ran only in tuning has no time, rather than a time of 0."""
    return lambda row: getattr(row, field) if row.calls else None


def _volume(field: str) -> Callable[[Row], int | None]:
    return lambda row: (sides := getattr(row, field)) and math.prod(sides)


def _in_units_of(unit: float) -> Callable[[float], str]:
    """Keeps one unit down a column, so that rows compare at a glance."""

    def show(rate: float) -> str:
        scaled = rate / unit
        decimals = 2 if 0 < scaled < 9.995 else 1 if 0 < scaled < 99.95 else 0
        return "<0.01" if 0 < scaled < 0.005 else f"{scaled:,.{decimals}f}"

    return show


def _bars(trend: Sequence[int]) -> str:
    step = math.ceil(len(trend) / _TREND_WIDTH)
    groups = [trend[start : start + step] for start in range(0, len(trend), step)]
    means = [sum(group) / len(group) for group in groups]
    return "".join(BARS[math.ceil(mean / max(means) * len(BARS)) - 1] if mean else " " for mean in means)


def _of_cost(row: Row) -> Mark:
    return cost_mark(row.cost)


_field, _Column = attrgetter, KernelColumn
# fmt: off
COLUMNS = {column.key: column for column in (
    _Column("share", "Share of GPU time", _if_called("share"), text.percent, width=11, priority=16,
            mark=share_mark),
    _Column("calls", "Launches, excluding autotuning trials", _field("calls"), text.count, width=9, priority=8,
            mark=time_mark),
    _Column("total", "GPU time of all calls", _if_called("total_ns"), text.duration, width=8, priority=11,
            mark=time_mark),
    _Column("median", "Median time per call", _field("median_ns"), text.duration, width=8, priority=7,
            mixed="median_ns"),
    _Column("p99", "99th percentile of time per call", _field("p99_ns"), text.duration, width=7, priority=6,
            long_title="p99"),
    _Column("trend", "GPU time over the run", lambda row: row.trend[-1] if any(row.trend) else None, _bars,
            width=8, priority=5, shown=lambda row: row.trend if any(row.trend) else None, left_aligned=True),
    _Column("grid", "Blocks per launch", _volume("grid"), text.dim3, width=11, priority=3,
            shown=_field("grid"), mixed="grid"),
    _Column("block", "Threads per block", _volume("block"), text.dim3, width=8, priority=2,
            shown=_field("block"), mixed="block"),
    _Column("kind", "Triton, Inductor, library, copy and so on", _field("kind"), width=13),
    _Column("layer", "The module that launched it, with repeats folded", _field("layer"), width=20, priority=11,
            mark=op_mark, mixed="layer"),
    _Column("min", "Shortest call", _field("min_ns"), text.duration, width=7),
    _Column("max", "Longest call", _field("max_ns"), text.duration, width=7),
    _Column("tuning", "Autotuning trials and cache flushes", _field("autotune_calls"), text.count, width=8,
            long_title="Tuning trials"),
    _Column("variants", "Number of launch configurations", _field("variant_count"), text.count),
    _Column("regs", "Registers per thread", _field("registers"), text.count, width=6,
            long_title="Registers", mixed="registers"),
    _Column("shared", "Shared memory per block", _field("shared_bytes"), text.capacity, width=9, mixed="shared_bytes"),
    _Column("flops", "Floating-point operations per call", _field("cost.flops"), text.flops, width=11,
            long_title="FLOPs", mark=_of_cost),
    _Column("bytes", "Distinct bytes accessed per call", _field("cost.bytes"), text.size, width=8, mark=_of_cost),
    _Column("bound", "The bottleneck: memory, compute or latency", _field("bound"), width=7, priority=13),
    _Column("gbps", "Achieved memory bandwidth", _field("bytes_per_s"), _in_units_of(1e9), width=6, priority=10,
            title="GB/s", mark=_of_cost),
    _Column("tflops", "Achieved compute throughput", _field("flops_per_s"), _in_units_of(1e12), width=9, priority=9,
            title="TFLOP/s", mark=_of_cost),
    _Column("roof", "% of peak bandwidth or throughput", _field("roof_share"), lambda share: text.percent(share, 0),
            width=11, priority=14, title="% of peak", mark=roof_mark),
    _Column("occupancy", "Theoretical occupancy, and its limiter",
            lambda row: row.occupancy and row.occupancy.share,
            lambda occupancy: f"{text.percent(occupancy.share, 0):>4} {occupancy.limiter}",
            width=12, priority=4, shown=_field("occupancy"), mixed="occupancy", left_aligned=True),
    _Column("winback", "Potential saving", _field("win_back_ns"), text.duration, width=8, priority=15,
            title="saving", mark=saving_mark),
    _Column("intensity", "Arithmetic intensity (FLOP/byte)", intensity, _in_units_of(1), width=8, priority=14,
            title="FLOP/B", mark=lambda row: intensity_mark(row.cost)),
    _Column("best", "Time per call at peak", _field("best_ns"), text.duration, width=8, priority=17,
            mark=roof_mark),
    _Column("source", "Source of the FLOP and byte counts", lambda row: row.cost.source and text.cost_source(row.cost),
            width=11, priority=1, long_title="Cost from"),
    _Column("op", "The PyTorch op that launched it", lambda row: row.op and row.op.name, width=14, priority=12,
            mark=op_mark, mixed="op"),
    _Column("caller", "The module or line that called that op", caller, width=24, mark=op_mark, mixed="caller"),
)}
# fmt: on

_SUM_COLUMNS = ("share", "calls", "total")
ESSENTIAL_COLUMNS = (*_SUM_COLUMNS, "median")
ROOF_COLUMNS = ("roof", "bound", "winback")
OP_COLUMNS = ("op", "layer")
RATE_COLUMNS = ("gbps", "tflops")
_PREDICTED_COLUMNS = ("calls", "intensity", "best", "bound")
_COST_COLUMNS = ("flops", "bytes", "source", "grid")


def known_columns(rows: Sequence[Row], *keys: str) -> list[str]:
    """Returns those of the columns for which some row has a value."""
    return [key for key in keys if any(value is not None for value in map(COLUMNS[key].value, rows))]


def is_by_ops(group: Grouping) -> bool:
    return group in get_args(OpGrouping)


def name_title(group: Grouping) -> str:
    """Returns the title of the first column."""
    return "kernel" if group in ("name", "variant") else group


def screen_defaults(rows: Sequence[Row], *, is_prediction: bool = False, group: Grouping = "name") -> tuple[str, ...]:
    """Chooses the screen's columns. It gets more than a report does, and drops them by priority."""
    if is_prediction:
        return *_PREDICTED_COLUMNS, *_COST_COLUMNS
    explaining = known_columns(rows, *ROOF_COLUMNS, *RATE_COLUMNS)
    if is_by_ops(group):
        return *_SUM_COLUMNS, *explaining, "trend", *_other_op_columns(rows, group)
    ops, occupancy = known_columns(rows, *OP_COLUMNS), known_columns(rows, "occupancy")
    return *ops, *ESSENTIAL_COLUMNS, *explaining, "p99", "trend", *occupancy, "grid", "block"


def report_defaults(rows: Sequence[Row], snapshot: Snapshot, sort: str | None) -> list[str]:
    """Chooses a report's columns, in the order in which they show."""
    group = snapshot.query.group
    if snapshot.prediction:
        timed = ["median"] if any(clocks.traits(row.clock).on_gpu for row in rows) and not is_by_ops(group) else []
        keys = [*_PREDICTED_COLUMNS, *timed, *known_columns(rows, *_COST_COLUMNS)]
    elif is_by_ops(group):
        keys = [*_SUM_COLUMNS, *known_columns(rows, *ROOF_COLUMNS, *RATE_COLUMNS), *_other_op_columns(rows, group)]
    else:
        keys = [*known_columns(rows, *OP_COLUMNS), *ESSENTIAL_COLUMNS, *known_columns(rows, *ROOF_COLUMNS), "p99"]
        keys += ["tuning"] if any(row.autotune_calls for row in rows) else []
        keys += known_columns(rows, "grid", "block") + ([] if group == "kind" else ["kind"])
    return [*keys, sort] if sort in COLUMNS and sort not in keys else keys


def _other_op_columns(rows: Sequence[Row], group: Grouping) -> list[str]:
    return known_columns(rows, *(key for key in OP_COLUMNS if key != group))


def column_named(key: str) -> KernelColumn:
    if key not in COLUMNS:
        raise MageError(f"There is no column '{text.printable(key)}'.", f"Choose from: {', '.join(COLUMNS)}.")
    return COLUMNS[key]


def parse_columns(listed: str) -> tuple[str, ...]:
    """Reads `--columns A,B`. The kernel's name always shows, so it may be given or left out."""
    keys = [key.strip().lower() for key in listed.split(",") if key.strip()]
    valid = f"Choose from: {', '.join(COLUMNS)}."
    if not keys:
        raise MageError("No columns given.", valid)
    for key in keys:
        if key not in COLUMNS and key != "name":
            raise MageError(f"Unknown column '{text.printable(key)}'.", valid)
    return tuple(dict.fromkeys(key for key in keys if key != "name"))


def sorted_rows(rows: Sequence[Row], key: str) -> tuple[Row, ...]:
    """Sorts numbers from the largest down and text from A, with the unknown last. Ties keep their order."""
    value = (lambda row: row.name) if key == "name" else column_named(key).value

    def order(row: Row) -> tuple[bool, Any]:
        found = value(row)
        if isinstance(found, str):
            return False, found.casefold()
        return (True, 0) if found is None or math.isnan(found) else (False, -found)

    return tuple(sorted(rows, key=order))
