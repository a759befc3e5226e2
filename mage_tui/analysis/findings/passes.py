"""Finds runs of passes over memory on one stream, and estimates what fusing each run would save."""

from typing import NamedTuple

import numpy as np

from mage_tui.analysis.findings.kernel_roles import PASSES
from mage_tui.analysis.findings.streams import Streams
from mage_tui.analysis.launches.arrays import Array, run_starts
from mage_tui.records import Kernel, Variant

LEAST_RUN = 3
MOST_FUSED = 8
"""The passes that one kernel is taken to replace. More calls of one kernel in a row are a benchmark of it."""
MOST_IN_A_LAYER = 32
"""A longer run from a few lines is a loop, as over an optimizer's tensors."""
LEAST_FULL_PASS = 0.25
"""Of the longest. A shorter pass works on less than the whole tensor, such as one value per row."""
SMALL_KERNEL_NS = 10_000
"""Nothing shows whether hand-written kernels feed each other, so they count only where a launch is most of the cost."""
MOST_FLOPS_PER_BYTE = 10
MOST_GAP_NS = 1_000_000


class Passes(NamedTuple):
    """A pass over the data is one launch, or the launches among which a foreach op divides its tensors.

    `first` and `last` are positions in `Streams.launches`.
    """

    first: Array
    last: Array
    time_ns: Array
    run: Array
    is_statistics: Array

    def only(self, chosen: Array, least_run: int = 1) -> "Passes":
        """Keeps the chosen passes, and drops the sequences that this leaves too short."""
        kept = np.flatnonzero(chosen)
        kept = kept[np.bincount(self.run[kept])[self.run[kept]] >= least_run]
        return Passes(*(column[kept] for column in self))

    def saved_ns(self, *, foreach: bool = False, is_one_layer: bool = False) -> int:
        """A fused kernel can beat the longest pass that it replaces, which may be over widened copies of its inputs.

        An optimizer's cannot, since it must move all of its state. Statistics over a batch need a second pass.
        """
        if not len(self.run):
            return 0
        runs = run_starts(self.run)
        sizes = np.diff(runs, append=len(self.run))
        place_in_run = np.arange(len(self.run)) - np.repeat(runs, sizes)
        is_whole = np.repeat(sizes <= MOST_IN_A_LAYER, sizes) & is_one_layer
        opens = np.where(is_whole, place_in_run, place_in_run % MOST_FUSED) == 0
        starts = np.flatnonzero(opens)
        fused = np.maximum.reduceat(self.time_ns, starts)
        if not foreach:
            longest = fused[np.cumsum(opens) - 1]
            full = np.where(self.time_ns >= LEAST_FULL_PASS * longest, self.time_ns, longest)
            fused = np.minimum.reduceat(full, starts) * (1 + np.maximum.reduceat(self.is_statistics, starts))
        return int((np.add.reduceat(self.time_ns, starts) - fused).clip(min=0).sum())


def could_fuse(streams: Streams) -> Array:
    """Marks the launches that are passes, other than foreach ops."""
    launches = streams.launches
    is_library = (streams.has_role(*PASSES) | streams.each(_is_clone)) & ~streams.each(_is_compiled)
    is_own = streams.each(_streams_through_memory) & (launches.duration <= SMALL_KERNEL_NS)
    streaks = np.diff(run_starts(launches.kernel), append=len(launches))
    is_candidate: Array = (is_library | is_own) & np.repeat(streaks <= MOST_FUSED, streaks)
    return is_candidate


def _is_clone(kernel: Kernel, variant: Variant) -> bool:
    return kernel.kind == "memcpy" and "DtoD" in kernel.full_name and bool(variant.op_shares)


def _is_compiled(_: Kernel, variant: Variant) -> bool:
    """Compiled code calls ATen for what Inductor cannot generate."""
    return any(
        "compile" in (share.op.module or "") or (share.op.backward or "").startswith("CompiledFunction")
        for share in variant.op_shares[:1]
    )


def _streams_through_memory(kernel: Kernel, variant: Variant) -> bool:
    """Inductor's kernels are left alone: it has fused what it could."""
    cost = variant.cost
    if kernel.kind != "triton" or cost.source in (None, "estimate") or cost.matmul_flops or not cost.bytes:
        return False
    return cost.flops is not None and cost.flops <= MOST_FLOPS_PER_BYTE * cost.bytes


def passes_of(streams: Streams, wanted: Array, is_late: Array, *, foreach: bool = False) -> Passes:
    """Joins the wanted launches into runs, and drops those in which most launches were late."""
    launches, members = streams.launches, np.flatnonzero(wanted)
    if not len(members):
        return Passes(*[members] * 5)
    kernels = launches.kernel[members]
    goes_on = (np.diff(members) == 1) & (np.diff(streams.lanes[members]) == 0)
    goes_on &= launches.start[members[1:]] - launches.end[members[:-1]] < MOST_GAP_NS
    opens_run = np.append(True, ~goes_on)
    changes = opens_run | np.append(True, np.diff(kernels) != 0)
    runs, run_of = np.flatnonzero(opens_run), np.cumsum(opens_run) - 1
    is_kept = np.add.reduceat(changes, runs, dtype=np.int64) >= LEAST_RUN
    is_kept &= 2 * np.add.reduceat(is_late[members], runs, dtype=np.int64) < np.diff(runs, append=len(members))
    opens = np.flatnonzero(changes) if foreach else np.arange(len(members))
    closes = np.append(opens[1:], len(members)) - 1
    times = np.add.reduceat(launches.duration[members], opens)
    is_statistics = streams.has_role("statistics")[members[opens]]
    return Passes(members[opens], members[closes], times, run_of[opens], is_statistics).only(is_kept[run_of[opens]])
