"""Writes part of a state, or a whole folder's, as a session of its own."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace

import numpy as np

from mage_tui.analysis.aggregate.totals import Totals
from mage_tui.analysis.launches.arrays import OPEN, Array
from mage_tui.analysis.launches.range_edges import RANGE_EDGE
from mage_tui.records import Op, RecordedInterval
from mage_tui.store.format import chunks, database, schema
from mage_tui.store.format.database import insert_rows
from mage_tui.store.format.record_rows import to_row
from mage_tui.store.format.session_row import Header, header_row
from mage_tui.store.format.totals_table import write_totals
from mage_tui.store.read.range_index import Ranges
from mage_tui.store.read.renumbering import Merged, Renumbering
from mage_tui.store.read.state import State
from mage_tui.store.write.launch_writer import count_processes

SERIALS = 0xFFFF
SAMPLES_AT_ONCE = 8192


class StateWriter:
    """Fills a temporary database. It takes the state's ids and moments, and writes its own."""

    def __init__(self, state: State, devices: Iterable[int], variants: Iterable[int], shift_ns: int = 0) -> None:
        self.connection = database.connect("", isolation_level=None)
        schema.create(self.connection)
        self.connection.execute("BEGIN")
        self._state, self._merged = state, Merged()
        self.moved = Renumbering(self._merged, shift_ns)
        for key in devices:
            # Those of a folder may come from several hosts, and none is to be merged with another again.
            self.moved.add_devices([state.devices[key]], host=str(key))
        self.moved.add_variants(state, variants)
        self._chunk_count = 0

    def close(self) -> None:
        self.connection.close()

    def add_launches(self, launches: Array) -> None:
        for first in range(0, len(launches), chunks.MOST_LAUNCHES):
            part = self.moved.launches(launches[first : first + chunks.MOST_LAUNCHES])
            self._chunk_count += 1
            chunks.put_launches(self.connection, self._chunk_count, part)
            count_processes(self.connection, part)

    def add_ranges(self, ranges: Ranges) -> None:
        moved = self.moved.ranges(ranges)
        counts = Counter(moved["name"].tolist())
        names = ({"id": key, "name": name, "count": counts[key]} for key, name in self._merged.range_names.items())
        insert_rows(self.connection, "range_names", names)
        edges = _edges_of(moved)
        for number, first in enumerate(range(0, len(edges), chunks.MOST_LAUNCHES), 1):
            chunks.put_edges(self.connection, number, edges[first : first + chunks.MOST_LAUNCHES])

    def add_devices(self, busy_ns: Mapping[int, int], window_ns: tuple[int, int] | None) -> None:
        """Writes the GPUs, with their samples in that window."""
        for old, new in self.moved.devices.items():
            insert_rows(self.connection, "devices", [to_row(self._merged.devices[new]) | {"busy_ns": busy_ns.get(old)}])
            numbers = self._state.sample_numbers(old, window_ns)
            for first in range(0, len(numbers), SAMPLES_AT_ONCE):
                samples = self._state.bulk.samples(old, numbers[first : first + SAMPLES_AT_ONCE])
                rows = (
                    to_row(replace(each, time_ns=each.time_ns + self.moved.shift_ns))
                    | {"device": new, "number": number}
                    for number, each in enumerate(samples, first)
                )
                insert_rows(self.connection, "gpu_samples", rows)

    def finish(
        self,
        header: Header,
        totals: Mapping[int, Totals],
        recorded: Iterable[RecordedInterval],
        notes: Iterable[str],
        pid: int | None = None,
    ) -> None:
        """`header` and `recorded` are on the new clock already. Only the events of `pid` are kept, if it is given."""
        connection, state, moved = self.connection, self._state, self.moved
        self._add_variants()
        write_totals(connection, {moved.variants[key]: each for key, each in totals.items()}, header.revision)
        for kind, table in schema.EVENT_TABLES.items():
            insert_rows(connection, table, (to_row(moved.event(each)) for each in state.events_of(kind, pid)))
        insert_rows(connection, "ranks", ({"pid": key, "rank": rank} for key, rank in state.ranks.items()))
        insert_rows(connection, "recorded", (each._asdict() for each in recorded))
        insert_rows(connection, "notes", (to_row({"text": note}) for note in notes))
        insert_rows(connection, "session", [header_row(header)])
        connection.execute("COMMIT")

    def _add_variants(self) -> None:
        """Costs are written as the state shared them out. Their ops have no calls, so a reader leaves them alone."""
        connection, state, variants = self.connection, self._state, self._merged.variants
        kernels = {kernel_id: kernel for kernel_id, kernel, _ in variants.values()}
        ops: dict[Op | None, int] = {}
        shares: dict[int, str] = {}
        first_with: dict[int, int] = {}
        for key, (_, _, variant) in variants.items():
            if variant.op is not None:
                ops.setdefault(variant.op, len(ops) + 1)
            elif (first := first_with.setdefault(id(variant.likely_ops), key)) != key:
                shares[key] = str(first)
            else:
                likely = variant.likely_ops
                shares[key] = json.dumps(
                    [(ops.setdefault(s.op, len(ops) + 1), s.time, s.calls, s.flops, s.bytes) for s in likely]
                )
        insert_rows(connection, "kernels", ({"id": key, **to_row(each)} for key, each in kernels.items()))
        insert_rows(connection, "ops", ({"id": key, **to_row(each)} for each, key in ops.items()))
        rows = (
            {
                "id": key,
                "kernel_id": kernel_id,
                "op_id": ops.get(variant.op),
                "op_shares": shares.get(key),
                **to_row(variant),
            }
            for key, (kernel_id, _, variant) in variants.items()
        )
        insert_rows(connection, "variants", rows)
        overlaps = ((new, state.overlaps[old]) for old, new in self.moved.variants.items() if old in state.overlaps)
        insert_rows(connection, "overlaps", ({"variant_id": key, **asdict(each)} for key, each in overlaps))
        for code in {variant.code for _, _, variant in variants.values() if variant.code}:
            if listings := state.bulk.listings(code):
                insert_rows(connection, "listings", [{"code": code, "data": chunks.encode_listings(listings)}])


