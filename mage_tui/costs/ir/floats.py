"""Floats that end up in an address, as in resampling. Only single and double precision are followed."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mage_tui.costs.ir.algebra import INT64, apply
from mage_tui.costs.ir.evaluate import Array
from mage_tui.costs.ir.expr import Expr
from mage_tui.costs.ir.parse import Op

_PRECISIONS: dict[str, Any] = {"f32": np.float32, "f64": np.float64}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "tt.precise_divf": np.divide,
    "arith.negf": np.negative,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.extf": np.positive,
    "arith.truncf": np.positive,
    "arith.sitofp": np.positive,
    "arith.fptosi": np.trunc,
    "math.absf": np.abs,
    "math.sqrt": np.sqrt,
    "tt.precise_sqrt": np.sqrt,
    **dict.fromkeys(("math.floor", "__nv_floorf", "__nv_floor"), np.floor),
    **dict.fromkeys(("math.ceil", "__nv_ceilf", "__nv_ceil"), np.ceil),
    **dict.fromkeys(("__nv_truncf", "__nv_trunc"), np.trunc),
    **dict.fromkeys(("__nv_nearbyintf", "__nv_nearbyint"), np.rint),
    "oeq": np.equal,
    "une": np.not_equal,
    "olt": np.less,
    "ole": np.less_equal,
    "ogt": np.greater,
    "oge": np.greater_equal,
}


@dataclass(frozen=True, slots=True)
class _Function:
    name: str
    takes: str
    gives: str
    low: int
    high: int

    def __call__(self, *args: Array) -> Any:
        values: Any = args
        if self.takes in _PRECISIONS:
            values = [arg.view(np.float64).astype(_PRECISIONS[self.takes]) for arg in args]
        result = np.asarray(_FUNCTIONS[self.name](*values))
        if self.gives in _PRECISIONS:
            return result.astype(_PRECISIONS[self.gives]).astype(np.float64).view(np.int64)
        return np.clip(result.astype(np.int64), self.low, self.high)


def constant(value: float, element: str) -> Expr | None:
    if element not in _PRECISIONS:
        return None
    return Expr(struct.unpack("q", struct.pack("d", float(_PRECISIONS[element](value))))[0])


def literal(text: str, element: str) -> Expr | None:
    if text.startswith("0x") and element in _PRECISIONS:
        return constant(struct.unpack(">f" if element == "f32" else ">d", bytes.fromhex(text[2:]))[0], element)
    return constant(float(text), element) if element in _PRECISIONS else None


def result_of(op: Op, args: list[Expr]) -> Expr | None:
    name = op.keyword if op.name == "arith.cmpf" else op.attribute("symbol") or op.name
    if name not in _FUNCTIONS or any(item.is_float and item.element not in _PRECISIONS for item in op.types):
        return None
    takes, gives = op.types[0], op.types[-1]
    if op.name == "arith.cmpf":
        return apply("float", *args, detail=_Function(name, takes.element, "i1", 0, 1))
    if takes.element == "i1" or gives.element == "i1":
        return None
    half = 1 << (gives.bits - 1)
    low, high = INT64 if gives.is_float else (-half, half - 1)
    return apply("float", *args, detail=_Function(name, takes.element, gives.element, low, high))
