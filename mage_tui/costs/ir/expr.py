"""Integer formulas: a constant plus multiples of atoms, each with bounds. They never wrap around unless told to."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

_serials = itertools.count()
_atoms: weakref.WeakValueDictionary[Hashable, Atom] = weakref.WeakValueDictionary()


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
