"""Opens a folder of sessions, such as one for each task of a job, as one. Nothing is written to disk."""

import functools
import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np

from mage_tui import text
from mage_tui.analysis.aggregate.totals import trend_step_ns
from mage_tui.analysis.launches.arrays import Array, BusyTime
from mage_tui.errors import MageError
from mage_tui.records import SessionInfo, Status
from mage_tui.store.copies.copying import Copy
from mage_tui.store.format import chunks, schema
from mage_tui.store.format.attempts import Task, earlier_attempts
from mage_tui.store.format.record_rows import from_row
from mage_tui.store.read.folder_member import Member, Piece
from mage_tui.store.read.session_file import Location

FOLLOW_PERIOD_S = 1.0
FOLLOW_SHARE = 0.1
"""Of a core, at most."""
MOST_NAMED = 8
MOST_UNITED = 4_000_000
"""The busy time of a GPU that sessions share takes all their single launches."""
_WORST_FIRST: tuple[Status, ...] = ("running", "failed", "killed", "lost", "finished")

_BULK_ON_DEMAND = """
DROP TABLE launch_chunks;
DROP TABLE range_chunks;
CREATE TABLE launch_chunks_index (id INTEGER PRIMARY KEY, count INTEGER, first_start_ns INTEGER, last_end_ns INTEGER);
CREATE INDEX launch_chunks_by_end ON launch_chunks_index (last_end_ns);
CREATE TABLE range_chunks_index (id INTEGER PRIMARY KEY, count INTEGER);
CREATE VIEW launch_chunks AS SELECT *, launches_of(id) AS data, orders_of(id) AS orders FROM launch_chunks_index;
CREATE VIEW range_chunks AS SELECT *, edges_of(id) AS data FROM range_chunks_index;
"""


