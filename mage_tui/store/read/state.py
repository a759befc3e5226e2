"""The read model: a session at one moment. A file, a folder and a replay are all sources of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeVar, cast

import numpy as np

from mage_tui.analysis.aggregate.busy import busy_devices
from mage_tui.analysis.aggregate.totals import TotalsByVariant
from mage_tui.analysis.launches.arrays import NO_DEVICE, OPEN, Array, Chunk
from mage_tui.analysis.launches.named_ranges import REPLAY
from mage_tui.analysis.sampling.windows import Windows, windows_of
from mage_tui.records import Device, Event, GpuSample, Listing, Overlap, RecordedInterval, Variants
from mage_tui.records.sampling import WindowEdge
from mage_tui.snapshot import Output, Process
from mage_tui.store.format.session_row import Header
from mage_tui.store.live.live_folder import LiveFolder
from mage_tui.store.read.range_index import Ranges

AnEvent = TypeVar("AnEvent", bound=Event)


class Bulk(Protocol):
    """The parts of a session that are too large to hold, and are read when they are needed. Any thread may ask."""

    def launches(self, chunk: Chunk, /) -> Array | None:
        """As LoadChunk."""

    def ranges(self) -> Ranges:
        """Returns the ranges. A live session's may be ahead of the state, and then hold none of its launches."""

    def first_sample_from(self, device: int, moment_ns: int) -> int:
        """The number of the first sample taken at that moment or later, or OPEN."""

    def samples(self, device: int, numbers: range) -> list[GpuSample]: ...

    def listings(self, code: str) -> tuple[Listing, ...]: ...

    def output(self, offset: int) -> Output: ...

    def output_times(self) -> list[tuple[int, int]]:
        """Moments in order, each with the length of the output by then. Empty if the session does not tell."""


@dataclass(frozen=True, eq=False)
class State:
    """Nothing in it ever changes. A source hands out the same object until there is something new."""

    header: Header
    recorded: Sequence[RecordedInterval]
    """In order. Empty where the session covers all of its time."""
    notes: Sequence[str]
    variants: Variants
    totals: TotalsByVariant
    """Of the whole run, with the launches that the cap has dropped."""
    overlaps: Mapping[int, Overlap]
    devices: Mapping[int, Device]
    busy_ns: Mapping[int, int]
    """By device, for those whose every launch is seen."""
    sample_counts: Mapping[int, int]
    processes: Sequence[Process]
    """By rank, and then by pid."""
    ranks: Mapping[int, int]
    device_users: Sequence[tuple[int, int]]
    """Devices, and the pids that launched on them. Empty where an old file does not tell."""
    events: Mapping[type, Sequence[Event]]
    range_counts: Mapping[str, int]
    """How many ranges of each name have begun, in the order in which the names came."""
    chunks: Sequence[Chunk]
    bulk: Bulk
    bounds_ns: tuple[int, int] = (-OPEN, OPEN)
    """Only the launches that end between these moments count, as in a replay."""

    @cached_property
    def ranges(self) -> Ranges:
        return self.bulk.ranges().until(self.bounds_ns[1])

    @cached_property
    def busy_devices(self) -> Array:
        return busy_devices(self.variants)

    @cached_property
    def windows(self) -> Mapping[int, Windows]:
        """By pid, for the processes that were sampled."""
        return {pid: own for pid, own in self._all_windows.items() if pid not in self.attached_in_full}

    @cached_property
    def attached_in_full(self) -> Mapping[int, Windows]:
        """By pid, for the processes of `attach --full`. What came before their one window is no part of the session."""
        made = self.header.info.provenance
        is_full = made is not None and made.attached_pid is not None and made.budget is None
        return {pid: own for pid, own in self._all_windows.items() if is_full and own.is_one_to_the_end}

    @cached_property
    def _all_windows(self) -> Mapping[int, Windows]:
        return windows_of(self.events_of(WindowEdge), self.header.last_end_ns or 0)

    @property
    def has_graphs(self) -> bool:
        return any(name.startswith(REPLAY) for name in self.range_counts)

    def events_of(self, kind: type[AnEvent], pid: int | None = None) -> list[AnEvent]:
        """Oldest first."""
        own = (each for each in self.events[kind] if pid in (None, each.pid))
        return cast(list[AnEvent], sorted(own, key=lambda each: each.start_ns))

    def sample_numbers(self, device: int, window_ns: tuple[int, int] | None = None) -> range:
        count = self.sample_counts.get(device, 0)
        if window_ns is None or not count:
            return range(count)
        first, past = (self.bulk.first_sample_from(device, edge) for edge in window_ns)
        # A sample tells of the time before it, so a window shorter than their period gets the next one.
        return range(first, min(count, max(first + 1, past)))

    def totals_of_process(self, pid: int) -> TotalsByVariant | None:
        """Totals are not kept by process, but those of devices that it had to itself are its own. Otherwise None."""
        own = {device for device, user in self.device_users if user == pid}
        if not own or any(device == NO_DEVICE or (device in own and user != pid) for device, user in self.device_users):
            return None
        return self.totals.where(np.array([self.variants[key][2].device in own for key in self.totals], bool))


class Source(Protocol):
    path: Path
    bulk: Bulk

    @property
    def live_folder(self) -> LiveFolder | None:
        """The recorder's folder, while the session is read from there."""

    def header(self) -> Header:
        """The header of the newest state, which is much cheaper than the whole."""

    def state(self) -> State: ...

    def damage(self) -> str | None:
        """Reads everything, and says what is wrong with it. None if it is sound."""

    def reload(self) -> None:
        """Opens its files again, since an older format is read from a copy that does not follow them."""

    def close(self) -> None: ...


def by_rank(processes: Sequence[Process]) -> list[Process]:
    return sorted(processes, key=lambda each: (each.rank is None, each.rank or 0, each.pid))
