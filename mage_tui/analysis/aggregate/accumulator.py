"""The running totals of all variants in a few arrays, so that a batch costs little however many of them it touches."""

from typing import NamedTuple

import numpy as np

from mage_tui.analysis.aggregate.totals import BUCKET, FIRST_TREND_STEP_NS, TREND_SLICES, bucket_keys, sum_by_key
from mage_tui.analysis.launches.arrays import Array, run_starts
from mage_tui.analysis.launches.intervals import spread

_NEVER = np.iinfo(np.int64).max
OF_CALLS = ("median_ns", "p99_ns", "min_ns", "max_ns")
FIGURES = np.dtype(
    [
        *((name, "<i8") for name in ("variant_id", "calls", "total_ns", "autotune_calls", "autotune_ns")),
        *((name, "<f8") for name in ("median_ns", "p99_ns")),
        *((name, "<i8") for name in ("min_ns", "max_ns", "trend_step_ns")),
        ("trend", "<i8", TREND_SLICES),
    ]
)
"""Entries without the histogram. Those of `OF_CALLS` mean nothing where there are no calls."""


class Entries(NamedTuple):
    """Of some variants, as in Totals."""

    variant_id: list[int]
    calls: list[int]
    total_ns: list[int]
    median_ns: list[float | None]
    p99_ns: list[float | None]
    min_ns: list[int | None]
    max_ns: list[int | None]
    autotune_calls: list[int]
    autotune_ns: list[int]
    trend_step_ns: list[int]
    trend: list[bytes]
    histogram: list[bytes]

    @classmethod
    def of(cls, figures: Array, histograms: list[bytes]) -> "Entries":
        columns = [
            np.where(figures["calls"] > 0, figures[name].astype(object), np.array(None))
            if name in OF_CALLS
            else figures[name]
            for name in cls._fields[:-2]
        ]
        trends = _pieces(figures["trend"].flatten(), np.full(len(figures), TREND_SLICES))
        return cls._make([*(each.tolist() for each in columns), trends, histograms])


