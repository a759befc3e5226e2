"""An op's call as the formulas see it, and the bytes of its tensors."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mage_tui.costs.call_records import OpCall
from mage_tui.records import Cost, Strided

SECTOR_BYTES = 32


class NoFormula(Exception):
    """Its text is the reason, for the user."""


@dataclass(frozen=True, slots=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    on_gpu: bool
    memory: tuple[int, ...] | None
    """Equal for arguments that start at one address."""

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def item_bytes(self) -> int:
        bits = re.search(r"\d+", self.dtype)
        if bits is None:
            raise NoFormula(f"the size of a {self.dtype} is not known")
        # Booleans take a byte, and narrower types come packed into one.
        return max(1, int(bits[0]) // 8)

    @property
    def steps(self) -> tuple[tuple[int, int], ...]:
        """The stride and size of each dimension that moves through memory, innermost first."""
        return tuple(
            sorted((stride, size) for size, stride in zip(self.shape, self.strides, strict=True) if size > 1 and stride)
        )

    @property
    def bytes(self) -> int:
        """An expanded dimension, or the overlap of windows, counts once."""
        if not self.on_gpu or not self.count:
            return 0
        distinct = span = 1
        for stride, size in self.steps:
            span += stride * (size - 1)
            distinct = min(distinct * size, span)
        return distinct * self.item_bytes

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith(("fp", "bf", "complex"))

    @property
    def unit(self) -> str:
        """ATen does the arithmetic of narrower types in fp32."""
        return "fp64" if self.dtype in ("fp64", "complex128") else "fp32"


def tensors_in(name: str, value: Any) -> Iterator[Tensor]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(name, item)
    elif isinstance(value, dict):
        if "shape" not in value:
            raise NoFormula(f"{name} is {value.get('layout', 'not dense')}")
        memory = tuple(value["memory"]) if "memory" in value else None
        on_gpu = value.get("device", "cuda") == "cuda"
        yield Tensor(name, value["dtype"], tuple(value["shape"]), tuple(value["strides"]), on_gpu, memory)


def distinct_bytes(tensors: Iterable[Tensor]) -> int:
    return sum({(each.memory or index, each.steps): each.bytes for index, each in enumerate(tensors)}.values())


class Call:
    def __init__(self, call: OpCall) -> None:
        self.namespace, full_name, self.overload = (*call.name.split(".", 2), "", "")[:3]
        self.is_in_place = full_name.endswith("_") and not full_name.endswith("__")
        self.name = full_name.removesuffix("_") if self.is_in_place else full_name
        self.arguments = call.arguments
        self.facts = call.facts or {}
        self.results = list(tensors_in("result", call.results))
        outs = self.facts.get("outs", ())
        self.inputs = self.tensors(*(name for name in call.arguments if name not in outs))
        changed = self.tensors(*(name for name in call.written if name not in outs))
        # An op in place returns its argument, and one with out= may have resized that.
        self.outputs = changed if self.is_in_place and changed else changed + (self.results or self.tensors(*outs))

    def tensors(self, *names: str) -> list[Tensor]:
        return [tensor for name in names for tensor in tensors_in(name, self.arguments.get(name))]

    def tensor(self, *names: str) -> Tensor:
        """The first that is there, since overloads name their arguments differently."""
        return self.tensors(*names)[0]

    def read_bytes(self, *but: str) -> int:
        return distinct_bytes(each for each in self.inputs if each.name not in but)

    @property
    def written_bytes(self) -> int:
        return sum(each.bytes for each in self.outputs)

    def moved_bytes(self, *unread: str) -> int:
        return self.read_bytes(*unread) + self.written_bytes

    def strided(self, *but: str) -> Strided | None:
        """The largest tensor with gaps between all its elements."""
        tensors = [each for each in self.inputs if each.name not in but] + self.outputs
        gapped = [each for each in tensors if each.bytes and each.steps and each.steps[0][0] > 1]
        if not gapped:
            return None
        worst = max(gapped, key=lambda each: each.bytes)
        stride_bytes = worst.steps[0][0] * worst.item_bytes
        return Strided(worst.name, stride_bytes, worst.item_bytes / min(stride_bytes, SECTOR_BYTES), worst.bytes)


Formula = Callable[[Call], Cost]


def cost(
    note: str,
    moved_bytes: float,
    flops: float = 0,
    unit: str = "fp32",
    *,
    is_matmul: bool = False,
    is_bound: bool = False,
    strided: Strided | None = None,
) -> Cost:
    return Cost(
        flops=float(flops),
        bytes=float(moved_bytes),
        source="upper_bound" if is_bound else "formula",
        note=note,
        flops_by_type=((unit, float(flops)),) if flops else (),
        matmul_flops=float(flops) if is_matmul else 0.0,
        strided=strided,
    )


def per_element(call: Call, each: float, over: Tensor, *unread: str, is_bound: bool = False) -> Cost:
    """An op that does about `each` FLOPs for each element of `over`, and touches all of its tensors."""
    floats = [tensor for tensor in (over, *call.inputs, *call.outputs) if tensor.is_float and tensor.on_gpu]
    flops = each * over.count if floats else 0
    work = f"{each:g} FLOP{'' if each == 1 else 's'} per element" if flops else "no floating-point arithmetic"
    unit = floats[0].unit if floats else "fp32"
    note = f"{work}; each tensor moves {'at most ' if is_bound else ''}once"
    return cost(note, call.moved_bytes(*unread), flops, unit, is_bound=is_bound, strided=call.strided(*unread))
