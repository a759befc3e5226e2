"""A session's named ranges: their edges as they are written, and the ranges as they are read."""

import sqlite3
import threading
from collections import Counter, deque

import numpy as np

from mage_tui import text
from mage_tui.analysis.launches.arrays import RANGE, Array, concatenated
from mage_tui.analysis.launches.named_ranges import matching
from mage_tui.analysis.launches.range_edges import RANGE_EDGE, open_ranges, pair_edges, still_open
from mage_tui.errors import MageError
from mage_tui.snapshot import RangeName
from mage_tui.store.format import chunks
from mage_tui.store.format.record_rows import values_then_keys

KEPT_RANGES = 1_000_000
FULL_CHUNK = 1024
"""The last chunk grows until it has this many edges, or a long job would leave one for each commit."""
CARRIED_CHUNK = 0
"""Holds the beginnings that were still open when their chunks were dropped, such as that of a whole job."""
MOST_UNPAIRED = 50_000
MOST_NAMES_LISTED = 12


class EdgeWriter:
    def __init__(self, kept_ranges: int = KEPT_RANGES) -> None:
        self._most_edges = 2 * kept_ranges
        self._stored = 0
        self._last_id = CARRIED_CHUNK + 1
        self._last = self._carried = np.empty(0, RANGE_EDGE)

    def write(self, connection: sqlite3.Connection, edges: Array) -> None:
        begun = Counter(edges["name"][~edges["ends"] | (edges["serial"] == 0)].tolist())
        connection.executemany("UPDATE range_names SET count = count + ? WHERE id = ?", values_then_keys(begun))
        step = chunks.MOST_LAUNCHES - FULL_CHUNK
        for first in range(0, len(edges), step):
            self._last = np.append(self._last, edges[first : first + step])
            _put(connection, self._last_id, self._last)
            if len(self._last) >= FULL_CHUNK:
                self._last_id, self._last = self._last_id + 1, edges[:0]
        self._stored += len(edges)
        while self._stored > self._most_edges:
            self._drop_oldest(connection)

    def _drop_oldest(self, connection: sqlite3.Connection) -> None:
        oldest = "SELECT id, data FROM range_chunks WHERE id > ? ORDER BY id LIMIT 1"
        chunk_id, data = connection.execute(oldest, [CARRIED_CHUNK]).fetchone()
        dropped = chunks.decode_edges(data)
        ended, unpaired = pair_edges(np.append(self._carried, dropped))
        self._carried = still_open(unpaired, ended)[:MOST_UNPAIRED]
        connection.execute("DELETE FROM range_chunks WHERE id = ?", [chunk_id])
        _put(connection, CARRIED_CHUNK, self._carried)
        self._stored -= len(dropped)


def _put(connection: sqlite3.Connection, chunk_id: int, edges: Array) -> None:
    connection.execute("REPLACE INTO range_chunks VALUES (?, ?, ?)", [chunk_id, len(edges), chunks.encode_edges(edges)])


class Ranges:
    """Each read takes only the edges that have come since the last."""

    def __init__(self) -> None:
        self._all = self._ended = np.empty(0, RANGE)
        self._fetched: deque[Array] = deque()
        self._pairing = threading.Lock()
        self.names: dict[int, str] = {}
        self._counts: dict[int, int] = {}
        self._unpaired = np.empty(0, RANGE_EDGE)
        self._read_until = CARRIED_CHUNK, 0
        """A chunk, and how many of its edges."""

    def catch_up(self, connection: sqlite3.Connection) -> None:
        select = "SELECT id, data FROM range_chunks WHERE id > ? OR (id = ? AND count > ?) ORDER BY id"
        parts, (last_id, taken) = [], self._read_until
        for chunk_id, data in connection.execute(select, (last_id, last_id, taken)):
            edges = chunks.decode_edges(data)
            parts.append(edges[taken if chunk_id == last_id else 0 :])
            self._read_until = chunk_id, len(edges)
        if not parts:
            return
        self._fetched.append(concatenated(parts))
        rows = connection.execute("SELECT id, name, count FROM range_names").fetchall()
        self.names, self._counts = {key: str(name) for key, name, _ in rows}, {key: int(n) for key, _, n in rows}

    @property
    def all(self) -> Array:
        """By begin. Edges are paired only now, which takes no connection, and any thread may ask."""
        with self._pairing:
            if parts := [self._fetched.popleft() for _ in range(len(self._fetched))]:
                ended, unpaired = pair_edges(concatenated([self._unpaired, *parts]))
                self._unpaired = unpaired.take(np.argsort(unpaired["time"])[-MOST_UNPAIRED:])
                ended = ended.take(np.lexsort((ended["end_order"], ended["end"])))
                self._ended = concatenated([self._ended, ended])[-KEPT_RANGES:]
                ranges = concatenated([self._ended, open_ranges(still_open(self._unpaired, self._ended))])
                self._all = ranges.take(np.lexsort((ranges["begin_order"], ranges["begin"])))
            return self._all

    def named(self, pattern: str) -> Array:
        ranges = self.all
        return ranges.compress(np.isin(ranges["name"], matching(self.names, pattern)))

    def note_on(self, pattern: str, *, is_live: bool) -> str | None:
        """What is missing of the ranges of this name."""
        begun, kept = sum(self._counts[key] for key in matching(self.names, pattern)), len(self.named(pattern))
        if not begun:
            return f"No range '{text.printable(pattern)}' is recorded."
        # On a live run a few always wait for an edge.
        if begun - kept > (FULL_CHUNK if is_live else 0):
            return f"Only {kept:,} of the {begun:,} ranges '{text.printable(pattern)}' are kept whole, and counted."
        return None

    def require(self, pattern: str) -> None:
        if matching(self.names, pattern):
            return
        names = [f"'{text.printable(name)}'" for name in sorted(self.names.values(), key=str.casefold)]
        listed = text.first_of(names, MOST_NAMES_LISTED)
        choice = f"It has {listed}." if names else "Mark some with NVTX or `record_function`."
        raise MageError(f"The session has no range '{text.printable(pattern)}'. {choice}")


def has_range_name(connection: sqlite3.Connection, name: str) -> bool:
    return bool(connection.execute("SELECT 1 FROM range_names WHERE name = ?", [name]).fetchall())


def range_names(connection: sqlite3.Connection) -> tuple[RangeName, ...]:
    rows = connection.execute("SELECT name, count FROM range_names WHERE count > 0 ORDER BY id")
    return tuple(RangeName(str(name), int(count)) for name, count in rows)
