"""A session's named ranges, paired from their stored edges."""

import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from mage_tui.analysis.launches.arrays import OPEN, RANGE, Array, concatenated, taken
from mage_tui.analysis.launches.named_ranges import matching
from mage_tui.analysis.launches.range_edges import RANGE_EDGE, open_ranges, pair_edges, still_open
from mage_tui.store.format import chunks
from mage_tui.store.write.edge_writer import CARRIED_CHUNK, KEPT_RANGES, MOST_UNPAIRED


@dataclass(frozen=True, eq=False)
class Ranges:
    all: Array
    """RANGE, by begin."""
    names: Mapping[int, str]

    def named(self, pattern: str) -> Array:
        return self.all.compress(np.isin(self.all["name"], matching(self.names, pattern)))

    def of_process(self, pid: int | None) -> Array:
        return self.all if pid is None else self.all[self.all["pid"] == pid]

    def until(self, moment_ns: int) -> "Ranges":
        """Returns the ranges as they were at that moment."""
        if moment_ns >= OPEN:
            return self
        begun = self.all.compress(self.all["begin"] <= moment_ns)
        is_open = begun["end"] > moment_ns
        begun["end"][is_open] = begun["end_order"][is_open] = OPEN
        return replace(self, all=begun)


def by_begin(ranges: Array) -> Array:
    return taken(ranges, np.lexsort((ranges["begin_order"], ranges["begin"])))


class RangeIndex:
    """Takes only the edges that have come since the last time. Pairing them is slow, and needs no connection."""

    def __init__(self) -> None:
        self.kept = KEPT_RANGES
        self._ranges = Ranges(np.empty(0, RANGE), {})
        self._ended = np.empty(0, RANGE)
        self._unpaired = np.empty(0, RANGE_EDGE)
        self._fetched: list[Array] = []
        self._names: dict[int, str] = {}
        self._read_until = CARRIED_CHUNK, 0
        """A chunk, and how many of its edges."""

    def fetch(self, connection: sqlite3.Connection) -> None:
        select = "SELECT id, data FROM range_chunks WHERE id > ? OR (id = ? AND count > ?) ORDER BY id"
        last_id, taken = self._read_until
        for chunk_id, data in connection.execute(select, (last_id, last_id, taken)):
            edges = chunks.decode_edges(data)
            self._fetched.append(edges[taken if chunk_id == last_id else 0 :])
            self._read_until = chunk_id, len(edges)
        if self._fetched:
            self._names = {key: str(name) for key, name in connection.execute("SELECT id, name FROM range_names")}

    def paired(self) -> Ranges:
        if self._fetched:
            ended, unpaired = pair_edges(concatenated([self._unpaired, *self._fetched]))
            self._unpaired, self._fetched = unpaired.take(np.argsort(unpaired["time"])[-MOST_UNPAIRED:]), []
            ended = ended.take(np.lexsort((ended["end_order"], ended["end"])))
            self._ended = concatenated([self._ended, ended])[-self.kept :]
            ranges = concatenated([self._ended, open_ranges(still_open(self._unpaired, self._ended))])
            self._ranges = Ranges(by_begin(ranges), self._names)
        return self._ranges
