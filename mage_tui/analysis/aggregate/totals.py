"""Summaries of launches that merge without the launches: exact counts and sums, and a fine histogram."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mage_tui.analysis.launches.arrays import Array, run_starts

BUCKET = np.dtype([("index", "<u2"), ("count", "<i8"), ("sum_ns", "<i8")])
BUCKETS_PER_DOUBLING = 256
"""A bucket stands for the mean of its members, so quantiles are within 0.3%, and exact where those are equal."""
TREND_SLICES = 32
FIRST_TREND_STEP_NS = 1 << 16


@dataclass(frozen=True, eq=False)
class Totals:
    """All but the `autotune_` fields leave tuning out. `trend` is the time in each slice of `trend_step_ns`."""

    calls: int
    total_ns: int
    min_ns: int | None
    max_ns: int | None
    autotune_calls: int
    autotune_ns: int
    histogram: Array
    trend: Array
    trend_step_ns: int

    @cached_property
    def median_and_p99_ns(self) -> tuple[float, float] | tuple[None, None]:
        """Interpolated between neighbours, as NumPy's quantiles are."""
        if not len(self.histogram):
            return None, None
        ends = self.histogram["count"].cumsum()
        quantiles = []
        # Not by `calls`, which a live run's histogram may trail.
        for rank in ((ends.item(-1) - 1) * 0.5, (ends.item(-1) - 1) * 0.99):
            places = ends.searchsorted((math.floor(rank), math.ceil(rank)), "right").tolist()
            below, above = (float(sum_ns) / count for _, count, sum_ns in map(self.histogram.item, places))
            quantiles.append(below + (above - below) * (rank % 1))
        return quantiles[0], quantiles[1]

    def trend_at(self, step_ns: int) -> Array:
        """`step_ns` is this trend's step times a power of two."""
        if step_ns == self.trend_step_ns:
            return self.trend
        folded = np.zeros(TREND_SLICES, np.int64)
        np.add.at(folded, np.arange(TREND_SLICES) // (step_ns // self.trend_step_ns), self.trend)
        return folded


def trend_step_ns(span_ns: int) -> int:
    """Doubles as a run grows, so that older trends can be folded to fit."""
    return FIRST_TREND_STEP_NS << (max(span_ns, 0) // (FIRST_TREND_STEP_NS * TREND_SLICES)).bit_length()


def summarize(launches: Array, trend_origin_ns: int, step_ns: int) -> dict[int, Totals]:
    """Totals by variant."""
    variants, rows = np.unique(launches["variant"], return_inverse=True)
    size, tuning = len(variants), launches["tuning"]
    tuning_calls, tuning_ns = np.bincount(rows[tuning], minlength=size), np.zeros(size, np.int64)
    np.add.at(tuning_ns, rows[tuning], launches["duration"][tuning])

    rows, durations, starts = rows[~tuning], launches["duration"][~tuning], launches["start"][~tuning]
    trends = np.zeros(size * TREND_SLICES, np.int64)
    slices = np.clip((starts - trend_origin_ns) // step_ns, 0, TREND_SLICES - 1)
    np.add.at(trends, rows * TREND_SLICES + slices, durations)
    shortest, longest = np.full(size, np.iinfo(np.int64).max), np.zeros(size, np.int64)
    np.minimum.at(shortest, rows, durations)
    np.maximum.at(longest, rows, durations)

    keys, buckets = sum_by_key(bucket_keys(rows, durations), np.ones(len(rows), np.int64), durations)
    edges = np.searchsorted(keys >> 16, np.arange(size + 1)).tolist()
    calls, by_row = np.bincount(rows, minlength=size).tolist(), trends.reshape(size, TREND_SLICES)
    total_ns = by_row.sum(axis=1).tolist()
    return {
        variant: Totals(
            calls=calls[row],
            total_ns=total_ns[row],
            min_ns=int(shortest[row]) if calls[row] else None,
            max_ns=int(longest[row]) if calls[row] else None,
            autotune_calls=int(tuning_calls[row]),
            autotune_ns=int(tuning_ns[row]),
            histogram=buckets[edges[row] : edges[row + 1]].copy(),
            trend=by_row[row].copy(),
            trend_step_ns=step_ns,
        )
        for row, variant in enumerate(variants.tolist())
    }


def merge(parts: Sequence[Totals]) -> Totals:
    if len(parts) == 1:
        return parts[0]
    joined = np.frombuffer(b"".join(part.histogram.tobytes() for part in parts), BUCKET)
    step_ns = max(part.trend_step_ns for part in parts)
    return Totals(
        calls=sum(part.calls for part in parts),
        total_ns=sum(part.total_ns for part in parts),
        min_ns=min((part.min_ns for part in parts if part.min_ns is not None), default=None),
        max_ns=max((part.max_ns for part in parts if part.max_ns is not None), default=None),
        autotune_calls=sum(part.autotune_calls for part in parts),
        autotune_ns=sum(part.autotune_ns for part in parts),
        histogram=sum_by_key(joined["index"], joined["count"], joined["sum_ns"])[1],
        trend=np.add.reduce([part.trend_at(step_ns) for part in parts]),
        trend_step_ns=step_ns,
    )


def bucket_keys(owners: Array, durations: Array) -> Array:
    keys: Array = owners << 16 | (np.log2(durations + 1) * BUCKETS_PER_DOUBLING).astype(np.int64)
    return keys


def sum_by_key(keys: Array, counts: Array, sums: Array) -> tuple[Array, Array]:
    """The distinct keys, and a bucket for each whose index is the key's low 16 bits."""
    order = np.argsort(keys)
    starts = run_starts(keys[order])
    distinct = keys[order[starts]]
    buckets = np.empty(len(starts), BUCKET)
    buckets["index"] = distinct & 0xFFFF
    buckets["count"] = np.add.reduceat(counts[order], starts)
    buckets["sum_ns"] = np.add.reduceat(sums[order], starts)
    return distinct, buckets
