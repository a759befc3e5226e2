"""Findings about moving data: copies to and from the host, and communication between ranks."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mage_tui import text
from mage_tui.analysis.aggregate.grouping import row_key
from mage_tui.analysis.findings.op_times import Place, op_times, place_of_parts
from mage_tui.analysis.findings.scope import LEAST_STEP_SHARE, Scope
from mage_tui.analysis.launches.intervals import covered, length
from mage_tui.analysis.names.short_names import is_all_to_all
from mage_tui.analysis.steps.find_steps import process_name
from mage_tui.analysis.trace.window import Columns, Trace, by_variant, distinct
from mage_tui.records import Kernel, Variant
from mage_tui.snapshot import Finding, Rank

LEAST_COPY_BYTES = 64 * 1024
"""A smaller copy takes as long from pinned memory."""
LEAST_BURSTS = 5
"""Of copies, with kernels between them. Weights are loaded in one."""
LEAST_PINNED_SHARE = 0.25
"""Every program has to bring its batches in, and pinned memory is the right way to."""
LEAST_WAIT_SHARE = 0.05
LEAST_EXPOSED_SHARE = 0.15

CLEARLY_LONGER = 1.25
LEAST_CLEAR_WAIT_SHARE = 0.05
"""Of the waiting rank's compute and exposed communication."""

_PINNING_ELSEWHERE = {
    "cupy": "Keep the data on the GPU, or in arrays from cupyx.empty_pinned, and copy on a second stream.",
    "jax": "Keep the data on the GPU, or call jax.device_put on the next batch while this one computes.",
}


class _Copies(NamedTuple):
    calls: int
    devices: int
    moved_bytes: float
    total_ns: int
    exposed_ns: int
    """In which no kernel ran on their GPU."""
    kernel_id: int
    """The one with the most time."""
    window_ns: tuple[int, int]
    place: Place

    @property
    def in_words(self) -> str:
        summed = f" (summed over {self.devices} GPUs)" if self.devices > 1 else ""
        return (
            f"{text.count(self.calls)} copies move {text.size(self.moved_bytes)} in "
            f"{text.duration(self.total_ns)}{summed}, "
            f"at {text.byte_rate(self.moved_bytes / self.total_ns * 1e9)}."
        )

    def finding(self, scope: Scope, rule: str, title: str, cause: str, advice: str) -> Finding:
        name, saving_ns = scope.trace.kernels[self.kernel_id].name, scope.on_the_clock(self.exposed_ns)
        evidence = f"{self.in_words} {cause}{self.place.sentence('The largest part is in')}"
        key = row_key(self.kernel_id)
        return Finding(rule, title, evidence, advice, saving_ns, name, key, self.window_ns, self.place.line)


def pageable_copies(scope: Scope) -> Iterator[Finding]:
    copies = _repeated_copies(scope, "Pageable")
    if copies is None or not scope.matters(copies.exposed_ns) or copies.exposed_ns < LEAST_STEP_SHARE * scope.span_ns:
        return
    advice = (
        "Keep the data on the GPU, or copy_(..., non_blocking=True) into a tensor allocated once with pin_memory=True."
        if "DtoH" in scope.trace.kernels[copies.kernel_id].name
        else "Keep the source in pinned memory (pin_memory=True, on the tensor or the DataLoader) and copy with "
        "non_blocking=True; on a second stream it also overlaps compute."
    )
    advice = _PINNING_ELSEWHERE.get(scope.framework, advice)
    exposed = text.percent(copies.exposed_ns / copies.total_ns, 0)
    cause = f"The host waits for them, and for {exposed} of that time no kernel runs."
    yield copies.finding(scope, "pageable-copy", "Copies through pageable memory", cause, advice)


def exposed_copies(scope: Scope) -> Iterator[Finding]:
    # The kernels that ran beside them may be among the missing launches.
    copies = None if scope.trace.has_gaps else _repeated_copies(scope, "Pinned", "Device")
    if copies is None or not copies.exposed_ns:
        return
    if scope.on_the_clock(copies.exposed_ns) < LEAST_PINNED_SHARE * scope.span_ns:
        return
    advice = "The memory is pinned already. Copy less: keep reused data on the GPU, or use a smaller dtype."
    if 2 * scope.launches.duration[scope.launches.is_compute].sum() >= copies.exposed_ns:
        how = "non_blocking=True, on a second stream" if scope.framework == "pytorch" else "start them a step ahead"
        advice += f" Or overlap them with kernels: {how}."
    cause = f"For {text.percent(copies.exposed_ns / copies.total_ns, 0)} of that time no kernel runs on their GPU."
    yield copies.finding(scope, "exposed-copy", "Copies that no kernel overlaps", cause, advice)


