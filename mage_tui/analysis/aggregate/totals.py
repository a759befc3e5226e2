"""Summaries of launches that can be merged without the launches: exact counts and sums, and a fine histogram."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from mage_tui.analysis.launches.arrays import Array, grouped, run_starts
from mage_tui.snapshot.sampling import Intervals95

BUCKET = np.dtype([("index", "<u2"), ("count", "<i8"), ("sum_ns", "<i8")])
BUCKETS_PER_DOUBLING = 256
"""A bucket stands for the mean of its members, so quantiles are within 0.3%, and exact where those are equal."""
TREND_SLICES = 32
FIRST_TREND_STEP_NS = 1 << 16
SUMS = ("calls", "total_ns", "autotune_calls", "autotune_ns")
_MEDIAN_AND_P99 = np.array([[0.5], [0.99]])


@dataclass(frozen=True, eq=False)
class Totals:
    """Running totals, excluding tuning except in the `autotune_` fields. `trend` is the time per `trend_step_ns`."""

    calls: int
    total_ns: int
    autotune_calls: int
    autotune_ns: int
    min_ns: int | None
    max_ns: int | None
    trend_step_ns: int
    trend: Array
    histogram: Array
    stored_quantiles: tuple[float, float] | None = None
    """The median and p99 as the writer computed them. In a live run they may be newer than the histogram."""

    @cached_property
    def median_and_p99_ns(self) -> tuple[float, float] | tuple[None, None]:
        if self.stored_quantiles or not len(self.histogram):
            return self.stored_quantiles or (None, None)
        counts = self.histogram["count"]
        median_ns, p99_ns = quantiles(counts, self.histogram["sum_ns"], counts.sum(keepdims=True)).ravel().tolist()
        return median_ns, p99_ns

    def trend_at(self, step_ns: int, lead_ns: int = 0) -> Array:
        """Regroups the trend into longer slices, which begin `lead_ns` earlier."""
        if step_ns == self.trend_step_ns and not lead_ns:
            return self.trend
        return regrouped(self.trend, self.trend_step_ns, step_ns, lead_ns)


class TotalsByVariant(Mapping[int, Totals]):
    """The totals of many variants, frozen. Their sums are arrays; the rest of each is computed when it is read."""

    is_estimate = False

    def __init__(self, ids: Array, sums: Array, trend_step_ns: int, totals_of: Callable[[int], Totals]) -> None:
        self.ids = ids
        self.sums = sums
        """A row for each of SUMS, and a column for each id."""
        self.trend_step_ns = trend_step_ns
        """The longest of any variant."""
        self._totals_of = totals_of

    def where(self, wanted: Array) -> "TotalsByVariant":
        return TotalsByVariant(self.ids[wanted], self.sums[:, wanted], self.trend_step_ns, self.__getitem__)

    def intervals(self, parts: Sequence[tuple[int, float, float]]) -> Intervals95 | None:
        """Of a sum of estimates. Each part is a variant, with the shares of its calls and of its time that count."""
        return None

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


def trend_step_ns(span_ns: int) -> int:
    """The length of a trend's slices. It doubles as a run grows, so that older trends can be regrouped exactly."""
    return FIRST_TREND_STEP_NS << (max(span_ns, 0) // (FIRST_TREND_STEP_NS * TREND_SLICES)).bit_length()


def regrouped(trends: Array, old_step_ns: int, step_ns: int, lead_ns: int = 0) -> Array:
    """Adds each slice along the last axis to the new slice in which it begins."""
    firsts, targets = _new_slices(old_step_ns, step_ns, lead_ns)
    result = np.zeros_like(trends)
    result[..., targets] = np.add.reduceat(trends, firsts, axis=-1)
    return result


@lru_cache(maxsize=256)
def _new_slices(old_step_ns: int, step_ns: int, lead_ns: int) -> tuple[Array, Array]:
    slices = np.clip((lead_ns + np.arange(TREND_SLICES) * old_step_ns) // step_ns, 0, TREND_SLICES - 1)
    firsts = run_starts(slices)
    return firsts, slices[firsts]


def quantiles(counts: Array, sums_ns: Array, calls: Array) -> Array:
    """A row of medians and a row of p99s, of histograms that lie end to end and hold `calls` each.

    They are interpolated between neighbours, as NumPy's quantiles are.
    """
    ranks = (calls - 1) * _MEDIAN_AND_P99
    ends, before = counts.cumsum(), calls.cumsum() - calls
    sides = (ends.searchsorted(before + side(ranks).astype(np.int64), "right") for side in (np.floor, np.ceil))
    below, above = (sums_ns[side] / counts[side] for side in sides)
    result: Array = below + (above - below) * (ranks % 1)
    return result


def merge(parts: Sequence[Totals]) -> Totals:
    if len(parts) == 1:
        return parts[0]
    joined = np.frombuffer(b"".join(part.histogram.tobytes() for part in parts), BUCKET)
    step_ns = max(part.trend_step_ns for part in parts)
    by_step = grouped(parts, lambda part: part.trend_step_ns)
    trends = {own_ns: np.add.reduce([part.trend for part in own]) for own_ns, own in by_step.items()}
    return Totals(
        calls=sum(part.calls for part in parts),
        total_ns=sum(part.total_ns for part in parts),
        autotune_calls=sum(part.autotune_calls for part in parts),
        autotune_ns=sum(part.autotune_ns for part in parts),
        min_ns=min((part.min_ns for part in parts if part.min_ns is not None), default=None),
        max_ns=max((part.max_ns for part in parts if part.max_ns is not None), default=None),
        trend_step_ns=step_ns,
        trend=np.add.reduce([regrouped(trend, own_ns, step_ns) for own_ns, trend in trends.items()]),
        histogram=sum_by_key(joined["index"], joined["count"], joined["sum_ns"])[1],
    )


def sum_by_key(keys: Array, counts: Array, sums: Array) -> tuple[Array, Array]:
    """The distinct keys, and a bucket for each whose index is the key's low 16 bits."""
    order = np.argsort(keys)
    starts = run_starts(keys[order])
    distinct = keys[order[starts]]
    return distinct, buckets_of(distinct, *(np.add.reduceat(each[order], starts) for each in (counts, sums)))


def buckets_of(keys: Array, counts: Array, sums: Array) -> Array:
    buckets = np.empty(len(keys), BUCKET)
    buckets["index"], buckets["count"], buckets["sum_ns"] = keys & 0xFFFF, counts, sums
    return buckets
