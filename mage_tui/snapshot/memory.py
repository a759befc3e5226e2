"""What views show of the memory that PyTorch's allocator held."""

from dataclasses import dataclass
from typing import Literal

from mage_tui.records.memory import MemorySample


@dataclass(frozen=True, slots=True)
class HeldMemory:
    line: str | None
    """The user's line that allocated it, such as "train.py:41". None where that was not recorded."""
    bytes: int
    blocks: int
    inner_line: str | None = None
    """The library's line below it that allocated the most."""
    kept_in: str | None = None
    kept_line: str | None = None
    """Where memory grows: the variable that keeps the tensors, and the line that adds to it."""
    grows: bool = False


@dataclass(frozen=True, slots=True)
class OutOfMemory:
    time_ns: int
    requested_bytes: int
    allocated_bytes: int
    reserved_bytes: int
    is_fragmentation: bool
    """Enough was reserved and unused, but in pieces that were too small."""


@dataclass(frozen=True, slots=True)
class Memory:
    """Of the process and GPU with the highest peak."""

    peak_allocated_bytes: int
    peak_reserved_bytes: int
    capacity_bytes: int | None = None
    samples: tuple[MemorySample, ...] = ()
    """Oldest first, 240 at most: at the ends of steps where there are any."""
    growth_bytes_per_step: float | None = None
    """0 where it is steady, and None without enough steps."""
    steps_until_full: int | None = None
    holders: tuple[HeldMemory, ...] = ()
    """Most bytes first. Empty until a snapshot has been taken."""
    holders_reason: Literal["growth", "out of memory", "request"] | None = None
    out_of_memory: OutOfMemory | None = None
    """The error that the program did not get past. Those that it caught are left out."""
