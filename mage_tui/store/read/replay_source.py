"""A session as it was at an earlier moment, when it was still running."""

import copy
import sqlite3
import time
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from mage_tui import text
from mage_tui.analysis.aggregate.playback import Playback
from mage_tui.analysis.aggregate.rows import Table
from mage_tui.analysis.launches.arrays import LAUNCH, OPEN, Array
from mage_tui.records import SessionInfo, clocks
from mage_tui.snapshot import Output, Query, Snapshot
from mage_tui.snapshot.browsing import Frame, Reel
from mage_tui.store.format import chunks
from mage_tui.store.format.output_times import output_times
from mage_tui.store.read.cards import read_gpus
from mage_tui.store.read.range_index import Ranges
from mage_tui.store.read.reader import SessionReader

LONGEST_MOVE_S = 0.25
UNTIMED_OUTPUT = b"\x1b[2mThis session does not say when its output was printed, so that shows at the end.\x1b[0m\r\n"
NO_MOMENTS = "ncu does not say when a kernel ran, so this replay's pace is not the program's."
PAST_THE_CAP = (
    "Single launches before {moment} were lost to the cap. This replay starts there and counts only later ones; its "
    "last frame has the whole run's totals."
)

Reading = tuple[sqlite3.Connection, sqlite3.Row, SessionInfo]


class _EarlierLocation:
    """Gives the session's row as it was."""

    live = None

    def __init__(self, location: Any, columns: dict[str, Any], fields: dict[str, Any]) -> None:
        self._location, self._columns, self._fields = location, columns, fields
        self.damage_explained, self.close = location.damage_explained, location.close

    @contextmanager
    def reading(self) -> Iterator[Reading]:
        with self._location.reading() as (connection, row, session):
            yield connection, cast(sqlite3.Row, dict(row) | self._columns), replace(session, **self._fields)


class _EarlierRanges(Ranges):
    def __init__(self, whole: Ranges, moment_ns: int) -> None:
        self._whole, self._moment_ns = whole, moment_ns
        self._begun: Array | None = None
        self.names = whole.names

    def catch_up(self, connection: sqlite3.Connection) -> None:
        self._whole.catch_up(connection)
        self.names = self._whole.names

    @property
    def all(self) -> Array:
        if self._begun is None:
            begun = (ranges := self._whole.all).compress(ranges["begin"] <= self._moment_ns)
            is_open = begun["end"] > self._moment_ns
            begun["end"][is_open] = begun["end_order"][is_open] = OPEN
            self._begun = begun
        return self._begun

    def note_on(self, pattern: str, *, is_live: bool) -> str | None:
        return self._whole.note_on(pattern, is_live=False)


