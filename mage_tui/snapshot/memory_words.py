"""The sentences about memory that the screen, the reports and MCP share. They hold users' file and variable names."""

from mage_tui import text
from mage_tui.snapshot.memory import HeldMemory, Memory

MOST_STEPS_TO_WARN = 100_000
HOLDERS_TITLES = {
    "growth": "Lines whose memory grows",
    "out of memory": "Held at the out-of-memory error",
    "request": "Held at the fullest snapshot",
}
NO_HOLDERS = "Lines are recorded when memory grows or runs out, and by run --memory."


def peak_text(memory: Memory) -> str:
    """Such as "34.0 GiB of 79.1 GiB"."""
    peak = text.capacity(memory.peak_allocated_bytes)
    return f"{peak} of {text.capacity(memory.capacity_bytes)}" if memory.capacity_bytes else peak


def peak_sentence(memory: Memory) -> str:
    return f"Peak memory: {peak_text(memory)} allocated, {text.capacity(memory.peak_reserved_bytes)} reserved."


def is_growing(memory: Memory) -> bool:
    """Whether it grows fast enough to warn of."""
    return bool(memory.growth_bytes_per_step) and (memory.steps_until_full or 0) <= MOST_STEPS_TO_WARN


def growth_text(memory: Memory) -> str | None:
    """Such as "+1.00 GiB per step, full in 40 steps". None unless it grows."""
    if not memory.growth_bytes_per_step:
        return None
    rate, steps = f"+{text.capacity(memory.growth_bytes_per_step)} per step", memory.steps_until_full
    return rate if steps is None else f"{rate}, full in {text.plural(max(steps, 1), 'step')}"


def main_holder(memory: Memory) -> HeldMemory | None:
    """Returns the one that grows, or else the largest whose line is known."""
    return growing_holder(memory) or next((each for each in memory.holders if each.line), None)


def growing_holder(memory: Memory) -> HeldMemory | None:
    growing = [each for each in memory.holders if each.kept_in or (each.grows and each.line)]
    return max(growing, key=lambda each: (each.kept_in is not None, each.bytes), default=None)


def holder_text(holder: HeldMemory) -> str:
    """Such as "train.py:9 (modeling_llama.py:487), kept in `outputs` at train.py:11"."""
    place = holder.line or "no recorded line"
    inner = f" ({holder.inner_line})" if holder.inner_line else ""
    kept = f", kept in `{holder.kept_in}`" if holder.kept_in else ""
    return place + inner + kept + (f" at {holder.kept_line}" if holder.kept_line else "")


def growth_sentence(memory: Memory) -> str | None:
    """Returns the warning of growth, with its line, or None if there is nothing to warn of."""
    if not is_growing(memory):
        return None
    holder = growing_holder(memory)
    verb = "grew" if memory.out_of_memory else "grows"
    return f"Memory {verb}: {growth_text(memory)}." + (f" It is allocated at {holder_text(holder)}." if holder else "")


def out_of_memory_sentences(memory: Memory, most_holders: int = 3) -> tuple[str, ...]:
    """Says what was asked for, whether it was fragmentation, and what held the memory. Empty without an error."""
    if (error := memory.out_of_memory) is None:
        return ()
    total = f" of {text.capacity(memory.capacity_bytes)}" if memory.capacity_bytes else ""
    unused = text.capacity(error.reserved_bytes - error.allocated_bytes)
    sentences = [
        f"Out of memory: {text.capacity(error.requested_bytes)} was requested, "
        f"with {text.capacity(error.allocated_bytes)}{total} allocated.",
        f"It was fragmentation: {unused} was reserved and unused, but in smaller pieces."
        if error.is_fragmentation
        else f"It was not fragmentation: only {unused} was reserved and unused.",
    ]
    if memory.holders_reason == "out of memory":
        held = (f"{text.capacity(each.bytes)} from {holder_text(each)}" for each in memory.holders[:most_holders])
        sentences.append(f"Held: {'; '.join(held)}.")
    return tuple(sentences)


def warnings(memory: Memory) -> tuple[str, ...]:
    """Returns the sentences on an out-of-memory error and on growth. Most runs have none."""
    growth = growth_sentence(memory)
    return (*out_of_memory_sentences(memory), *([growth] if growth else []))
