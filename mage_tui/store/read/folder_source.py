"""A folder of sessions, such as one for each task of a job, as one source. Nothing is written to disk."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mage_tui.analysis.aggregate.busy import BusyTime, busy_devices
from mage_tui.analysis.aggregate.totals import Totals, TotalsByVariant, trend_step_ns
from mage_tui.analysis.launches.arrays import NO_DEVICE, OPEN, Array, Chunk, concatenated
from mage_tui.records import UNKNOWN_INTERVAL, Gap, GpuSample, Listing, SessionInfo, Status
from mage_tui.snapshot import Output, Process
from mage_tui.store.format.schema import EVENT_TABLES
from mage_tui.store.format.session_row import Header
from mage_tui.store.read.damage import damage_explained
from mage_tui.store.read.folder_members import Member, Members
from mage_tui.store.read.range_index import Ranges, by_begin
from mage_tui.store.read.renumbering import Merged
from mage_tui.store.read.state import Bulk, State, by_rank
from mage_tui.store.write.edge_writer import KEPT_RANGES

FOLLOW_PERIOD_S = 1.0
FOLLOW_SHARE = 0.1
"""Of a core, at most."""
MOST_UNITED = 4_000_000
"""The busy time of a GPU that sessions share takes all their single launches."""
TOO_MANY = "Sessions share a GPU, and have too many launches to tell how busy it was."
_WORST_FIRST: tuple[Status, ...] = ("running", "failed", "killed", "lost", "finished")


class FolderSource:
    """Implements Source, and the Bulk of its states."""

    live_folder = None

    def __init__(self, path: Path) -> None:
        self.path = path
        self.bulk: Bulk = self
        self._merged = Merged()
        self._members = Members(path, self._merged)
        self._lock = threading.RLock()
        self._samplers: dict[int, tuple[Member, int]] = {}
        """For each GPU, the one session whose samples of it are shown, and its id there."""
        self._made_of: object = None
        self._ranges: tuple[list[Ranges], Ranges] | None = None
        try:
            self._follow()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        for member in self._members.all:
            member.source.close()

    def reload(self) -> None:
        for member in self._members.all:
            member.source.reload()
        self._follow()

    def damage(self) -> str | None:
        return next(filter(None, (member.source.damage() for member in self._members.all)), None)

    def header(self) -> Header:
        return self.state().header

    def state(self) -> State:
        with self._lock:
            if self._state.header.is_live and time.monotonic() >= self._follow_at:
                self._follow()
            return self._state

    def launches(self, chunk: Chunk) -> Array | None:
        member = self._members.all[chunk.member]
        if (launches := member.source.launches(chunk)) is None:
            return None
        with self._lock:
            return member.moved.launches(launches)

    def ranges(self) -> Ranges:
        members = list(self._members.all)
        # Each session keeps its share of the latest, or memory would grow with their number.
        counts = [sum(each.state.range_counts.values()) for each in members]
        for member, count in zip(members, counts, strict=True):
            member.source.range_index.kept = (
                KEPT_RANGES * count // sum(counts) + 1 if sum(counts) > KEPT_RANGES else KEPT_RANGES
            )
        parts = [each.source.ranges() for each in members]
        with self._lock:
            if self._ranges is None or self._ranges[0] != parts:
                moved = concatenated([each.moved.ranges(part) for each, part in zip(members, parts, strict=True)])
                self._ranges = parts, Ranges(by_begin(moved), self._merged.range_names)
            return self._ranges[1]

    def first_sample_from(self, device: int, moment_ns: int) -> int:
        if device not in self._samplers:
            return OPEN
        member, own_id = self._samplers[device]
        return member.source.first_sample_from(own_id, moment_ns - member.moved.shift_ns)

    def samples(self, device: int, numbers: range) -> list[GpuSample]:
        if device not in self._samplers:
            return []
        member, own_id = self._samplers[device]
        shift_ns = member.moved.shift_ns
        return [replace(each, time_ns=each.time_ns + shift_ns) for each in member.source.samples(own_id, numbers)]

    def listings(self, code: str) -> tuple[Listing, ...]:
        return next(filter(None, (member.source.listings(code) for member in self._members.all)), ())

    def output(self, offset: int) -> Output:
        return Output(offset, b"")

    def output_times(self) -> list[tuple[int, int]]:
        return []

    def _follow(self) -> None:
        began = time.monotonic()
        self._members.admit()
        for member in self._members.all:
            member.state = member.source.state()
        if (made_of := ([each.state for each in self._members.all], list(self._members.notes()))) != self._made_of:
            with damage_explained(self):
                self._state, self._made_of = self._merge(self._members.all), made_of
        self._follow_at = time.monotonic() + max(FOLLOW_PERIOD_S, (time.monotonic() - began) / FOLLOW_SHARE)

    def _merge(self, members: Sequence[Member]) -> State:
        processes, users, chunks, range_counts = [], [], [], Counter[str]()
        for number, member in enumerate(members):
            state, moved = member.state, member.moved
            moved.add_devices(state.devices.values(), state.header.host)
            moved.add_variants(state, state.variants)
            for device in (each.id for each in state.devices.values() if each.used):
                self._samplers.setdefault(moved.devices[device], (member, device))
            processes += [
                Process(moved.pid(p.pid), member.rank_of(p.pid), p.calls, p.total_ns) for p in state.processes
            ]
            own_users = state.device_users or [(NO_DEVICE, each.pid) for each in state.processes]
            users += [(moved.devices.get(device, NO_DEVICE), moved.pid(pid)) for device, pid in own_users]
            chunks += [
                Chunk(key, start_ns + moved.shift_ns, end_ns + moved.shift_ns, size, number)
                for key, start_ns, end_ns, size, _ in state.chunks
            ]
            range_counts.update(state.range_counts)
        events = {kind: [m.moved.event(e) for m in members for e in m.state.events[kind]] for kind in EVENT_TABLES}
        header, busy_ns = self._header(members), self._busy_ns(members, chunks)
        # Where one session left time out, the others' launches in it would make the rest look busier.
        is_partial = any(member.state.recorded for member in members)
        return State(
            header=header,
            recorded=[UNKNOWN_INTERVAL] if is_partial else [],
            notes=list(dict.fromkeys([*self._members.notes(), *([TOO_MANY] if busy_ns is None else [])])),
            variants=self._merged.variants,
            totals=_totals(members, header),
            overlaps={m.moved.variants[key]: each for m in members for key, each in m.state.overlaps.items()},
            devices=self._merged.devices,
            busy_ns=busy_ns or {},
            sample_counts={key: member.state.sample_counts[own_id] for key, (member, own_id) in self._samplers.items()},
            processes=by_rank(processes),
            ranks={each.pid: each.rank for each in processes if each.rank is not None},
            device_users=users,
            events=events,
            range_counts=range_counts,
            chunks=chunks,
            bulk=self,
        )

    def _header(self, members: Sequence[Member]) -> Header:
        def moments(read: Callable[[Header], int | None], among: Sequence[Member] = members) -> list[int]:
            return [ns + each.moved.shift_ns for each in among if (ns := read(each.state.header)) is not None]

        infos, running = [each.info for each in members], [each for each in members if each.state.header.is_live]
        worst = min(infos, key=lambda info: _WORST_FIRST.index(info.status))
        latest = max(members, key=lambda each: each.info.elapsed_ns + each.moved.shift_ns)
        clocks = Counter(info.clock for info in infos if info.clock)
        info = SessionInfo(
            id=self.path.resolve().name,
            command=infos[0].command,
            started_at=self._members.started_at,
            status=worst.status,
            exit_code=worst.exit_code,
            clock=max(clocks, key=clocks.__getitem__, default=None),
            elapsed_ns=latest.info.elapsed_ns + latest.moved.shift_ns,
            dropped=sum(info.dropped for info in infos),
            gaps=tuple(sorted((gap for each in members for gap in _gaps(each)), key=lambda gap: gap.start_ns)),
            calls=sum(info.calls for info in infos),
            total_ns=sum(info.total_ns for info in infos),
            kind=infos[0].kind if all(info.kind == "import" for info in infos) else "run",
        )
        return Header(
            info,
            first_launch_ns=min(moments(lambda each: each.first_launch_ns), default=None),
            last_end_ns=max(moments(lambda each: each.last_end_ns), default=None),
            launches_cut_ns=max(moments(lambda each: each.launches_cut_ns), default=None),
            unfinished=tuple(
                replace(each, pid=member.moved.pid(each.pid), since_ns=each.since_ns + member.moved.shift_ns)
                for member in members
                for each in member.state.header.unfinished
            ),
            gpu_note=next(filter(None, (each.state.header.gpu_note for each in members)), None),
            host=" ".join(dict.fromkeys(filter(None, (each.state.header.host for each in members)))) or None,
            member_paths=tuple(dict.fromkeys(path for each in members for path in each.paths)),
            heartbeat_at=latest.state.header.heartbeat_at,
            settled_ns=min(moments(lambda each: each.settled_ns, running), default=0),
            arrived_ns=min(moments(lambda each: each.arrived_ns, running), default=0),
        )

    def _busy_ns(self, members: Sequence[Member], chunks: Sequence[Chunk]) -> dict[int, int] | None:
        """Computes busy time per GPU, or None if sessions that share one have too many launches, or have lost some."""
        busy_ns, users = {}, defaultdict(list)
        for member in members:
            for device, time_ns in member.state.busy_ns.items():
                busy_ns[member.moved.devices[device]] = time_ns
                users[member.moved.devices[device]].append(member)
        shared = {device: own for device, own in users.items() if len(own) > 1}
        sharers = {member for own in shared.values() for member in own}
        is_cut = any(each.state.header.launches_cut_ns is not None for each in sharers)
        if is_cut or any(sum(each.info.calls for each in own) > MOST_UNITED for own in shared.values()):
            return None
        if shared:
            busy, devices = BusyTime(MOST_UNITED * len(users)), busy_devices(self._merged.variants)
            for chunk in sorted(chunks, key=lambda each: each.first_start_ns):
                if members[chunk.member] in sharers and (launches := self.launches(chunk)) is not None:
                    busy.add(launches, devices)
            busy_ns |= {device: busy.by_device.get(device, 0) for device in shared}
        return busy_ns


def _gaps(member: Member) -> tuple[Gap, ...]:
    """Shifts a member's gaps to the folder's clock. An open gap of an ended session stops at its end."""
    end_ns = None if member.info.status in ("running", "lost") else member.info.elapsed_ns
    return member.moved.gaps(replace(gap, end_ns=end_ns) if gap.end_ns is None else gap for gap in member.info.gaps)


def _totals(members: Sequence[Member], header: Header) -> TotalsByVariant:
    origin_ns = header.first_launch_ns or 0
    step_ns = trend_step_ns((header.last_end_ns or 0) - origin_ns)
    owners: dict[int, tuple[TotalsByVariant, int, int]] = {}
    for member in members:
        totals, first_ns = member.state.totals, member.state.header.first_launch_ns or 0
        lead_ns = first_ns + member.moved.shift_ns - origin_ns
        owners |= {member.moved.variants[key]: (totals, key, lead_ns) for key in totals}

    def totals_of(variant_id: int) -> Totals:
        totals, key, lead_ns = owners[variant_id]
        return replace(totals[key], trend=totals[key].trend_at(step_ns, lead_ns), trend_step_ns=step_ns)

    sums = np.hstack([member.state.totals.sums for member in members])
    return TotalsByVariant(np.fromiter(owners, np.intp), sums, step_ns, totals_of)