class Folder(Location):
    def __init__(self, path: Path) -> None:
        self.path, self.live = path, None
        self._members: list[Member] = []
        self._damaged: dict[Path, str] = {}
        self._failure: MageError | None = None
        self._launches = functools.lru_cache(1)(
            lambda key: self._pieces[key - 1].member.launches(self._pieces[key - 1])
        )
        while True:
            self._begin()
            known = len(self._damaged)
            try:
                self._catch_up()
                return
            except MageError:
                self.close()
                # Part of a damaged session is in the copy by now, so that is made again without it.
                if len(self._damaged) == known:
                    raise

    @contextmanager
    def reading(self) -> Iterator[tuple[sqlite3.Connection, sqlite3.Row, SessionInfo]]:
        with self.damage_explained():
            if self._is_running and time.monotonic() >= self._follow_at:
                self._catch_up()
            row = self._session_row()
            try:
                yield self._connection, row, from_row(row, SessionInfo)
            except sqlite3.Error:
                failure, self._failure = self._failure, None
                if failure is not None:
                    raise failure from None
                raise

    def close(self) -> None:
        for member in self._members:
            member.location.close()
        self._copy.close()

    def damage(self) -> str | None:
        return next(filter(None, (member.location.damage() for member in self._members)), None)

    def _begin(self) -> None:
        self._copy, self._members = Copy(), []
        self._connection = self._copy.connection
        self._connection.executescript(_BULK_ON_DEMAND)
        self._pieces: list[Piece] = []
        self._samplers: dict[int, Member] = {}
        self._left_out: list[str] = []
        self._started_at: float | None = None
        self._launches.cache_clear()
        self._define("launches_of", lambda key: chunks.encode(self._launches(key)))
        self._define("orders_of", lambda key: chunks.encode_orders(self._launches(key)))
        self._define("edges_of", lambda key: chunks.encode_edges(self._edges(self._pieces[key - 1])))

    def _edges(self, piece: Piece) -> Array:
        return piece.member.edges(piece)

    def _define(self, name: str, function: Callable[[int], bytes]) -> None:
        def keeping_failure(key: int) -> bytes:
            """SQLite would not say which file is damaged."""
            try:
                return function(key)
            except MageError as error:
                self._failure = error
                raise

        self._connection.create_function(name, 1, keeping_failure)

    def _catch_up(self) -> None:
        began, left_out = time.monotonic(), self._admit()
        is_changed, self._left_out = left_out != self._left_out, left_out
        for member in self._members:
            try:
                is_changed |= member.catch_up(self._copy, self._pieces, self._samplers)
            except MageError as error:
                self._damaged[member.path] = str(error)
                raise
        if is_changed:
            with self.damage_explained():
                self._combine()
        self._is_running = any(member.session.status == "running" for member in self._members)
        self._follow_at = time.monotonic() + max(FOLLOW_PERIOD_S, (time.monotonic() - began) / FOLLOW_SHARE)

    def _admit(self) -> list[str]:
        """Takes in the sessions that are new. Returns a note for what is left out."""
        try:
            paths = [each for each in self.path.iterdir() if not each.name.startswith(".")]
        except OSError as error:
            raise MageError(f"Cannot read {self.path}: {error.strerror}.") from error
        paths.sort(key=lambda path: text.by_number(path.name))
        found, others, problems = [], [], list(self._damaged.values())
        known = {*self._damaged, *(member.path for member in self._members)}
        for path in (path for path in paths if path not in known):
            try:
                found.append(Member(path))
            except MageError as error:
                if path.suffix == schema.SUFFIX and path.is_file():
                    problems.append(str(error))
                else:
                    others.append(f"{path.name}/" if path.is_dir() else path.name)
        found, attempts = self._of_last_attempt(found)
        has_runs = any(member.session.parent is None for member in [*self._members, *found])
        if found and self._started_at is None:
            self._started_at = min(each.session.started_at for each in found if not (has_runs and each.session.parent))
        for member in found:
            twin = next((each for each in self._members if each.session.id == member.session.id), None)
            if twin is not None and twin.session.started_at == member.session.started_at:
                problems.append(f"{member.path} is a copy of {twin.path.name}.")
            elif has_runs and member.session.parent is not None:
                problems.append(f"{member.path} is a window of a run, whose launches would count twice.")
            else:
                member.join(self._copy, self._started_at or 0)
                self._members.append(member)
                continue
            member.location.close()
        strangers = text.first_of(others, MOST_NAMED)
        if not self._members:
            contents = problems[:MOST_NAMED] or [f"It has {strangers}." if others else "It is empty."]
            raise MageError(" ".join([f"The folder {self.path} holds no session that can be opened.", *contents]))
        notes = attempts + [f"Left out of every figure: {problem}" for problem in problems]
        return notes + ([f"Not sessions, and so left out: {strangers}."] if others else [])

    def _of_last_attempt(self, found: list[Member]) -> tuple[list[Member], list[str]]:
        """Leaves out the other attempts of a restarted job, with a note. An attempt that is open stays open."""
        runs = [each for each in [*self._members, *found] if each.session.parent is None]
        earlier = earlier_attempts(Task(each.path, each.row["host"], each.session) for each in runs)
        if any(member.path in earlier for member in self._members):
            others, note = found, "The job has been restarted. Open the folder again for its last attempt, in {}."
        else:
            others = [member for member in found if member.path in earlier]
            note = "The job was restarted, and this is its last attempt. Left out, and each opens by itself: {}."
        for member in others:
            member.location.close()
        return [member for member in found if member not in others], [note.format(_names(others))] if others else []

    def _combine(self) -> None:
        members, sessions = self._members, [member.session for member in self._members]

        def moments(column: str, among: Sequence[Member] = members) -> list[int]:
            return [moment for member in among if (moment := member.moment(column)) is not None]

        first_ns, last_ns = min(moments("first_launch_ns"), default=None), max(moments("last_end_ns"), default=None)
        for member in members:
            self._copy.put_totals(member.totals(first_ns or 0, trend_step_ns((last_ns or 0) - (first_ns or 0))))
        self._copy.set_range_counts(sum((Counter(member.range_counts) for member in members), Counter()))
        busy_ns = self._busy_ns()
        self._copy.set_busy(busy_ns or {})
        worst = min(sessions, key=lambda session: _WORST_FIRST.index(session.status))
        latest = max(members, key=lambda member: member.moment("elapsed_ns") or 0)
        running = [member for member in members if member.session.status == "running"]
        clocks = Counter(session.clock for session in sessions if session.clock)
        session = SessionInfo(
            id=self.path.resolve().name,
            command=sessions[0].command,
            started_at=self._started_at or 0,
            status=worst.status,
            exit_code=worst.exit_code,
            clock=max(clocks, key=clocks.__getitem__, default=None),
            elapsed_ns=latest.moment("elapsed_ns") or 0,
            dropped=sum(session.dropped for session in sessions),
            gaps=tuple(sorted((gap for each in members for gap in each.gaps()), key=lambda gap: gap.start_ns)),
            calls=sum(session.calls for session in sessions),
            total_ns=sum(session.total_ns for session in sessions),
        )
        unknown = ["Sessions share a GPU, and have too many launches to tell how busy it was."] * (busy_ns is None)
        self._copy.describe(
            session,
            [*self._left_out, *_notes(members), *unknown],
            first_launch_ns=first_ns,
            last_end_ns=last_ns,
            launches_cut_ns=max(moments("launches_cut_ns"), default=None),
            settled_ns=min(moments("settled_ns", running), default=0),
            arrived_ns=min(moments("arrived_ns", running), default=None),
            unfinished=msgspec.json.encode([each for member in members for each in member.unfinished()]).decode(),
            heartbeat_at=latest.row["heartbeat_at"],
            gpu_note=next((member.row["gpu_note"] for member in members if member.row["gpu_note"]), None),
            has_gaps=any(member.row["has_gaps"] or member.row.get("left_out_ns") for member in members),
        )

    def _busy_ns(self) -> dict[int, int] | None:
        users = defaultdict(list)
        for member in self._members:
            for card in member.busy_ns:
                users[card].append(member)
        busy_ns = {}
        for card, members in users.items():
            if len(members) == 1:
                busy_ns[card] = members[0].busy_ns[card]
            elif sum(each.session.calls for each in members) > MOST_UNITED or any(
                each.row["launches_cut_ns"] is not None for each in members
            ):
                return None
            else:
                busy_ns[card] = self._united_ns(card, members)
        return busy_ns

    def _united_ns(self, card: int, members: Sequence[Member]) -> int:
        busy = BusyTime(MOST_UNITED)
        variants = [key for (key,) in self._connection.execute("SELECT id FROM variants WHERE device = ?", [card])]
        for (key,) in self._connection.execute("SELECT id FROM launch_chunks_index ORDER BY first_start_ns").fetchall():
            if self._pieces[key - 1].member in members:
                launches = self._launches(key)
                if len(launches := launches[np.isin(launches["variant"], variants)]):
                    busy.add(launches["start"], launches["start"] + launches["duration"])
        return busy.total_ns


