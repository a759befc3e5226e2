"""Adds up a trace: how often each op runs, and the bytes that its accesses touch. Notes whatever makes a bound."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from mage_tui.costs.ir import points
from mage_tui.costs.ir.algebra import inequalities
from mage_tui.costs.ir.expr import TRUE, ZERO, Expr, lanes
from mage_tui.costs.ir.footprint import Pattern, Runs, union_size
from mage_tui.costs.ir.limits import Budget, TooLarge, Uncountable, listed
from mage_tui.costs.ir.memory import Access, Base, Scope
from mage_tui.costs.ir.spaces import Space, simplified

TOO_IRREGULAR = "indexing that is too irregular to work out in time"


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
