"""Measures how long each GPU ran anything: the length of the union of its launches."""

from collections import defaultdict, deque
from collections.abc import Mapping

import numpy as np

from mage_tui.analysis.launches.arrays import NO_DEVICE, OPEN, Array, union
from mage_tui.records import Kernel, Variant, Variants, clocks

MOST_INTERVALS = 1_000_000
_MOST_BATCHES = 10_000


class BusyTime:
    """The busy time of each GPU, from batches of launches that arrive in any order.

    Only the latest `memory` intervals are kept, so a launch that arrives later than all of those could count twice.
    """

    def __init__(self, memory: int = MOST_INTERVALS) -> None:
        self._memory = memory
        self._unions: defaultdict[int, _Union] = defaultdict(_Union)

    @property
    def by_device(self) -> dict[int, int]:
        return {device: each.total_ns for device, each in self._unions.items()}

    def add(self, launches: Array, devices: Array, start_ns: int = -OPEN, end_ns: int = OPEN) -> None:
        """Counts what ran between two moments. `devices` is indexed by variant id, as `busy_devices` makes it."""
        starts, ran_on = launches["start"].copy(), devices[launches["variant"]]
        ends = starts + launches["duration"]
        for device in np.flatnonzero(np.bincount(ran_on - NO_DEVICE)[1:]).tolist():
            own = slice(None) if (ran_on == device).all() else ran_on == device
            known = self._unions[device]
            firsts, lasts = np.clip(union(starts[own], ends[own]), start_ns, end_ns)
            known.add(firsts, lasts, self._memory // len(self._unions))


def busy_ns(launches: Array, devices: Array, start_ns: int, end_ns: int) -> dict[int, int]:
    """The busy time of one batch, for the GPUs that it ran on."""
    busy = BusyTime()
    busy.add(launches, devices, start_ns, end_ns)
    return busy.by_device


def busy_device(kernel: Kernel, variant: Variant) -> int:
    """The GPU that a variant keeps busy. A clock that sees only some launches cannot tell how busy one is."""
    return variant.device if variant.device is not None and clocks.traits(kernel.clock).sees_every_launch else NO_DEVICE


def busy_devices(variants: Variants) -> Array:
    devices = np.full(max(variants, default=0) + 1, NO_DEVICE)
    devices[list(variants)] = [busy_device(kernel, variant) for _, kernel, variant in variants.values()]
    return devices


def busy_share(by_device: Mapping[int, int], span_ns: int | None) -> float | None:
    """The mean over the GPUs."""
    if not by_device or span_ns is None or span_ns <= 0:
        return None
    return min(1.0, sum(by_device.values()) / len(by_device) / span_ns)


class _Union:
    """The length of a union of intervals, of which the latest batches are kept to merge later ones with."""

    def __init__(self) -> None:
        self.total_ns = 0
        self._kept: deque[tuple[Array, Array]] = deque()
        self._kept_count = 0

    def add(self, starts: Array, ends: Array, memory: int) -> None:
        """Takes intervals that are in order and do not overlap each other."""
        all_starts, all_ends = [starts], [ends]
        while self._kept and self._kept[-1][1][-1] >= starts[0]:
            old_starts, old_ends = self._kept.pop()
            self._count(old_starts, old_ends, -1)
            split = np.searchsorted(old_ends, starts[0])
            all_starts.append(old_starts[split:])
            all_ends.append(old_ends[split:])
            if split:
                self._keep(old_starts[:split], old_ends[:split])
        if len(all_starts) > 1:
            starts, ends = union(np.concatenate(all_starts), np.concatenate(all_ends))
        self._keep(starts, ends)
        while len(self._kept) > 1 and (self._kept_count > memory or len(self._kept) > _MOST_BATCHES):
            self._kept_count -= len(self._kept.popleft()[0])

    def _keep(self, starts: Array, ends: Array) -> None:
        self._kept.append((starts, ends))
        self._count(starts, ends, +1)

    def _count(self, starts: Array, ends: Array, sign: int) -> None:
        self._kept_count += sign * len(starts)
        self.total_ns += sign * int((ends - starts).sum())
