"""Where a session's GPUs were idle."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class IdleGap:
    """One gap, or all of those that a GPU has between the same two kernels."""

    gpu: int | None
    """nvidia-smi's index, or else the session's own number for the GPU."""
    before: str
    after: str
    count: int
    total_ns: int
    preparing_ns: int
    """The part in which the host was compiling or tuning."""
    longest_ns: int
    longest_start_ns: int
    ranges: tuple[str, ...]
    """Those that cover most of the longest, innermost first."""


@dataclass(frozen=True, slots=True)
class Idleness:
    """Idle time, summed over the GPUs. Each GPU counts from its first launch to its last."""

    cards: int
    span_ns: int
    idle_ns: int
    gaps: tuple[IdleGap, ...]
    """Most time first."""
    notes: tuple[str, ...]
