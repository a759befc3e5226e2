"""Activation checkpointing in a job that has the memory to keep its activations."""

from collections.abc import Iterator

from mage_tui import text
from mage_tui.analysis.findings.op_times import place_of_parts, plain_name, total_ns, totals
from mage_tui.analysis.findings.scope import Scope
from mage_tui.snapshot import Finding
from mage_tui.snapshot.memory import Memory

USABLE_SHARE = 0.9
"""Of the GPU's memory. The rest is left for fragmentation and for longer batches."""
LEAST_COSTED_SHARE = 0.8
KEPT_SHARE = 0.5
"""Of an op's traffic: autograd keeps either its inputs or its result."""
KEEP_NOTHING = frozenset(
    {
        "add",
        "sub",
        "neg",
        "_to_copy",
        "to",
        "copy",
        "clone",
        "contiguous",
        "cat",
        "stack",
        "sum",
        "mean",
        "fill",
        "zero",
    }
)
"""Their gradients do not depend on their operands."""


def needless_recompute(scope: Scope, memory: Memory | None) -> Iterator[Finding]:
    parts = [part for part in scope.op_times if part.op.phase == "recompute"]
    time_ns = total_ns(parts)
    if memory is None or not memory.capacity_bytes or memory.out_of_memory or memory.steps_until_full is not None:
        return
    if (
        not scope.matters(time_ns)
        or (costed_ns := sum(part.costed_ns for part in parts)) < LEAST_COSTED_SHARE * time_ns
    ):
        return
    moved_bytes = sum(part.bytes for part in parts if plain_name(part.op) not in KEEP_NOTHING) * time_ns / costed_ns
    kept_bytes = KEPT_SHARE * moved_bytes / _backward_passes(scope)
    if memory.peak_allocated_bytes + kept_bytes > USABLE_SHARE * memory.capacity_bytes:
        return
    line = place_of_parts(parts).line
    evidence = (
        f"Recomputing activations for the backward pass takes {scope.gpu_time(time_ns)}. Memory peaks at "
        f"{text.capacity(memory.peak_allocated_bytes)} of {text.capacity(memory.capacity_bytes)}, and keeping them "
        f"would add up to about {text.capacity(kept_bytes)}."
    )
    advice = (
        "Turn gradient checkpointing off: drop torch.utils.checkpoint, or in transformers "
        "gradient_checkpointing_enable() and gradient_checkpointing=True."
    )
    kernel_id = next(iter(totals((part.kernel_id, part.time_ns) for part in parts)))
    yield scope.finding("recompute", "Recomputing with memory to spare", evidence, advice, time_ns, kernel_id, line)


def _backward_passes(scope: Scope) -> float:
    """Counts the backward passes analysed, each of which frees its activations, by their rarest op.

    Gradients are accumulated in all of a step's passes but the first, so that does not count.
    """
    calls = totals(
        ((part.op.name, part.op.backward, part.op.layer, part.op.file, part.op.line), part.calls)
        for part in scope.op_times
        if part.op.phase == "backward" and part.op.backward != "AccumulateGrad" and part.op.name.startswith("aten.")
    )
    return max(min(calls.values(), default=1), scope.steps.count if scope.steps else 1)
