"""Builds a session, in memory, from parts of others. Captured windows and merged folders are both made so."""

import itertools
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from mage_tui.analysis.aggregate.totals import Totals
from mage_tui.analysis.launches.arrays import Array
from mage_tui.records import Device, Gap, Kernel, Op, SessionInfo, Variant
from mage_tui.store.format import process_totals, schema
from mage_tui.store.format.record_rows import from_row, to_row, values_then_keys
from mage_tui.store.read.contents import Contents
from mage_tui.system.atomic_files import replacing

FIRST_SPARE_PID = 5_000_000
"""Linux gives out none so high."""

# An op's cost is copied as the source shared it out. The op has no calls here, so the reader leaves those shares alone.
_ONLY_IN_COPIES = f"""
ALTER TABLE variants ADD COLUMN cost_is_shared INTEGER NOT NULL DEFAULT 0;
ALTER TABLE session ADD COLUMN begins_late INTEGER;
ALTER TABLE session ADD COLUMN ends_early INTEGER;
ALTER TABLE session ADD COLUMN left_out_ns INTEGER;
{";".join(process_totals.TABLES)};
"""


class Copy:
    def __init__(self) -> None:
        self.connection = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
        self.connection.row_factory = sqlite3.Row
        self.connection.executescript(schema.MARKS + schema.TABLES + _ONLY_IN_COPIES)
        self.revision = 1
        self.variant_ids = itertools.count(1)
        self._ids: defaultdict[str, dict[object, int]] = defaultdict(dict)
        self._pids: set[int] = set()
        self._spare_pids = itertools.count(FIRST_SPARE_PID)

    def put(self, table: str, rows: Iterable[Mapping[str, Any]]) -> None:
        for names, alike in itertools.groupby(rows, key=tuple):
            # A source's own columns get here too, so their names are not to be trusted.
            columns = ", ".join(map(schema.quoted, names))
            statement = f"REPLACE INTO {table} ({columns}) VALUES ({', '.join('?' * len(names))})"
            self.connection.executemany(statement, (tuple(row.values()) for row in alike))

    def kernel_id(self, kernel: Kernel) -> int:
        return self._row_id("kernels", kernel)

    def op_id(self, op: Op) -> int:
        return self._row_id("ops", op, calls=0)

    def range_id(self, name: str) -> int:
        known = self._ids["range_names"]
        if name not in known:
            known[name] = len(known) + 1
            self.put("range_names", [{"id": known[name], "name": name, "count": 0}])
        return known[name]

    def device_id(self, key: object, device: Device) -> int:
        """A GPU that two sources share is described by one that used it."""
        known = self._ids["devices"]
        if key not in known or device.used:
            self.put("devices", [to_row(replace(device, id=known.setdefault(key, len(known))))])
        return known[key]

    def free_pid(self, wanted: int) -> int:
        while wanted in self._pids:
            wanted = next(self._spare_pids)
        self._pids.add(wanted)
        return wanted

    def put_totals(self, by_variant: Mapping[int, Totals]) -> None:
        numbers = ("calls", "total_ns", "min_ns", "max_ns", "autotune_calls", "autotune_ns", "trend_step_ns")
        rows = (
            {"variant_id": key, "revision": self.revision}
            | {name: getattr(totals, name) for name in numbers}
            | dict(zip(("median_ns", "p99_ns"), totals.median_and_p99_ns, strict=True))
            | {"trend": totals.trend.tobytes(), "histogram": totals.histogram.tobytes()}
            for key, totals in by_variant.items()
        )
        self.put("totals", rows)

    def set_busy(self, by_device: Mapping[int, int | None]) -> None:
        self.connection.execute("UPDATE devices SET busy_ns = NULL")
        self.connection.executemany("UPDATE devices SET busy_ns = ? WHERE id = ?", values_then_keys(by_device))

    def set_range_counts(self, by_name: Mapping[int, int]) -> None:
        self.connection.executemany("UPDATE range_names SET count = ? WHERE id = ?", values_then_keys(by_name))

    def describe(self, session: SessionInfo, notes: Iterable[str], **columns: Any) -> None:
        """Ends a revision."""
        self.connection.executescript("DELETE FROM session; DELETE FROM notes")
        self.put("session", [to_row(session) | columns | {"revision": self.revision}])
        self.put("notes", ({"text": note.encode(errors="backslashreplace").decode()} for note in dict.fromkeys(notes)))
        self.revision += 1

    def save(self, target: Path) -> None:
        with replacing(target) as draft, closing(sqlite3.connect(draft)) as file:
            self.connection.backup(file)

    def close(self) -> None:
        self.connection.close()

    def _row_id(self, table: str, record: Kernel | Op, **more: int) -> int:
        known = self._ids[table]
        if record not in known:
            known[record] = len(known) + 1
            self.put(table, [{"id": known[record], **to_row(record), **more}])
        return known[record]


