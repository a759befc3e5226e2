"""Columns of a table: which of them fit, how wide each is, and the order of the rows."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from mage_tui.ui.draw.spans import Line, blank, fit, joined

Item = TypeVar("Item")
GAP = 2


@dataclass(frozen=True)
class Column(Generic[Item]):
    name: str
    width: int
    cell: Callable[[Item, int], Line]
    """Draws an item in the given width."""
    order: Callable[[Item], Any] | None = None
    """What to sort by, if anything; it gives None for unknown."""
    numeric: bool = True
    """Aligned to the right, and sorted largest first."""
    priority: int = 0
    """The lowest goes first when the table is narrow."""
    stretch: int = 0
    """How many spare cells it can use."""
    elastic: bool = False
    """The one column that always shows, and takes whatever width is left over."""
    comfort: tuple[int, int] = (0, 0)
    """A greater width, and the priority under which other columns give way to it."""
    title: str = ""
    """For the header, where that is not the name."""


Layout = list[tuple[Column[Item], int]]
"""The columns that fit, each with its width."""


def fit_columns(columns: Sequence[Column[Item]], width: int) -> Layout[Item]:
    kept = list(columns)

    def spare() -> int:
        return width - sum(column.width + GAP for column in kept) + GAP

    while spare() < 0 and len(kept) > 1:
        kept.remove(min((c for c in reversed(kept) if not c.elastic), key=lambda column: column.priority))
    for column in kept[:]:
        wish, least_priority = column.comfort
        while spare() < wish - column.width and (
            lesser := [c for c in kept if c.priority < least_priority and not c.elastic]
        ):
            kept.remove(min(reversed(lesser), key=lambda other: other.priority))
    left_over = max(0, spare() - sum(max(0, column.comfort[0] - column.width) for column in kept))
    wanted = sum(column.stretch for column in kept)
    extras = [min(column.stretch, column.stretch * left_over // max(1, wanted)) for column in kept]
    rest = spare() - sum(extras)
    return [(c, max(0, c.width + extra + rest * c.elastic)) for c, extra in zip(kept, extras, strict=True)]


def row_line(item: Item, layout: Layout[Item]) -> Line:
    return joined((fit(column.cell(item, width), width, right=column.numeric) for column, width in layout), blank(GAP))


def sort_items(items: Sequence[Item], column: Column[Item], descending: bool) -> list[Item]:
    """Unknown values go last, whichever the direction; ties keep their order."""
    if column.order is None:
        return list(items)
    with suppress(TypeError):
        # Several times faster, for the usual column in which all are known.
        return sorted(items, key=column.order, reverse=descending)
    pairs = [(column.order(item), item) for item in items]
    known = sorted((pair for pair in pairs if pair[0] is not None), key=lambda pair: pair[0], reverse=descending)
    return [item for _, item in known] + [item for value, item in pairs if value is None]