class Accumulator:
    """Holds what merging each batch's `summarize` would."""

    def __init__(self) -> None:
        self._calls, self._times = np.zeros((2, 0, 2), np.int64)
        """By variant: outside tuning, and in it."""
        self._shortest, self._longest = np.zeros((2, 0), np.int64)
        self._trends = np.zeros((0, TREND_SLICES), np.int64)
        self._step_ns = FIRST_TREND_STEP_NS
        self._keys, self._counts, self._sums = np.zeros((3, 0), np.int64)
        """Every variant's buckets, in the order of their keys."""

    @property
    def calls(self) -> int:
        return int(self._calls[:, 0].sum())

    def total_ns(self, variant_id: int | None = None) -> int:
        if variant_id is None:
            return sum(self._times[:, 0].tolist())
        return self._times.item(variant_id, 0) if variant_id < len(self._times) else 0

    def add(self, launches: Array, trend_origin_ns: int, step_ns: int) -> Entries:
        return self.entries(self.take(launches, trend_origin_ns, step_ns))

    def take(self, launches: Array, trend_origin_ns: int, step_ns: int) -> Array:
        """Returns the variants that changed. `step_ns` is one of `trend_step_ns`, and never shrinks."""
        variants, tuning = launches["variant"].astype(np.int64), launches["tuning"].copy()
        durations, starts = launches["duration"].copy(), launches["start"]
        self._fit(int(variants.max()) + 1, step_ns)
        calls = np.bincount(2 * variants + tuning, minlength=self._calls.size).reshape(-1, 2)
        self._calls += calls
        np.add.at(self._times.reshape(-1), 2 * variants + tuning, durations)
        if tuning.any():
            variants, durations, starts = variants[~tuning], durations[~tuning], starts[~tuning]
        slices = np.clip((starts - trend_origin_ns) // step_ns, 0, TREND_SLICES - 1)
        np.add.at(self._trends.reshape(-1), variants * TREND_SLICES + slices, durations)
        np.minimum.at(self._shortest, variants, durations)
        np.maximum.at(self._longest, variants, durations)
        self._add_buckets(*sum_by_key(bucket_keys(variants, durations), np.ones(len(variants), np.int64), durations))
        return np.flatnonzero(calls[:, 0] + calls[:, 1])

    def _fit(self, size: int, step_ns: int) -> None:
        if (more := size - len(self._calls)) > 0:
            self._calls, self._times, self._trends = (
                np.pad(each, ((0, more), (0, 0))) for each in (self._calls, self._times, self._trends)
            )
            self._shortest = np.pad(self._shortest, (0, more), constant_values=_NEVER)
            self._longest = np.pad(self._longest, (0, more))
        if step_ns != self._step_ns:
            firsts = run_starts(np.arange(TREND_SLICES) // (step_ns // self._step_ns))
            folded = np.add.reduceat(self._trends, firsts, axis=1)
            self._trends, self._step_ns = np.pad(folded, ((0, 0), (0, TREND_SLICES - len(firsts)))), step_ns

    def _add_buckets(self, keys: Array, buckets: Array) -> None:
        places = np.searchsorted(self._keys, keys)
        is_new = self._keys.take(places, mode="clip") != keys if len(self._keys) else np.ones(len(keys), bool)
        if is_new.any():
            self._keys = np.insert(self._keys, places[is_new], keys[is_new])
            self._counts, self._sums = (np.insert(each, places[is_new], 0) for each in (self._counts, self._sums))
            places += np.cumsum(is_new) - is_new
        self._counts[places] += buckets["count"]
        self._sums[places] += buckets["sum_ns"]

    def calls_of(self, ids: Array) -> Array:
        calls: Array = self._calls[ids, 0]
        return calls

    def histogram_bytes(self, ids: Array) -> Array:
        sizes: Array = self._bucket_spans(ids)[1] * BUCKET.itemsize
        return sizes

    def figures(self, ids: Array) -> Array:
        """FIGURES. `ids` must be in order, here and in `entries`."""
        return self._figures(ids, *self._buckets(*self._bucket_spans(ids))[1:])

    def _figures(self, ids: Array, counts: Array, sums: Array) -> Array:
        figures = np.zeros(len(ids), FIGURES)
        figures["variant_id"], figures["trend"], figures["trend_step_ns"] = ids, self._trends[ids], self._step_ns
        figures["calls"], figures["autotune_calls"] = self._calls[ids].T
        figures["total_ns"], figures["autotune_ns"] = self._times[ids].T
        figures["min_ns"], figures["max_ns"] = self._shortest[ids], self._longest[ids]
        calls = self.calls_of(ids)
        is_called = calls > 0
        ranks = (calls[is_called] - 1) * np.array([[0.5], [0.99]])
        ends, before = np.cumsum(counts), (np.cumsum(calls) - calls)[is_called]
        sides = (np.searchsorted(ends, before + side(ranks).astype(np.int64), "right") for side in (np.floor, np.ceil))
        below, above = (sums[side] / counts[side] for side in sides)
        figures["median_ns"][is_called], figures["p99_ns"][is_called] = below + (above - below) * (ranks % 1)
        return figures

    def entries(self, ids: Array) -> Entries:
        firsts, sizes = self._bucket_spans(ids)
        keys, counts, sums = self._buckets(firsts, sizes)
        buckets = np.empty(len(counts), BUCKET)
        buckets["index"], buckets["count"], buckets["sum_ns"] = keys, counts, sums
        return Entries.of(self._figures(ids, counts, sums), _pieces(buckets, sizes))

    def _bucket_spans(self, ids: Array) -> tuple[Array, Array]:
        firsts = np.searchsorted(self._keys, ids << 16)
        return firsts, np.searchsorted(self._keys, (ids + 1) << 16) - firsts

    def _buckets(self, firsts: Array, sizes: Array) -> tuple[Array, Array, Array]:
        places = slice(None) if sizes.sum() == len(self._keys) else spread(firsts, sizes)[1]
        return self._keys[places], self._counts[places], self._sums[places]


def _pieces(values: Array, sizes: Array) -> list[bytes]:
    data, ends = values.view(np.uint8).data, (np.cumsum(sizes) * values.itemsize).tolist()
    return [data[first:end].tobytes() for first, end in zip([0, *ends], ends, strict=False)]
