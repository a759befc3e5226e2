"""Launches in the order of their streams, for the rules that look at what runs before and after a kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mage_tui.analysis.findings.kernel_roles import Role, role_of
from mage_tui.analysis.launches.arrays import Array
from mage_tui.analysis.trace.window import Columns, Trace, by_variant
from mage_tui.records import Kernel, Variant
from mage_tui.snapshot import Finding


class Explained(NamedTuple):
    findings: Sequence[Finding] = ()
    launches: Array | bool = False
    """Which of `Streams.launches` their fix does away with, so that no other rule claims those."""


@dataclass(frozen=True, eq=False)
class Streams:
    """The analysed launches, and the surveyed ones where those lie outside the time analysed.

    Memsets are left out, since a reduction uses one to clear its counters in the middle of a sequence.
    """

    trace: Trace
    launches: Columns
    is_analysed: Array
    is_surveyed: Array
    """All false unless the analysed launches mostly lack ops of their own."""

    @classmethod
    def of(cls, trace: Trace, everything: Columns, analysed: Columns) -> "Streams":
        is_analysed = np.zeros(len(trace.launches), bool)
        is_analysed[analysed.position] = True
        has_op = by_variant(trace, lambda _, variant: variant.op is not None)
        is_extended = by_variant(trace, lambda _, variant: bool(variant.likely_ops))
        times = np.bincount(analysed.variant, analysed.duration, len(has_op))
        is_surveyed = has_op[everything.variant] & ~everything.tuning & (times[is_extended].sum() > times[has_op].sum())
        is_memset = _by_kernel(trace, lambda kernel: kernel.kind == "memset", everything)
        launches = everything.where((is_analysed | is_surveyed) & ~is_memset)
        lanes = _lanes(trace, launches)
        if not (lanes == lanes[:1]).all():
            launches = launches.at(np.argsort(lanes, kind="stable"))
        return cls(trace, launches, is_analysed[launches.position], is_surveyed[launches.position])

    @cached_property
    def lanes(self) -> Array:
        return _lanes(self.trace, self.launches)

    def has_role(self, *roles: Role) -> Array:
        return self.each_kernel(lambda kernel: role_of(kernel) in roles)

    def each_kernel(self, test: Callable[[Kernel], object]) -> Array:
        """Tests each launch's kernel. There are far fewer kernels than variants."""
        return _by_kernel(self.trace, test, self.launches)

    def each(self, read: Callable[[Kernel, Variant], object], dtype: type = bool) -> Array:
        """Reads something of each launch's variant."""
        found: Array = by_variant(self.trace, read, dtype)[self.launches.variant]
        return found

    def analysed(self, wanted: Array) -> Columns:
        return self.launches.where(wanted & self.is_analysed)


def top_kernel(launches: Columns) -> int:
    """Returns the id of the kernel with the most time."""
    return int(np.bincount(launches.kernel, launches.duration + 1).argmax())


def _by_kernel(trace: Trace, test: Callable[[Kernel], object], launches: Columns) -> Array:
    table = np.zeros(max(trace.kernels, default=0) + 1, bool)
    table[[kernel_id for kernel_id, kernel in trace.kernels.items() if test(kernel)]] = True
    found: Array = table[launches.kernel]
    return found


def _lanes(trace: Trace, launches: Columns) -> Array:
    """CUPTI numbers a process's streams across its GPUs."""
    lanes: Array = launches.pid.astype(np.int64) << 32 | trace.launches["stream"][launches.position]
    return lanes
