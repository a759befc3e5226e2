"""Applies a query to a session as it stands: which launches and events count, and what is missing from them."""

import sqlite3
from dataclasses import replace
from typing import TypeVar

from mage_tui.analysis.launches.arrays import OPEN, Array
from mage_tui.records import Compilation, SessionInfo, Tuning
from mage_tui.snapshot import Query
from mage_tui.store.read.contents import Contents
from mage_tui.store.read.range_index import Ranges
from mage_tui.store.read.selection import CLOCK_SLACK_NS, Chunk, Decoded, Selection

DELIVERY_DELAY_NS = 500_000_000
"""A live run's latest moments are left out of shares and trends, since their records are still on their way."""
CUT_WINDOW = "The oldest launches of this window are past the cap on raw launches, and are missing from it."

Event = TypeVar("Event", Tuning, Compilation)


class Chooser:
    def __init__(self) -> None:
        self.contents, self.ranges = Contents(), Ranges()
        self.bounds_ns: tuple[int, int] | None = None
        """No query reaches past these, as in a replay."""
        self._decoded = Decoded()

    def select(self, connection: sqlite3.Connection, row: sqlite3.Row, session: SessionInfo, query: Query) -> Selection:
        if query.range is not None:
            self.ranges.catch_up(connection)
        selection = Selection.of(query, counted_until_ns(row, session), self.ranges)
        if self.bounds_ns is None:
            return selection
        start_ns, end_ns = self.bounds_ns
        return replace(selection, start_ns=max(selection.start_ns, start_ns), end_ns=min(selection.end_ns, end_ns))

    def chunks(self, connection: sqlite3.Connection, selection: Selection) -> list[Chunk]:
        return selection.chunks(connection, self.contents.last_chunk, self.contents.last_chunk_count)

    def launches(self, connection: sqlite3.Connection, selection: Selection) -> Array:
        listed = self.chunks(connection, selection)
        return selection.gather(listed, self._decoded.loader(connection, listed))[0]

    def notes(self, row: sqlite3.Row, session: SessionInfo, query: Query, selection: Selection) -> list[str]:
        is_cut = row["launches_cut_ns"] is not None and selection.start_ns < row["launches_cut_ns"]
        if is_cut and selection.ranges is not None:
            is_cut = selection.ranges["begin"].min(initial=OPEN) - CLOCK_SLACK_NS < row["launches_cut_ns"]
        on_ranges = query.range is not None and self.ranges.note_on(query.range, is_live=session.status == "running")
        return [note for note in (is_cut and CUT_WINDOW, on_ranges) if note]


def cut_edges(row: sqlite3.Row, session: SessionInfo, selection: Selection, first_ns: int) -> tuple[bool, bool]:
    """Whether launches come before the chosen ones, and after. A saved window remembers what it was cut from."""
    before = max(first_ns, selection.start_ns) > (row["first_launch_ns"] or 0)
    after = session.status == "running" or selection.end_ns < (row["last_end_ns"] or 0)
    return bool(before or dict(row).get("begins_late")), bool(after or dict(row).get("ends_early"))


def counted_until_ns(row: sqlite3.Row, session: SessionInfo) -> int:
    last_end_ns: int = row["last_end_ns"] or 0
    return max(last_end_ns, session.elapsed_ns - DELIVERY_DELAY_NS) if session.status == "running" else last_end_ns


def events_within(events: list[Event], window_ns: tuple[int, int] | None, pid: int | None) -> tuple[Event, ...]:
    if window_ns is not None:
        events = [each for each in events if window_ns[0] - each.duration_ns <= each.start_ns <= window_ns[1]]
    return tuple(sorted((each for each in events if pid in (None, each.pid)), key=lambda each: each.start_ns))
