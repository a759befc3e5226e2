"""Spans of one thread that lie inside each other, as calls do."""

from collections.abc import Iterator

import numpy as np

from mage_tui.analysis.launches.arrays import Array, run_starts
from mage_tui.importers.common.parsed_profile import SPAN, Spool

NONE = -1
DEEPEST = 2000
"""Beyond this many levels, spans may seem to have nothing around them."""


class Nest:
    """The spans are by begin, and the longer first where two begin together."""

    def __init__(self, begins: Array, ends: Array) -> None:
        self.begins, self.ends = begins, ends
        self.parents = np.arange(len(begins), dtype=np.int32) - 1
        self._climb(self.parents, ends)

    def innermost(self, times: Array) -> Array:
        """Returns the position of the span that each moment is in, or NONE."""
        found = np.searchsorted(self.begins, times, "right") - 1
        self._climb(found, times)
        return found

    def _climb(self, found: Array, until: Array) -> None:
        """Moves each position outwards, to the first span that lasts until its moment."""
        moving = np.flatnonzero(found != NONE)
        for _ in range(DEEPEST):
            moving = moving[(found[moving] != NONE) & (self.ends[found[moving]] < until[moving])]
            if not len(moving):
                return
            found[moving] = self.parents[found[moving]]
        found[moving] = NONE


class Spans(Nest):
    def __init__(self, spans: Array) -> None:
        spans = spans[np.lexsort((-spans["end"], spans["begin"]))]
        super().__init__(spans["begin"].copy(), spans["end"].copy())
        self.what, self.external = spans["what"].copy(), spans["external"].copy()


NO_SPANS = Spans(np.empty(0, SPAN))


def by_thread(spool: Spool, wanted: Array | None = None) -> dict[int, Spans]:
    """Returns each thread's spans, or those whose `what` is marked in `wanted`."""
    parts: dict[int, list[Array]] = {}
    for part in spool.parts():
        for own in groups(part["thread"], None if wanted is None else wanted[part["what"]]):
            parts.setdefault(int(part["thread"][own[0]]), []).append(part[own])
    return {thread: Spans(np.concatenate(parts.pop(thread))) for thread in list(parts)}


def or_else(values: Array, positions: Array, default: int) -> Array:
    """Looks positions up, with a default for NONE."""
    return np.where(positions == NONE, default, values[positions].astype(np.int64) if len(values) else default)


def groups(values: Array, is_wanted: Array | None = None) -> Iterator[Array]:
    """The positions of each distinct value."""
    positions = np.arange(len(values)) if is_wanted is None else np.flatnonzero(is_wanted)
    positions = positions[np.argsort(values[positions], kind="stable")]
    yield from np.split(positions, run_starts(values[positions]))[1:]
