"""Changes variables until a set of points is, as far as possible, a few boxes on which the address is linear.

`pid * BLOCK + lane` becomes one variable, a mask on it becomes its range, and `x // n` and `x % n` become two digits.
Every change is one to one, so that counts and addresses stay exact.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mage_tui.costs.ir.algebra import Build, apply, divide, fits, inequalities, substitute
from mage_tui.costs.ir.expr import ZERO, Atom, Expr, in_order, operations_in, tried_bounds, variable
from mage_tui.costs.ir.limits import Budget

FEW_POINTS = 4096
"""Quicker to try one by one than to reason about."""
MOST_CHANGES = 200
MOST_PIECES = 24


@dataclass(frozen=True, slots=True)
class Space:
    """The values of `variables` at which no constraint is negative."""

    variables: frozenset[Atom]
    constraints: tuple[Expr, ...]
    address: Expr = ZERO

    @property
    def box_size(self) -> int:
        return math.prod(item.size for item in self.variables)

    def parts(self) -> list["Space"]:
        """Independent of each other: this space is their product, and its address their sum plus its own constant."""
        group = {item: frozenset([item]) for item in self.variables}
        for linked in (*(atom.variables for atom, _ in self.address.terms), *(c.variables for c in self.constraints)):
            merged = frozenset().union(*(group[item] for item in linked))
            group.update(dict.fromkeys(merged, merged))
        return [
            Space(
                variables,
                tuple(constraint for constraint in self.constraints if constraint.variables <= variables),
                Expr(0, tuple(term for term in self.address.terms if term[0].variables <= variables)),
            )
            for variables in dict.fromkeys(group[item] for item in in_order(group))
        ]


def simplified(space: Space, budget: Budget) -> list[Space]:
    """Disjoint spaces that together are this one. None of them has a constraint that its bounds decide."""
    budget.afford()
    current = _changed(space, {}, apply)
    # Reducing divisions first would take apart the sums that show which variables belong together.
    for _ in range(MOST_CHANGES):
        if current is None or not (change := _fusion(current) or _narrowing(current)):
            break
        current = _changed(current, change, apply)
    waiting, changes = [current and _changed(current, {}, _reduced)], 0
    done: list[Space] = []
    while waiting:
        if (current := waiting.pop()) is None:
            continue
        budget.afford()
        changes += 1
        cases = []
        if changes < MOST_CHANGES:
            change = _fusion(current) or _narrowing(current)
            cases = [change] if change else _digits(current, may_split=len(waiting) + len(done) < MOST_PIECES)
        waiting += [_changed(current, case, _reduced) for case in cases]
        done += [] if cases else [current]
    return done


def _changed(space: Space, change: dict[Atom, Expr], build: Build) -> Space | None:
    """None if it is empty."""
    address, *changed = substitute([space.address, *space.constraints], change, build)
    constraints = dict.fromkeys(part for item in changed for part in _plainer(item) if part.low < 0)
    if any(constraint.high < 0 for constraint in constraints):
        return None
    variables = space.variables.difference(change).union(*(value.variables for value in change.values()))
    return Space(frozenset(item for item in variables if item.size > 1), tuple(constraints), address)


def _plainer(constraint: Expr) -> list[Expr]:
    truth = constraint + 1
    return inequalities([truth]) if truth.atom and truth.atom.op in ("all", "not_negative") else [constraint]


def _reduced(op: str, *args: Expr, detail: Any = None) -> Expr:
    result = apply(op, *args, detail=detail)
    atom = result.atom
    if atom and atom.op in ("div", "mod") and not atom.args[1].terms and atom.args[1].constant > 0:
        return divide(atom.args[0], atom.args[1].constant)[atom.op == "mod"]
    if atom and atom.op == "wrap" and all(fits(Expr(end), atom.detail) for end in tried_bounds(atom.args[0])):
        return atom.args[0]
    return result


def _sums(space: Space) -> list[Expr]:
    outer = [space.address, *space.constraints]
    return outer + [arg for atom in operations_in(outer) for arg in atom.args]


def _fusion(space: Space) -> dict[Atom, Expr] | None:
    """Two variables that appear only as `coarse * fine.size + fine` are one."""
    uses: defaultdict[Atom, list[tuple[int, int]]] = defaultdict(list)
    for position, total in enumerate(_sums(space)):
        for atom, factor in total.terms:
            if atom.op == "variable":
                uses[atom].append((position, factor))
    by_uses = {tuple(found): atom for atom, found in uses.items()}
    for fine, found in uses.items():
        if coarse := by_uses.get(tuple((position, factor * fine.size) for position, factor in found)):
            return {coarse: ZERO, fine: variable(coarse.size * fine.size).expr}
    return None


def _narrowing(space: Space) -> dict[Atom, Expr] | None:
    for constraint in sorted(space.constraints, key=lambda item: len(item.terms)):
        for atom, factor in constraint.terms:
            size = constraint.high // abs(factor) + 1
            if atom.op == "variable" and size < atom.size:
                return {atom: variable(size).expr + (atom.size - size if factor > 0 else 0)}
    return None


def _digits(space: Space, *, may_split: bool) -> list[dict[Atom, Expr]]:
    """Writes a variable that is being divided as two digits, with a second case for a last, partial period."""
    large = {item for part in space.parts() if part.box_size > FEW_POINTS for item in part.variables}
    for item, period in _periods(space):
        whole, rest = divmod(item.size, period)
        if item in large and (may_split or not rest):
            cases = [{item: variable(whole).expr * period + variable(period).expr}]
            return cases + ([{item: variable(rest).expr + whole * period}] if rest else [])
    return []


def _periods(space: Space) -> Iterator[tuple[Atom, int]]:
    for atom in in_order(operations_in([space.address, *space.constraints])):
        if atom.op in ("div", "mod") and not atom.args[1].terms and (divisor := atom.args[1].constant) > 0:
            for item, factor in atom.args[0].terms:
                period = divisor // math.gcd(divisor, factor)
                if item.op == "variable" and 1 < period < item.size:
                    yield item, period
