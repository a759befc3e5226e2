"""Traces a loop's body once for all its iterations, with each carried value as a formula in the loop's counter.

A first, silent pass on placeholders shows how each value changes. One that gains the same amount each time has a closed
form. The others are stepped through with NumPy, for all programs at once, and become tables.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from mage_tui.costs.ir.algebra import apply, at_least, every, fits, inequalities, substitute, unwrapped, wrap
from mage_tui.costs.ir.expr import (
    ZERO,
    Array,
    Atom,
    Expr,
    Table,
    Unknown,
    axes,
    evaluate,
    in_order,
    lanes,
    tried_bounds,
    variable,
    variables_of,
)
from mage_tui.costs.ir.limits import TooLarge, Uncountable
from mage_tui.costs.ir.memory import Descriptor, Scope, Value, Values, as_expr, base_of, bases_in, unknown
from mage_tui.costs.ir.parse import Op, Type
from mage_tui.costs.ir.symbolic_values import narrowed, unsigned

if TYPE_CHECKING:
    from mage_tui.costs.ir.accesses import Tracer

MOST_TABLE_ENTRIES = 4 << 20
ENDLESS = 1 << 40
CARRIED = "a value that a loop carries"
TOO_LONG = "more iterations than there was time to follow"


@dataclass(slots=True)
class _Carried:
    """A pointer's base stays outside, so `start`, `placeholder` and `following` are its offset."""

    kind: Type
    base: Expr
    start: Expr
    placeholder: Atom
    following: Expr = ZERO
    step: Expr | None = None
    table: Expr | None = None
    causes: set[str] = field(default_factory=set)


