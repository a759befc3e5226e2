"""Gathers single launches for the findings and the timeline, without holding the session's lock for long."""

import sqlite3
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

from mage_tui.analysis.aggregate.rows import Table
from mage_tui.analysis.aggregate.totals import TREND_SLICES, Totals, summarize
from mage_tui.analysis.launches.arrays import OPEN, Array
from mage_tui.analysis.trace.window import Trace
from mage_tui.records import SessionInfo
from mage_tui.snapshot import Grouping, Query, Timeline
from mage_tui.store.read.cards import read_gpus
from mage_tui.store.read.choosing import Chooser, counted_until_ns, cut_edges, events_within
from mage_tui.store.read.selection import Chunk, decode_chunk, read_chunk
from mage_tui.store.read.snapshots import make_table

MOST_TRACED = 1_000_000

Reading = Callable[[], AbstractContextManager[tuple[sqlite3.Connection, sqlite3.Row, SessionInfo]]]


class Source(NamedTuple):
    counted: Reading
    """With the contents caught up."""
    connected: Reading


class Traces:
    def __init__(self, source: Source, chooser: Chooser) -> None:
        self._source, self._chooser = source, chooser
        self._traced: tuple[object, tuple[Trace, bool, sqlite3.Row]] | None = None
        self._tracing = threading.Lock()
        """Taken before the session's lock, which a trace holds only for moments."""

    def with_totals(self, query: Query, most: int) -> tuple[Trace, Mapping[int, Totals] | None]:
        with self._tracing:
            with self._source.counted():
                totals = self._chooser.contents.totals if query == Query(step=query.step) else None
            return self._latest(query, most)[0], totals

    def timeline(self, query: Query, span_ns: tuple[int, int] | None, columns: int) -> Timeline:
        from mage_tui.analysis.timeline.build_lanes import timeline_of

        # Ranges and gaps reach past the edges of what is drawn, so their lengths need the launches beyond.
        everywhere = query if span_ns is None else replace(query, window_ns=None, recent_s=None)
        trace, is_cut, row = self.whole(everywhere)
        if span_ns is not None and is_cut and span_ns[0] < trace.launches["start"].min(initial=OPEN):
            width_ns = span_ns[1] - span_ns[0]
            near = replace(query, window_ns=(span_ns[0] - width_ns, span_ns[1] + width_ns), recent_s=None)
            trace, _, row = self._latest(near)
        extent_ns = row["launches_cut_ns"] or row["first_launch_ns"] or 0, row["last_end_ns"] or 0
        return timeline_of(trace, span_ns, columns, extent_ns)

    def whole(self, query: Query) -> tuple[Trace, bool, sqlite3.Row]:
        query = replace(query, group="name", step=None, gpu=None)
        with self._tracing:
            with self._source.counted() as (_, row, _):
                is_known = self._traced is not None and self._traced[0] == (row["revision"], query)
            if self._traced is None or not is_known:
                traced = self._latest(query)
                self._traced = (traced[2]["revision"], query), traced
            return self._traced[1]

    def _latest(self, query: Query, most: int = MOST_TRACED) -> tuple[Trace, bool, sqlite3.Row]:
        """Also says whether earlier launches were left out, and gives the session's row of that moment."""
        with self._source.counted() as (connection, row, session):
            self._chooser.ranges.catch_up(connection)
            selection = self._chooser.select(connection, row, session, query)
            listed, variants = self._chooser.chunks(connection, selection), self._chooser.contents.variants
            notes = self._chooser.notes(row, session, query, selection)
            tunings, compilations = list(self._chooser.contents.tunings), list(self._chooser.contents.compilations)
            ranks = dict(map(tuple, connection.execute("SELECT pid, rank FROM ranks")))
        launches, is_cut = selection.gather(listed, self._load, most)
        ranges = self._chooser.ranges.all
        first_ns = row["launches_cut_ns"] or row["first_launch_ns"] or 0
        if is_cut and len(launches):
            first_ns = int(launches["start"][0])
            notes = [f"Only the latest {len(launches):,} launches, from {first_ns / 1e9:.3f} s on, are looked at."]
        starts, ends = spans = selection.spans(launches, first_ns, counted_until_ns(row, session))
        window_ns = (int(starts[0]), int(ends[-1])) if len(starts) else (0, 0)
        with self._source.connected() as (connection, _, _):
            gpus = read_gpus(connection, window_ns, latest=False)
        is_whole = not is_cut and session.parent is None and query == Query(pid=query.pid)

        def table_of(part: Array, group: Grouping) -> Table:
            step_ns = (window_ns[1] - window_ns[0]) // TREND_SLICES + 1
            totals = summarize(part, window_ns[0], step_ns)
            return make_table(variants, totals, group, (step_ns, TREND_SLICES), gpus, None)

        trace = Trace(
            launches=launches,
            variants=variants,
            table_of=table_of,
            spans=spans,
            ranges=ranges if query.pid is None else ranges[ranges["pid"] == query.pid],
            range_names=self._chooser.ranges.names,
            gpus=gpus,
            tunings=events_within(tunings, None if is_whole else window_ns, query.pid),
            compilations=events_within(compilations, None if is_whole else window_ns, query.pid),
            ranks=ranks,
            has_gaps=bool(selection.gaps(session) or row["has_gaps"] or dict(row).get("left_out_ns")),
            gaps=selection.gaps(session),
            notes=notes,
            is_cut=cut_edges(row, session, selection, first_ns),
        )
        return trace, is_cut, row

    def _load(self, chunk: Chunk) -> Array | None:
        with self._source.connected() as (connection, _, _):
            columns = read_chunk(connection, chunk)
        return decode_chunk(columns, chunk)