def write_whole_state(state: State) -> StateWriter:
    """Writes out a state that no single file holds, such as a folder's."""
    writer = StateWriter(state, state.devices, state.variants)
    connection, moved = writer.connection, writer.moved
    for chunk in sorted(state.chunks, key=lambda each: each.first_start_ns):
        if (launches := state.bulk.launches(chunk)) is not None:
            writer.add_launches(launches)
    writer.add_ranges(state.ranges)
    writer.add_devices(state.busy_ns, None)
    # The state's own counts include what the caps have dropped.
    connection.executemany(
        "REPLACE INTO processes VALUES (?, ?, ?)", [(p.pid, p.calls, p.total_ns) for p in state.processes]
    )
    connection.executemany(
        "UPDATE range_names SET count = ? WHERE name = ?", [(n, name) for name, n in state.range_counts.items()]
    )
    users = ({"device": moved.devices.get(device, device), "pid": pid} for device, pid in state.device_users)
    insert_rows(connection, "device_users", users)
    writer.finish(state.header, state.totals, state.recorded, state.notes)
    return writer


def _edges_of(ranges: Array) -> Array:
    ranges = ranges[np.lexsort((ranges["begin_order"], ranges["name"], ranges["pid"]))]
    sides = np.zeros((2, len(ranges)), RANGE_EDGE)
    for side, edge in zip(sides, ("begin", "end"), strict=True):
        side["time"], side["order"], side["ends"] = ranges[edge], ranges[f"{edge}_order"], edge == "end"
        side["name"], side["pid"], side["serial"] = ranges["name"], ranges["pid"], np.arange(len(ranges)) % SERIALS + 1
    edges: Array = sides.T[sides.T["order"] != OPEN]
    return edges
