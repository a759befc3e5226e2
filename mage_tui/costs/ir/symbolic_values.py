"""What each op without side effects gives. An integer is held as its signed value, but an i1 as 0 or 1.

Floats can end up in an address, as in resampling. Only single and double precision are followed.
"""

import math
import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mage_tui.costs.ir.algebra import INT64, apply, at_least, divide, either, every, negation, substitute, wrap
from mage_tui.costs.ir.expr import ZERO, Array, Expr, lanes
from mage_tui.costs.ir.parse import Op, Type

_SIGNED = {
    "arith.muli": "mul",
    "arith.divsi": "truncating_div",
    "arith.remsi": "truncating_mod",
    "arith.floordivsi": "div",
    "arith.minsi": "min",
    "arith.maxsi": "max",
    "arith.andi": "and",
    "arith.ori": "or",
    "arith.xori": "xor",
    "arith.shli": "shift_left",
    "arith.shrsi": "shift_right",
}
_UNSIGNED = {
    "arith.divui": ("truncating_div", "unsigned_div"),
    "arith.remui": ("truncating_mod", "unsigned_mod"),
    "arith.shrui": ("shift_right", "unsigned_shift_right"),
}
"""The second is for 64-bit values that may have their top bit set."""
_PRECISIONS: dict[str, Any] = {"f32": np.float32, "f64": np.float64}
_FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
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


def results_of(op: Op, args: list[Expr]) -> list[Expr] | None:
    """None where it is not followed."""
    if op.name == "tt.split":
        last = lanes(op.types[0].shape)[-1]
        return [substitute(args, {last: Expr(half)})[0] for half in (0, 1)]
    for attempt in (_constant, _rearranged, _converted, _arithmetic, _float_result):
        if (result := attempt(op, args)) is not None:
            return [result]
    return None


def narrowed(value: Expr, bits: int) -> Expr:
    return apply("mod", value, Expr(2)) if bits == 1 else wrap(value, bits)


def unsigned(value: Expr, bits: int) -> Expr:
    return value if bits == 64 or value.low >= 0 else apply("mod", value, Expr(1 << bits))


def _signed(value: Expr, bits: int) -> Expr:
    return value * -1 if bits == 1 else value


def _constant(op: Op, _args: list[Expr]) -> Expr | None:
    if op.name == "tt.make_range":
        return lanes(op.types[-1].shape)[0].expr + op.number("start")
    if op.name == "ub.poison":
        # Triton starts from it a variable that a loop or a branch sets before it is read.
        return ZERO
    found = (
        re.match(r" (?:\{[^}]*\} )?(?:dense<)?([\w.+-]+)>?(?: :|$)", op.text) if op.name == "arith.constant" else None
    )
    if not found:
        return None
    if found[1] in ("true", "false"):
        return Expr(int(found[1] == "true"))
    kind = op.types[-1]
    return _float_literal(found[1], kind.element) if kind.is_float else narrowed(Expr(int(found[1])), kind.bits)


def _at(value: Expr, kind: Type, indices: Sequence[Expr]) -> Expr:
    return substitute([value], dict(zip(lanes(kind.shape), indices, strict=True)))[0]


def _rearranged(op: Op, args: list[Expr]) -> Expr | None:
    if op.name in ("tt.splat", "tt.unsplat", "tt.broadcast"):
        return args[0]
    if op.name not in ("tt.expand_dims", "tt.trans", "tt.reshape", "tt.join", "tt.cat", "tt.gather"):
        return None
    source, target = op.types[0], op.types[-1]
    index = [lane.expr for lane in lanes(target.shape)]
    match op.name:
        case "tt.expand_dims":
            del index[op.number("axis")]
        case "tt.trans":
            order = [int(axis) for axis in (op.attribute("order") or "").split(",")]
            index = [index[order.index(axis)] for axis in range(len(order))]
        case "tt.reshape":
            flat = sum((lane * math.prod(target.shape[axis + 1 :]) for axis, lane in enumerate(index)), ZERO)
            index = [
                divide(divide(flat, math.prod(source.shape[axis + 1 :]))[0], side)[1]
                for axis, side in enumerate(source.shape)
            ]
        case "tt.gather":
            index[op.number("axis")] = args[1]
        case "tt.join":
            step = args[1] - args[0]
            return apply("select", index[-1], args[1], args[0]) if step.terms else args[0] + index[-1] * step.constant
        case "tt.cat":
            if len(index) != 1:
                return None
            second, inner = divide(index[0], source.shape[0])
            return apply("select", second, _at(args[1], source, [inner]), _at(args[0], source, [inner]))
    return _at(args[0], source, index)


def _converted(op: Op, args: list[Expr]) -> Expr | None:
    match op.name:
        case "tt.int_to_ptr" | "tt.ptr_to_int":
            return args[0]
        case "tt.bitcast" | "arith.bitcast":
            return None if op.types[0].is_float or op.types[-1].is_float else args[0]
        case "arith.extsi" | "arith.index_cast" | "arith.trunci":
            return narrowed(_signed(args[0], op.types[0].bits), op.types[-1].bits)
        case "arith.extui" | "arith.index_castui":
            return narrowed(unsigned(args[0], op.types[0].bits), op.types[-1].bits)
    return None


