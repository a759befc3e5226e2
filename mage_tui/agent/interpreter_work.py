"""Counts the work of an interpreted launch as it runs, by the conventions of costs/ir, since it has no TTIR."""

from __future__ import annotations

import functools
import threading
from collections import Counter, deque
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .signals import pass_on

MOST_WAITING_ADDRESSES = 1 << 18
MOST_RUNS = 1 << 20

_ORDINARY = {"fp64": "fp64", "fp32": "fp32", "bf16": "bf16"}
_TENSOR = {"fp16": "fp16", "bf16": "bf16", "fp64": "fp64", "int8": "int8", "uint8": "int8"}
_F32_PRODUCTS = {
    "IEEE": ("fp32", 1),
    "TF32": ("tf32 tensor", 1),
    "TF32X3": ("tf32 tensor", 3),
    "BF16X3": ("bf16 tensor", 3),
    "BF16X6": ("bf16 tensor", 6),
}
_SCALED = {"BF16": "bf16", "FP16": "fp16", "E4M3": "fp8", "E5M2": "fp8", "E3M2": "fp8", "E2M3": "fp8", "E2M1": "fp4"}
_ARITHMETIC = ("fsub", "fmul", "fdiv", "frem", "fneg", "precise_divf", "approx_divf", "floor", "ceil")
_EXTREMES = ("minimumf", "minnumf", "maximumf", "maxnumf")
_FUNCTIONS = ("cos", "sin", "exp", "exp2", "log", "log2", "sqrt", "precise_sqrt", "rsqrt", "erf")
_FLOPS = {**dict.fromkeys(_ARITHMETIC + _EXTREMES + _FUNCTIONS, 1), "fma": 2, "clampf": 2}


class Footprint:
    """The distinct bytes at a stream of addresses, kept as runs."""

    def __init__(self, numpy: Any) -> None:
        self._numpy = numpy
        self._starts = self._ends = numpy.zeros(0, numpy.int64)
        self._waiting: list[tuple[Any, int]] = []
        self._waiting_count = 0
        self.forgotten_bytes = 0
        """In runs that were dropped to save memory. They count again if they are touched again."""

    def add(self, addresses: Any, element_bytes: int) -> None:
        self._waiting.append((addresses, element_bytes))
        # Even an array of one address takes the memory of many.
        self._waiting_count += addresses.size + 32
        if self._waiting_count > MOST_WAITING_ADDRESSES and self.size() and len(self._starts) > MOST_RUNS:
            self.forgotten_bytes = self.size()
            self._starts = self._ends = self._numpy.zeros(0, self._numpy.int64)

    def size(self) -> int:
        numpy, waiting = self._numpy, self._waiting
        if waiting:
            starts = numpy.concatenate([self._starts, *(addresses for addresses, _ in waiting)])
            ends = numpy.concatenate([self._ends, *(addresses + width for addresses, width in waiting)])
            starts.sort(kind="stable")
            ends.sort(kind="stable")
            gaps = starts[1:] > ends[:-1]
            self._starts = numpy.concatenate([starts[:1], starts[1:][gaps]])
            self._ends = numpy.concatenate([ends[:-1][gaps], ends[-1:]])
            self._waiting, self._waiting_count = [], 0
        return self.forgotten_bytes + int((self._ends - self._starts).sum())


