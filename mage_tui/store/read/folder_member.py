"""One session of a folder, and how it is kept up to date in the merged copy."""

import re
import sqlite3
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mage_tui.analysis.aggregate.totals import TREND_SLICES, Totals
from mage_tui.analysis.launches.arrays import ORDERED_LAUNCH, Array
from mage_tui.analysis.launches.range_edges import RANGE_EDGE
from mage_tui.records import Gap, Unfinished
from mage_tui.store.copies.copying import Copy, Graft
from mage_tui.store.format import chunks
from mage_tui.store.format.attempts import first_stem
from mage_tui.store.format.process_totals import UNKNOWN_CARD, card_users, read_processes
from mage_tui.store.format.record_rows import unfinished_of
from mage_tui.store.read.contents import Contents
from mage_tui.store.read.range_index import CARRIED_CHUNK
from mage_tui.store.read.session_file import Location

_RANK_IN_NAME = re.compile(r"(?:.*rank[-_]?)?([0-9]{1,6})")


class Piece(NamedTuple):
    """Part of a chunk of launches or edges. Those are the bulk of a session, so they are moved only when read."""

    member: "Member"
    chunk: int
    first: int
    stop: int


class Member:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.location = Location(path, upgraded=True)
        try:
            with self.location.reading() as (_, row, session):
                self.row, self.session = dict(row), session
        except BaseException:
            self.location.close()
            raise
        self.graft: Graft
        self.notes: list[str] = []
        self.range_counts: dict[int, int] = {}
        self.busy_ns: dict[int, int] = {}
        """Both by the copy's ids."""
        self._contents = Contents()
        self._taken: dict[str, dict[int, int]] = {"launch_chunks": {}, "range_chunks": {}}

    def join(self, copy: Copy, started_at: float) -> None:
        self.graft = Graft(copy, round((self.session.started_at - started_at) * 1e9))

    def catch_up(self, copy: Copy, pieces: list[Piece], samplers: dict[int, "Member"]) -> bool:
        """Returns whether anything is new. `samplers` says, for each GPU, whose readings of it are taken."""
        with self.location.reading() as (source, row, session):
            if row["revision"] == self._contents.revision and session == self.session:
                return False
            self.row, self.session, graft = dict(row), session, self.graft
            self._contents.catch_up(source, row["revision"])
            for device in graft.add_devices(source, row["host"]):
                if device.used and samplers.setdefault(graft.devices[device.id], self) is self:
                    graft.add_samples(source, device.id)
            graft.add_variants(source, self._contents, self._contents.variants)
            self._add_processes(copy, source)
            graft.add_events(self._contents)
            names = source.execute("SELECT id, name, count FROM range_names ORDER BY id").fetchall()
            graft.add_range_names({key: str(name) for key, name, _ in names})
            self.range_counts = {graft.range_names[key]: int(count) for key, _, count in names}
            timed = source.execute("SELECT id, busy_ns FROM devices WHERE busy_ns IS NOT NULL")
            self.busy_ns = {graft.devices[key]: int(busy_ns) for key, busy_ns in timed}
            self.notes = [str(note) for (note,) in source.execute("SELECT text FROM notes ORDER BY id")]
            self._add_pieces(copy, source, pieces)
        return True

    def moment(self, column: str) -> int | None:
        """One of the session's moments, on the copy's clock."""
        return None if self.row.get(column) is None else int(self.row[column]) + self.graft.shift_ns

    def unfinished(self) -> list[Unfinished]:
        with self.location.damage_explained():
            listed = unfinished_of(self.row, None)
        graft = self.graft
        return [replace(each, pid=graft.pid(each.pid), since_ns=each.since_ns + graft.shift_ns) for each in listed]

    def gaps(self) -> tuple[Gap, ...]:
        """On the copy's clock. One that lasts until the end of an ended session stops there."""
        end_ns = None if self.session.status in ("running", "lost") else self.session.elapsed_ns
        closed = (replace(gap, end_ns=end_ns) if gap.end_ns is None else gap for gap in self.session.gaps)
        return self.graft.moved_gaps(closed)

    def totals(self, origin_ns: int, step_ns: int) -> dict[int, Totals]:
        """By the copy's ids. Each slice of a trend goes whole into the slice of the copy in which it begins."""
        moved, lead_ns = {}, (self.moment("first_launch_ns") or 0) - origin_ns
        with self.location.damage_explained():
            for key, totals in self._contents.totals.items():
                slices = np.clip((lead_ns + np.arange(TREND_SLICES) * totals.trend_step_ns) // step_ns, 0, None)
                trend = np.zeros(TREND_SLICES, np.int64)
                np.add.at(trend, np.minimum(slices, TREND_SLICES - 1), totals.trend)
                moved[self.graft.variants[key]] = replace(totals, trend=trend, trend_step_ns=step_ns)
        return moved

    def launches(self, piece: Piece) -> Array:
        """Empty where a running session's cap has taken them since, and likewise `edges`."""
        with self.location.reading() as (source, _, _):
            found = source.execute("SELECT data, orders FROM launch_chunks WHERE id = ?", [piece.chunk]).fetchone()
            launches = chunks.decode_ordered(*found) if found else np.empty(0, ORDERED_LAUNCH)
            return self.graft.moved_launches(launches[piece.first : piece.stop])

    def edges(self, piece: Piece) -> Array:
        with self.location.reading() as (source, _, _):
            found = source.execute("SELECT data FROM range_chunks WHERE id = ?", [piece.chunk]).fetchone()
            edges = chunks.decode_edges(found[0]) if found else np.empty(0, RANGE_EDGE)
            return self.graft.moved_edges(edges[piece.first : piece.stop])

    def _add_processes(self, copy: Copy, source: sqlite3.Connection) -> None:
        """A session that recorded no rank at all may have its rank for a name."""
        found = read_processes(source)
        ranks = {each.pid: each.rank for each in found if each.rank is not None}
        if not ranks and (named := _RANK_IN_NAME.fullmatch(first_stem(self.path))):
            ranks = {each.pid: int(named[1]) for each in found}
        rows = [{"pid": self.graft.pid(each.pid), "calls": each.calls, "total_ns": each.total_ns} for each in found]
        copy.put("processes", rows)
        self.graft.add_ranks(ranks)
        users = card_users(source) or [(UNKNOWN_CARD, each.pid) for each in found]
        cards = self.graft.devices
        copy.put("card_users", ({"device": cards.get(card, card), "pid": self.graft.pid(pid)} for card, pid in users))

    def _add_pieces(self, copy: Copy, source: sqlite3.Connection, pieces: list[Piece]) -> None:
        for table, moments in (("launch_chunks", ["first_start_ns", "last_end_ns"]), ("range_chunks", [])):
            taken, rows = self._taken[table], []
            for row in source.execute(f"SELECT {', '.join(['id', 'count', *moments])} FROM {table} ORDER BY id"):
                first = taken.get(row["id"], 0)
                # What is carried out of dropped chunks has been taken from those.
                if row["count"] > first and not (taken and row["id"] == CARRIED_CHUNK):
                    pieces.append(Piece(self, row["id"], first, row["count"]))
                    span = {name: row[name] + self.graft.shift_ns for name in moments}
                    rows.append({"id": len(pieces), "count": row["count"] - first, **span})
                    taken[row["id"]] = row["count"]
            copy.put(f"{table}_index", rows)
