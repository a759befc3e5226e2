"""Moves sessions onto one clock and one set of ids, to merge a folder or to save a window."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np

from mage_tui.analysis.launches.arrays import OPEN, Array
from mage_tui.records import Device, Event, Gap, Kernel, Variant
from mage_tui.records.sampling import WindowEdge
from mage_tui.store.read.range_index import Ranges
from mage_tui.store.read.state import State

FIRST_SPARE_PID = 5_000_000
"""Linux gives out none so high."""


class Merged:
    """The devices, variants and range names of the new session, to which each Renumbering adds its own."""

    def __init__(self) -> None:
        self.devices: dict[int, Device] = {}
        self.variants: dict[int, tuple[int, Kernel, Variant]] = {}
        """It is replaced when it changes."""
        self.range_ids: dict[str, int] = {}
        self._ids: defaultdict[str, dict[Hashable, int]] = defaultdict(dict)
        self._pids: set[int] = set()
        self._spare_pids = itertools.count(FIRST_SPARE_PID)

    @property
    def range_names(self) -> dict[int, str]:
        return {key: name for name, key in self.range_ids.items()}

    def id_of(self, table: str, key: Hashable, first: int = 1) -> int:
        known = self._ids[table]
        return known.setdefault(key, len(known) + first)

    def free_pid(self, wanted: int) -> int:
        while wanted in self._pids:
            wanted = next(self._spare_pids)
        self._pids.add(wanted)
        return wanted


class Renumbering:
    """One session's ids in the new one, and how far its clock is moved. A repeated call adds what is new."""

    def __init__(self, merged: Merged, shift_ns: int) -> None:
        self.shift_ns = shift_ns
        self.devices: dict[int, int] = {}
        self.variants: dict[int, int] = {}
        self.pids: dict[int, int] = {}
        self._merged = merged
        self._taken: dict[int, Variant] = {}
        self._variant_ids = np.zeros(0, np.uint32)

    def pid(self, pid: int) -> int:
        if pid not in self.pids:
            self.pids[pid] = self._merged.free_pid(pid)
        return self.pids[pid]

    def add_devices(self, devices: Iterable[Device], host: str | None) -> None:
        """A GPU that two sessions share is described by one that used it."""
        for device in devices:
            identity = (host, device.uuid) if device.uuid else (self, device.id)
            key = self.devices[device.id] = self._merged.id_of("devices", identity, first=0)
            if device.used or key not in self._merged.devices:
                self._merged.devices = self._merged.devices | {key: replace(device, id=key)}

    def add_variants(self, state: State, wanted: Iterable[int]) -> None:
        """Their devices must have been added."""
        merged, changed = self._merged, {}
        news = [key for key in wanted if self._taken.get(key) is not state.variants[key][2]]
        for key in sorted(news, key=lambda key: (state.variants[key][0], key)):
            _, kernel, variant = state.variants[key]
            self._taken[key], self.variants[key] = variant, merged.id_of("variants", (self, key))
            if variant.device is not None and variant.device != self.devices[variant.device]:
                variant = replace(variant, device=self.devices[variant.device])
            changed[self.variants[key]] = merged.id_of("kernels", kernel), kernel, variant
        if changed:
            ids = np.zeros(max(self.variants) + 1, np.uint32)
            ids[list(self.variants)] = list(self.variants.values())
            merged.variants, self._variant_ids = merged.variants | changed, ids

    def variant_ids(self, ids: Array) -> Array:
        moved: Array = self._variant_ids[ids]
        return moved

    def event(self, event: Event) -> Event:
        if isinstance(event, WindowEdge):
            event = replace(event, host_ns=event.host_ns + self.shift_ns)
        return replace(event, start_ns=event.start_ns + self.shift_ns, pid=self.pid(event.pid))

    def gaps(self, gaps: Iterable[Gap]) -> tuple[Gap, ...]:
        return tuple(
            replace(
                gap,
                start_ns=max(0, gap.start_ns + self.shift_ns),
                end_ns=None if gap.end_ns is None else gap.end_ns + self.shift_ns,
                pid=None if gap.pid is None else self.pid(gap.pid),
            )
            for gap in gaps
        )

    def launches(self, launches: Array) -> Array:
        moved = self._with_pids(launches)
        moved["start"] += self.shift_ns
        moved["variant"] = self.variant_ids(launches["variant"])
        return moved

    def ranges(self, ranges: Ranges) -> Array:
        moved, known = self._with_pids(ranges.all), self._merged.range_ids
        moved["begin"] += self.shift_ns
        moved["end"][moved["end"] != OPEN] += self.shift_ns
        keys, places = np.unique(moved["name"], return_inverse=True)
        ids = [known.setdefault(ranges.names[key], len(known) + 1) for key in keys.tolist()]
        moved["name"] = np.array(ids, np.uint32)[places]
        return moved

    def _with_pids(self, records: Array) -> Array:
        moved, pids = records.copy(), records["pid"].copy()
        for pid in (pids[:1] if (pids == pids[:1]).all() else np.unique(pids)).tolist():
            if self.pid(pid) != pid:
                moved["pid"][pids == pid] = self.pid(pid)
        return moved
