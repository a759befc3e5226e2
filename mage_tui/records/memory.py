"""What PyTorch's allocator held on a GPU."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class MemorySample:
    """The allocator's statistics. The peaks are its running ones."""

    start_ns: int
    ordinal: int
    """The GPU, by the process's own number for it."""
    allocated_bytes: int
    reserved_bytes: int
    peak_allocated_bytes: int
    peak_reserved_bytes: int
    capacity_bytes: int | None = None
    """The most that the allocator could reserve."""
    step: int | None = None
    """How many optimizer steps had ended, if it was read at the end of one."""
    duration_ns: int = 0
    pid: int = 0


@dataclass(frozen=True, slots=True)
class Holder:
    """The live tensors that one line allocated. The lines are as an Op's, and None for those of unknown origin."""

    bytes: int
    blocks: int
    file: str | None = None
    line: int | None = None
    user_file: str | None = None
    user_line: int | None = None
    kept_in: str | None = None
    """The variable whose list or dict gains such tensors at every step."""
    kept_file: str | None = None
    kept_line: int | None = None
    """The line that adds to it."""


@dataclass(frozen=True, slots=True)
class MemorySnapshot:
    """An out-of-memory error that a sample follows is one that the program survived."""

    start_ns: int
    ordinal: int
    reason: Literal["growth", "out of memory", "request"]
    allocated_bytes: int
    reserved_bytes: int
    holders: tuple[Holder, ...] = ()
    """Most bytes first. For "growth", only the lines whose memory grows."""
    requested_bytes: int | None = None
    free_bytes: int | None = None
    """At an out-of-memory error: what was asked for, and what the GPU had left."""
    duration_ns: int = 0
    pid: int = 0
