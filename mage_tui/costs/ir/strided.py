"""Finds loads and stores that waste the sectors that they move, by looking at one of their fullest tiles."""

from collections import defaultdict

import numpy as np

from mage_tui.costs.ir.algebra import inequalities
from mage_tui.costs.ir.evaluate import Array, axes, evaluate
from mage_tui.costs.ir.expr import Atom, Expr, lanes, operations_in, variables_of
from mage_tui.costs.ir.limits import Budget, TooLarge
from mage_tui.costs.ir.memory import Access
from mage_tui.costs.ir.traffic import Touch
from mage_tui.records import Strided

SECTOR_BYTES = 32
FEWEST_RUNS = 4
"""A tile of fewer separate pieces is a handful of scalars, not a stride."""
CANDIDATES = 256
LARGEST_TILE = 1 << 18

Instance = dict[Atom, int]
"""One program, in one iteration of each loop."""


def heaviest_strided(touches: list[Touch], budget: Budget) -> Strided | None:
    accesses = [touch.access for touch in touches if _is_judged(touch.access)]
    found: defaultdict[str, list[Strided]] = defaultdict(list)
    for touch in touches:
        try:
            budget.afford()
        except TooLarge:
            return None
        if _is_judged(touch.access) and not _is_plainly_dense(touch.access) and (strided := _judge(touch, accesses)):
            found[strided.argument].append(strided)
    if not found:
        return None
    parts = max(found.values(), key=lambda parts: sum(part.requested_bytes for part in parts))
    requested, worst = sum(part.requested_bytes for part in parts), max(parts, key=lambda part: part.requested_bytes)
    moved = sum(part.requested_bytes / part.used_share for part in parts)
    return Strided(worst.argument, worst.stride_bytes, requested / moved, requested)


def _is_judged(access: Access) -> bool:
    """Where a tile's addresses are loaded, as in a gather, its sectors are not known."""
    if access.base is None or access.scope.open_loops or not FEWEST_RUNS <= access.tile.size <= LARGEST_TILE:
        return False
    own = lanes(access.tile.shape)
    return not any(atom.unknowns and not atom.variables.isdisjoint(own) for atom, _ in access.offset.terms)


def _is_plainly_dense(access: Access) -> bool:
    masks = [mask for mask in inequalities([access.mask]) if not mask.unknowns]
    inside = variables_of(arg for atom in operations_in([access.offset, *masks]) for arg in atom.args)
    size = access.tile.element_bytes
    for lane in lanes(access.tile.shape):
        first_tile = [mask.constant // -mask.factor_of(lane) + 1 for mask in masks if mask.factor_of(lane) < 0]
        wide = min([lane.size, *first_tile]) * size >= 2 * SECTOR_BYTES
        if wide and lane not in inside and abs(access.offset.factor_of(lane)) == size:
            return True
    return False


def _judge(touch: Touch, accesses: list[Access]) -> Strided | None:
    access = touch.access
    base, size = access.base, access.tile.element_bytes
    tiles = [(_tile(access, instance), instance) for instance in _instances(access)]
    if base is None or not tiles:
        return None
    addresses, instance = max(tiles, key=lambda pair: len(pair[0]))
    starts = addresses[np.diff(addresses, prepend=addresses[:1] - 2 * size) > size]
    if len(starts) < FEWEST_RUNS:
        return None
    sectors = np.unique(addresses // SECTOR_BYTES)
    if 2 * len(addresses) * size > len(sectors) * SECTOR_BYTES:
        return None
    siblings = [other for other in accesses if _are_siblings(access, other)]
    used = np.unique(
        np.concatenate([np.add.outer(_tile(s, instance), np.arange(s.tile.element_bytes)).ravel() for s in siblings])
    )
    share = float(np.isin(used // SECTOR_BYTES, sectors).sum()) / (len(sectors) * SECTOR_BYTES)
    if share > 0.5:
        return None
    strides, counts = np.unique(np.diff(starts), return_counts=True)
    requested = touch.requested_bytes * (2 if access.effect == "update" else 1)
    return Strided(base.name, int(strides[counts.argmax()]), share, float(requested))


def _are_siblings(a: Access, b: Access) -> bool:
    """Whether one program makes both, the same way, from the same origin."""
    if a.base is None or b.base is None or a.base.storage is not b.base.storage:
        return False
    return a.effect == b.effect and a.scope.variables == b.scope.variables


def _known_part(value: Expr) -> Expr:
    """What is loaded moves the whole tile, so it is left out."""
    return Expr(value.constant, tuple(term for term in value.terms if not term[0].unknowns))


def _instances(access: Access) -> list[Instance]:
    """The first that runs, and two more from anywhere in the launch."""
    generator = np.random.default_rng(0)
    known = {item: generator.integers(0, item.size, CANDIDATES) for item in access.scope.variables}
    for values in known.values():
        values[0] = 0
    runs = np.ones(CANDIDATES, bool)
    for condition in inequalities(access.scope.conditions):
        if not condition.unknowns:
            runs &= evaluate(condition, known) >= 0
    return [{item: int(known[item][index]) for item in access.scope.variables} for index in np.flatnonzero(runs)[:3]]


def _tile(access: Access, instance: Instance) -> Array:
    """Its distinct addresses, in order. Storage is taken to start on a sector."""
    known = axes(lanes(access.tile.shape)) | {item: np.asarray(value, np.int64) for item, value in instance.items()}
    active = np.ones(access.tile.shape, bool)
    for constraint in inequalities([*access.scope.conditions, access.mask]):
        if not constraint.unknowns:
            active &= evaluate(constraint, known) >= 0
    addresses = evaluate(_known_part(access.offset), known) + (access.base.offset if access.base else 0)
    ordered = np.sort(np.broadcast_to(addresses, active.shape)[active])
    return ordered[np.diff(ordered, prepend=ordered[:1] - 1) > 0]
