"""Sets of addresses, as sums of runs so that a billion strided elements stay small, and the size of their union."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mage_tui.costs.ir.expr import Array
from mage_tui.costs.ir.limits import Budget, TooLarge

FEW_RUNS = 1 << 13
MOST_RUNS = 2 << 20
MOST_COLUMNS = 256
SECONDS_A_RUN = 5e-8
FARTHEST = 1 << 60


@dataclass(frozen=True, slots=True, eq=False)
class Runs:
    """`step` times each integer from a start up to its end. They are in order, and do not touch."""

    step: int
    starts: Array
    ends: Array

    @classmethod
    def single(cls, step: int, length: int) -> "Runs":
        if step * length > FARTHEST:
            raise TooLarge
        return cls(step, np.array([0]), np.array([length]))

    @classmethod
    def merged(cls, step: int, starts: Array, ends: Array) -> "Runs":
        # A gap shows where the nth start lies past the end before it, so the two can be sorted apart.
        starts, ends = np.sort(starts, axis=None), np.sort(ends, axis=None)
        gaps = starts[1:] > ends[:-1]
        if len(starts) and max(-int(starts[0]), int(ends[-1])) * step > FARTHEST:
            raise TooLarge
        return cls(step, np.concatenate([starts[:1], starts[1:][gaps]]), np.concatenate([ends[:-1][gaps], ends[-1:]]))

    @classmethod
    def union(cls, parts: Sequence["Runs"]) -> "Runs":
        if len(parts) == 1:
            return parts[0]
        starts, ends = np.concatenate([part.starts for part in parts]), np.concatenate([part.ends for part in parts])
        return cls.merged(parts[0].step, starts, ends)

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def size(self) -> int:
        return int((self.ends - self.starts).sum())

    @property
    def last(self) -> int:
        return (int(self.ends[-1]) - 1) * self.step

    @property
    def key(self) -> tuple[int, bytes, bytes]:
        return self.step, self.starts.tobytes(), self.ends.tobytes()

    def from_zero(self) -> tuple[int, "Runs"]:
        """Its first member, and the rest from there. Evenly spaced points become one run."""
        first = int(self.starts[0])
        starts, ends = self.starts - first, self.ends - first
        if 1 < len(self) == self.size and (spacing := int(np.gcd.reduce(starts))) > 1:
            return first * self.step, Runs.merged(self.step * spacing, starts // spacing, starts // spacing + 1)
        return first * self.step, Runs(self.step, starts, ends)

    def members(self) -> Array:
        lengths = self.ends - self.starts
        shifts: Array = np.repeat(self.starts - (np.cumsum(lengths) - lengths), lengths)
        return (shifts + np.arange(self.size, dtype=np.int64)) * self.step

    def is_bridged_by(self, unit: "Runs") -> bool:
        return int((unit.ends - unit.starts).min()) >= self.step

    def spread(self, unit: "Runs") -> "Runs":
        """`unit`, whose step is 1, moved by each member."""
        if self.is_bridged_by(unit):
            firsts, lasts = self.starts * self.step, (self.ends - 1) * self.step
        else:
            firsts = lasts = self.members()
        return Runs.merged(1, np.add.outer(firsts, unit.starts), np.add.outer(lasts, unit.ends))


@dataclass(frozen=True, slots=True, eq=False)
class Pattern:
    """Every sum of `start`, a member of `unit` (whose step is 1) and a member of each factor. All start from 0."""

    start: int
    unit: Runs
    factors: tuple[Runs, ...] = ()

    @classmethod
    def of(cls, start: int, factors: Sequence[Runs]) -> "Pattern":
        """The first factor is the unit. It takes in the others that make it no more complicated."""
        if abs(start) > FARTHEST:
            raise TooLarge
        unit = factors[0]
        rest: list[Runs] = []
        for factor in sorted((factor for factor in factors[1:] if factor.last), key=lambda factor: factor.step):
            if factor.is_bridged_by(unit) and (len(unit) == 1 or len(factor) == 1):
                unit = factor.spread(unit)
            elif rest and (joined := _continued(rest[-1], factor)):
                rest[-1] = joined
            else:
                rest.append(factor)
        return cls(start, unit, tuple(rest))

    @property
    def end(self) -> int:
        return self.start + self.unit.last + sum(factor.last for factor in self.factors) + 1

    @property
    def most_runs(self) -> int:
        return len(self.unit) * math.prod(factor.size for factor in self.factors)

    def moved(self, distance: int) -> "Pattern":
        return Pattern(self.start + distance, self.unit, self.factors)

    def without(self, factor: Runs) -> "Pattern":
        return Pattern(self.start, self.unit, tuple(other for other in self.factors if other is not factor))

    def unfolded(self, factor: Runs, budget: Budget) -> "Pattern":
        runs = len(self.unit) * (len(factor) if factor.is_bridged_by(self.unit) else factor.size)
        if runs > MOST_RUNS:
            raise TooLarge
        budget.afford(runs * SECONDS_A_RUN)
        return Pattern.of(self.start, [factor.spread(self.unit), *self.without(factor).factors])


def _continued(inner: Runs, outer: Runs) -> Runs | None:
    """The sum of two factors, where that is one run."""
    ratio, rest = divmod(outer.step, inner.step)
    if len(inner) == len(outer) == 1 and not rest and ratio <= inner.size:
        return Runs.single(inner.step, inner.size + ratio * (outer.size - 1))
    return None


def union_size(patterns: Iterable[Pattern], budget: Budget) -> int:
    distinct = {(item.start, item.unit.key, *(factor.key for factor in item.factors)): item for item in patterns}
    return sum(_overlapping_size(cluster, budget) for cluster in _clusters(distinct.values()))


def _clusters(patterns: Iterable[Pattern]) -> Iterator[list[Pattern]]:
    cluster: list[Pattern] = []
    end = 0
    for item in sorted(patterns, key=lambda item: item.start):
        if cluster and item.start >= end:
            yield cluster
            cluster = []
        end = max(end, item.end) if cluster else item.end
        cluster.append(item)
    if cluster:
        yield cluster


def _overlapping_size(patterns: list[Pattern], budget: Budget) -> int:
    first, end = patterns[0].start, max(item.end for item in patterns)
    if any(item.unit.size == end - first for item in patterns):
        return end - first
    if not any(item.factors for item in patterns):
        total = sum(len(item.unit) for item in patterns)
        if total > 2 * MOST_RUNS:
            raise TooLarge
        if total > FEW_RUNS:
            budget.afford(total * SECONDS_A_RUN)
        units = [Runs(1, item.unit.starts + item.start, item.unit.ends + item.start) for item in patterns]
        return Runs.union(units).size
    if all(item.factors for item in patterns) and len({item.factors[-1].key for item in patterns}) == 1:
        outer, inner = patterns[0].factors[-1], [item.without(item.factors[-1]) for item in patterns]
        if max(item.end for item in inner) - first <= outer.step:
            return outer.size * union_size(inner, budget)
    budget.afford()
    period = math.gcd(*(factor.step for item in patterns for factor in item.factors))
    if period > 1 and sum(item.most_runs for item in patterns) > FEW_RUNS:
        size = _size_by_columns(patterns, period, budget)
        if size is not None:
            return size
    # Unfolding the cheapest factor may leave the others a common period.
    options = [(item, factor) for item in patterns for factor in item.factors]
    cheapest = min(len(item.unit) * factor.size for item, factor in options)
    chosen = {item: factor for item, factor in options if len(item.unit) * factor.size == cheapest}
    if cheapest * len(chosen) > 2 * MOST_RUNS:
        raise TooLarge
    return union_size((item.unfolded(chosen[item], budget) if item in chosen else item for item in patterns), budget)


def _size_by_columns(patterns: list[Pattern], period: int, budget: Budget) -> int | None:
    """With memory as rows of `period` bytes, factors move whole rows. So each band of columns is a smaller problem."""
    if sum(len(item.unit) for item in patterns) > MOST_RUNS // MOST_COLUMNS:
        return None
    spans = [(item.unit.starts + item.start, item.unit.ends + item.start) for item in patterns]
    cuts = np.unique(np.concatenate([[0, period], *(edges % period for span in spans for edges in span)]))
    if len(cuts) > MOST_COLUMNS:
        return None
    widths: defaultdict[tuple[tuple[int, bytes, bytes], ...], int] = defaultdict(int)
    bands = {}
    for column, width in zip(cuts[:-1], np.diff(cuts), strict=True):
        rows = [(-((column - starts) // period), -((column - ends) // period)) for starts, ends in spans]
        band = [Runs.merged(1, firsts[firsts < ends], ends[firsts < ends]) for firsts, ends in rows]
        key = tuple(runs.key for runs in band)
        widths[key] += int(width)
        bands[key] = band
    return sum(widths[key] * union_size(_rows(patterns, band, period), budget) for key, band in bands.items())


def _rows(patterns: list[Pattern], band: list[Runs], period: int) -> Iterator[Pattern]:
    for item, rows in zip(patterns, band, strict=True):
        if len(rows):
            first = int(rows.starts[0])
            factors = (Runs(factor.step // period, factor.starts, factor.ends) for factor in item.factors)
            yield Pattern.of(first, [Runs(1, rows.starts - first, rows.ends - first), *factors])
