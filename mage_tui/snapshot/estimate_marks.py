"""The one rule by which the screen, the reports and MCP mark a metric as a bound or an estimate."""

from typing import Literal

from mage_tui import text
from mage_tui.records import Cost
from mage_tui.snapshot import HistoryEntry, Row

Mark = Literal["", "≤", "≥", "~"]
AT_MOST: Mark = "≤"
AT_LEAST: Mark = "≥"
ROUGH: Mark = "~"

LOWEST_ROOF = "Its operand types are unknown: the lowest roof that fits"
"""Begins the note of a row whose time at peak is only an upper bound, though its cost is exact."""


def cost_mark(cost: Cost) -> Mark:
    """Returns the mark for FLOPs, bytes, throughput and bandwidth."""
    if cost.source == "upper_bound":
        return AT_MOST
    return ROUGH if cost.source in ("estimate", "extended") or cost.is_shared else ""


def intensity_mark(cost: Cost) -> Mark:
    """One bound over another is a bound in neither direction."""
    return ROUGH if cost_mark(cost) else ""


def roof_mark(row: Row) -> Mark:
    """Returns the mark for the time at peak and the % of peak."""
    return cost_mark(row.cost) or (AT_MOST if LOWEST_ROOF in (row.roof_note or "") else "")


def saving_mark(row: Row) -> Mark:
    """Returns the mark for the potential saving. Without a % of peak, it covers only some of the row's calls."""
    if row.is_sampled:
        return ROUGH
    return AT_LEAST if row.roof_share is None or roof_mark(row) == AT_MOST else roof_mark(row)


def op_mark(row: Row) -> Mark:
    """Returns the mark for the op and the layer."""
    return ROUGH if row.is_extended else ""


def share_mark(row: Row) -> Mark:
    return ROUGH if row.is_apportioned else ""


def time_mark(row: Row) -> Mark:
    """Returns the mark for the calls and the total time."""
    return ROUGH if row.is_sampled else share_mark(row)


def as_sampled(figure: str, is_sampled: object) -> str:
    """Marks a count or a total that may have been scaled up from a sampled run's windows."""
    return with_mark(figure, ROUGH if is_sampled else "")


def short_count(calls: int, is_sampled: bool) -> str:
    """For a narrow column. An estimate of millions has no room for its mark, and no need of its last digits."""
    is_long = is_sampled and calls >= 10**6
    return as_sampled(f"{calls / 1e6:,.{2 if calls < 10**8 else 0}f}M" if is_long else text.count(calls), is_sampled)


def as_recorded(figure: str, entry: HistoryEntry) -> str:
    """Marks the calls or the time of a session in the history, which has only what was recorded."""
    return with_mark(figure, AT_LEAST if entry.is_sampled else "")


def with_mark(figure: str, mark: Mark) -> str:
    """An estimate that is too small to write, such as "<1%", stays as it is: "~1%" would overstate it."""
    if not mark or figure == text.UNKNOWN or (mark == ROUGH and figure.startswith("<")):
        return figure
    return mark + figure.removeprefix("<")


def marked(figure: str, cost: Cost) -> str:
    """A metric that grows with the cost."""
    return with_mark(figure, cost_mark(cost))


def flops_per_byte(cost: Cost) -> float | None:
    return cost.flops / cost.bytes if cost.flops is not None and cost.bytes else None


def marked_intensity(cost: Cost) -> str:
    return with_mark(text.intensity(flops_per_byte(cost)), intensity_mark(cost))
