"""Memory that grows or has run out. These findings save no time, but the job ends without them."""

from collections.abc import Iterator

from mage_tui.snapshot import Finding, memory_words
from mage_tui.snapshot.memory import HeldMemory, Memory, OutOfMemory

SMALLER = "Use a smaller batch with gradient accumulation, activation checkpointing, or bf16"


def memory_findings(memory: Memory | None) -> Iterator[Finding]:
    """Growth comes first, since it is the cause of an error that follows it."""
    if memory is None:
        return
    growth = memory_words.growth_sentence(memory)
    if growth:
        holder = memory_words.growing_holder(memory)
        yield Finding("memory-growth", "Memory grows at every step", growth, _release(holder), None, line=_line(holder))
    if memory.out_of_memory:
        evidence = " ".join(memory_words.out_of_memory_sentences(memory))
        advice = (
            "Stop the growth: a smaller batch would only delay the error." if growth else _fit(memory.out_of_memory)
        )
        line = _line(memory_words.main_holder(memory))
        yield Finding("out-of-memory", "The GPU ran out of memory", evidence, advice, None, line=line)


def _line(holder: HeldMemory | None) -> str | None:
    return (holder.kept_line or holder.line) if holder else None


def _release(holder: HeldMemory | None) -> str:
    where = f"in `{holder.kept_in}`" if holder and holder.kept_in else "from one step to the next, as in a list"
    return (
        f"This leak comes from keeping GPU tensors {where}. Keep only the number that you need, or move them to the "
        "host with .detach().cpu(). A tensor that is not detached also keeps its autograd graph."
    )


def _fit(error: OutOfMemory) -> str:
    if error.is_fragmentation:
        return f"Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True. If that is not enough: {SMALLER.lower()}."
    return f"{SMALLER}. For evaluation, use torch.no_grad()."