def _arithmetic(op: Op, args: list[Expr]) -> Expr | None:
    if op.name == "tt.addptr":
        return args[0] + _signed(args[1], op.types[-1].bits) * op.types[0].element_bytes
    if not op.types or not 1 <= len(args) <= 2 or op.types[0].is_float:
        return None
    bits = op.types[0].bits
    if op.name == "arith.cmpi":
        return _compared(op.keyword, args[0], args[1], bits)
    if bits == 1 and (truth := _logic(op.name, args[0], args[-1])) is not None:
        return truth
    result = _integer(op.name, _signed(args[0], bits), _signed(args[-1], bits), bits)
    return None if result is None else narrowed(result, bits)


def _logic(name: str, a: Expr, b: Expr) -> Expr | None:
    if name == "arith.xori":
        return apply("select", b, negation(a), a)
    return every([a, b]) if name == "arith.andi" else either([a, b]) if name == "arith.ori" else None


def _integer(name: str, a: Expr, b: Expr, bits: int) -> Expr | None:
    match name:
        case "arith.addi":
            return a + b
        case "arith.subi":
            return a - b
        case "math.absi":
            return apply("max", a, a * -1)
        case "arith.ceildivsi":
            return apply("div", a * -1, b) * -1
        case "arith.minui" | "arith.maxui":
            a_wins = _compared("ule" if name == "arith.minui" else "uge", unsigned(a, bits), unsigned(b, bits), 64)
            return apply("select", a_wins, a, b)
        case "tt.mulhiui":
            shift = Expr(64 - bits)
            return apply("high_product", apply("shift_left", a, shift) if bits < 64 else a, unsigned(b, bits))
    if name in _UNSIGNED:
        a, b = unsigned(a, bits), unsigned(b, bits)
        return _binary(_UNSIGNED[name][a.low < 0 or b.low < 0], a, b)
    return _binary(_SIGNED[name], a, b) if name in _SIGNED else None


def _binary(name: str, a: Expr, b: Expr) -> Expr:
    """Bit tricks with constants become arithmetic, which can be reasoned about."""
    number = b.constant
    if not b.terms and name in ("shift_left", "shift_right") and 0 <= number < 63:
        return a * (1 << number) if name == "shift_left" else apply("div", a, Expr(1 << number))
    if not b.terms and name == "and":
        if 0 <= number < 1 << 62 and number & (number + 1) == 0:
            return apply("mod", a, b + 1)
        if -(1 << 62) < number < 0 and -number & ~number == 0:
            return apply("div", a, b * -1) * -number
    return apply(name, a, b)


def _compared(predicate: str, a: Expr, b: Expr, bits: int) -> Expr:
    if predicate in ("eq", "ne"):
        equal = every([at_least(a, b), at_least(b, a)])
        return equal if predicate == "eq" else negation(equal)
    sign, relation = predicate[0], predicate[1:]
    a, b = ({"u": unsigned, "s": _signed}[sign](side, bits) for side in (a, b))
    a, b = {"ge": (a, b), "lt": (a, b), "le": (b, a), "gt": (b, a)}[relation]
    truth = at_least(a, b)
    if sign == "u" and bits == 64:
        # Where the top bits differ, the order is the opposite of the signed one.
        alike = apply("select", at_least(a, ZERO), at_least(b, ZERO), negation(at_least(b, ZERO)))
        truth = apply("select", alike, truth, negation(truth))
    return truth if relation in ("ge", "le") else negation(truth)


@dataclass(frozen=True, slots=True)
class _FloatFunction:
    name: str
    takes: str
    gives: str
    low: int
    high: int

    def __call__(self, *args: Array) -> Any:
        values: Any = args
        if self.takes in _PRECISIONS:
            values = [arg.view(np.float64).astype(_PRECISIONS[self.takes]) for arg in args]
        result = np.asarray(_FLOAT_FUNCTIONS[self.name](*values))
        if self.gives in _PRECISIONS:
            return result.astype(_PRECISIONS[self.gives]).astype(np.float64).view(np.int64)
        return np.clip(result.astype(np.int64), self.low, self.high)


def float_constant(value: float, element: str) -> Expr | None:
    if element not in _PRECISIONS:
        return None
    return Expr(struct.unpack("q", struct.pack("d", float(_PRECISIONS[element](value))))[0])


def _float_literal(text: str, element: str) -> Expr | None:
    if text.startswith("0x") and element in _PRECISIONS:
        return float_constant(struct.unpack(">f" if element == "f32" else ">d", bytes.fromhex(text[2:]))[0], element)
    return float_constant(float(text), element) if element in _PRECISIONS else None


def _float_result(op: Op, args: list[Expr]) -> Expr | None:
    name = op.keyword if op.name == "arith.cmpf" else op.attribute("symbol") or op.name
    if name not in _FLOAT_FUNCTIONS or any(item.is_float and item.element not in _PRECISIONS for item in op.types):
        return None
    takes, gives = op.types[0], op.types[-1]
    if op.name == "arith.cmpf":
        return apply("float", *args, detail=_FloatFunction(name, takes.element, "i1", 0, 1))
    if takes.element == "i1" or gives.element == "i1":
        return None
    half = 1 << (gives.bits - 1)
    low, high = INT64 if gives.is_float else (-half, half - 1)
    return apply("float", *args, detail=_FloatFunction(name, takes.element, gives.element, low, high))