class Work:
    """Each `on_` method is given what a method of the interpreter returned, and then its arguments."""

    def __init__(self, numpy: Any) -> None:
        self._numpy = numpy
        self._flops: Counter[str] = Counter()
        self._matmul_flops = self._requested_bytes = 0
        self._read, self._written = Footprint(numpy), Footprint(numpy)
        self._bare_products: deque[Any] = deque(maxlen=4)
        self.failure: str | None = None

    def cost(self) -> dict[str, Any]:
        """The fields of a records.Cost. Raises nothing of its own."""
        try:
            distinct = self._read.size() + self._written.size()
        except Exception as error:
            pass_on()
            distinct, self.failure = 0, type(error).__name__
        if self.failure:
            return {"note": f"Its work under the interpreter could not be counted ({self.failure})."}
        scattered = self._read.forgotten_bytes or self._written.forgotten_bytes
        caveat = " The bytes are an upper bound, as its addresses were too scattered to track." if scattered else ""
        return {
            "flops": float(sum(self._flops.values())),
            "bytes": float(distinct),
            "source": "upper_bound" if scattered else "exact",
            "note": f"Counted while the interpreter ran it.{caveat}",
            "flops_by_type": [(label, float(count)) for label, count in self._flops.most_common() if count],
            "matmul_flops": float(self._matmul_flops),
            "requested_bytes": float(self._requested_bytes),
        }

    def on_elementwise(self, result: Any, *_args: Any, flops: int) -> None:
        self._add(result.dtype, result.data.size * flops)

    def on_addition(self, result: Any, left: Any, right: Any) -> None:
        """The compiler makes `total + tl.dot(a, b)` one op."""
        for index, product in enumerate(self._bare_products):
            if product is left or product is right:
                del self._bare_products[index]
                return
        self._add(result.dtype, result.data.size)

    def on_dot(self, result: Any, left: Any, _right: Any, total: Any, precision: Any, *_args: Any) -> None:
        name = left.dtype.scalar.name
        if name == "fp32":
            label, passes = _F32_PRODUCTS[precision.name.upper()]
        else:
            label, passes = f"{'fp8' if name.startswith('fp8') else _TENSOR[name]} tensor", 1
        self._add_product(label, 2 * result.data.size * left.data.shape[-1] * passes)
        if not total.data.any():
            self._bare_products.append(result)

    def on_scaled_dot(self, result: Any, *args: Any) -> None:
        left, _, left_format, _, _, right_format, _, left_is_packed = args[:8]
        label = next(label for name, label in _SCALED.items() if name in (left_format.name, right_format.name))
        depth = left.data.shape[-1] * (2 if left_format.name == "E2M1" and left_is_packed else 1)
        self._add_product(f"{label} tensor", 2 * result.data.size * depth)

    def on_reduction(self, result: Any, source: Any, **_options: Any) -> None:
        """Other reductions and scans call their function element by element, and are counted by that."""
        # With an index, the compiled reduction only compares and selects.
        if not isinstance(result, tuple):
            self._add(source.dtype, source.handle.data.size - result.handle.data.size)

    def on_scan(self, _result: Any, source: Any, *, axis: int) -> None:
        data = source.handle.data
        self._add(source.dtype, data.size - data.size // data.shape[axis])

    def on_load(self, _result: Any, pointers: Any, mask: Any, *_args: Any, **_options: Any) -> None:
        self._touch(pointers, mask.data, self._read)

    def on_store(self, _result: Any, pointers: Any, _value: Any, mask: Any, *_args: Any, **_options: Any) -> None:
        self._touch(pointers, mask.data, self._written)

    def on_atomic(self, _result: Any, operation: Any, pointers: Any, value: Any, mask: Any, *_args: Any) -> None:
        self._touch(pointers, mask.data, self._read, self._written)
        if operation.name == "FADD":
            self._add(value.dtype, value.data.size)

    def on_swap(self, _result: Any, pointers: Any, *_args: Any) -> None:
        self._touch(pointers, True, self._read, self._written)

    def _add(self, dtype: Any, flops: int) -> None:
        if dtype.scalar.is_floating():
            self._flops[_ORDINARY.get(dtype.scalar.name, "fp16")] += flops

    def _add_product(self, label: str, flops: int) -> None:
        self._flops[label] += flops
        self._matmul_flops += flops

    def _touch(self, pointers: Any, mask: Any, *footprints: Footprint) -> None:
        numpy = self._numpy
        addresses, active = numpy.broadcast_arrays(pointers.data, numpy.asarray(mask, bool))
        addresses = addresses[active].astype(numpy.int64)
        element_bytes = max(1, pointers.get_element_ty().primitive_bitwidth // 8)
        for footprint in footprints:
            footprint.add(addresses, element_bytes)
            self._requested_bytes += addresses.size * element_bytes


class Counting(threading.local):
    work: Work | None = None
    """Of the launch that this thread is in."""


def watch_work(interpreter: ModuleType, counting: Counting) -> None:
    """Raises, before it patches anything, if a method without which the counts would be wrong is missing."""
    builder, reductions, scans = interpreter.InterpreterBuilder, interpreter.ReduceOps, interpreter.ScanOps
    watched: list[tuple[type, str, Callable[..., None]]] = [
        (builder, "create_fadd", Work.on_addition),
        (builder, "create_dot", Work.on_dot),
        (builder, "create_masked_load", Work.on_load),
        (builder, "create_masked_store", Work.on_store),
        (builder, "create_atomic_rmw", Work.on_atomic),
        (builder, "create_atomic_cas", Work.on_swap),
        (reductions, "sum", Work.on_reduction),
        (reductions, "min_max", Work.on_reduction),
        (scans, "cumsum", Work.on_scan),
        (scans, "cumprod", Work.on_scan),
    ]
    optional: dict[str, Callable[..., None]] = {
        **{f"create_{name}": functools.partial(Work.on_elementwise, flops=flops) for name, flops in _FLOPS.items()},
        "create_dot_scaled": Work.on_scaled_dot,
    }
    watched += [(builder, name, note) for name, note in optional.items() if hasattr(builder, name)]
    patches = [(owner, name, _noted(getattr(owner, name), note, counting)) for owner, name, note in watched]
    for patch in patches:
        setattr(*patch)


def _noted(method: Callable[..., Any], note: Callable[..., None], counting: Counting) -> Callable[..., Any]:
    @functools.wraps(method)
    def noted(owner: Any, *args: Any, **kwargs: Any) -> Any:
        result = method(owner, *args, **kwargs)
        work = counting.work
        if work is not None and not work.failure:
            try:
                note(work, result, *args, **({"axis": owner.axis} if note is Work.on_scan else kwargs))
            except Exception as error:
                pass_on()
                work.failure = type(error).__name__
        return result

    return noted