def _repeated_copies(scope: Scope, *memories: str) -> _Copies | None:
    """Sums up the large copies whose names have all of these kinds of memory, if they recur."""

    def is_wanted(kernel: Kernel, variant: Variant) -> bool:
        is_large = kernel.kind == "memcpy" and (variant.cost.bytes or 0) >= LEAST_COPY_BYTES
        return is_large and all(memory in kernel.name for memory in memories)

    launches = scope.launches
    wanted = by_variant(scope.trace, is_wanted)[launches.variant]
    if not wanted.any():
        return None
    copies = launches.where(wanted)
    bursts = 1 + int(np.count_nonzero(np.diff(np.cumsum(launches.is_compute)[wanted])))
    # A range may hold only the copies, and leave out the kernels between them.
    bursts = max(bursts, len(distinct(np.searchsorted(scope.trace.spans[0], copies.start, side="right"))))
    if bursts < min(LEAST_BURSTS, max(scope.steps.count, 2) if scope.steps else LEAST_BURSTS):
        return None
    exposed_ns = 0
    for device in distinct(copies.device):
        own = copies.where(copies.device == device)
        compute = launches.where(launches.is_compute & (launches.device == device))
        exposed_ns += int((own.duration - covered(own.start, own.end, compute.busy)).sum())
    moved = by_variant(scope.trace, lambda _, variant: variant.cost.bytes or 0, float)[copies.variant].sum()
    start_ns, end_ns = int(copies.start[len(copies) // 2]), int(copies.end[len(copies) // 2])
    return _Copies(
        len(copies),
        len(distinct(copies.device)),
        moved,
        int(copies.duration.sum()),
        exposed_ns,
        int(np.bincount(copies.kernel, copies.duration).argmax()),
        (2 * start_ns - end_ns, 2 * end_ns - start_ns),
        place_of_parts(op_times(scope.trace, copies)),
    )


def communication(scope: Scope, ranks: Sequence[Rank], idle_ns: Mapping[int, int]) -> Iterator[Finding]:
    """`idle_ns` is each process's idle time that another finding claims as its saving."""
    if not ranks or not scope.has_true_clock or scope.trace.has_gaps or not scope.span_ns:
        return
    if slowest := next((rank for rank in ranks if rank.slowest), None):
        yield from _straggler(scope, slowest, [rank for rank in ranks if not rank.slowest], idle_ns.get(slowest.pid, 0))
    # What even the rank that waits least cannot hide is transfer.
    least = min(ranks, key=lambda rank: rank.exposed_ns)
    if least.exposed_ns >= LEAST_EXPOSED_SHARE * scope.span_ns:
        yield _exposed_communication(scope, least, is_only_rank=len(ranks) == 1)


def _exposed_communication(scope: Scope, rank: Rank, *, is_only_rank: bool) -> Finding:
    who = process_name(scope.trace, rank.pid)
    evidence = (
        f"{f'In {who},' if is_only_rank else f'Even in {who}, which waits least,'} no compute runs during "
        f"{text.duration(rank.exposed_ns)} ({scope.share_of_time(rank.exposed_ns)}) of its "
        f"{text.duration(rank.communication_ns)} of communication."
    )
    own = scope.launches.where(scope.launches.is_communication & (scope.launches.pid == rank.pid))
    kernel_id = int(np.bincount(own.kernel, own.duration).argmax())
    name = scope.trace.kernels[kernel_id].name
    overlap, send_less = _remedies(name, scope.framework)
    advice = f"Overlap it: {overlap}. Or send less: {send_less}."
    free_compute_ns = rank.compute_ns - (rank.communication_ns - rank.exposed_ns)
    if free_compute_ns < rank.exposed_ns:
        evidence += f" There is enough compute to hide only {text.duration(free_compute_ns)} of that."
    if 2 * free_compute_ns < rank.exposed_ns:
        advice = f"Send less: {send_less}. Check that the ranks use the fastest link between their GPUs."
    if is_only_rank:
        advice += " One rank cannot tell transfer from waiting for a slower peer: record or import all ranks together."
    title = "Communication that no compute overlaps"
    line = place_of_parts(op_times(scope.trace, own)).line
    return Finding(
        "exposed-communication", title, evidence, advice, rank.exposed_ns, name, row_key(kernel_id), line=line
    )


def _remedies(kernel_name: str, framework: str) -> tuple[str, str]:
    """How to overlap this kernel's kind of communication, and how to send less of it."""
    if is_all_to_all(kernel_name):
        return (
            "split the batch in two, so that one half computes while the other's tokens are sent",
            "keep expert parallelism within a node, send a smaller dtype, and balance the experts' load",
        )
    if "ccl" not in kernel_name or framework != "pytorch":
        return (
            "split the batch in two, or fuse the collective with the preceding matmul",
            "use fewer tensor-parallel ranks, and more replicas or pipeline stages",
        )
    return (
        "smaller DDP buckets (bucket_cap_mb), FSDP's prefetching, or async_op=True",
        "no_sync() while gradients accumulate, gradients in 16 bits, or fewer tensor-parallel ranks",
    )


def _straggler(scope: Scope, slowest: Rank, others: list[Rank], explained_ns: int) -> Iterator[Finding]:
    communication_ns, exposed_ns, compute_ns = (
        statistics.median(getattr(rank, name) for rank in others)
        for name in ("communication_ns", "exposed_ns", "compute_ns")
    )
    saving_ns = round(min(communication_ns - slowest.communication_ns, exposed_ns - slowest.exposed_ns)) - explained_ns
    if saving_ns < LEAST_WAIT_SHARE * scope.span_ns:
        return
    who = process_name(scope.trace, slowest.pid)
    advice = (
        f"The kernels of {who} take longer: even out the batches or sequence lengths, and look at its GPU's clock."
        if slowest.compute_ns - compute_ns >= saving_ns / 2
        else f"The host of {who} is late: look for work that it alone does, such as logging, saving or loading data."
    )
    yield Finding(
        "straggler",
        f"Straggler: the others wait for {who}",
        f"It spends {text.duration(slowest.communication_ns)} in communication and "
        f"{text.duration(slowest.compute_ns)} in compute; the others typically spend "
        f"{text.duration(communication_ns)} and {text.duration(compute_ns)}.",
        advice,
        saving_ns,
    )


def ranks_of(trace: Trace, launches: Columns) -> tuple[Rank, ...]:
    """Measures each rank on its busiest GPU, in rank order.

    Communication kernels spin while they wait, so their time is not all transfer.
    """
    ranks, calls = [], []
    for pid in launches.where(launches.is_communication & ~launches.tuning).pids:
        own = launches.where((launches.pid == pid) & ~launches.tuning)
        own = own.where(own.device == own.where(own.is_communication).busiest_device())
        communication, compute = own.where(own.is_communication).busy, own.where(own.is_compute).busy
        exposed_ns = length(communication) - int(covered(*communication, compute).sum())
        ranks.append(Rank(pid, trace.ranks.get(pid), length(compute), length(communication), exposed_ns))
        calls.append(int(own.is_communication.sum()))
    # Ranks with unlike numbers of collectives have unlike jobs, so their times cannot be compared.
    if len(ranks) > 1 and min(calls) >= 0.9 * max(calls) - 1 and (slowest := _slowest(ranks)):
        ranks[ranks.index(slowest)] = replace(slowest, slowest=True)
    return tuple(sorted(ranks, key=lambda each: (each.rank is None, each.rank, each.pid)))


def _slowest(ranks: list[Rank]) -> Rank | None:
    """The last to reach each collective waits for nobody, so it spends the least time in them."""
    least, runner_up = sorted(ranks, key=lambda each: each.communication_ns)[:2]
    wait_ns = runner_up.communication_ns - least.communication_ns
    is_clear = runner_up.communication_ns >= CLEARLY_LONGER * least.communication_ns and wait_ns > (
        LEAST_CLEAR_WAIT_SHARE * (runner_up.compute_ns + runner_up.exposed_ns)
    )
    return least if is_clear else None
