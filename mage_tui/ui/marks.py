"""The screen's own signs, and the marked figures that several panes show."""

from mage_tui import text
from mage_tui.records import Cost
from mage_tui.snapshot import Row
from mage_tui.snapshot.estimate_marks import flops_per_byte, intensity_mark, roof_mark, win_back_mark, with_mark

MIXED_MARK = "*"
COMMUNICATION_MARK = "⇄"


def intensity_of(cost: Cost) -> str:
    return with_mark(text.intensity(flops_per_byte(cost)), intensity_mark(cost))


def best_of(row: Row) -> str:
    return with_mark(text.duration(row.best_ns), roof_mark(row))


def roof_share_of(row: Row) -> str:
    return ">999%" if (row.roof_share or 0) >= 9.995 else with_mark(text.percent(row.roof_share, 0), roof_mark(row))


def win_back_of(row: Row) -> str:
    return with_mark(text.duration(row.win_back_ns), win_back_mark(row))


def source_of(cost: Cost) -> str:
    return (cost.source or text.UNKNOWN).replace("_", " ")
