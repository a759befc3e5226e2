"""A session file, live or ended, as a source of states."""

import sqlite3
import threading
from pathlib import Path

from mage_tui.analysis.launches.arrays import OPEN, Array, Chunk
from mage_tui.records import UNKNOWN_INTERVAL, Device, GpuSample, Listing, Overlap, RecordedInterval, clocks
from mage_tui.snapshot import Output, Process
from mage_tui.store.format import chunks
from mage_tui.store.format.output_times import output_times
from mage_tui.store.format.record_rows import from_row
from mage_tui.store.format.session_row import Header
from mage_tui.store.live.live_folder import LiveFolder
from mage_tui.store.read.damage import damage_explained
from mage_tui.store.read.range_index import RangeIndex, Ranges
from mage_tui.store.read.session_file import SessionFile
from mage_tui.store.read.state import Bulk, State, by_rank
from mage_tui.store.read.table_cache import TableCache
from mage_tui.store.read.xla_scopes import XlaScopes


class FileSource:
    """Implements Source, and the Bulk of its states."""

    def __init__(self, file: SessionFile | Path) -> None:
        self.file = SessionFile(file) if isinstance(file, Path) else file
        self.file.upgrade()
        self.path, self.header, self.damage, self.reload = (
            self.file.path,
            self.file.header,
            self.file.damage,
            self.file.reopen,
        )
        self.bulk: Bulk = self
        self.range_index = RangeIndex()
        self._pairing = threading.Lock()
        self._tables = TableCache()
        self._scopes = XlaScopes()
        self._connection: sqlite3.Connection | None = None
        self._latest: tuple[object, State] | None = None
        self._samples: dict[int, dict[int, GpuSample]] = {}
        """The last that were read, by device and number. A live screen asks for nearly the same ones again."""

    @property
    def live_folder(self) -> LiveFolder | None:
        return self.file.live_folder

    def close(self) -> None:
        self.file.close()

    def state(self) -> State:
        with self.file.reading() as (connection, header):
            unsaved_notes = self.live_folder.unsaved().notes if self.live_folder else []
            if self._latest is None or self._latest[0] != (header, unsaved_notes):
                self._latest = (header, unsaved_notes), self._read(connection, header, unsaved_notes)
            state = self._latest[1]
        return self._scopes.add_to(state)

    def _read(self, connection: sqlite3.Connection, header: Header, unsaved_notes: list[str]) -> State:
        def numbers(select: str) -> list[tuple[int, ...]]:
            return [tuple(map(int, row)) for row in connection.execute(select)]

        def by_key(select: str) -> dict[int, int]:
            return {int(key): int(value) for key, value in connection.execute(select)}

        if connection is not self._connection:
            # The upgrade of a newer copy may have cut its launches into other chunks.
            self._connection, self._tables.chunks = connection, chunks.listed(connection)
        self._tables.catch_up(connection, header.revision, is_live=header.is_live)
        ranks, range_counts = by_key("SELECT pid, rank FROM ranks"), dict[str, int]()
        for name, count in connection.execute("SELECT name, count FROM range_names ORDER BY id"):
            # Two names may differ only in a secret.
            range_counts[str(name)] = range_counts.get(str(name), 0) + int(count)
        last_sample = "SELECT max(number) FROM gpu_samples WHERE device = devices.id"
        processes = numbers("SELECT pid, calls, total_ns FROM processes")
        recorded = [RecordedInterval(*row) for row in connection.execute("SELECT * FROM recorded ORDER BY start_ns")]
        return State(
            header=header,
            recorded=recorded if clocks.traits(header.info.clock).has_timeline else [UNKNOWN_INTERVAL],
            notes=[
                *(str(note) for (note,) in connection.execute("SELECT text FROM notes ORDER BY id")),
                *unsaved_notes,
            ],
            variants=self._tables.variants,
            totals=self._tables.totals,
            overlaps={key: Overlap(*sums) for key, *sums in numbers("SELECT * FROM overlaps")},
            devices={
                row["id"]: from_row(row, Device) for row in connection.execute("SELECT * FROM devices ORDER BY id")
            },
            busy_ns=by_key("SELECT id, busy_ns FROM devices WHERE busy_ns NOTNULL"),
            sample_counts=by_key(f"SELECT id, coalesce(({last_sample}) + 1, 0) FROM devices"),
            processes=by_rank([Process(pid, ranks.get(pid), calls, ns) for pid, calls, ns in processes]),
            ranks=ranks,
            device_users=[(device, pid) for device, pid in numbers("SELECT device, pid FROM device_users")],
            events=self._tables.events,
            range_counts=range_counts,
            chunks=self._tables.chunks,
            bulk=self,
        )

    def launches(self, chunk: Chunk) -> Array | None:
        with self.file.connected() as connection:
            stored = chunks.stored(connection, chunk)
        if stored is None:
            return None
        # Outside the transaction, so that other threads can use the file meanwhile.
        with damage_explained(self):
            launches = chunks.decode(*stored)[: chunk.size]
            ids = launches["variant"]
            if len(launches) != chunk.size or not 0 < ids.min() <= ids.max() <= len(self._tables.variants):
                raise ValueError("a chunk of launches is impossible")
        return launches

    def ranges(self) -> Ranges:
        with self._pairing:
            with self.file.connected() as connection:
                self.range_index.fetch(connection)
            return self.range_index.paired()

    def first_sample_from(self, device: int, moment_ns: int) -> int:
        select = "SELECT coalesce(min(number), ?) FROM gpu_samples WHERE device = ? AND time_ns >= ?"
        with self.file.connected() as connection:
            return int(connection.execute(select, [OPEN, device, moment_ns]).fetchone()[0])

    def samples(self, device: int, numbers: range) -> list[GpuSample]:
        with self.file.connected() as connection:
            known = self._samples.get(device, {})
            found = {number: known[number] for number in numbers if number in known}
            missing = [number for number in numbers if number not in known]
            select = "SELECT * FROM gpu_samples WHERE device = ? AND number IN (SELECT value FROM json_each(?))"
            found |= {
                row["number"]: from_row(row, GpuSample) for row in connection.execute(select, [device, str(missing)])
            }
            self._samples[device] = found
        return [found[number] for number in sorted(found)]

    def listings(self, code: str) -> tuple[Listing, ...]:
        with self.file.connected() as connection:
            found = connection.execute("SELECT data FROM listings WHERE code = ?", [code]).fetchone()
            return chunks.decode_listings(found[0]) if found else ()

    def output(self, offset: int) -> Output:
        first = "SELECT coalesce(max(start), 0) FROM output WHERE start <= ?"
        select = f"SELECT start, data FROM output WHERE start >= ({first}) ORDER BY start"
        start, parts, end = offset, list[bytes](), -1
        with self.file.reading() as (connection, _):
            for piece_start, data in connection.execute(select, [offset]):
                if piece_start != end:
                    start, parts = piece_start, []
                parts.append(data)
                end = piece_start + len(data)
            return Output(max(start, offset), b"".join(parts)[max(0, offset - start) :])

    def output_times(self) -> list[tuple[int, int]]:
        with self.file.connected() as connection:
            return output_times(connection)
