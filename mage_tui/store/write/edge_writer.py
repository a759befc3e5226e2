"""Writes the edges of a session's named ranges, and drops the oldest beyond a cap."""

import sqlite3
from collections import Counter

import numpy as np

from mage_tui.analysis.launches.arrays import Array
from mage_tui.analysis.launches.range_edges import RANGE_EDGE, pair_edges, still_open
from mage_tui.store.format import chunks
from mage_tui.store.format.database import values_then_keys

KEPT_RANGES = 1_000_000
FULL_CHUNK = 1024
"""The last chunk grows until it has this many edges, or a long job would leave one for each commit."""
CARRIED_CHUNK = 0
"""Holds the beginnings that were still open when their chunks were dropped, such as that of a whole job."""
MOST_UNPAIRED = 50_000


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
            chunks.put_edges(connection, self._last_id, self._last)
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
        chunks.put_edges(connection, CARRIED_CHUNK, self._carried)
        self._stored -= len(dropped)