def _notes(members: Sequence[Member]) -> Iterator[str]:
    hosts = {member.row["host"] for member in members}
    yield f"Sessions counted together, each from the time at which it started: {_names(members)}."
    if len(hosts) > 1:
        yield f"They are from {len(hosts)} hosts, whose clocks may differ. Compare moments across hosts with care."
    if len({member.session.command for member in members}) > 1:
        yield f"Their commands differ. The one shown is that of {members[0].path.name}."
    if min(member.moment("elapsed_ns") or 0 for member in members) < max(each.graft.shift_ns for each in members):
        yield "Some ended before others began, so the time between them counts as idle."
    if any(old != new for member in members for old, new in member.graft.pids.items()):
        yield "Some processes have the pid of another, and go by a new number here."
    by_state, by_note = defaultdict(list), defaultdict(list)
    for member in members:
        by_state[text.state(member.session)].append(member)
        for note in member.notes:
            by_note[note].append(member)
    if len(by_state) > 1:
        yield from (f"{state.capitalize()}: {_names(alike)}." for state, alike in by_state.items())
    yield from (note if len(alike) == len(members) else f"{_names(alike)}: {note}" for note, alike in by_note.items())


def _names(members: Sequence[Member]) -> str:
    return text.first_of([member.path.name for member in members], MOST_NAMED)