class _Loop:
    def __init__(self, tracer: Tracer, names: Sequence[str], starts: Values, kinds: Sequence[Type], most: int) -> None:
        self._tracer = tracer
        self.counter = variable(most)
        self._starts = [start if name in tracer.relevant else None for name, start in zip(names, starts, strict=True)]
        self.carried: dict[int, _Carried] = {}
        self._step_number = variable(ENDLESS)
        for position, (start, kind) in enumerate(zip(self._starts, kinds, strict=True)):
            if isinstance(start, Expr):
                base = atom.expr if (atom := base_of(start)) else ZERO
                placeholder = unknown(Unknown(CARRIED), kind, lanes(kind.shape)).terms[0][0]
                self.carried[position] = _Carried(kind, base, start - base, placeholder)

    def scope(self, *conditions: Expr, causes: frozenset[str] = frozenset()) -> Scope:
        outer = self._tracer.scope
        open_loops = outer.open_loops + (((self.counter, causes),) if causes else ())
        return Scope((*outer.variables, self.counter), outer.conditions + conditions, open_loops)

    def placeholders(self) -> Values:
        offsets = {position: item.base + item.placeholder.expr for position, item in self.carried.items()}
        return [offsets.get(position, start) for position, start in enumerate(self._starts)]

    def check_descriptors(self, yielded: Values) -> None:
        for start, following in zip(self._starts, yielded, strict=True):
            if isinstance(start, Descriptor) and start != following:
                raise Uncountable("It changes a tensor descriptor from one iteration of a loop to the next.")

    def learn(self, yielded: Values) -> None:
        """Finds closed forms, and the values that depend on something unknown."""
        own = {item.placeholder: item for item in self.carried.values()}
        for position, item in self.carried.items():
            item.following = as_expr(yielded[position]) - item.base
            step = unwrapped(item.following, item.kind.bits) - item.placeholder.expr
            meanings = {atom.detail for atom in step.unknowns}
            if self.counter not in step.variables and all(atom.detail not in meanings for atom in own):
                item.step = step
            if bases_in(item.following) and item.base != ZERO:
                # It moves on to another argument, as when two buffers swap.
                item.base, item.step, item.causes = ZERO, None, {CARRIED}
            item.causes |= item.start.causes | {a.detail.cause for a in item.following.unknowns if a not in own}
        for _ in own:
            for item in own.values():
                item.causes.update(*(own[atom].causes for atom in item.following.unknowns if atom in own))

    def causes_of(self, value: Expr) -> frozenset[str]:
        own = {item.placeholder: item.causes for item in self.carried.values()}
        return frozenset().union(*(own.get(atom, {atom.detail.cause}) for atom in value.unknowns))

    def length_if_steady(self, goes_on: Expr) -> Expr | None:
        """For a condition whose margin shrinks by the same amount each time, as in `while i < n: i += step`."""
        (margin, *others), loss = inequalities([goes_on]), 0
        items = [item for item in self.carried.values() if margin.factor_of(item.placeholder)]
        for item in items:
            if item.step is None or item.step.terms:
                return None
            factor = margin.factor_of(item.placeholder)
            margin, loss = margin + (item.start - item.placeholder.expr) * factor, loss - item.step.constant * factor
        if others or margin.unknowns or loss <= 0:
            return None
        trips = apply("max", apply("div", margin, Expr(loss)) + 1, ZERO)
        lasts = ((item.start + apply("mul", trips, item.step), item.kind.bits) for item in items if item.step)
        return trips if all(fits(*last) for last in lasts) else None

    def step_through(self, goes_on: Expr, *, for_length: bool) -> Expr | None:
        """Makes the tables, and gives the number of iterations, or None if that takes too long."""
        wanted = [item for item in self.carried.values() if item.step is None and not item.causes]
        if not wanted and not for_length:
            return None
        needed = set(goes_on.unknowns) | {item.placeholder for item in wanted}
        for _ in self.carried:
            needed.update(*(item.following.unknowns for item in self.carried.values() if item.placeholder in needed))
        items = [item for item in self.carried.values() if item.placeholder in needed]
        exprs = [goes_on, *(part for item in items for part in (item.start, item.following, item.placeholder.expr))]
        free = variables_of(exprs) - {self.counter}
        # Programs that never reach the loop might never leave it.
        reached = [truth for truth in self._tracer.scope.conditions if not truth.unknowns and truth.variables <= free]
        try:
            trips, histories = self._simulate(in_order(free), items, wanted, every([goes_on, *reached]))
        except TooLarge:
            return None
        for item, history in zip(wanted, histories, strict=True):
            item.table = _table(np.stack(np.broadcast_arrays(*history)), [self._step_number, *in_order(free)])
        return _table(trips, in_order(free))

    def _simulate(
        self, free: list[Atom], items: list[_Carried], wanted: list[_Carried], goes_on: Expr
    ) -> tuple[Array, list[list[Array]]]:
        if math.prod(item.size for item in free) > MOST_TABLE_ENTRIES // 4:
            raise TooLarge
        known, origin = axes(free), np.zeros((1,) * len(free), np.int64)
        known |= {item.placeholder: origin + evaluate(item.start, known) for item in items}
        histories = [[known[item.placeholder]] for item in wanted]
        trips, active = origin, origin == 0
        for step in range(ENDLESS):
            known[self.counter] = np.asarray(step, np.int64)
            active = active & (evaluate(goes_on, known) != 0)
            if step == self.counter.size or not active.any():
                break
            self._tracer.budget.afford()
            trips = trips + active
            state = {
                item.placeholder: np.where(active, evaluate(item.following, known), known[item.placeholder])
                for item in items
            }
            # Most of what is carried changes seldom, so what was worked out from it is kept.
            changed = {atom: value for atom, value in state.items() if not np.array_equal(value, known[atom])}
            known = changed | {
                atom: value
                for atom, value in known.items()
                if self.counter not in atom.variables and atom.unknowns.isdisjoint(changed)
            }
            for item, history in zip(wanted, histories, strict=True):
                history.append(known[item.placeholder])
            if sum(len(history) * history[-1].size for history in histories) > MOST_TABLE_ENTRIES:
                raise TooLarge
        return trips, histories

    def after(self, iterations: Expr, causes: frozenset[str] = frozenset()) -> Values:
        values: list[Value | None] = list(self._starts)
        for position, item in self.carried.items():
            if item.step is not None:
                offset = item.start + apply("mul", iterations, item.step)
                offset = offset if item.kind.is_pointer or item.base != ZERO else narrowed(offset, item.kind.bits)
            elif item.table is not None:
                offset = substitute([item.table], {self._step_number: iterations})[0]
            else:
                offset = self._tracer.unknown(min(item.causes or causes or {TOO_LONG}), item.kind)
            values[position] = item.base + offset
        return values


