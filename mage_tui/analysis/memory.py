"""Sums up the allocator's samples and snapshots: the peak, growth, holders and an out-of-memory error."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from mage_tui import text
from mage_tui.agent.memory_growth import growth_per_step
from mage_tui.records.memory import Holder, MemorySample, MemorySnapshot
from mage_tui.snapshot.memory import HeldMemory, Memory, OutOfMemory

MOST_SAMPLES = 240
MOST_POINTS = 2048
STEPS_OF_SLACK = 10


def memory_of(samples: Sequence[MemorySample], snapshots: Sequence[MemorySnapshot]) -> Memory | None:
    """Describes the process and GPU that ran out of memory, or else the one with the highest peak."""
    by_gpu = defaultdict[tuple[int, int], list[MemorySample]](list)
    for sample in sorted(samples, key=lambda each: each.start_ns):
        by_gpu[sample.pid, sample.ordinal].append(sample)
    in_order = sorted(snapshots, key=lambda each: each.start_ns)
    found = [
        _of_one_gpu(own, [each for each in in_order if (each.pid, each.ordinal) == gpu]) for gpu, own in by_gpu.items()
    ]
    return max(found, key=lambda each: (each.out_of_memory is not None, each.peak_allocated_bytes), default=None)


def _of_one_gpu(samples: list[MemorySample], snapshots: list[MemorySnapshot]) -> Memory:
    at_steps = [each for each in samples if each.step is not None]
    growth = growth_per_step([(each.step or 0, each.allocated_bytes) for each in at_steps[-MOST_POINTS:]])
    capacity = next((each.capacity_bytes for each in reversed(samples) if each.capacity_bytes), None)
    errors = [each for each in snapshots if each.reason == "out of memory" and each.start_ns >= samples[-1].start_ns]
    error = errors[-1] if errors else None
    of_growth = [each for each in snapshots if each.reason == "growth" and each.holders and growth]
    requested = [each for each in snapshots if each.reason == "request" and each.holders]
    shown = error if error and error.holders else next(reversed(of_growth or requested), None)
    holders = _by_line(shown.holders) if shown else ()
    if of_growth:
        holders = _with_growth(holders, _by_line(of_growth[-1].holders))
    steps_until_full = None
    if growth and capacity and error is None:
        steps_until_full = int(max(capacity - at_steps[-1].peak_allocated_bytes, 0) / growth)
    return Memory(
        peak_allocated_bytes=max(each.peak_allocated_bytes for each in samples),
        peak_reserved_bytes=max(each.peak_reserved_bytes for each in samples),
        capacity_bytes=capacity,
        samples=_thinned(at_steps or samples),
        growth_bytes_per_step=growth,
        steps_until_full=steps_until_full,
        holders=holders,
        holders_reason=shown.reason if shown else None,
        out_of_memory=_error_of(error, growth) if error else None,
    )


def _thinned(samples: list[MemorySample]) -> tuple[MemorySample, ...]:
    """Picks samples evenly, with the first and the last."""
    if len(samples) <= MOST_SAMPLES:
        return tuple(samples)
    return tuple(samples[at * (len(samples) - 1) // (MOST_SAMPLES - 1)] for at in range(MOST_SAMPLES))


def _by_line(holders: Sequence[Holder]) -> tuple[HeldMemory, ...]:
    """Adds holders up by the user's line, or by a library's where the stack has none of the user's."""
    by_line: dict[str | None, HeldMemory] = {}
    for holder in sorted(holders, key=lambda each: -each.bytes):
        inner = text.source_line(holder.file, holder.line)
        line = text.source_line(holder.user_file, holder.user_line) or inner
        held = by_line.get(line) or HeldMemory(line, 0, 0, None if inner == line else inner)
        if holder.kept_in:
            held = replace(held, kept_in=holder.kept_in, kept_line=text.source_line(holder.kept_file, holder.kept_line))
        by_line[line] = replace(held, bytes=held.bytes + holder.bytes, blocks=held.blocks + holder.blocks)
    return tuple(sorted(by_line.values(), key=lambda each: -each.bytes))


def _with_growth(holders: tuple[HeldMemory, ...], growing: tuple[HeldMemory, ...]) -> tuple[HeldMemory, ...]:
    by_line = {each.line: each for each in growing}
    return tuple(
        replace(same, bytes=each.bytes, blocks=each.blocks, grows=True) if (same := by_line.get(each.line)) else each
        for each in holders
    )


def _error_of(snapshot: MemorySnapshot, growth: float | None) -> OutOfMemory:
    requested, unused = snapshot.requested_bytes or 0, snapshot.reserved_bytes - snapshot.allocated_bytes
    # Some memory is always lost between blocks. Where memory grows, that would have lasted only a few steps.
    is_fragmentation = 0 < requested <= unused and unused > STEPS_OF_SLACK * (growth or 0)
    return OutOfMemory(
        snapshot.start_ns, requested, snapshot.allocated_bytes, snapshot.reserved_bytes, is_fragmentation
    )