class Replay(SessionReader):
    """Implements Playable. It reads as a session does, from a row, totals and ranges that stop at its moment."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._whole = self._location, self._chooser.contents, self._chooser.ranges
        self._played_ns: int | None = None
        """None at the end, where it is the session as it is stored."""
        try:
            with self._reading() as (connection, row, session):
                self._prepare(connection, row, session)
        except BaseException:
            self.close()
            raise

    def _prepare(self, connection: sqlite3.Connection, row: sqlite3.Row, session: SessionInfo) -> None:
        cut_ns, last_end_ns = row["launches_cut_ns"], row["last_end_ns"] or 0
        first_ns = cut_ns or row["first_launch_ns"] or 0
        end_ns = max(session.elapsed_ns, last_end_ns)
        # The start-up gets half of the position bar at most.
        start_ns = cut_ns or min(first_ns, max(0, 2 * first_ns - end_ns))
        self.reel = Reel(start_ns, first_ns, last_end_ns, end_ns)
        self._is_cut = cut_ns is not None
        self._notes = [PAST_THE_CAP.format(moment=text.duration(cut_ns))] if self._is_cut else []
        self._notes += [] if clocks.traits(session.clock).has_timeline else [NO_MOMENTS]
        self._output_times = output_times(connection)
        self._has_output = connection.execute("SELECT 1 FROM output").fetchone() is not None
        timed_cards = {card for (card,) in connection.execute("SELECT id FROM devices WHERE busy_ns NOTNULL")}
        variants = self._chooser.contents.variants
        cards = np.full(max(variants, default=0) + 1, -1)
        for key, (_, kernel, variant) in variants.items():
            cards[key] = (
                variant.device
                if variant.device in timed_cards and clocks.traits(kernel.clock).sees_every_launch
                else -1
            )
        listed = connection.execute("SELECT first_start_ns, id, count FROM launch_chunks")
        parts = [(int(start_ns), partial(self._launches_of, *chunk)) for start_ns, *chunk in listed]
        self._playback = Playback(parts, cards, first_ns, cut_ns if self._is_cut else -OPEN)

    def _launches_of(self, chunk_id: int, count: int) -> Array:
        """The last chunk of a run that goes on may have grown past `count`."""
        with self._location.reading() as (connection, _, _):
            found = connection.execute("SELECT data FROM launch_chunks WHERE id = ?", [chunk_id]).fetchone()
        if found is None:
            # The cap of a run that goes on has taken it.
            self._notes = ["The run has gone on, and its cap has taken launches that this replay lacks."]
            return np.empty(0, LAUNCH)
        return chunks.decode(found[0])[:count]

    def move_to(self, moment_ns: int) -> Frame:
        with self._lock, self._location.damage_explained():
            if moment_ns >= self.reel.end_ns:
                self._show(None, *self._whole)
                return Frame(self.reel.end_ns)
            deadline = time.monotonic() + LONGEST_MOVE_S
            while not self._playback.step_towards(moment_ns) and time.monotonic() < deadline:
                pass
            now = self._playback.now
            if now.moment_ns != self._played_ns:
                self._show_earlier()
            began_ns = now.last_end_ns if now.launches else self.reel.start_ns
            next_ns = min(self._playback.next_start_ns, self.reel.end_ns)
            return Frame(now.moment_ns, (began_ns, next_ns) if next_ns > now.moment_ns else None)

    def _show_earlier(self) -> None:
        (location, whole, ranges), now = self._whole, self._playback.now
        # Costs stay the whole run's, as they do in any window.
        contents = copy.copy(whole)
        contents.totals, contents.trend_step_ns = now.tally(), now.trend_step_ns
        contents.revision = -2 - (now.moment_ns - self.reel.start_ns)
        contents.tunings = [each for each in whole.tunings if each.start_ns + each.duration_ns <= now.moment_ns]
        contents.compilations = [each for each in whole.compilations if each.start_ns <= now.moment_ns]
        columns = {
            "revision": contents.revision,
            "first_launch_ns": min(self.reel.first_launch_ns, now.moment_ns),
            "last_end_ns": min(now.last_end_ns, now.moment_ns),
            **({"begins_late": True} if self._is_cut else {}),
        }
        sums = {"calls": now.accumulator.calls, "total_ns": now.accumulator.total_ns()}
        fields = {"status": "running", "exit_code": None, "elapsed_ns": max(0, now.moment_ns), **sums}
        self._show(
            now.moment_ns, _EarlierLocation(location, columns, fields), contents, _EarlierRanges(ranges, now.moment_ns)
        )

    def _show(self, moment_ns: int | None, *sources: Any) -> None:
        self._played_ns, self._moment = moment_ns, None
        self._location, self._chooser.contents, self._chooser.ranges = sources
        start_ns = self.reel.start_ns + 1 if self._is_cut else -OPEN
        self._chooser.bounds_ns = None if moment_ns is None else (start_ns, moment_ns)

    def _build(
        self, connection: sqlite3.Connection, row: sqlite3.Row, session: SessionInfo, query: Query
    ) -> tuple[Snapshot, Table]:
        snapshot, table = super()._build(connection, row, session, query)
        if (moment_ns := self._played_ns) is None:
            return snapshot, table
        gpus = snapshot.gpus
        if query.window_ns is None and query.range is None:
            shown = {gpu.device.id for gpu in gpus}
            latest = read_gpus(connection, (-OPEN, moment_ns + 1), latest=True)
            gpus = tuple(gpu for gpu in latest if gpu.device.id in shown)
        gpus = tuple(replace(gpu, samples=tuple(s for s in gpu.samples if s.time_ns <= moment_ns)) for gpu in gpus)
        return replace(
            snapshot,
            gpus=gpus,
            notes=(*self._notes, *snapshot.notes),
            unfinished=tuple(each for each in snapshot.unfinished if each.since_ns <= moment_ns),
        ), table

    def _busy_so_far(self) -> Mapping[int, int] | None:
        return None if self._played_ns is None else self._playback.now.busy_ns

    def output(self, offset: int = 0) -> Output:
        with self._lock:
            if self._played_ns is None or not self._has_output:
                return super().output(offset)
            if not self._output_times:
                return Output(offset, UNTIMED_OUTPUT[offset:])
            pieces = bisect_right(self._output_times, (self._played_ns, OPEN))
            length = self._output_times[pieces - 1][1] if pieces else 0
            if length <= offset:
                return Output(offset, b"")
            output = super().output(offset)
            return replace(output, data=output.data[: max(0, length - output.start)])

    def reload(self) -> None:
        with self._lock:
            self._show(None, *self._whole)
            super().reload()
            self._whole = self._location, self._chooser.contents, self._chooser.ranges
