"""Goes through what is left of a space once it is simplified: to count its points, or to list its addresses.

A variable that appears only linearly is not enumerated. Its constraints are solved for a run of values instead.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from mage_tui.costs.ir.algebra import apply
from mage_tui.costs.ir.expr import Array, Atom, Expr, Table, evaluate, in_order, operations_in, variable, variables_of
from mage_tui.costs.ir.footprint import MOST_RUNS, Pattern, Runs
from mage_tui.costs.ir.limits import Budget, TooLarge
from mage_tui.costs.ir.spaces import Space

CHUNK_VALUES = 8 << 20
"""Of all the atoms together, which bounds the memory."""
LEAST_SECONDS_A_POINT = 2e-9
FEW_PLACES = 256


def count(space: Space, budget: Budget) -> int:
    total = 1
    for part in space.parts():
        total *= _count_part(part, budget) if part.constraints else part.box_size
    return total


def pattern_of(space: Space, element_bytes: int, budget: Budget) -> Pattern | None:
    """The bytes that it touches. None if there are none."""
    start, factors = space.address.constant, [Runs.single(1, element_bytes)]
    condensed = [_condensed(part, budget) for part in space.parts()]
    if None in condensed:
        return None
    start += sum(part.address.constant for part in condensed if part)
    for part in (part for whole in condensed if whole for part in whole.parts()):
        if not part.address.terms:
            if part.constraints and not _count_part(Space(part.variables, part.constraints), budget):
                return None
        elif not part.constraints and all(atom.op == "variable" for atom, _ in part.address.terms):
            ((item, factor),) = part.address.terms
            start += part.address.low
            factors.append(Runs.single(abs(factor), item.size))
        elif (found := _addresses(part, budget)) is None:
            return None
        else:
            start += found[0]
            factors.append(found[1])
    return Pattern.of(start, factors)


def _condensed(part: Space, budget: Budget) -> Space | None:
    """Lists the different places at which its tile lies, where far more programs and iterations lead to those.

    The result has the same addresses but fewer points. None if it is empty."""
    outer = _inner_variables(part)
    sums = [part.address, *part.constraints]
    tiles = [Expr(0, tuple(term for term in total.terms if term[0].variables.isdisjoint(outer))) for total in sums]
    places = math.prod(item.size for item in outer)
    if not tiles[0].terms or len(part.variables - outer) < 2 or not FEW_PLACES < places <= MOST_RUNS:
        return part
    found = []
    for shape, known in _chunks(part, in_order(part.variables - outer), budget):
        address, *slacks = (np.broadcast_to(evaluate(total, known), shape).ravel() for total in sums)
        holds = np.ones(len(address), bool)
        for slack, tile in zip(slacks, tiles[1:], strict=True):
            holds &= slack >= -tile.high
        # Once a constraint holds for the whole tile, more slack changes nothing.
        slacks = [np.minimum(slack[holds], -tile.low) for slack, tile in zip(slacks, tiles[1:], strict=True)]
        found.append(_without_repeats(np.stack([address[holds], *slacks])))
    rows = _without_repeats(np.concatenate(found, axis=1))
    if not rows.size:
        return None
    place, spacing = variable(rows.shape[1]), math.gcd(*(factor for _, factor in part.address.terms))
    moved = apply("table", place.expr, detail=Table(rows[0] // spacing)) * spacing + tiles[0]
    limits = [
        apply("table", place.expr, detail=Table(row)) + tile for row, tile in zip(rows[1:], tiles[1:], strict=True)
    ]
    return Space(part.variables - outer | {place}, tuple(limit for limit in limits if limit.low < 0), moved)


def _without_repeats(rows: Array) -> Array:
    """Of columns; a few may be left."""
    rows = rows[:, np.argsort(rows[0])]
    return rows[:, np.diff(rows, prepend=rows[:, :1] - 1).any(axis=0)]


def _inner_variables(part: Space) -> frozenset[Atom]:
    """Those that appear other than linearly."""
    return variables_of(arg for atom in operations_in([part.address, *part.constraints]) for arg in atom.args)


def _count_part(part: Space, budget: Budget) -> int:
    solved = _solvable(part, sorted(in_order(part.variables), key=lambda item: -item.size))
    total = 0
    for shape, known in _chunks(part, solved, budget):
        holds, ranges = _solve(part, solved, known)
        counts = holds.astype(np.float64)
        for first, end in ranges:
            counts = counts * np.maximum(end - first, 0)
        total += int(counts.sum()) * (math.prod(shape) // counts.size)
    return total


def _addresses(part: Space, budget: Budget) -> tuple[int, Runs] | None:
    unit = math.gcd(*(factor for _, factor in part.address.terms))
    address = Expr(0, tuple((atom, factor // unit) for atom, factor in part.address.terms))
    by_size = sorted(in_order(part.variables), key=lambda item: -item.size)
    along = _solvable(part, [item for item in by_size if abs(address.factor_of(item)) == 1])[:1]
    solved = _solvable(part, along + [item for item in by_size if not address.factor_of(item)])
    found = []
    for _, known in _chunks(part, solved, budget):
        holds, ranges = _solve(part, solved, known)
        for first, end in ranges:
            holds = holds & (first < end)
        starts = evaluate(address, known)
        ends = starts + 1
        if along:
            first, end = ranges[0]
            starts, ends = (
                (starts + first, starts + end) if address.factor_of(along[0]) > 0 else (ends - end, ends - first)
            )
        starts, ends, holds = np.broadcast_arrays(starts, ends, holds)
        found.append(Runs.merged(unit, starts[holds], ends[holds]))
        if sum(map(len, found)) > MOST_RUNS:
            found = [Runs.union(found)]
            if len(found[0]) > MOST_RUNS // 2:
                raise TooLarge
    runs = Runs.union(found)
    return runs.from_zero() if len(runs) else None


def _solvable(part: Space, candidates: Sequence[Atom]) -> list[Atom]:
    """As many as can be solved for, each by constraints of its own."""
    inside = _inner_variables(part)
    chosen: list[Atom] = []
    for item in candidates:
        shared = any(c.factor_of(item) and c.factor_of(other) for c in part.constraints for other in chosen)
        if item not in inside and not shared:
            chosen.append(item)
    return chosen


def _solve(part: Space, solved: list[Atom], known: dict[Atom, Array]) -> tuple[Array, list[tuple[Array, Array]]]:
    """Where the other constraints hold, and the first value and the end of each solved variable."""
    holds = np.asarray(True)
    ranges = {item: (np.asarray(0), np.asarray(item.size)) for item in solved}
    for constraint in part.constraints:
        slack = evaluate(constraint, known)
        item = next((item for item in solved if constraint.factor_of(item)), None)
        if item is None:
            holds = holds & (slack >= 0)
        elif (factor := constraint.factor_of(item)) > 0:
            ranges[item] = np.maximum(ranges[item][0], -(slack // factor)), ranges[item][1]
        else:
            ranges[item] = ranges[item][0], np.minimum(ranges[item][1], slack // -factor + 1)
    return holds, list(ranges.values())


def _chunks(part: Space, solved: list[Atom], budget: Budget) -> Iterator[tuple[list[int], dict[Atom, Array]]]:
    """Boxes that cover the other variables, with the solved ones at 0."""
    free = sorted(in_order(part.variables.difference(solved)), key=lambda item: item.size)
    total = math.prod(item.size for item in free)
    budget.afford(total * LEAST_SECONDS_A_POINT)
    most = min(1 << 18, CHUNK_VALUES // (8 + sum(1 for _ in operations_in([part.address, *part.constraints]))))
    steps = []
    for item in free:
        steps.append(max(1, min(item.size, most)))
        most //= steps[-1]
    pace = budget.pace(total)
    for corner in itertools.product(*(range(0, item.size, step) for item, step in zip(free, steps, strict=True))):
        sides = [
            np.arange(first, min(first + step, item.size), dtype=np.int64)
            for item, first, step in zip(free, corner, steps, strict=True)
        ]
        known = dict(zip(free, np.ix_(*sides), strict=True)) | dict.fromkeys(solved, np.asarray(0, np.int64))
        shape = [len(side) for side in sides]
        yield shape, known
        pace(math.prod(shape))
