"""Where a step's time goes: its phases, its layers, and why the GPU waits."""

from dataclasses import dataclass
from typing import Literal

from mage_tui.records import Cost
from mage_tui.records.host import Phase

IdleCause = Literal["data", "sync", "launch", "slow op", "compile", "gc", "save", "python", "profiler", "unknown"]
IDLE_CAUSES: dict[IdleCause, str] = {
    "data": "waiting for data",
    "sync": "synchronisation",
    "launch": "launch-bound",
    "slow op": "slow op on the host",
    "compile": "compiling",
    "gc": "garbage collection",
    "save": "saving",
    "python": "other Python",
    "profiler": "profiling overhead",
    "unknown": "unknown",
}


@dataclass(frozen=True, slots=True)
class IdleTime:
    """The idle time of one cause at one line."""

    cause: IdleCause
    total_ns: int
    line: str | None = None
    """The user's, such as "train.py:41"."""
    op: str | None = None
    count: int | None = None
    """Of synchronisations, or of long gaps."""
    stack: tuple[str, ...] = ()
    """The commonest, as a HostPlace has it."""
    window_ns: tuple[int, int] | None = None
    """Where the timeline shows it best."""
    is_queued: bool = False
    """Most of it lies between kernels that were queued in time, so it is not the host's doing."""


@dataclass(frozen=True, slots=True)
class PhaseTime:
    """Means per step."""

    name: Phase
    gpu_ns: float
    """Without communication."""
    idle_ns: float | None
    """While the host was in this phase."""


@dataclass(frozen=True, slots=True)
class StepSummary:
    """The phases' GPU time, `communication_ns` and `Steps.idle_ns` add up to the mean step."""

    phases: tuple[PhaseTime, ...] = ()
    """In the order of a step. Time of no known phase is "other"."""
    communication_ns: float = 0.0
    """Per step, where no compute overlaps it."""
    matmul_flops: float | None = None
    """Per step, without recomputation."""
    flops_per_s: float | None = None
    """Those over the mean step."""
    mfu: float | None = None
    """That over the GPU's dense peak for their types."""
    items_per_s: float | None = None
    item: Literal["items", "tokens", "samples"] = "items"
    is_estimate: bool = False
    """Its phases and FLOPs are extended from surveyed steps."""


@dataclass(frozen=True, slots=True)
class TreeNode:
    """A phase, a layer, an op, a line or a kernel, with the GPU time of all that is below it."""

    key: str
    """Stays the same from one tree to the next."""
    name: str
    """Its own part of the path, such as "up_proj" or "layers.*"."""
    what: Literal["root", "phase", "layer", "op", "line", "kernel"]
    total_ns: int
    calls: int
    """Of kernels."""
    cost: Cost = Cost()
    """Of all its calls together."""
    repeats: int = 1
    """How many layers are folded into it."""
    is_extended: bool = False
    """As a Row's."""
    row_key: str | None = None
    """A kernel's row, when rows are grouped by name."""
    children: "tuple[TreeNode, ...]" = ()
    """Most GPU time first."""
    is_sampled: bool = False
    """As a Row's."""
