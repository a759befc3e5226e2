"""Fits any number of named intervals into a lane's columns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mage_tui.analysis.launches.arrays import Array, run_starts
from mage_tui.analysis.launches.intervals import spread
from mage_tui.records import Kind
from mage_tui.snapshot import Bar


class Label(NamedTuple):
    name: str
    kind: Kind | None = None
    row_key: str | None = None


def bars_of(starts: Array, ends: Array, names: Array, edges: Array, label: Callable[[int], Label]) -> tuple[Bar, ...]:
    """`starts` are in order, `names` are numbers for `label`, and `edges` are the moments that bound the columns.

    An interval that is wider than a column has a bar of its own. Narrower ones of one name share a bar.
    """
    # What takes no time must still show.
    drawn_ends = np.maximum(ends, starts + 1)
    seen = np.flatnonzero((drawn_ends > edges[0]) & (starts < edges[-1]))
    if not len(seen):
        return ()
    starts, ends, drawn_ends, names = starts[seen], ends[seen], drawn_ends[seen], names[seen]
    items, columns, times = _pieces(starts, drawn_ends, edges)
    shown, firsts, lasts, longest = _leaders(items, columns, times, names)

    is_narrow = (ends - starts)[longest] < edges[1] - edges[0]
    joins = (np.diff(shown) == 1) & (np.diff(names[longest]) == 0)
    joins &= (np.diff(longest) == 0) | (is_narrow[1:] & is_narrow[:-1])
    opens, closes = np.flatnonzero(np.append(True, ~joins)), np.flatnonzero(np.append(~joins, True))
    firsts, lasts = np.where(is_narrow, firsts, longest)[opens], np.where(is_narrow, lasts, longest)[closes]
    left, right = edges[shown[opens]], edges[shown[closes] + 1]
    counts = np.searchsorted(starts, right) - np.searchsorted(np.sort(drawn_ends, kind="stable"), left, side="right")
    filled = np.add.reduceat(np.bincount(columns, times)[shown], opens) / (right - left)
    fields = (shown[opens], shown[closes], names[firsts], starts[firsts], ends[lasts], counts, filled)
    bars = []
    for first, last, name, start_ns, end_ns, count, share in zip(*(each.tolist() for each in fields), strict=True):
        words, kind, row_key = label(name)
        bars.append(Bar(first, last, words, start_ns, end_ns, count, share, kind, row_key))
    return tuple(bars)


def _pieces(starts: Array, ends: Array, edges: Array) -> tuple[Array, Array, Array]:
    """Cuts the intervals at the edges: each piece's interval, column and time. Of two, the earlier is on top."""
    ends = np.minimum(ends, edges[-1])
    starts = np.maximum(starts, np.concatenate((edges[:1], np.maximum.accumulate(ends)[:-1])))
    firsts = np.searchsorted(edges, starts, side="right") - 1
    items, columns = spread(firsts, np.where(ends > starts, np.searchsorted(edges, ends) - firsts, 0))
    return items, columns, np.minimum(ends[items], edges[columns + 1]) - np.maximum(starts[items], edges[columns])


def _leaders(items: Array, columns: Array, times: Array, names: Array) -> tuple[Array, Array, Array, Array]:
    """The columns that hold anything; and of the name that fills most of each, its first, last and longest interval."""
    keys = columns * (int(names.max()) + 1) + names[items]
    by_key = np.argsort(keys, kind="stable")
    groups = run_starts(keys[by_key])
    sizes = np.diff(groups, append=len(keys))
    winners = _greatest(np.add.reduceat(times[by_key], groups), run_starts(columns[by_key[groups]]))
    owners, places = spread(groups[winners], sizes[winners])
    pieces, begins = by_key[places], run_starts(owners)
    firsts, lasts = pieces[begins], pieces[begins + sizes[winners] - 1]
    return columns[firsts], items[firsts], items[lasts], items[pieces[_greatest(times[pieces], begins)]]


def _greatest(values: Array, groups: Array) -> Array:
    """The position of the first greatest value in each group; `groups` are the positions at which they begin."""
    peaks = np.repeat(np.maximum.reduceat(values, groups), np.diff(groups, append=len(values)))
    at_peak = np.flatnonzero(values == peaks)
    positions: Array = at_peak[np.searchsorted(at_peak, groups)]
    return positions
