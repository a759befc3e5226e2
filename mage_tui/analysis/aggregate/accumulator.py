"""Sums launches into totals. Every total comes from here: the recorder's, a window's and a replay's."""

import copy

import numpy as np

from mage_tui.analysis.aggregate.totals import (
    BUCKETS_PER_DOUBLING,
    SUMS,
    TREND_SLICES,
    Totals,
    TotalsByVariant,
    buckets_of,
    quantiles,
    regrouped,
    sum_by_key,
)
from mage_tui.analysis.launches.arrays import Array
from mage_tui.analysis.launches.intervals import spread

MOST_SUMMARIZED_SINGLY = 100
"""More variants than a screen shows. Whoever asks for more wants them all, and one pass for all is faster."""
METRICS = np.dtype(
    [
        *((name, "<i8") for name in ("variant_id", *SUMS)),
        *((name, "<f8") for name in ("median_ns", "p99_ns")),
        *((name, "<i8") for name in ("min_ns", "max_ns", "trend_step_ns")),
        ("trend", "<i8", TREND_SLICES),
    ]
)
"""A variant's totals without its histogram. Quantiles and extremes mean nothing where it has no calls."""


class Accumulator:
    """The running totals of all variants in a few arrays, so that a batch costs little however many it touches."""

    def __init__(self) -> None:
        self.sums = np.zeros((len(SUMS), 0), np.int64)
        """A row for each of SUMS. Like the other arrays, it is indexed by variant id."""
        self._shortest, self._longest = np.zeros((2, 0), np.int64)
        self._trends = np.zeros((0, TREND_SLICES), np.int64)
        self._step_ns = 0
        self._keys, self._counts, self._times = np.zeros((3, 0), np.int64)
        """The buckets of all histograms, sorted by key: the variant's id, and then 16 bits of bucket index."""

    @property
    def calls(self) -> int:
        return int(self.sums[0].sum())

    @property
    def nbytes(self) -> int:
        return 3 * self._keys.nbytes + self._trends.nbytes

    def total_ns(self, variant_id: int | None = None) -> int:
        if variant_id is None:
            return sum(self.sums[1].tolist())
        return self.sums.item(1, variant_id) if variant_id < len(self._trends) else 0

    def add(self, launches: Array, trend_origin_ns: int, step_ns: int) -> Array:
        """Returns the variants that changed. `step_ns` may grow by powers of two from one call to the next."""
        added = _sums_of(launches, len(self._trends))
        self._grow(added.shape[1], step_ns)
        self.sums += added
        is_call = ~launches["tuning"]
        variants, durations, starts = (launches[name][is_call] for name in ("variant", "duration", "start"))
        variants = variants.astype(np.int64)
        slices = np.clip((starts - trend_origin_ns) // step_ns, 0, TREND_SLICES - 1)
        np.add.at(self._trends.reshape(-1), variants * TREND_SLICES + slices, durations)
        np.minimum.at(self._shortest, variants, durations)
        np.maximum.at(self._longest, variants, durations)
        keys = variants << 16 | (np.log2(durations + 1) * BUCKETS_PER_DOUBLING).astype(np.int64)
        self._add_buckets(*sum_by_key(keys, np.ones(len(keys), np.int64), durations))
        return _launched(added)

    def frozen(self) -> TotalsByVariant:
        """The totals so far, which later batches do not change."""
        return copy.deepcopy(self).finish()

    def finish(self) -> TotalsByVariant:
        """The totals, without a copy. Nothing may be added afterwards."""
        ids = _launched(self.sums)
        return TotalsByVariant(ids, self.sums[:, ids], self._step_ns, self._totals_of)

    def metrics(self, ids: Array) -> Array:
        """METRICS of these variants. `ids` must be sorted, here and in `histograms`."""
        metrics, places = np.zeros(len(ids), METRICS), self._bucket_places(ids)
        metrics["variant_id"], metrics["trend"], metrics["trend_step_ns"] = ids, self._trends[ids], self._step_ns
        metrics["min_ns"], metrics["max_ns"] = self._shortest[ids], self._longest[ids]
        for name, sums in zip(SUMS, self.sums[:, ids], strict=True):
            metrics[name] = sums
        is_called = metrics["calls"] > 0
        found = quantiles(self._counts[places], self._times[places], metrics["calls"][is_called])
        metrics["median_ns"][is_called], metrics["p99_ns"][is_called] = found
        return metrics

    def histograms(self, ids: Array) -> Array:
        """The buckets of these variants, end to end."""
        return self._buckets(self._bucket_places(ids))

    def bucket_counts(self, ids: Array) -> Array:
        counts: Array = np.searchsorted(self._keys, (ids + 1) << 16) - np.searchsorted(self._keys, ids << 16)
        return counts

    def _totals_of(self, variant_id: int) -> Totals:
        calls, total_ns, trials, trials_ns = self.sums[:, variant_id].tolist()
        min_ns, max_ns = (self._shortest.item(variant_id), self._longest.item(variant_id)) if calls else (None, None)
        histogram = self._buckets(slice(*self._keys.searchsorted((variant_id << 16, (variant_id + 1) << 16))))
        trend = self._trends[variant_id].copy()
        return Totals(calls, total_ns, trials, trials_ns, min_ns, max_ns, self._step_ns, trend, histogram)

    def _buckets(self, places: Array | slice) -> Array:
        return buckets_of(self._keys[places], self._counts[places], self._times[places])

    def _bucket_places(self, ids: Array) -> Array | slice:
        counts = self.bucket_counts(ids)
        if counts.sum() == len(self._keys):
            return slice(None)
        return spread(np.searchsorted(self._keys, ids << 16), counts)[1]

    def _grow(self, size: int, step_ns: int) -> None:
        if step_ns != self._step_ns and len(self._trends):
            self._trends = regrouped(self._trends, self._step_ns, step_ns)
        self._step_ns = step_ns
        if (more := size - len(self._trends)) > 0:
            self.sums = np.hstack([self.sums, np.zeros((len(SUMS), more), np.int64)])
            self._shortest = np.append(self._shortest, np.full(more, np.iinfo(np.int64).max))
            self._longest = np.append(self._longest, np.zeros(more, np.int64))
            known, self._trends = self._trends, np.zeros((size, TREND_SLICES), np.int64)
            self._trends[: len(known)] = known

    def _add_buckets(self, keys: Array, buckets: Array) -> None:
        if not len(self._keys):
            self._keys, self._counts, self._times = keys, buckets["count"].copy(), buckets["sum_ns"].copy()
            return
        places = np.searchsorted(self._keys, keys)
        if (is_new := self._keys.take(places, mode="clip") != keys).any():
            self._keys = np.insert(self._keys, places[is_new], keys[is_new])
            self._counts, self._times = (np.insert(each, places[is_new], 0) for each in (self._counts, self._times))
            places += np.cumsum(is_new) - is_new
        self._counts[places] += buckets["count"]
        self._times[places] += buckets["sum_ns"]


def summarize(launches: Array, trend_origin_ns: int, step_ns: int) -> TotalsByVariant:
    accumulator = Accumulator()
    accumulator.add(launches, trend_origin_ns, step_ns)
    return accumulator.finish()


def summarize_lazily(launches: Array, trend_origin_ns: int, step_ns: int) -> TotalsByVariant:
    """Gives what `summarize` does, but makes a variant's histogram only when it is read, as a live screen needs."""
    ids = _launched(sums := _sums_of(launches))
    variants = launches["variant"].astype(np.min_scalar_type(sums.shape[1]))
    known: dict[int, Totals] = {}

    def totals_of(variant_id: int) -> Totals:
        if variant_id not in known:
            is_few = len(known) < MOST_SUMMARIZED_SINGLY
            own = launches.take(np.flatnonzero(variants == variant_id)) if is_few else launches
            known.update(summarize(own, trend_origin_ns, step_ns))
        return known[variant_id]

    return TotalsByVariant(ids, sums[:, ids], step_ns, totals_of)


def _sums_of(launches: Array, least_size: int = 0) -> Array:
    """A row for each of SUMS, indexed by variant id."""
    variants = launches["variant"].astype(np.intp)
    size = max(least_size, int(variants.max(initial=0)) + 1)
    places = variants + size * launches["tuning"] if launches["tuning"].any() else variants
    calls, times = np.bincount(places, minlength=2 * size), np.zeros(2 * size, np.int64)
    np.add.at(times, places, launches["duration"].copy())
    return np.array([calls[:size], times[:size], calls[size:], times[size:]])


def _launched(sums: Array) -> Array:
    return np.flatnonzero(sums[0] + sums[2])
