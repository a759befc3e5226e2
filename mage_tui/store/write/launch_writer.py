"""Writes a session's launches, and all that is summed from them."""

import sqlite3
from typing import Any

import msgspec
import numpy as np

from mage_tui import text
from mage_tui.analysis.aggregate.accumulator import Accumulator
from mage_tui.analysis.aggregate.busy import BusyTime, busy_device
from mage_tui.analysis.aggregate.start_up import find_start_up
from mage_tui.analysis.aggregate.totals import trend_step_ns
from mage_tui.analysis.launches.arrays import NO_DEVICE, ORDERED_LAUNCH, Array, Chunk, by_start, concatenated
from mage_tui.analysis.launches.overlap import NOT_QUEUED, Streams, queue_device
from mage_tui.records import Kernel, Variant
from mage_tui.store.format import chunks
from mage_tui.store.format.database import values_then_keys
from mage_tui.store.format.totals_table import TotalsWriter

KEPT_LAUNCHES = 16_000_000
FULL_CHUNK = 4096
"""The last chunk grows until it has this many launches, or a long job would leave one for each commit."""
MOST_OVERLONG_NOTES = 5
OVERLONG = (
    "A launch of {name} was reported to outlast dozens of later kernels on its own stream, which cannot be. That "
    "duration is set aside: the launch counts until the next kernel started, and its details have the raw span."
)


