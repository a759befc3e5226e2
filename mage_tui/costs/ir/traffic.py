"""Adds up a trace: how often each op runs, and the bytes that its accesses touch. Notes whatever makes a bound."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from mage_tui.costs.ir import points
from mage_tui.costs.ir.algebra import inequalities
from mage_tui.costs.ir.expr import TRUE, ZERO, Array, Atom, Expr, axes, evaluate, lanes, operations_in, variables_of
from mage_tui.costs.ir.footprint import Pattern, Runs, union_size
from mage_tui.costs.ir.limits import Budget, TooLarge, Uncountable, listed
from mage_tui.costs.ir.memory import Access, Base, Scope
from mage_tui.costs.ir.spaces import Space, simplified
from mage_tui.records import Strided

TOO_IRREGULAR = "indexing that is too irregular to work out in time"
SECTOR_BYTES = 32
FEWEST_RUNS = 4
"""A tile of fewer separate pieces is a handful of scalars, not a stride."""
CANDIDATES = 256
LARGEST_TILE = 1 << 18

Instance = dict[Atom, int]
"""One program, in one iteration of each loop."""


@dataclass(frozen=True, slots=True)
class Touch:
    """What one access does in a whole launch."""

    access: Access
    requested_bytes: int
    patterns: list[Pattern] | None
    """From the start of the storage. None where the addresses are unknown."""
    is_exact: bool
    """Otherwise it touches no more than that."""


class Tally:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._counts: dict[Space, int] = {}
        self._patterns: dict[tuple[Space, int], list[Pattern]] = {}
        self.flop_doubts: set[str] = set()
        self.byte_doubts: set[str] = set()

    def runs(self, scope: Scope) -> int:
        _refuse_open_loops(scope)
        space, doubts = _space(scope, TRUE, ())
        total = self._count(space, doubts)
        self.flop_doubts |= doubts if total else set()
        return total

    def touch(self, access: Access) -> Touch:
        offset, scope = access.offset, access.scope
        if offset.unknowns or any(counter in offset.variables for counter, _ in scope.open_loops):
            _refuse_open_loops(scope)
        space, doubts = _space(scope, access.mask, access.tile.shape)
        requested = self._count(space, doubts) * access.tile.element_bytes
        if not requested:
            return Touch(access, 0, [], True)
        patterns = None
        if access.base is None or offset.unknowns:
            doubts |= offset.causes or {"an address that is no argument's"}
        else:
            try:
                patterns = self._addresses(space, offset + access.base.offset, access.tile.element_bytes)
            except TooLarge:
                doubts.add(TOO_IRREGULAR)
        self.byte_doubts |= doubts
        return Touch(access, requested, patterns, not doubts)

    def distinct_bytes(self, touches: list[Touch]) -> int:
        groups: defaultdict[tuple[Base | None, str], list[Touch]] = defaultdict(list)
        for touch in touches:
            access = touch.access
            for direction in ("read", "write") if access.effect == "update" else (access.effect,):
                groups[access.base and access.base.storage, direction].append(touch)
        return sum(self._storage_bytes(group) for group in groups.values())

    def _count(self, space: Space, doubts: set[str]) -> int:
        if not space.constraints:
            return space.box_size
        if space not in self._counts:
            try:
                self._counts[space] = sum(points.count(part, self._budget) for part in simplified(space, self._budget))
            except TooLarge:
                doubts.add(TOO_IRREGULAR)
                return space.box_size
        return self._counts[space]

    def _addresses(self, space: Space, address: Expr, element_bytes: int) -> list[Pattern]:
        """Arguments of one shape, and a stencil's neighbours, share the work."""
        space = Space(space.variables, space.constraints, address - address.constant)
        if (space, element_bytes) not in self._patterns:
            found = (points.pattern_of(part, element_bytes, self._budget) for part in simplified(space, self._budget))
            self._patterns[space, element_bytes] = [pattern for pattern in found if pattern]
        return [pattern.moved(address.constant) for pattern in self._patterns[space, element_bytes]]

    def _storage_bytes(self, touches: list[Touch]) -> int:
        """Each way of reckoning gives a bound, so the least is taken. With no doubts, the second is exact."""
        bounds = [sum(touch.requested_bytes for touch in touches)]
        unlisted = sum(touch.requested_bytes for touch in touches if touch.patterns is None)
        size = self._size(pattern for touch in touches for pattern in touch.patterns or ())
        if size is not None:
            bounds.append(size + unlisted)
        else:
            self.byte_doubts.add(TOO_IRREGULAR)
        trusted = [touch for touch in touches if touch.is_exact and size is not None]
        extents = [_extent(touch) for touch in touches if not touch.is_exact or size is None]
        if extents and None not in extents:
            known = [pattern for touch in trusted for pattern in touch.patterns or ()]
            bounds.append(self._size(known + [extent for extent in extents if extent]) or bounds[0])
        return min(bounds)

    def _size(self, patterns: Iterable[Pattern]) -> int | None:
        try:
            return union_size(patterns, self._budget)
        except TooLarge:
            return None


def _extent(touch: Touch) -> Pattern | None:
    """The range of the storage that it stays within."""
    base, offset = touch.access.base, touch.access.offset
    if touch.is_exact and touch.patterns:
        start = min(pattern.start for pattern in touch.patterns)
        return Pattern(start, Runs.single(1, max(pattern.end for pattern in touch.patterns) - start))
    # An argument that is empty, or that the kernel is seen to start outside, only points the way to other memory.
    if base is None or not base.extent_bytes or offset.low >= base.extent_bytes or offset.high < 0:
        return None
    return Pattern(base.offset, Runs.single(1, base.extent_bytes))


def _space(scope: Scope, mask: Expr, shape: tuple[int, ...]) -> tuple[Space, set[str]]:
    """Constraints that cannot be worked out are left out, which only adds points. An open loop runs once."""
    open_loops = dict(scope.open_loops)
    kept, doubts = [], set[str]()
    for constraint in inequalities([*scope.conditions, mask]):
        if constraint.low >= 0:
            continue
        causes = constraint.causes.union(*(open_loops.get(item, ()) for item in constraint.variables))
        if causes and constraint.high >= 0:
            doubts |= causes
        else:
            kept.append(ZERO - 1 if causes else constraint)
    variables = frozenset(item for item in scope.variables + lanes(shape) if item not in open_loops)
    return Space(variables, tuple(kept)), doubts


def _refuse_open_loops(scope: Scope) -> None:
    if scope.open_loops:
        causes = (cause for _, own in scope.open_loops for cause in own)
        raise Uncountable(f"The length of a loop depends on {listed(causes)}.")


def heaviest_strided(touches: list[Touch], budget: Budget) -> Strided | None:
    """Finds loads and stores that waste the sectors that they move, by looking at one of their fullest tiles."""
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
