"""Integer formulas, and their values. A formula is a constant plus multiples of atoms, each with bounds.

It never wraps around unless told to. Every array of values is of int64; a float is the bit pattern of its double.
"""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_serials = itertools.count()
_atoms: weakref.WeakValueDictionary[Hashable, Atom] = weakref.WeakValueDictionary()
MOST_VALUES_TO_TRY = 1 << 17

Array = NDArray[np.int64]


class Atom:
    """A variable, an unknown, or an operation that is not linear. Equal atoms are one object."""

    __slots__ = ("__weakref__", "args", "detail", "high", "low", "op", "serial", "unknowns", "variables")

    def __init__(self, op: str, args: tuple[Expr, ...], detail: Any, low: int, high: int) -> None:
        self.op, self.args, self.detail, self.low, self.high = op, args, detail, low, high
        self.serial = next(_serials)
        self.variables: frozenset[Atom] = frozenset([self]) if op == "variable" else variables_of(args)
        self.unknowns: frozenset[Atom] = frozenset([self] if op == "unknown" else []).union(
            *(arg.unknowns for arg in args)
        )

    @property
    def size(self) -> int:
        return self.high - self.low + 1

    @property
    def expr(self) -> Expr:
        return Expr(self.low) if self.low == self.high else Expr(0, ((self, 1),))


class Unknown:
    """What an unknown atom stands for. `cause` completes "depends on …"."""

    def __init__(self, cause: str) -> None:
        self.cause = cause


class Expr:
    __slots__ = ("_hash", "constant", "high", "low", "terms")

    def __init__(self, constant: int, terms: tuple[tuple[Atom, int], ...] = ()) -> None:
        self.constant, self.terms = constant, terms
        low = high = constant
        for atom, factor in terms:
            low += factor * (atom.low if factor > 0 else atom.high)
            high += factor * (atom.high if factor > 0 else atom.low)
        self.low, self.high = low, high
        self._hash = hash((constant, terms))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.constant == other.constant and self.terms == other.terms

    def __add__(self, other: Expr | int) -> Expr:
        if isinstance(other, int):
            return Expr(self.constant + other, self.terms)
        return linear(self.constant + other.constant, self.terms + other.terms)

    def __sub__(self, other: Expr | int) -> Expr:
        return self + other * -1

    def __mul__(self, factor: int) -> Expr:
        terms = tuple((atom, own * factor) for atom, own in self.terms) if factor else ()
        return Expr(self.constant * factor, terms)

    @property
    def variables(self) -> frozenset[Atom]:
        return frozenset().union(*(atom.variables for atom, _ in self.terms))

    @property
    def unknowns(self) -> frozenset[Atom]:
        return frozenset().union(*(atom.unknowns for atom, _ in self.terms))

    @property
    def causes(self) -> frozenset[str]:
        return frozenset(atom.detail.cause for atom in self.unknowns)

    @property
    def atom(self) -> Atom | None:
        """If it is one atom and nothing more."""
        return self.terms[0][0] if not self.constant and len(self.terms) == 1 and self.terms[0][1] == 1 else None

    def factor_of(self, wanted: Atom) -> int:
        return next((factor for atom, factor in self.terms if atom is wanted), 0)


FALSE = ZERO = Expr(0)
TRUE = Expr(1)


def linear(constant: int, terms: Iterable[tuple[Atom, int]]) -> Expr:
    factors: dict[Atom, int] = {}
    for atom, factor in terms:
        factors[atom] = factors.get(atom, 0) + factor
    return Expr(constant, tuple(sorted((term for term in factors.items() if term[1]), key=lambda term: term[0].serial)))


def atom_of(op: str, args: tuple[Expr, ...], detail: Any, low: int, high: int) -> Atom:
    key = (op, args, detail, low, high)
    atom = _atoms.get(key)
    if atom is None:
        atom = _atoms[key] = Atom(*key)
    return atom


def variable(size: int) -> Atom:
    """A new one, which runs from 0 to size - 1."""
    return Atom("variable", (), None, 0, size - 1)


def lanes(shape: tuple[int, ...]) -> tuple[Atom, ...]:
    """A tensor is a formula for its element at these indices."""
    return tuple(atom_of("variable", (), axis, 0, side - 1) for axis, side in enumerate(shape))


def variables_of(exprs: Iterable[Expr]) -> frozenset[Atom]:
    return frozenset().union(*(atom.variables for expr in exprs for atom, _ in expr.terms))


def in_order(atoms: Iterable[Atom]) -> list[Atom]:
    return sorted(atoms, key=lambda atom: atom.serial)


def operations_in(exprs: Iterable[Expr]) -> Iterator[Atom]:
    """Each atom that is not a variable, once."""
    seen = set()
    waiting = list(exprs)
    while waiting:
        for atom, _ in waiting.pop().terms:
            if atom.op != "variable" and atom not in seen:
                seen.add(atom)
                waiting += atom.args
                yield atom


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
