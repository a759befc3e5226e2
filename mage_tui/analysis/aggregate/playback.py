"""The totals of a session up to any moment. Going on counts only what is new; going back starts at a checkpoint."""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from mage_tui.analysis.aggregate.accumulator import Accumulator, Entries
from mage_tui.analysis.aggregate.tally import SUMS, Tally
from mage_tui.analysis.aggregate.totals import BUCKET, Totals, trend_step_ns
from mage_tui.analysis.launches.arrays import LAUNCH, OPEN, Array, concatenated, taken, union

STRIDE = 125_000
"""Launches that are taken in one step, and at first between checkpoints."""
CHECKPOINT_BYTES = 96 << 20

Part = tuple[int, Callable[[], Array]]
"""Some launches: the start of their first, and a way to load them."""


@dataclass
class Counted:
    """All launches that have ended by `moment_ns`."""

    moment_ns: int
    last_end_ns: int
    waiting: Array
    """Loaded, but yet to end."""
    next_part: int = 0
    launches: int = 0
    trend_step_ns: int = 0
    accumulator: Accumulator = field(default_factory=Accumulator)
    entries: dict[int, tuple[Any, ...]] = field(default_factory=dict)
    """By variant, its values of Entries."""
    busy_ns: Counter[int] = field(default_factory=Counter)
    """By GPU, with what has run of the launches that are yet to end."""

    def copy(self) -> "Counted":
        return replace(
            self, accumulator=copy.deepcopy(self.accumulator), entries=self.entries.copy(), busy_ns=+self.busy_ns
        )

    @property
    def rough_bytes(self) -> int:
        """The accumulator holds all that the entries do, in wider numbers."""
        return self.waiting.nbytes + sum(1000 + 3 * len(each[-1]) for each in self.entries.values())

    def tally(self) -> Tally:
        places = [Entries._fields.index(name) for name in SUMS]
        sums = np.array([[each[place] for each in self.entries.values()] for place in places], np.int64)
        return Tally(np.fromiter(self.entries, np.intp), sums, partial(_totals, self.entries.copy()))


def _totals(entries: dict[int, tuple[Any, ...]], variant_id: int) -> Totals:
    own = dict(zip(Entries._fields, entries[variant_id], strict=True))
    return Totals(
        **{name: own[name] for name in (*SUMS, "min_ns", "max_ns", "trend_step_ns")},
        histogram=np.frombuffer(own["histogram"], BUCKET),
        trend=np.frombuffer(own["trend"], "<i8"),
    )


class Playback:
    def __init__(self, parts: Sequence[Part], cards: Array, origin_ns: int, after_ns: int = -OPEN) -> None:
        """`cards` has, by variant, the GPU that it keeps busy, or -1. Launches that end by `after_ns` are left out."""
        self._parts = sorted(parts, key=lambda part: part[0])
        self._cards, self._origin_ns, self._after_ns = cards, origin_ns, after_ns
        self.now = Counted(after_ns, origin_ns, np.empty(0, LAUNCH))
        self._checkpoints = [self.now.copy()]
        self._spacing = STRIDE

    @property
    def next_start_ns(self) -> int:
        """Of the first launch that is yet to end, or OPEN."""
        return min(int(self.now.waiting["start"].min(initial=OPEN)), self._start_of(self.now.next_part))

    def step_towards(self, moment_ns: int) -> bool:
        """Returns whether it has got there."""
        moment_ns = max(moment_ns, self._after_ns)
        nearest = next(each for each in reversed(self._checkpoints) if each.moment_ns <= moment_ns)
        if not nearest.moment_ns <= self.now.moment_ns <= moment_ns:
            self.now = nearest.copy()
        if self.now.moment_ns != moment_ns:
            self._advance(moment_ns)
            self._keep_checkpoint()
        return self.now.moment_ns == moment_ns

    def _start_of(self, part: int) -> int:
        return self._parts[part][0] if part < len(self._parts) else OPEN

    def _advance(self, moment_ns: int) -> None:
        now, loaded, next_part = self.now, list[Array](), self.now.next_part
        while self._start_of(next_part) <= moment_ns and sum(map(len, loaded)) < STRIDE:
            part = self._parts[next_part][1]()
            ends = part["start"] + part["duration"]
            loaded.append(part if (ends > self._after_ns).all() else part.compress(ends > self._after_ns))
            next_part += 1
        launches = concatenated([now.waiting, *loaded]) if loaded else now.waiting
        moment_ns = min(moment_ns, self._start_of(next_part) - 1)
        starts = launches["start"].copy()
        ends = starts + launches["duration"]
        cards = np.where(starts < moment_ns, self._cards[launches["variant"]], -1)
        for card in np.flatnonzero(np.bincount(cards + 1)[1:]).tolist():
            own = np.flatnonzero(cards == card)
            firsts, lasts = (np.clip(edges, now.moment_ns, moment_ns) for edges in union(starts[own], ends[own]))
            now.busy_ns[card] += int((lasts - firsts).sum())
        if len(ended := np.flatnonzero(ends <= moment_ns)):
            now.last_end_ns = max(now.last_end_ns, int(ends[ended].max()))
            now.trend_step_ns = trend_step_ns(now.last_end_ns - self._origin_ns)
            entries = now.accumulator.add(taken(launches, ended), self._origin_ns, now.trend_step_ns)
            now.entries.update(zip(entries.variant_id, zip(*entries, strict=True), strict=True))
            now.launches += len(ended)
            launches = taken(launches, np.flatnonzero(ends > moment_ns))
        now.moment_ns, now.waiting, now.next_part = moment_ns, launches, next_part

    def _keep_checkpoint(self) -> None:
        if self.now.launches - self._checkpoints[-1].launches >= self._spacing:
            self._checkpoints.append(self.now.copy())
            if len(self._checkpoints) * self.now.rough_bytes > CHECKPOINT_BYTES:
                self._checkpoints, self._spacing = self._checkpoints[::2], 2 * self._spacing