def _table(values: Array, variables: list[Atom]) -> Expr:
    """Without the axes along which nothing changes."""
    kept = [axis for axis in range(values.ndim) if (values != values.take([0], axis)).any()]
    values = np.asarray(values[tuple(slice(None) if axis in kept else 0 for axis in range(values.ndim))])
    return apply("table", *(variables[axis].expr for axis in kept), detail=Table(values))


def run_for(tracer: Tracer, op: Op) -> Values:
    body, kind = op.regions[0][0], op.types[-1] if op.types and not op.types[-1].shape else Type((), "i64")
    first, end, step = map(tracer.expr, op.operands[:3])
    span = unsigned(end, kind.bits) - unsigned(first, kind.bits) if op.keyword == "unsigned" else end - first
    if span.unknowns and not wrap(span, kind.bits).unknowns:
        span = wrap(span, kind.bits)
    starts = tracer.values(op.operands[3:])
    if span.high <= 0:
        return starts
    causes = span.causes | step.causes | ({"a step that may not be positive"} if step.low <= 0 else set())
    trips = tracer.unknown(min(causes), Type((), "i32")) if causes else apply("div", span + step - 1, step)
    trips = apply("max", trips, ZERO)
    kinds = body.ops[-1].types if starts else ()
    loop = _Loop(tracer, body.arguments[1:], starts, kinds, max(1, tried_bounds(trips)[1]))
    advance = apply("mul", loop.counter.expr, step)
    index = wrap(first + advance, kind.bits) if op.keyword == "unsigned" else first + advance
    goes_on = at_least(trips, loop.counter.expr + 1) if causes else at_least(span, advance + 1)
    if loop.carried:
        with tracer.inside(loop.scope(goes_on), noting=False):
            yielded = tracer.run(body, [index, *loop.placeholders()])
        loop.learn(yielded)
        if not causes:
            loop.step_through(goes_on, for_length=False)
    with tracer.inside(loop.scope(goes_on, causes=causes)):
        yielded = tracer.run(body, [index, *loop.after(loop.counter.expr, causes)])
    loop.check_descriptors(yielded if starts else [])
    return loop.after(trips, causes)


def run_while(tracer: Tracer, op: Op) -> Values:
    before, body = op.regions[0][0], op.regions[1][0]
    starts = tracer.values(op.operands)
    loop = _Loop(tracer, before.arguments, starts, body.ops[-1].types if starts else (), ENDLESS)
    with tracer.inside(loop.scope(), noting=False):
        goes_on, *forwarded = tracer.run(before, loop.placeholders())
        yielded = tracer.run(body, forwarded)
    loop.check_descriptors(yielded if starts else [])
    loop.learn(yielded)
    causes = loop.causes_of(as_expr(goes_on))
    trips = None
    if not causes:
        steady = loop.length_if_steady(as_expr(goes_on))
        stepped = loop.step_through(as_expr(goes_on), for_length=steady is None)
        trips = steady or stepped
    if trips is None:
        causes = causes or frozenset([TOO_LONG])
        trips = apply("max", tracer.unknown(min(causes), Type((), "i32")), ZERO)
    loop.counter = variable(trips.high + 1)
    # The condition is tried once more than the body runs.
    with tracer.inside(loop.scope(at_least(trips, loop.counter.expr), causes=causes)):
        forwarded = list(tracer.run(before, loop.after(loop.counter.expr, causes))[1:])
    with tracer.inside(loop.scope(at_least(trips, loop.counter.expr + 1), causes=causes)):
        tracer.run(body, forwarded)
    return [substitute([item], {loop.counter: trips})[0] if isinstance(item, Expr) else item for item in forwarded]
