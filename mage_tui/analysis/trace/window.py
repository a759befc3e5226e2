"""An interval of a session, launch by launch: what findings, steps and the timeline are worked out from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Self

import numpy as np

from mage_tui.analysis.launches.arrays import NO_DEVICE, Array, union
from mage_tui.analysis.launches.intervals import Intervals, without
from mage_tui.analysis.sampling.windows import FAR_NS, Windows, has_pauses, pauses_of
from mage_tui.records import Compilation, Gap, Kernel, Tuning, Variant, Variants, clocks
from mage_tui.records.host import HostPlace, HostSamples, Survey
from mage_tui.records.memory import MemorySample, MemorySnapshot
from mage_tui.snapshot import Gpu


@dataclass(frozen=True, eq=False)
class Trace:
    launches: Array
    """ORDERED_LAUNCH, by start, tuning included."""
    variants: Variants
    spans: tuple[Array, Array]
    """The starts and ends of the time that was chosen, in order. The time between them is not idle, but left out."""
    ranges: Array
    """RANGE, by begin."""
    range_names: Mapping[int, str] = field(default_factory=dict)
    gpus: Sequence[Gpu] = ()
    tunings: Sequence[Tuning] = ()
    compilations: Sequence[Compilation] = ()
    ranks: Mapping[int, int] = field(default_factory=dict)
    """By pid."""
    has_gaps: bool = False
    """Launches were dropped or another profiler took over, so time without launches may not have been idle."""
    gaps: Sequence[Gap] = ()
    """Those that touch the chosen time and process."""
    notes: Sequence[str] = ()
    is_cut: tuple[bool, bool] = (False, False)
    """Whether launches were left out before these, and whether others follow or may follow."""
    surveys: Sequence[Survey] = ()
    host_places: Sequence[HostPlace] = ()
    host_samples: Sequence[HostSamples] = ()
    memory_samples: Sequence[MemorySample] = ()
    memory_snapshots: Sequence[MemorySnapshot] = ()
    items_per_step: int | None = None
    """As the user gave them."""
    windows: Mapping[int, Windows] = field(default_factory=dict)
    """By pid, for the processes that were sampled. Their pauses lie within `spans`."""
    sampled_span_ns: tuple[int, int] = (-FAR_NS, FAR_NS)
    """The time that was asked for, which may reach beyond the first window and the last."""
    in_ranges: bool = False
    """It was chosen by a range's name."""

    @cached_property
    def has_pauses(self) -> bool:
        return has_pauses(self.windows, self.sampled_span_ns)

    def recorded(self, pids: Iterable[int]) -> Intervals:
        """Returns the part of the chosen time in which all these processes were recorded."""
        return without(self.spans, pauses_of(self.windows, pids)) if self.windows else self.spans

    @cached_property
    def kernels(self) -> dict[int, Kernel]:
        return {kernel_id: kernel for kernel_id, kernel, _ in self.variants.values()}

    @property
    def clocks(self) -> list[clocks.ClockTraits]:
        """The traits of each clock that timed one of the session's kernels."""
        return list(map(clocks.traits, {kernel.clock for kernel in self.kernels.values()}))


@dataclass(frozen=True, eq=False)
class Columns:
    """Launches as plain arrays, which NumPy reads far faster than packed records.

    They are sorted by start. `position` indexes `Trace.launches`; `kernel` and `device` are ids.
    """

    position: Array
    start: Array
    end: Array
    variant: Array
    kernel: Array
    device: Array
    pid: Array
    order: Array
    tuning: Array
    is_copy: Array
    is_communication: Array

    @classmethod
    def of(cls, trace: Trace) -> Self:
        launches = trace.launches
        start, variant = launches["start"].copy(), launches["variant"].astype(np.intp)
        kernel_ids = np.zeros(max(trace.variants, default=0) + 1, np.int32)
        kernel_ids[list(trace.variants)] = [kernel_id for kernel_id, _, _ in trace.variants.values()]
        devices = by_variant(trace, lambda _, each: NO_DEVICE if each.device is None else each.device, np.int16)
        return cls(
            position=np.arange(len(launches)),
            start=start,
            end=start + launches["duration"],
            variant=variant,
            kernel=kernel_ids[variant],
            device=devices[variant],
            pid=launches["pid"].copy(),
            order=launches["order"].copy(),
            tuning=launches["tuning"].copy(),
            is_copy=by_variant(trace, lambda kernel, _: kernel.kind == "memcpy")[variant],
            is_communication=by_variant(trace, lambda kernel, _: kernel.kind == "communication")[variant],
        )

    def __len__(self) -> int:
        return len(self.start)

    def where(self, wanted: Array) -> Self:
        if wanted.all():
            return self
        chosen = np.flatnonzero(wanted)
        is_one_interval = len(chosen) and chosen[-1] - chosen[0] == len(chosen) - 1
        return self.at(slice(chosen[0], chosen[-1] + 1) if is_one_interval else chosen)

    def at(self, index: Array | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    @cached_property
    def duration(self) -> Array:
        return self.end - self.start

    @cached_property
    def busy(self) -> Intervals:
        return union(self.start, self.end)

    @cached_property
    def is_compute(self) -> Array:
        return ~(self.is_copy | self.is_communication | self.tuning)

    @cached_property
    def pids(self) -> list[int]:
        return distinct(self.pid)

    def gaps(self, least_ns: int = 1) -> tuple[Array, Array]:
        """Finds the idle gaps: the positions of the launch that ends last before each, and of the next launch."""
        reach = np.maximum.accumulate(self.end)
        after = np.flatnonzero(self.start[1:] - reach[:-1] >= least_ns) + 1
        return np.maximum.accumulate(np.where(self.end == reach, np.arange(len(self)), 0))[after - 1], after

    def busiest_device(self) -> int:
        return int(np.bincount(self.device - NO_DEVICE, self.duration + 1).argmax()) + NO_DEVICE


def by_variant(trace: Trace, read: Callable[[Kernel, Variant], object], dtype: type = bool) -> Array:
    """A table to index with launches' variants."""
    table: Array = np.zeros(max(trace.variants, default=0) + 1, dtype)
    table[list(trace.variants)] = [read(kernel, variant) for _, kernel, variant in trace.variants.values()]
    return table


def distinct(values: Array) -> list[int]:
    """Returns the distinct values, sorted. It is fast in the usual case of only one."""
    found: list[int] = (values[:1] if (values == values[:1]).all() else np.unique(values)).tolist()
    return found


def has_true_clock(trace: Trace, launches: Columns) -> bool:
    return bool(by_variant(trace, lambda kernel, _: clocks.traits(kernel.clock).sees_idle_time)[launches.variant].all())
