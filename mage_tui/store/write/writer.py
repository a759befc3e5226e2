"""Writes a session file. Nothing is visible to readers until `commit`."""

import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mage_tui.analysis.launches.arrays import Array, concatenated, with_order
from mage_tui.masking import mask
from mage_tui.records import (
    Cost,
    Device,
    Event,
    Gap,
    GpuSample,
    Kernel,
    Listing,
    Op,
    Provenance,
    RecordedInterval,
    SessionInfo,
    Variant,
)
from mage_tui.store.format import chunks, schema
from mage_tui.store.format.database import insert_rows, update_row, values_then_keys
from mage_tui.store.format.gaps import with_gap
from mage_tui.store.format.record_rows import cost_columns, to_row
from mage_tui.store.write.edge_writer import KEPT_RANGES, EdgeWriter
from mage_tui.store.write.launch_writer import KEPT_LAUNCHES, LaunchWriter
from mage_tui.store.write.retrying_connection import PatientConnection

TOTALS_BYTES_PER_S = 10e6
LONGEST_REST_S = 0.3
KEPT_EVENTS = 20_000
"""Of each kind."""
KEPT_LATEST = {"host_samples": 4_000, "memory_samples": KEPT_EVENTS, "surveys": KEPT_EVENTS}
"""Of these the oldest go, as with launches."""
KEPT_OUTPUT_BYTES = 4 << 20


