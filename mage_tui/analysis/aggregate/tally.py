"""The totals of many variants: their sums at once, as arrays, and the rest of each one when it is asked for."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import numpy as np

from mage_tui.analysis.aggregate.totals import Totals, summarize
from mage_tui.analysis.launches.arrays import Array

SUMS = ("calls", "total_ns", "autotune_calls", "autotune_ns")
MOST_SINGLY = 100
"""More than a screen shows. Who asks for more wants them all, and together they come cheaper."""


class Tally(Mapping[int, Totals]):
    """By variant id. It never changes."""

    def __init__(self, ids: Array, sums: Array, totals_of: Callable[[int], Totals]) -> None:
        self.ids = ids
        self.sums = sums
        """A row for each of SUMS, and a column for each id."""
        self._totals_of = totals_of

    @cached_property
    def _known(self) -> dict[int, Totals | None]:
        return dict.fromkeys(self.ids.tolist())

    def __getitem__(self, variant_id: int) -> Totals:
        totals = self._known[variant_id] = self._known[variant_id] or self._totals_of(variant_id)
        return totals

    def __contains__(self, variant_id: object) -> bool:
        return variant_id in self._known

    def __iter__(self) -> Iterator[int]:
        return iter(self._known)

    def __len__(self) -> int:
        return len(self.ids)


def tally(launches: Array, trend_origin_ns: int, step_ns: int) -> Tally:
    """Holds what `summarize` gives."""
    variants = launches["variant"].astype(np.intp)
    size = int(variants.max(initial=0)) + 1
    places = variants + size * launches["tuning"] if launches["tuning"].any() else variants
    calls, times = np.bincount(places, minlength=2 * size), np.zeros(2 * size, np.int64)
    np.add.at(times, places, launches["duration"].copy())
    sums = np.array([calls[:size], times[:size], calls[size:], times[size:]])
    ids = np.flatnonzero(sums[0] + sums[2])
    known: dict[int, Totals] = {}
    narrow = variants.astype(np.min_scalar_type(size))

    def totals_of(variant_id: int) -> Totals:
        if variant_id not in known:
            own = launches.take(np.flatnonzero(narrow == variant_id)) if len(known) < MOST_SINGLY else launches
            known.update(summarize(own, trend_origin_ns, step_ns))
        return known[variant_id]

    return Tally(ids, sums[:, ids], totals_of)