class Graft:
    """One source's place in a copy: its ids there, and how far its clock is moved. A repeated call adds what is new."""

    def __init__(self, copy: Copy, shift_ns: int) -> None:
        self.shift_ns = shift_ns
        self.devices: dict[int, int] = {}
        self.variants: dict[int, int] = {}
        self.pids: dict[int, int] = {}
        self.range_names: dict[int, int] = {}
        self._copy = copy
        self._copied: dict[int, Variant] = {}
        self._codes: set[str] = set()
        self._event_counts = {"tunings": 0, "compilations": 0}
        self._next_samples: dict[int, int] = {}

    def pid(self, pid: int) -> int:
        if pid not in self.pids:
            self.pids[pid] = self._copy.free_pid(pid)
        return self.pids[pid]

    def add_devices(self, source: sqlite3.Connection, host: str | None, only: Collection[int] = ()) -> list[Device]:
        devices = [from_row(row, Device) for row in source.execute("SELECT * FROM devices ORDER BY id")]
        devices = [device for device in devices if not only or device.id in only]
        for device in devices:
            key = (host, device.uuid) if device.uuid else (self, device.id)
            self.devices[device.id] = self._copy.device_id(key, device)
        return devices

    def add_samples(self, source: sqlite3.Connection, device: int, first: int = 0, last: int = 1 << 62) -> None:
        """They are numbered anew from `first`."""
        select = "SELECT * FROM gpu_samples WHERE device = ? AND number BETWEEN ? AND ? ORDER BY number"
        rows = source.execute(select, [device, self._next_samples.get(device, first), last]).fetchall()
        moved = (
            dict(row)
            | {"device": self.devices[device], "number": row["number"] - first}
            | {"time_ns": row["time_ns"] + self.shift_ns}
            for row in rows
        )
        self._copy.put("gpu_samples", moved)
        if rows:
            self._next_samples[device] = rows[-1]["number"] + 1

    def add_variants(self, source: sqlite3.Connection, contents: Contents, wanted: Iterable[int]) -> None:
        """With their kernels, ops, costs and compiled code. Their devices come first."""
        copy, rows = self._copy, []
        for key in sorted(wanted, key=lambda key: (contents.variants[key][0], key)):
            _, kernel, variant = contents.variants[key]
            if self._copied.get(key) is not variant:
                self._copied[key] = variant
                if key not in self.variants:
                    self.variants[key] = next(copy.variant_ids)
                rows.append(
                    to_row(variant)
                    | {"id": self.variants[key], "kernel_id": copy.kernel_id(kernel), "revision": copy.revision}
                    | {"device": None if variant.device is None else self.devices[variant.device]}
                    | {"op_id": variant.op and copy.op_id(variant.op), "cost_is_shared": variant.cost.is_shared}
                )
        copy.put("variants", rows)
        overlaps = ((self.variants[key], each) for key, each in contents.overlaps.items() if key in self.variants)
        copy.put("overlaps", ({"variant_id": key, **asdict(each)} for key, each in overlaps))
        for code in {variant.code for variant in self._copied.values() if variant.code} - self._codes:
            if listing := source.execute("SELECT code, data FROM listings WHERE code = ?", [code]).fetchone():
                copy.put("listings", [dict(listing)])
                self._codes.add(code)

    def add_events(self, contents: Contents, only_pid: int | None = None) -> None:
        for table, events in (("tunings", contents.tunings), ("compilations", contents.compilations)):
            rows = (
                to_row(event) | {"start_ns": event.start_ns + self.shift_ns, "pid": self.pid(event.pid)}
                for event in events[self._event_counts[table] :]
                if only_pid in (None, event.pid)
            )
            self._copy.put(table, rows)
            self._event_counts[table] = len(events)

    def add_ranks(self, by_pid: Mapping[int, int]) -> None:
        self._copy.put("ranks", ({"pid": self.pid(pid), "rank": rank} for pid, rank in by_pid.items()))

    def add_range_names(self, names: Mapping[int, str]) -> None:
        self.range_names |= {key: self._copy.range_id(name) for key, name in names.items()}

    def moved_gaps(self, gaps: Iterable[Gap]) -> tuple[Gap, ...]:
        return tuple(
            replace(
                gap,
                start_ns=max(0, gap.start_ns + self.shift_ns),
                end_ns=None if gap.end_ns is None else gap.end_ns + self.shift_ns,
                pid=None if gap.pid is None else self.pid(gap.pid),
            )
            for gap in gaps
        )

    def moved_launches(self, launches: Array) -> Array:
        return self._moved(launches, "start", "variant", self.variants)

    def moved_edges(self, edges: Array) -> Array:
        return self._moved(edges, "time", "name", self.range_names)

    def _moved(self, records: Array, moment: str, reference: str, ids: Mapping[int, int]) -> Array:
        moved = records.copy()
        moved[moment] += self.shift_ns
        for field, new_id in ((reference, ids.__getitem__), ("pid", self.pid)):
            distinct, positions = np.unique(records[field], return_inverse=True)
            moved[field] = np.array([new_id(each) for each in distinct.tolist()], np.uint32)[positions]
        return moved
