"""Writes a session's launches, and all that is summed from them."""

import sqlite3
from collections import defaultdict
from typing import Any

import msgspec
import numpy as np

from mage_tui import text
from mage_tui.analysis.aggregate.accumulator import Accumulator
from mage_tui.analysis.aggregate.totals import trend_step_ns
from mage_tui.analysis.launches.arrays import ORDERED_LAUNCH, Array, BusyTime, by_start, concatenated
from mage_tui.analysis.launches.overlap import NOT_QUEUED, Streams, queue_device
from mage_tui.records import Kernel, Variant, clocks
from mage_tui.store.format import chunks
from mage_tui.store.format.overlaps import add_overlaps
from mage_tui.store.format.process_totals import UNKNOWN_CARD, count_processes
from mage_tui.store.format.totals_table import TotalsTable
from mage_tui.store.read.busy import find_start_up

KEPT_LAUNCHES = 16_000_000
FULL_CHUNK = 4096
"""The last chunk grows until it has this many launches, or a long job would leave one for each commit."""
MOST_BUSY_INTERVALS = 1_000_000
"""Remembered of all GPUs together."""
MOST_OVERLONG_NOTES = 5
OVERLONG = (
    "A launch of {name} was reported to outlast dozens of later kernels on its own stream, which cannot be. That "
    "duration is set aside: the launch counts until the next kernel started, and its details have the raw span."
)


class LaunchWriter:
    def __init__(self, connection: sqlite3.Connection, fields: dict[str, Any], kept_launches: int) -> None:
        """`fields` are those of the session's row, in which it keeps the counts and the extent up to date."""
        self.accumulator = Accumulator()
        self.totals = TotalsTable(self.accumulator)
        self.overlong: set[str] = set()
        """The names of the kernels that had such a launch."""
        self._connection, self._fields, self._kept_launches = connection, fields, kept_launches
        self._names = [""]
        self._timed_devices, self._queue_devices = [UNKNOWN_CARD], [NOT_QUEUED]
        """All three by variant. A timed device is the GPU whose busy time it counts towards."""
        self._streams = Streams()
        self._busy: defaultdict[int, BusyTime] = defaultdict(BusyTime)
        self._last_chunk_id, self._last_chunk = 1, np.empty(0, ORDERED_LAUNCH)
        self._stored_launches = 0

    def add_variant(self, kernel: Kernel, variant: Variant) -> None:
        """In the order of their ids, from 1."""
        self._names.append(kernel.name)
        # Events see only some kernels, so they cannot tell how busy a GPU is.
        is_timed = clocks.traits(kernel.clock).sees_every_launch
        self._timed_devices.append(variant.device if is_timed and variant.device is not None else UNKNOWN_CARD)
        self._queue_devices.append(queue_device(kernel, variant))

    def write(self, launches: Array) -> Array:
        """Takes ORDERED_LAUNCH with raw spans. Returns the variants whose totals changed, for `totals.write`."""
        launches = self._without_overlap(by_start(launches))
        fields, ends = self._fields, launches["start"] + launches["duration"]
        origin = fields.setdefault("first_launch_ns", int(launches["start"][0]))
        fields["last_end_ns"] = max(fields.get("last_end_ns", origin), int(ends.max()))
        changed = self.accumulator.take(launches, origin, trend_step_ns(fields["last_end_ns"] - origin))
        fields["calls"], fields["total_ns"] = self.accumulator.calls, self.accumulator.total_ns()

        devices = np.array(self._timed_devices)[launches["variant"]]
        for device in np.flatnonzero(np.bincount(devices + 1)[1:]).tolist():
            own, busy = np.flatnonzero(devices == device), self._busy[device]
            busy.memory = MOST_BUSY_INTERVALS // len(self._busy)
            busy.add(launches["start"][own], ends[own])
            self._connection.execute("UPDATE devices SET busy_ns = ? WHERE id = ?", [busy.total_ns, device])
        self._write_chunks(launches)
        count_processes(self._connection, launches, devices)
        self._stored_launches += len(launches)
        self._cut_old_launches()
        return changed

    def _without_overlap(self, raw: Array) -> Array:
        counted, overlong = self._streams.count(raw, np.array(self._queue_devices)[raw["variant"]])
        if counted is raw:
            return raw
        add_overlaps(self._connection, raw, counted)
        for name in dict.fromkeys(self._names[key] for key in raw["variant"][overlong].tolist()):
            self.overlong.add(name)
            if len(self.overlong) <= MOST_OVERLONG_NOTES:
                note = OVERLONG.format(name=text.printable(name))
                self._connection.execute("INSERT OR IGNORE INTO notes (text) VALUES (?)", [note])
        return by_start(counted)

    def _write_chunks(self, launches: Array) -> None:
        """A chunk grows only at its end, so a reader can keep to what it held at some moment."""
        launches = concatenated([self._last_chunk, launches])
        for first in range(0, len(launches), chunks.MOST_LAUNCHES):
            part = launches[first : first + chunks.MOST_LAUNCHES]
            span = int(part["start"].min()), int((part["start"] + part["duration"]).max())
            row = [self._last_chunk_id, *span, len(part), chunks.encode(part), chunks.encode_orders(part)]
            self._connection.execute("REPLACE INTO launch_chunks VALUES (?, ?, ?, ?, ?, ?)", row)
            # The cap takes whole chunks, so a small cap needs small ones.
            is_full = len(part) >= min(FULL_CHUNK, self._kept_launches // 16)
            self._last_chunk_id += is_full
            self._last_chunk = part[: 0 if is_full else None].copy()

    def _cut_old_launches(self) -> None:
        fields = self._fields
        if self._stored_launches > self._kept_launches and "start_up" not in fields:
            # Readers find it among the first launches, which are about to go.
            span_ns = fields["first_launch_ns"], fields["last_end_ns"]
            start_up = find_start_up(self._connection, np.array(self._timed_devices), fields["total_ns"], span_ns)
            fields["start_up"] = msgspec.json.encode(start_up).decode()
        while self._stored_launches > self._kept_launches:
            oldest = "SELECT id, count, last_end_ns FROM launch_chunks ORDER BY id LIMIT 1"
            chunk_id, count, last_end_ns = self._connection.execute(oldest).fetchone()
            self._connection.execute("DELETE FROM launch_chunks WHERE id = ?", [chunk_id])
            self._stored_launches -= count
            fields["launches_cut_ns"] = max(fields.get("launches_cut_ns", 0), last_end_ns)
