"""Reads a session, live or ended, into snapshots."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from mage_tui.analysis.aggregate.rows import Table
from mage_tui.analysis.aggregate.totals import Totals
from mage_tui.analysis.launches.arrays import NO_STREAM, OPEN, Array
from mage_tui.analysis.trace.window import Trace
from mage_tui.records import KernelMetric, Listing, SessionInfo, Variant
from mage_tui.snapshot import (
    Analysis,
    Detail,
    HistoryEntry,
    Output,
    Process,
    Query,
    RangeName,
    Snapshot,
    Timeline,
)
from mage_tui.store.copies.save_window import Destination, Window, save_window
from mage_tui.store.format import chunks
from mage_tui.store.format.overlaps import overlap_of
from mage_tui.store.format.process_totals import read_processes
from mage_tui.store.live.live_folder import LiveFolder
from mage_tui.store.read.choosing import CUT_WINDOW, Chooser, counted_until_ns, cut_edges, events_within
from mage_tui.store.read.folder import Folder
from mage_tui.store.read.range_index import range_names
from mage_tui.store.read.session_file import Location
from mage_tui.store.read.snapshots import Snapshots
from mage_tui.store.read.stream import Stream
from mage_tui.store.read.traces import MOST_TRACED, Source, Traces

__all__ = ["CUT_WINDOW", "MOST_TRACED", "SessionReader"]


class SessionReader:
    """A session file, or a folder of them. It implements SessionView."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._location = Folder(path) if path.is_dir() else Location(path, upgraded=True)
        self._lock = threading.RLock()
        self._is_held = False
        self._moment: tuple[sqlite3.Row, SessionInfo] | None = None
        self._info: SessionInfo
        self._chooser = Chooser()
        self._snapshots = Snapshots(self._chooser)
        self._traces = Traces(Source(self._reading, self.connected), self._chooser)
        self._built_for: object = None
        self._latest: tuple[Snapshot, Table] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._location.close()

    def reload(self) -> None:
        """For an ended session whose file has gained counters: the copy that is open may not be that file."""
        with self._lock:
            self._location, previous = Location(self.path, upgraded=True), self._location
            previous.close()

    def info(self) -> SessionInfo:
        with self._lock, self._location.reading() as (_, _, session):
            return session

    def is_complete_until(self, moment_ns: int) -> bool:
        """Whether all that the program had sent by then is here, or nothing more will come."""
        with self._lock, self._location.reading() as (_, row, session):
            return session.status != "running" or bool(row["settled_ns"] > moment_ns)

    def now_ns(self) -> int:
        """On the session's clock, which stops as it ends."""
        with self._lock, self._location.reading() as (_, row, session):
            silence_s = max(0, time.time() - (row["heartbeat_at"] or 0)) if session.status == "running" else 0
            return session.elapsed_ns + round(silence_s * 1e9)

    def arrived_ns(self) -> int:
        """All that was launched before this moment has run, and is here."""
        with self._lock, self._location.reading() as (_, row, session):
            return int(dict(row).get("arrived_ns") or 0) if session.status == "running" else OPEN

    def snapshot(self, query: Query = Query()) -> Snapshot:
        return self._read(query)[0]

    def hold(self, held: bool) -> None:
        self._is_held = held

    def detail(self, query: Query, key: str) -> Detail | None:
        with self._lock:
            detail = self._read(query)[1].detail(key)
            return detail and self._with_events(detail, query)

    def snapshot_with_details(self, query: Query = Query()) -> tuple[Snapshot, list[Detail]]:
        """Both from the same moment of a live run."""
        with self._lock:
            snapshot, table = self._read(query)
            details = (table.detail(row.key) for row in snapshot.rows)
            return snapshot, [self._with_events(detail, query) for detail in details if detail]

    def metrics(self, *, autotune: bool = False, query: Query = Query()) -> list[KernelMetric]:
        """Each launch that is still stored, by start time; tuning trials and cache flushes only with `autotune`."""
        with self._reading() as (connection, row, session):
            selection = self._chooser.select(connection, row, session, query)
            launches = self._chooser.launches(connection, selection)
            return list(self._metrics(launches if autotune else launches[~launches["tuning"]]))

    def stream(self, query: Query = Query()) -> Stream:
        """What `query` counts at this moment, to be read piece by piece."""
        with self._reading() as moment:
            self._chooser.ranges.catch_up(moment[0])
            selection = self._chooser.select(*moment, query)
            notes = self._chooser.notes(*moment[1:], query, selection)
            return Stream(moment, self.connected, selection, self._chooser.contents, self._chooser.ranges, notes)

    @contextmanager
    def connected(self) -> Iterator[tuple[sqlite3.Connection, sqlite3.Row, SessionInfo]]:
        """One consistent view of its tables."""
        with self._lock, self._location.reading() as moment:
            yield moment

    def listings(self, variant: Variant) -> tuple[Listing, ...]:
        with self._lock, self._location.reading() as (connection, _, _):
            found = connection.execute("SELECT data FROM listings WHERE code = ?", [variant.code]).fetchone()
            return chunks.decode_listings(found[0]) if found else ()

    def range_names(self) -> tuple[RangeName, ...]:
        with self._lock, self._location.reading() as (connection, _, _):
            return range_names(connection)

    def ranges(self, pattern: str) -> Array:
        """RANGE, by begin."""
        with self._lock, self._location.reading() as (connection, _, _):
            self._chooser.ranges.catch_up(connection)
            return self._chooser.ranges.named(pattern)

    def processes(self) -> tuple[Process, ...]:
        with self._lock, self._location.reading() as (connection, _, _):
            return read_processes(connection)

    def capture(
        self,
        query: Query,
        destination: Destination | None = None,
        *,
        ranges: Array | None = None,
        notes: Sequence[str] = (),
    ) -> HistoryEntry:
        """`ranges` are some of those that the query names, to count in place of all."""
        with destination or Destination() as claimed, self._reading() as (connection, row, session):
            self._chooser.ranges.catch_up(connection)
            selection = self._chooser.select(connection, row, session, query)
            selection = selection if ranges is None else replace(selection, ranges=ranges)
            launches = self._chooser.launches(connection, selection)
            first_ns = row["launches_cut_ns"] or row["first_launch_ns"] or 0
            spans = selection.spans(launches, first_ns, counted_until_ns(row, session))
            notes = [*self._chooser.notes(row, session, query, selection), *notes]
            sources = connection, row, session, self._chooser.contents, self._chooser.ranges
            is_cut = cut_edges(row, session, selection, first_ns)
            window = Window(*sources, query, launches, spans, is_cut, notes, selection.gaps(session))
            return save_window(window, claimed)

    def check_ranges(self, query: Query) -> None:
        """Raises MageError if the session has ended without a range that `query` names."""
        with self._lock, self._location.reading() as (connection, _, session):
            for pattern in (query.range, query.step):
                if pattern is not None and session.status != "running":
                    self._chooser.ranges.catch_up(connection)
                    self._chooser.ranges.require(pattern)

    def analysis(self, query: Query = Query()) -> Analysis:
        from mage_tui.analysis.findings.analyze import analyze

        with self._location.damage_explained():
            return analyze(self._traces.whole(query)[0], step=query.step)

    def trace_and_totals(self, query: Query, most: int = MOST_TRACED) -> tuple[Trace, Mapping[int, Totals] | None]:
        """About the latest `most` launches and, if the query counts the whole run, its exact totals by variant."""
        with self._location.damage_explained():
            return self._traces.with_totals(query, most)

    def timeline(self, query: Query, span_ns: tuple[int, int] | None, columns: int) -> Timeline:
        with self._location.damage_explained():
            return self._traces.timeline(query, span_ns, columns)

    def output(self, offset: int = 0) -> Output:
        with self._lock, self._location.reading() as (connection, _, _):
            first = "SELECT coalesce(max(start), 0) FROM output WHERE start <= ?"
            select = f"SELECT start, data FROM output WHERE start >= ({first}) ORDER BY start"
            start, parts, end = offset, list[bytes](), -1
            for piece_start, data in connection.execute(select, [offset]):
                if piece_start != end:
                    start, parts = piece_start, []
                parts.append(data)
                end = piece_start + len(data)
            return Output(max(start, offset), b"".join(parts)[max(0, offset - start) :])

    @property
    def live_folder(self) -> LiveFolder | None:
        """The recorder's folder, while the session is read from there."""
        return self._location.live

    @contextmanager
    def _reading(self) -> Iterator[tuple[sqlite3.Connection, sqlite3.Row, SessionInfo]]:
        """With the session as it is now, or as it was when it was held."""
        with self._lock, self._location.reading() as (connection, row, session):
            self._info = session
            if not self._is_held or self._moment is None:
                self._chooser.contents.catch_up(connection, row["revision"])
                self._moment = row, session
            yield connection, *self._moment

    def _read(self, query: Query) -> tuple[Snapshot, Table]:
        with self._reading() as (connection, row, session):
            built_for = (self._chooser.contents.revision, session, query)
            if self._latest is None or built_for != self._built_for:
                self._latest, self._built_for = self._build(connection, row, session, query), built_for
            return replace(self._latest[0], session=self._info), self._latest[1]

    def _build(
        self, connection: sqlite3.Connection, row: sqlite3.Row, session: SessionInfo, query: Query
    ) -> tuple[Snapshot, Table]:
        unsaved = self._location.live.unsaved().notes if self._location.live else []
        return self._snapshots.build(connection, row, session, query, unsaved, self._busy_so_far())

    def _busy_so_far(self) -> Mapping[int, int] | None:
        """By device, where that is not what the file holds."""
        return None

    def _with_events(self, detail: Detail, query: Query) -> Detail:
        """Those of the whole run, since a window that leaves the warm-up out still runs what they chose."""
        overlaps = self._chooser.contents.overlaps
        if overlap := overlap_of(overlaps, (each.id for each in detail.variants)):
            variants = tuple(replace(each, overlap=overlaps.get(each.id)) for each in detail.variants)
            detail = replace(detail, variants=variants, overlap=overlap)
        names = {each.kernel.full_name for each in detail.variants if each.kernel.kind in ("triton", "inductor")}
        if not names:
            return detail
        tunings = events_within(
            [each for each in self._chooser.contents.tunings if each.kernel in names], None, query.pid
        )
        compiled = [
            each for each in self._chooser.contents.compilations if each.kernel in names and each.compiler == "triton"
        ]
        return replace(detail, tunings=tunings, compilations=events_within(compiled, None, query.pid))

    def _metrics(self, launches: Array) -> Iterator[KernelMetric]:
        for start, duration, variant_id, stream, pid, tuning, _ in launches.tolist():
            _, kernel, variant = self._chooser.contents.variants[variant_id]
            yield KernelMetric(
                kernel_name=kernel.name,
                duration_us=duration / 1000,
                start_us=start / 1000,
                full_name=kernel.full_name,
                kind=kernel.kind,
                clock=kernel.clock,
                autotune=tuning,
                pid=pid,
                stream=None if stream == NO_STREAM else stream,
                variant=variant,
                source=kernel.source,
            )
