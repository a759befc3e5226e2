"""The totals of a session up to any moment. Going on counts only what is new; going back starts at a checkpoint."""

import copy
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from mage_tui.analysis.aggregate.accumulator import Accumulator
from mage_tui.analysis.aggregate.busy import busy_ns
from mage_tui.analysis.aggregate.totals import trend_step_ns
from mage_tui.analysis.launches.arrays import OPEN, ORDERED_LAUNCH, Array, Chunk, LoadChunk, concatenated, taken

STRIDE = 125_000
"""Launches that are taken in one step, and at first between checkpoints."""
CHECKPOINT_BYTES = 96 << 20


@dataclass
class Counted:
    """All launches that have ended by `moment_ns`."""

    moment_ns: int
    last_end_ns: int
    waiting: Array
    """Loaded, but yet to end."""
    next_chunk: int = 0
    launches: int = 0
    totals: Accumulator = field(default_factory=Accumulator)
    busy_ns: Counter[int] = field(default_factory=Counter)
    """By device, with what has run of the launches that are yet to end."""

    def copy(self) -> "Counted":
        return replace(self, totals=copy.deepcopy(self.totals), busy_ns=+self.busy_ns)


class Playback:
    def __init__(self, chunks: Iterable[Chunk], load: LoadChunk, devices: Array, origin_ns: int, after_ns: int) -> None:
        """`devices` is as `busy_devices` makes it. Launches that end by `after_ns` are left out."""
        self._chunks, self._load = sorted(chunks, key=lambda chunk: chunk.first_start_ns), load
        self._devices, self._origin_ns, self._after_ns = devices, origin_ns, after_ns
        self.now = Counted(after_ns, origin_ns, np.empty(0, ORDERED_LAUNCH))
        self.lacks_chunks = False
        """Whether a live session's cap has dropped some since they were listed."""
        self._checkpoints = [self.now.copy()]
        self._spacing = STRIDE

    @property
    def next_start_ns(self) -> int:
        """The start of the first launch that is yet to end, or OPEN."""
        return min(int(self.now.waiting["start"].min(initial=OPEN)), self._start_of(self.now.next_chunk))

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

    def _start_of(self, chunk: int) -> int:
        return self._chunks[chunk].first_start_ns if chunk < len(self._chunks) else OPEN

    def _advance(self, moment_ns: int) -> None:
        now, loaded, next_chunk = self.now, list[Array](), self.now.next_chunk
        while self._start_of(next_chunk) <= moment_ns and sum(map(len, loaded)) < STRIDE:
            if (part := self._load(self._chunks[next_chunk])) is None:
                self.lacks_chunks = True
            else:
                is_counted = part["start"] + part["duration"] > self._after_ns
                loaded.append(part if is_counted.all() else part.compress(is_counted))
            next_chunk += 1
        launches = concatenated([now.waiting, *loaded]) if loaded else now.waiting
        moment_ns = min(moment_ns, self._start_of(next_chunk) - 1)
        now.busy_ns.update(busy_ns(launches, self._devices, now.moment_ns, moment_ns))
        ends = launches["start"] + launches["duration"]
        if len(ended := np.flatnonzero(ends <= moment_ns)):
            now.last_end_ns = max(now.last_end_ns, int(ends[ended].max()))
            now.totals.add(taken(launches, ended), self._origin_ns, trend_step_ns(now.last_end_ns - self._origin_ns))
            now.launches += len(ended)
            launches = taken(launches, np.flatnonzero(ends > moment_ns))
        now.moment_ns, now.waiting, now.next_chunk = moment_ns, launches, next_chunk

    def _keep_checkpoint(self) -> None:
        if self.now.launches - self._checkpoints[-1].launches >= self._spacing:
            self._checkpoints.append(self.now.copy())
            if len(self._checkpoints) * (self.now.waiting.nbytes + self.now.totals.nbytes) > CHECKPOINT_BYTES:
                self._checkpoints, self._spacing = self._checkpoints[::2], 2 * self._spacing