class SessionWriter:
    def __init__(
        self, path: Path, session: SessionInfo, *, kept_launches: int = KEPT_LAUNCHES, kept_ranges: int = KEPT_RANGES
    ) -> None:
        self.connection = sqlite3.connect(path, factory=PatientConnection)
        schema.create(self.connection)
        insert_rows(self.connection, "session", [to_row(session)])
        self.connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        self.session = session
        """As it began, with what `describe` has added."""
        self.devices: dict[int, Device] = {}
        self._fields: dict[str, Any] = {"revision": 0, "calls": 0, "total_ns": 0}
        self._new_rows: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        self._new_devices: dict[int, Device] = {}
        self._new_launches: list[Array] = []
        self._kernel_ids: dict[Kernel, int] = {}
        self._variant_ids: dict[tuple[int, Variant], int] = {}
        self._variant_counts: Counter[tuple[int, bool]] = Counter()
        self._launches = LaunchWriter(self.connection, self._fields, kept_launches)
        self.rest_s = 0.0
        """How long the next commit should wait, since each one rewrites the totals of every variant that ran."""
        self._sample_counts: Counter[int] = Counter()
        self._op_ids: dict[tuple[Op, int | None], int] = {}
        self._range_ids: dict[str, int] = {}
        self._new_costs: dict[int, Cost] = {}
        self._new_op_calls: Counter[int] = Counter()
        self._new_edges: list[Array] = []
        self._edges = EdgeWriter(kept_ranges)
        self._withdrawn: dict[int, str] = {}
        self._event_counts: Counter[str] = Counter()
        self._gaps = session.gaps

    def update(self, **fields: Any) -> None:
        self._fields.update(fields)

    @property
    def last_end_ns(self) -> int | None:
        """Returns the latest end of the launches committed so far."""
        return self._fields.get("last_end_ns")

    @property
    def dropped(self) -> int:
        return int(self._fields.get("dropped", self.session.dropped))

    def describe(
        self, *, command: str | None = None, started_at: float | None = None, versions: Mapping[str, str] | None = None
    ) -> None:
        """What another profiler's file tells of the run. It fills only what the session does not know yet."""
        known, provenance = self.session, self.session.provenance or Provenance()
        self.session = replace(
            known,
            command=known.command or command or "",
            started_at=known.started_at or started_at or 0.0,
            provenance=replace(
                provenance, versions=tuple(sorted({**(versions or {}), **dict(provenance.versions)}.items()))
            ),
        )
        row = to_row(self.session)
        self.update(**{name: row[name] for name in ("command", "started_at", "provenance")})

    def update_provenance(self, *, versions: Mapping[str, str] | None = None, **fields: Any) -> None:
        """Unlike `describe`, it replaces what is known. Other versions and fields stay."""
        known = self.session.provenance or Provenance()
        merged = tuple(sorted({**dict(known.versions), **(versions or {})}.items()))
        self.session = replace(self.session, provenance=replace(known, versions=merged, **fields))
        self.update(provenance=to_row(self.session)["provenance"])

    def variant_count(self, kernel: Kernel, with_op: bool = False) -> int:
        return self._variant_counts[self._kernel_ids.get(kernel, 0), with_op]

    def find_variant(self, kernel: Kernel, variant: Variant) -> int | None:
        return self._variant_ids.get((self._kernel_ids.get(kernel, 0), variant))

    def add_variant(self, kernel: Kernel, variant: Variant) -> int:
        """Returns the id that launches of it carry."""
        if known := self.find_variant(kernel, variant):
            return known
        if kernel not in self._kernel_ids:
            self._kernel_ids[kernel] = len(self._kernel_ids) + 1
            self._new_rows["kernels"].append({"id": self._kernel_ids[kernel], **to_row(kernel)})
        kernel_id, variant_id = self._kernel_ids[kernel], len(self._variant_ids) + 1
        self._variant_ids[kernel_id, variant] = variant_id
        self._variant_counts[kernel_id, variant.op is not None] += 1
        self._launches.add_variant(kernel, variant)
        op_id = None if variant.op is None else self._op_id(variant.op, variant.device)
        ids = {"id": variant_id, "kernel_id": kernel_id, "op_id": op_id}
        self._new_rows["variants"].append({**ids, **to_row(variant), "revision": self._fields["revision"] + 1})
        return variant_id

    def set_cost(self, variant_id: int, cost: Cost) -> None:
        self._new_costs[variant_id] = cost

    def total_ns(self, variant_id: int) -> int:
        """Returns the variant's GPU time as of the last commit."""
        return self._launches.accumulator.total_ns(variant_id)

    def count_op_calls(self, op: Op, device: int, calls: int) -> None:
        self._new_op_calls[self._op_id(op, device)] += calls

    def withdraw_op_cost(self, op: Op, device: int | None, reason: str) -> None:
        self._withdrawn[self._op_id(op, device)] = reason

    def _op_id(self, op: Op, device: int | None) -> int:
        """One for each GPU, since kernels share their op's cost by time, and one GPU may be slower."""
        if (op, device) not in self._op_ids:
            self._op_ids[op, device] = len(self._op_ids) + 1
            self._new_rows["ops"].append({"id": self._op_ids[op, device], **to_row(op)})
        return self._op_ids[op, device]

    def add_listings(self, code: str, listings: Sequence[Listing]) -> None:
        self._new_rows["listings"].append({"code": code, "data": chunks.encode_listings(listings)})

    def add_event(self, event: Event) -> None:
        table = schema.EVENT_TABLES[type(event)]
        self._event_counts[table] += 1
        # Without all edges, launches would pass for those of another window.
        if table in KEPT_LATEST or table == "window_edges" or self._event_counts[table] <= KEPT_EVENTS:
            self._new_rows[table].append(to_row(event))
        elif self._event_counts[table] == KEPT_EVENTS + 1:
            self.add_note(f"Only the first {KEPT_EVENTS:,} {table} are kept.")

    def add_rank(self, pid: int, rank: int) -> None:
        self._new_rows["ranks"].append({"pid": pid, "rank": rank})

    def range_id(self, name: str) -> int:
        """The id that edges of such ranges carry."""
        if name not in self._range_ids:
            self._range_ids[name] = len(self._range_ids) + 1
            self._new_rows["range_names"].append({"id": self._range_ids[name], "name": mask(name), "count": 0})
        return self._range_ids[name]

    def add_range_edges(self, edges: Array) -> None:
        if len(edges):
            self._new_edges.append(edges)

    def add_launches(self, launches: Array) -> None:
        """LAUNCH or ORDERED_LAUNCH, with their raw spans."""
        if len(launches):
            self._new_launches.append(with_order(launches))

    def put_device(self, device: Device) -> None:
        self.devices[device.id] = self._new_devices[device.id] = device

    def add_sample(self, device_id: int, sample: GpuSample) -> None:
        self._new_rows["gpu_samples"].append(
            {"device": device_id, "number": self._sample_counts[device_id], **to_row(sample)}
        )
        self._sample_counts[device_id] += 1

    def add_output(self, start: int, data: bytes) -> None:
        self._new_rows["output"].append({"start": start, "data": data})

    def add_note(self, text: str) -> None:
        self._new_rows["notes"].append(to_row({"text": text}))

    def add_recorded(self, interval: RecordedInterval) -> None:
        """A session that is given any covers only those intervals."""
        self._new_rows["recorded"].append(interval._asdict())

    def put_gap(self, gap: Gap) -> None:
        """Replaces the gap with the same pid and start, so that an open one can be closed or extended."""
        self._gaps = with_gap(self._gaps, replace(gap, cause=mask(gap.cause)))
        self.update(gaps=msgspec.json.encode(self._gaps).decode())

    def commit(self, *, hurried: bool = False) -> None:
        """After a `hurried` one, histograms may trail the other metrics. The last must not be."""
        connection = self.connection
        self._fields["revision"] += 1
        connection.execute("BEGIN")
        try:
            self._write(hurried)
        except BaseException:
            connection.rollback()
            raise
        connection.execute("COMMIT")
        for news in (self._new_rows, self._new_launches, self._new_costs, self._new_op_calls, self._new_edges):
            news.clear()

    def drop_measurements(self) -> None:
        """Discards pending measurements instead of committing them, keeping what later rows refer to."""
        for news in (self._new_launches, self._new_op_calls, self._new_edges):
            news.clear()
        self._new_rows.pop("gpu_samples", None)

    def close(self) -> None:
        self.connection.close()

    def _write(self, hurried: bool) -> None:
        connection = self.connection
        for key, device in self._new_devices.items():
            connection.execute("INSERT OR IGNORE INTO devices (id, used) VALUES (?, 0)", [key])
            update_row(connection, "devices", to_row(device), key)
        self._new_devices.clear()
        for table, rows in self._new_rows.items():
            insert_rows(connection, table, rows)
            if table in KEPT_LATEST:
                newest = f"(SELECT max(id) FROM {table})"
                connection.execute(f"DELETE FROM {table} WHERE id <= {newest} - ?", [KEPT_LATEST[table]])
        self._write_costs()
        if self._new_edges:
            self._edges.write(connection, np.concatenate(self._new_edges))
        if output := self._new_rows.get("output"):
            end = output[-1]["start"] + len(output[-1]["data"])
            connection.execute("DELETE FROM output WHERE start + length(data) <= ?", [end - KEPT_OUTPUT_BYTES])
        changed = self._launches.write(concatenated(self._new_launches)) if self._new_launches else np.zeros(0, np.intp)
        size = self._launches.totals.write(connection, changed, self._fields["revision"], hurried=hurried)
        self.rest_s = min(size / TOTALS_BYTES_PER_S, LONGEST_REST_S)
        update_row(connection, "session", {**self._fields, "heartbeat_at": time.time()})

    def _write_costs(self) -> None:
        connection = self.connection
        for variant_id, cost in self._new_costs.items():
            update_row(connection, "variants", {**cost_columns(cost), "revision": self._fields["revision"]}, variant_id)
        connection.executemany("UPDATE ops SET calls = calls + ? WHERE id = ?", values_then_keys(self._new_op_calls))
        connection.executemany("UPDATE ops SET unshared = ? WHERE id = ?", values_then_keys(self._withdrawn))
        self._withdrawn.clear()
