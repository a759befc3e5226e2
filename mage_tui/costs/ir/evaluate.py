"""Gives formulas their values, with NumPy. Every array is of int64; a float is the bit pattern of its double."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mage_tui.costs.ir.expr import Atom, Expr, in_order, operations_in

MOST_VALUES_TO_TRY = 1 << 17

Array = NDArray[np.int64]


class Table:
    """Values that no formula gives, looked up by the atom's arguments."""

    def __init__(self, values: Array) -> None:
        self.values = values
        self.low, self.high = int(values.min()), int(values.max())


def signed(value: int, bits: int) -> int:
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


def _nonzero(divisor: Array) -> Array:
    """Only lanes that are masked off divide by zero."""
    return np.where(divisor == 0, 1, divisor)


def _unsigned(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: function(a.astype(np.uint64), b.astype(np.uint64))


def _high_product(a: Any, b: Any) -> Any:
    half, mask = np.uint64(32), np.uint64(0xFFFFFFFF)
    middle = (a >> half) * (b & mask) + ((a & mask) * (b & mask) >> half)
    return (a >> half) * (b >> half) + (middle >> half) + ((a & mask) * (b >> half) + (middle & mask) >> half)


INTEGER_OPS: dict[str, Callable[..., Any]] = {
    "mul": np.multiply,
    "div": lambda a, b: a // _nonzero(b),
    "mod": lambda a, b: a % _nonzero(b),
    "truncating_div": lambda a, b: (a - np.fmod(a, _nonzero(b))) // _nonzero(b),
    "truncating_mod": lambda a, b: np.fmod(a, _nonzero(b)),
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "unsigned_div": _unsigned(lambda a, b: a // np.maximum(b, np.uint64(1))),
    "unsigned_mod": _unsigned(lambda a, b: a % np.maximum(b, np.uint64(1))),
    "unsigned_shift_right": _unsigned(np.right_shift),
    "high_product": _unsigned(_high_product),
    "not_negative": lambda a: a >= 0,
    "at_least": np.greater_equal,
    "all": lambda *parts: functools.reduce(np.bitwise_and, parts),
    "select": np.where,
}


def compute(op: str, detail: Any, args: Sequence[Array]) -> Array:
    if op == "wrap":
        result = (args[0] << (64 - detail)) >> (64 - detail)
    elif op == "table":
        sides = detail.values.shape
        result = detail.values[tuple(np.clip(index, 0, side - 1) for index, side in zip(args, sides, strict=True))]
    elif op == "float":
        result = detail(*args)
    else:
        result = INTEGER_OPS[op](*args)
    return np.asarray(result).astype(np.int64, copy=False)


def evaluate(expr: Expr, known: dict[Atom, Array]) -> Array:
    """`known` has the variables, in shapes that broadcast, and gains each atom that is worked out."""
    parts = []
    for atom, factor in expr.terms:
        value = known.get(atom)
        if value is None:
            value = known[atom] = compute(atom.op, atom.detail, [evaluate(arg, known) for arg in atom.args])
        parts.append(value if factor == 1 else value * signed(factor, 64))
    if expr.constant or not parts:
        parts.append(np.asarray(signed(expr.constant, 64), np.int64))
    if len(parts) > 2:
        parts.sort(key=lambda part: part.size)
    return np.asarray(functools.reduce(np.add, parts))


def axes(variables: Sequence[Atom]) -> dict[Atom, Array]:
    """Every value of each variable, along an axis of its own."""
    return dict(zip(variables, np.ix_(*(np.arange(item.size, dtype=np.int64) for item in variables)), strict=True))


def tried_bounds(value: Expr) -> tuple[int, int]:
    """Bounds are loose for an index that went through floats or bit tricks, and trying every value is often cheap."""
    low = high = value.constant
    for atom, factor in value.terms:
        ends = [atom.low, atom.high]
        if atom.args and not atom.unknowns and _is_cheap(atom):
            values = evaluate(atom.expr, axes(in_order(atom.variables)))
            ends = [int(values.min()), int(values.max())]
        low, high = low + min(end * factor for end in ends), high + max(end * factor for end in ends)
    return low, high


def _is_cheap(atom: Atom) -> bool:
    # A call to NumPy takes as long as some thousand values do.
    most_operations = MOST_VALUES_TO_TRY // (math.prod(item.size for item in atom.variables) + 2000)
    return next(itertools.islice(operations_in([atom.expr]), most_operations, None), None) is None