class LaunchWriter:
    def __init__(self, connection: sqlite3.Connection, fields: dict[str, Any], kept_launches: int) -> None:
        """`fields` are those of the session's row, in which it keeps the counts and the extent up to date."""
        self.accumulator = Accumulator()
        self.totals = TotalsWriter(self.accumulator)
        self.overlong: set[str] = set()
        """The names of the kernels that had such a launch."""
        self._connection, self._fields, self._kept_launches = connection, fields, kept_launches
        self._names = [""]
        self._busy_devices, self._queue_devices = [NO_DEVICE], [NOT_QUEUED]
        """All three by variant."""
        self._streams = Streams()
        self._busy = BusyTime()
        self._last_chunk_id, self._last_chunk = 1, np.empty(0, ORDERED_LAUNCH)
        self._stored_launches = 0

    def add_variant(self, kernel: Kernel, variant: Variant) -> None:
        """Registers a variant. They must come in the order of their ids, from 1."""
        self._names.append(kernel.name)
        self._busy_devices.append(busy_device(kernel, variant))
        self._queue_devices.append(queue_device(kernel, variant))

    def write(self, launches: Array) -> Array:
        """Takes ORDERED_LAUNCH with raw spans. Returns the variants whose totals changed, for `totals.write`."""
        launches = self._without_overlap(by_start(launches))
        fields, ends = self._fields, launches["start"] + launches["duration"]
        origin = fields.setdefault("first_launch_ns", int(launches["start"][0]))
        fields["last_end_ns"] = max(fields.get("last_end_ns", origin), int(ends.max()))
        changed = self.accumulator.add(launches, origin, trend_step_ns(fields["last_end_ns"] - origin))
        fields["calls"], fields["total_ns"] = self.accumulator.calls, self.accumulator.total_ns()

        self._busy.add(launches, devices := np.array(self._busy_devices))
        self._connection.executemany(
            "UPDATE devices SET busy_ns = ? WHERE id = ?", values_then_keys(self._busy.by_device)
        )
        self._write_chunks(launches)
        count_processes(self._connection, launches, devices)
        self._stored_launches += len(launches)
        self._cut_old_launches()
        return changed

    def _without_overlap(self, raw: Array) -> Array:
        counted, overlong = self._streams.count(raw, np.array(self._queue_devices)[raw["variant"]])
        if counted is raw:
            return raw
        _add_overlaps(self._connection, raw, counted)
        for name in dict.fromkeys(self._names[key] for key in raw["variant"][overlong].tolist()):
            self.overlong.add(name)
            if len(self.overlong) <= MOST_OVERLONG_NOTES:
                note = OVERLONG.format(name=text.printable(name))
                self._connection.execute("INSERT INTO notes (text) VALUES (?)", [note])
        return by_start(counted)

    def _write_chunks(self, launches: Array) -> None:
        """A chunk grows only at its end, so a reader can keep to what it held at some moment."""
        launches = concatenated([self._last_chunk, launches])
        for first in range(0, len(launches), chunks.MOST_LAUNCHES):
            part = launches[first : first + chunks.MOST_LAUNCHES]
            chunks.put_launches(self._connection, self._last_chunk_id, part)
            # The cap takes whole chunks, so a small cap needs small ones.
            is_full = len(part) >= min(FULL_CHUNK, self._kept_launches // 16)
            self._last_chunk_id += is_full
            self._last_chunk = part[: 0 if is_full else None].copy()

    def _cut_old_launches(self) -> None:
        fields = self._fields
        if self._stored_launches > self._kept_launches and "start_up" not in fields:
            # Readers find it among the first launches, which are about to go.
            span_ns = fields["first_launch_ns"], fields["last_end_ns"]
            listed, devices = chunks.listed(self._connection), np.array(self._busy_devices)
            start_up = find_start_up(listed, self._load, devices, fields["total_ns"], span_ns, None)
            fields["start_up"] = msgspec.json.encode(start_up).decode()
        while self._stored_launches > self._kept_launches:
            oldest = "SELECT id, count, last_end_ns FROM launch_chunks ORDER BY id LIMIT 1"
            chunk_id, count, last_end_ns = self._connection.execute(oldest).fetchone()
            self._connection.execute("DELETE FROM launch_chunks WHERE id = ?", [chunk_id])
            self._stored_launches -= count
            fields["launches_cut_ns"] = max(fields.get("launches_cut_ns", 0), last_end_ns)

    def _load(self, chunk: Chunk) -> Array | None:
        stored = chunks.stored(self._connection, chunk)
        return None if stored is None else chunks.decode(*stored)


def count_processes(connection: sqlite3.Connection, launches: Array, devices: Array | None = None) -> None:
    """Adds to each process's totals. With `devices`, by variant id, it also notes which GPUs each has used."""
    pids, is_call = np.ascontiguousarray(launches["pid"]), ~launches["tuning"]
    add = "ON CONFLICT (pid) DO UPDATE SET calls = calls + excluded.calls, total_ns = total_ns + excluded.total_ns"
    for pid in (pids[:1] if (pids == pids[:1]).all() else np.unique(pids)).tolist():
        own = pids == pid
        sums = int((own & is_call).sum()), int(launches["duration"].sum(where=own & is_call))
        connection.execute(f"INSERT INTO processes VALUES (?, ?, ?) {add}", [pid, *sums])
        if devices is not None:
            used = np.flatnonzero(np.bincount(devices[launches["variant"][own]] - NO_DEVICE)) + NO_DEVICE
            connection.executemany("INSERT INTO device_users VALUES (?, ?)", [(each, pid) for each in used.tolist()])


def _add_overlaps(connection: sqlite3.Connection, raw: Array, counted: Array) -> None:
    """`raw` and `counted` are the same launches, as reported and as they count."""
    changed = np.flatnonzero((raw["duration"] != counted["duration"]) & ~raw["tuning"])
    variants, places, calls = np.unique(raw["variant"][changed], return_inverse=True, return_counts=True)
    sums = np.zeros((2, len(variants)), np.int64)
    for total, launches in zip(sums, (raw, counted), strict=True):
        np.add.at(total, places, launches["duration"][changed])
    added = ", ".join(f"{name} = {name} + excluded.{name}" for name in ("calls", "span_ns", "counted_ns"))
    connection.executemany(
        f"INSERT INTO overlaps VALUES (?, ?, ?, ?) ON CONFLICT (variant_id) DO UPDATE SET {added}",
        zip(variants.tolist(), calls.tolist(), *sums.tolist(), strict=True),
    )
