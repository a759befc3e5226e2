"""What a cost is worked out from: a Triton kernel's launch, or a PyTorch op's call."""

from dataclasses import dataclass
from typing import Any

from mage_tui.records import Dim3


@dataclass(frozen=True, slots=True)
class Operand:
    """An argument of a Triton kernel, as one parameter of its TTIR; a rank-r tensor descriptor is 1 + 2r of those."""

    name: str
    value: int | float | None = None
    """A scalar's. None for a pointer, and for a scalar that changes from launch to launch."""
    shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None
    """Both in elements, where a pointer or a descriptor came from a tensor."""
    is_descriptor: bool = False
    shares: tuple[str, int] | None = None
    """Where it points into the same storage as an earlier operand: that one's name, and how many bytes past it."""


@dataclass(frozen=True, slots=True)
class TritonLaunch:
    ttir: str
    grid: Dim3
    """In programs."""
    operands: tuple[Operand, ...]
    """In the order of the TTIR's parameters, so without constexprs and arguments that were specialised away."""


@dataclass(frozen=True, slots=True)
class OpCall:
    """A tensor among the values is {"dtype": "bf16", "shape": [...], "strides": [...], "device": "cuda"}."""

    name: str
    """With its overload, such as "aten.add.Tensor"."""
    arguments: dict[str, Any]
    """By their names in the op's schema."""
    results: tuple[Any, ...] = ()
    written: tuple[str, ...] = ()
    """The arguments that it writes to."""
    facts: dict[str, Any] | None = None
    """What else the agent knew of the op or of torch's settings."""
