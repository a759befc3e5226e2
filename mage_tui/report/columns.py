"""The columns of the plain-text table. Their ids are the same as on screen."""

import math
import os
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from mage_tui import text
from mage_tui.errors import MageError
from mage_tui.snapshot import Row
from mage_tui.snapshot.estimate_marks import (
    Mark,
    cost_mark,
    flops_per_byte,
    intensity_mark,
    roof_mark,
    win_back_mark,
    with_mark,
)

BARS = "▁▂▃▄▅▆▇█"
_TREND_WIDTH = 16


class Field(NamedTuple):
    value: Callable[[Row], Any]
    """What it sorts by. None is unknown."""
    cell: Callable[[Row], str]
    title: str | None = None
    left_aligned: bool = False


def intensity(row: Row) -> float | None:
    """FLOPs a byte."""
    return flops_per_byte(row.cost)


def caller(row: Row) -> str | None:
    """The module that called its op, or else the line."""
    if row.op is None or row.op.module or not row.op.file:
        return row.op.module if row.op else None
    return ":".join(map(str, filter(None, (os.path.basename(row.op.file), row.op.line))))


def _plain(name: str, show: Callable[[Any], str]) -> Field:
    value = attrgetter(name)
    return Field(value, lambda row: _varying(row, name, show(value(row))))


def _of_calls(name: str, show: Callable[[Any], str]) -> Field:
    """A row that ran only in tuning has no time, rather than a time of 0."""

    def value(row: Row) -> Any:
        return getattr(row, name) if row.calls else None

    return Field(value, lambda row: show(value(row)))


def _sides(name: str) -> Field:
    return _plain(name, text.dim3)._replace(value=lambda row: (sides := getattr(row, name)) and math.prod(sides))


def _costed(
    value: Callable[[Row], Any],
    show: Callable[[Any], str],
    title: str | None = None,
    mark: Callable[[Row], Mark] = lambda row: cost_mark(row.cost),
) -> Field:
    return Field(value, lambda row: with_mark(show(value(row)), mark(row)), title)


def _words(value: Callable[[Row], str | None], mixed: str = "") -> Field:
    return Field(value, lambda row: _varying(row, mixed, text.printable(value(row) or text.UNKNOWN)), left_aligned=True)


def _varying(row: Row, field: str, cell: str) -> str:
    return f"{cell}*" if field in row.mixed else cell


def _in_units_of(unit: float) -> Callable[[float | None], str]:
    def show(rate: float | None) -> str:
        if rate is None:
            return text.UNKNOWN
        scaled = rate / unit
        decimals = 2 if 0 < scaled < 9.995 else 1 if 0 < scaled < 99.95 else 0
        return "<0.01" if 0 < scaled < 0.005 else f"{scaled:,.{decimals}f}"

    return show


def _occupancy(row: Row) -> str:
    if row.occupancy is None:
        return text.UNKNOWN
    return _varying(row, "occupancy", f"{text.percent(row.occupancy.share, 0):>4} {row.occupancy.limiter}")


def _trend(row: Row) -> str:
    if not any(row.trend):
        return text.UNKNOWN
    step = math.ceil(len(row.trend) / _TREND_WIDTH)
    groups = [row.trend[start : start + step] for start in range(0, len(row.trend), step)]
    means = [sum(group) / len(group) for group in groups]
    return "".join(BARS[math.ceil(mean / max(means) * len(BARS)) - 1] if mean else " " for mean in means)


FIELDS: dict[str, Field] = {
    "share": _of_calls("share", text.percent),
    "calls": _plain("calls", text.count),
    "total": _of_calls("total_ns", text.duration),
    "median": _plain("median_ns", text.duration),
    "p99": _plain("p99_ns", text.duration),
    "trend": Field(lambda row: row.trend[-1] if any(row.trend) else None, _trend, left_aligned=True),
    "grid": _sides("grid"),
    "block": _sides("block"),
    "kind": _words(attrgetter("kind")),
    "min": _plain("min_ns", text.duration),
    "max": _plain("max_ns", text.duration),
    "tuning": _plain("autotune_calls", text.count),
    "variants": _plain("variant_count", text.count),
    "regs": _plain("registers", text.count),
    "shared": _plain("shared_bytes", text.capacity),
    "flops": _costed(attrgetter("cost.flops"), text.flops),
    "bytes": _costed(attrgetter("cost.bytes"), text.size),
    "bound": _words(attrgetter("bound")),
    "gbps": _costed(attrgetter("bytes_per_s"), _in_units_of(1e9), "GB/s"),
    "tflops": _costed(attrgetter("flops_per_s"), _in_units_of(1e12), "TFLOP/s"),
    "roof": _costed(attrgetter("roof_share"), lambda share: text.percent(share, 0), "OF ROOF", roof_mark),
    "occupancy": Field(lambda row: row.occupancy and row.occupancy.share, _occupancy, left_aligned=True),
    "winback": _costed(attrgetter("win_back_ns"), text.duration, "WIN BACK", win_back_mark),
    "intensity": _costed(intensity, _in_units_of(1), "FLOP/B", lambda row: intensity_mark(row.cost)),
    "best": _costed(attrgetter("best_ns"), text.duration, mark=roof_mark),
    "source": _words(attrgetter("cost.source")),
    "op": _words(lambda row: row.op.name if row.op else None, "op"),
    "caller": _words(caller, "op"),
}


def field_named(column: str) -> Field:
    if column not in FIELDS:
        raise MageError(f"There is no column '{text.printable(column)}'. Choose from: {', '.join(FIELDS)}.")
    return FIELDS[column]


def sorted_rows(rows: Sequence[Row], column: str) -> tuple[Row, ...]:
    """Figures from the largest down and words from A, with the unknown last. Equals keep their order."""
    value = (lambda row: row.name) if column == "name" else field_named(column).value

    def order(row: Row) -> tuple[bool, Any]:
        found = value(row)
        if isinstance(found, str):
            return False, found.casefold()
        return (True, 0) if found is None or math.isnan(found) else (False, -found)

    return tuple(sorted(rows, key=order))
