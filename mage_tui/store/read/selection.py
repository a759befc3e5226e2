"""The single launches and the ranges that a query chooses."""

import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mage_tui.analysis.launches.arrays import OPEN, ORDERED_LAUNCH, Array, by_start, concatenated, taken, union
from mage_tui.analysis.launches.named_ranges import inside, on_gpu
from mage_tui.records import Gap, SessionInfo
from mage_tui.snapshot import Query
from mage_tui.store.format import chunks
from mage_tui.store.read.range_index import Ranges

CLOCK_SLACK_NS = 10**7
"""The GPU's clock is only roughly the host's."""
MOST_KEPT_DECODED = 1_000_000


class Chunk(NamedTuple):
    id: int
    last_end_ns: int
    size: int
    """How many of its launches to take, since the last chunk grows."""


Load = Callable[[Chunk], Array | None]
"""None for a chunk that the cap has taken since it was listed."""


def read_chunk(connection: sqlite3.Connection, chunk: Chunk) -> tuple[bytes, bytes | None] | None:
    found = connection.execute("SELECT data, orders FROM launch_chunks WHERE id = ?", [chunk.id]).fetchone()
    return found and (found[0], found[1])


def decode_chunk(columns: tuple[bytes, bytes | None] | None, chunk: Chunk) -> Array | None:
    return None if columns is None else chunks.decode_ordered(*columns)[: chunk.size]


class Decoded:
    """The newest chunks of one read, kept for the next, since a live window moves on by little."""

    def __init__(self) -> None:
        self._kept: dict[Chunk, Array | None] = {}

    def loader(self, connection: sqlite3.Connection, listed: Sequence[Chunk]) -> Load:
        kept, room = {}, MOST_KEPT_DECODED
        for chunk in listed:
            if (room := room - chunk.size) < 0:
                break
            kept[chunk] = self._kept.get(chunk)
        self._kept = kept

        def load(chunk: Chunk) -> Array | None:
            launches = kept.get(chunk)
            if launches is None:
                launches = decode_chunk(read_chunk(connection, chunk), chunk)
            if chunk in kept:
                kept[chunk] = launches
            return launches

        return load


@dataclass(frozen=True, eq=False)
class Selection:
    start_ns: int
    end_ns: int
    pid: int | None = None
    ranges: Array | None = None

    @classmethod
    def of(cls, query: Query, now_ns: int, ranges: Ranges) -> "Selection":
        start_ns, end_ns = query.window_ns or (-OPEN, OPEN)
        if query.recent_s is not None:
            start_ns = max(start_ns, now_ns - round(query.recent_s * 1e9))
        return cls(start_ns, end_ns, query.pid, None if query.range is None else ranges.named(query.range))

    def launches(self, connection: sqlite3.Connection, last_chunk: int, most: int = OPEN) -> tuple[Array, bool]:
        """ORDERED_LAUNCH by start: about the latest `most`, and whether earlier ones were left out."""
        listed = self.chunks(connection, last_chunk)
        return self.gather(listed, lambda chunk: decode_chunk(read_chunk(connection, chunk), chunk), most)

    def chunks(self, connection: sqlite3.Connection, last_chunk: int, last_count: int = OPEN) -> list[Chunk]:
        """Those that may hold its launches, newest first. `last_count` is what the last had at the chosen moment."""
        earliest_ns = self.start_ns
        if self.ranges is not None:
            earliest_ns = max(earliest_ns, int(self.ranges["begin"].min(initial=OPEN)) - CLOCK_SLACK_NS)
        select = (
            "SELECT id, last_end_ns, count FROM launch_chunks "
            "WHERE last_end_ns >= ? AND first_start_ns <= ? AND +id <= ? ORDER BY last_end_ns DESC"
        )
        return [
            Chunk(chunk_id, last_end_ns, min(count, last_count) if chunk_id == last_chunk else count)
            for chunk_id, last_end_ns, count in connection.execute(select, [earliest_ns, self.end_ns, last_chunk])
        ]

    def gather(self, listed: Sequence[Chunk], load: Load, most: int = OPEN) -> tuple[Array, bool]:
        """As `launches`."""
        parts, count, cut_ns = [np.empty(0, ORDERED_LAUNCH)], 0, None
        for chunk in listed:
            if count >= most or (loaded := load(chunk)) is None:
                cut_ns = chunk.last_end_ns
                break
            parts.append(self._in_window(loaded))
            count += len(parts[-1]) if most == OPEN else len(self._in_ranges(parts[-1]))
        if cut_ns is not None:
            # Chunks overlap in time, and a stretch with only some of its launches would look idle.
            parts = [_where(part, part["start"] + part["duration"] > cut_ns) for part in parts]
        return by_start(self._in_ranges(concatenated(parts[::-1]))), cut_ns is not None

    def spans(self, launches: Array, first_ns: int, last_ns: int) -> tuple[Array, Array]:
        """The chosen time between these two moments: the window, or where the ranges' launches ran."""
        start_ns = max(self.start_ns, first_ns)
        end_ns = max(start_ns, min(self.end_ns, last_ns))
        if self.ranges is None:
            return np.array([start_ns]), np.array([end_ns])
        starts, ends, counts = on_gpu(launches, self.ranges)
        return union(np.clip(starts[counts > 0], start_ns, end_ns), np.clip(ends[counts > 0], start_ns, end_ns))

    def gaps(self, session: SessionInfo) -> list[Gap]:
        """Those from which chosen launches may be missing."""
        return [gap for gap in session.gaps if gap.touches(self.start_ns, self.end_ns, self.pid)]

    def _in_window(self, launches: Array) -> Array:
        """Those that end in it, so that a long kernel shows among the recent ones."""
        ends = launches["start"] + launches["duration"]
        wanted = (ends >= self.start_ns) & (ends <= self.end_ns)
        if self.pid is not None:
            wanted &= launches["pid"] == self.pid
        return _where(launches, wanted)

    def _in_ranges(self, launches: Array) -> Array:
        return launches if self.ranges is None else _where(launches, inside(launches, self.ranges))


def _where(launches: Array, wanted: Array) -> Array:
    return launches if wanted.all() else taken(launches, np.flatnonzero(wanted))
