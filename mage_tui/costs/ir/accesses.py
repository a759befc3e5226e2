"""Runs a kernel once, on symbols, and notes each FLOP and each access with the scope in which it happens."""

import contextlib
import graphlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mage_tui.costs.ir import loops
from mage_tui.costs.ir.algebra import apply, either, every, negation, substitute
from mage_tui.costs.ir.expr import FALSE, TRUE, Expr, Unknown, lanes, variable
from mage_tui.costs.ir.flops import Work, work_of
from mage_tui.costs.ir.limits import Budget, Uncountable
from mage_tui.costs.ir.memory import (
    DESCRIPTOR_OPS,
    POINTER_OPS,
    Access,
    Descriptor,
    Scope,
    Value,
    Values,
    as_expr,
    bases_in,
    indices_of,
    mask_of,
    relevant_values,
    targets,
    unknown,
)
from mage_tui.costs.ir.parse import Block, Module, Op, Type
from mage_tui.costs.ir.symbolic_values import results_of
from mage_tui.records import Dim3

LONGEST_FOLLOWED_REDUCTION = 256

Path = tuple[Expr, ...]
"""The conditions of the branches that lead to a block."""


class Program:
    """What is known of a kernel before it is launched."""

    def __init__(self, module: Module) -> None:
        self.module, functions = module, module.functions.values()
        self.work = {op: work_of(op) for function in functions for op in function.inner()}
        self.relevant = {function: relevant_values(function) for function in functions}


class Tracer:
    def __init__(self, program: Program, grid: Dim3, budget: Budget) -> None:
        self.budget = budget
        self.work: defaultdict[Scope, Work] = defaultdict(Work)
        self.accesses: list[Access] = []
        self.scope = Scope(tuple(variable(side) for side in grid))
        self.is_noting = True
        self.relevant: frozenset[str] = frozenset()
        self._program = program
        self._values: dict[str, Value] = {}

    def call(self, function: Op, arguments: Values) -> Values:
        caller = self._values, self.relevant
        self._values, self.relevant = {}, self._program.relevant[function]
        results = self._run_blocks(function.regions[0], arguments)
        self._values, self.relevant = caller
        return results

    def run(self, block: Block, arguments: Values = ()) -> Values:
        """Gives the operands of its last op."""
        self._define(block.arguments, arguments)
        for op in block.ops:
            self.budget.check()
            if self.is_noting and (work := self._program.work[op]):
                self.work[self.scope].add(work)
            if (results := self._run_op(op)) is not None:
                self._define(op.results, results)
        return self.values(block.ops[-1].operands if block.ops else [])

    def values(self, names: Sequence[str]) -> Values:
        return [self._values[name] if name in self.relevant else None for name in names]

    def expr(self, name: str) -> Expr:
        return as_expr(self._values[name])

    def unknown(self, cause: str, kind: Type) -> Expr:
        return unknown(Unknown(cause), kind, self.scope.variables[3:] + lanes(kind.shape))

    @contextlib.contextmanager
    def inside(self, scope: Scope, *, noting: bool = True) -> Iterator[None]:
        outer = self.scope, self.is_noting
        self.scope, self.is_noting = scope, self.is_noting and noting
        yield
        self.scope, self.is_noting = outer

    def _define(self, names: Sequence[str], values: Values) -> None:
        self._values.update((name, value) for name, value in zip(names, values, strict=True) if value is not None)

    def _where(self, *conditions: Expr) -> contextlib.AbstractContextManager[None]:
        return self.inside(replace(self.scope, conditions=self.scope.conditions + conditions))

    def _run_op(self, op: Op) -> Values | None:
        if op.name in POINTER_OPS or op.name in DESCRIPTOR_OPS:
            return self._access(op)
        match op.name:
            case "scf.for":
                return loops.run_for(self, op)
            case "scf.while":
                return loops.run_while(self, op)
            case "scf.if":
                return self._run_if(op)
            case "tt.call":
                return self.call(self._program.module.functions[op.keyword], self.values(op.operands))
        return None if self.relevant.isdisjoint(op.results) else self._compute(op)

    def _compute(self, op: Op) -> Values:
        if op.name in ("tt.get_program_id", "tt.get_num_programs"):
            axis = self.scope.variables["xyz".index(op.keyword)]
            return [axis.expr if op.name == "tt.get_program_id" else Expr(axis.size)]
        if op.name == "tt.make_tensor_descriptor":
            base, *sides = map(self.expr, op.operands)
            return [Descriptor(base, tuple(sides[: len(sides) // 2]), tuple(sides[len(sides) // 2 :]))]
        if op.name == "arith.select":
            return [_choose(self.expr(op.operands[0]), *self.values(op.operands[1:]))]
        args = [self.expr(name) for name in op.operands]
        results = self._reduce(op, args) if op.name == "tt.reduce" else results_of(op, args)
        if results is not None:
            return results
        cause = min((cause for arg in args for cause in arg.causes), default=None)
        cause = cause or f"the result of {op.attribute('symbol') or op.name}"
        kinds = [replace(op.types[0], element="i1")] if op.name == "arith.cmpf" else op.types[-len(op.results) :]
        return [self.unknown(cause, kind) for kind in kinds]

    def _reduce(self, op: Op, args: list[Expr]) -> Values | None:
        axis, sources = op.number("axis"), lanes(op.types[0].shape)
        if len(args) > 1 or args[0].unknowns or sources[axis].size > LONGEST_FOLLOWED_REDUCTION:
            return None
        index = [lane.expr for lane in lanes(op.types[-1].shape)]
        parts: list[Value | None] = [
            substitute(args, dict(zip(sources, [*index[:axis], Expr(position), *index[axis:]], strict=True)))[0]
            for position in range(sources[axis].size)
        ]
        with self.inside(self.scope, noting=False):
            while len(parts) > 1:
                parts = [*parts[2:], self.run(op.regions[0][0], parts[:2])[0]]
        # An unknown made inside would not know that it differs from lane to lane.
        return None if as_expr(parts[0]).unknowns else parts

    def _run_if(self, op: Op) -> Values:
        condition = self.expr(op.operands[0])
        outcomes = []
        for truth, region in zip((condition, negation(condition)), op.regions, strict=False):
            if truth != FALSE:
                with self._where(truth):
                    outcomes.append(self.run(region[0]))
        if not op.results:
            return []
        options = zip(op.results, outcomes[0], outcomes[-1], strict=True)
        return [_choose(condition, a, b) if name in self.relevant else None for name, a, b in options]

    def _run_blocks(self, blocks: list[Block], arguments: Values) -> Values:
        """An early return splits a function into blocks, but never makes a loop of them."""
        by_label = {block.label: block for block in blocks}
        order: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter({blocks[0].label: ()})
        for block in blocks:
            for label, _ in block.ops[-1].successors:
                order.add(label, block.label)
        arrivals: defaultdict[str, list[tuple[Path, Values]]] = defaultdict(list, {blocks[0].label: [((), arguments)]})
        returns = []
        for label in order.static_order():
            if not arrivals[label]:
                continue
            path, last = _joined([path for path, _ in arrivals[label]]), by_label[label].ops[-1]
            with self._where(*path):
                results = self.run(by_label[label], _merged(arrivals[label]))
            if last.name == "tt.return":
                returns.append((path, results))
            elif last.name == "cf.br":
                arrivals[last.successors[0][0]].append((path, self._passed(last, 0, by_label)))
            elif last.name == "cf.cond_br":
                condition = self.expr(last.operands[0])
                for side, truth in enumerate((condition, negation(condition))):
                    if truth != FALSE:
                        arrival = ((*path, truth), self._passed(last, side, by_label))
                        arrivals[last.successors[side][0]].append(arrival)
            else:
                raise ValueError("a block has no end")
        return _merged(returns)

    def _passed(self, branch: Op, side: int, blocks: dict[str, Block]) -> Values:
        label, names = branch.successors[side]
        pairs = zip(blocks[label].arguments, self.values(names), strict=True)
        return [value if argument in self.relevant else None for argument, value in pairs]

    def _access(self, op: Op) -> Values:
        if op.name in POINTER_OPS:
            effect, tile, mask_name = POINTER_OPS[op.name][0], _pointer_type(op), mask_of(op)
            address, mask = self.expr(op.operands[0]), self.expr(mask_name) if mask_name else TRUE
        else:
            effect = DESCRIPTOR_OPS[op.name]
            tile, address, mask = self._described(op)
        if self.is_noting and mask != FALSE:
            for base, offset, own_mask in targets(address, mask):
                self.budget.check()
                self.accesses.append(Access(effect, base, offset, own_mask, tile, self.scope))
        if self.relevant.isdisjoint(op.results):
            return [None] * len(op.results)
        source = min((base.name for base in bases_in(address)), default=None)
        cause = f"what it loads from {source}" if source else min(address.causes, default="what it loads")
        return [self.unknown(cause, op.types[-1] if op.name in DESCRIPTOR_OPS else replace(tile, is_pointer=False))]

    def _described(self, op: Op) -> tuple[Type, Expr, Expr]:
        descriptor, block = self._values[op.operands[0]], op.types[0]
        if not isinstance(descriptor, Descriptor):
            raise Uncountable("It uses a tensor descriptor whose origin cannot be followed.")
        indices = [self.expr(name) for name in indices_of(op)]
        if re.search("gather|scatter", op.name):
            block = op.types[-1]
            rows, columns = lanes(block.shape)
            indices = [substitute(indices[:1], {lanes(op.types[1].shape)[0]: rows.expr})[0], indices[1] + columns.expr]
        else:
            indices = [index + lane.expr for index, lane in zip(indices, lanes(block.shape), strict=True)]
        return block, *descriptor.element(indices, block.element_bytes)


def _pointer_type(op: Op) -> Type:
    if not op.types[0].is_pointer:
        raise Uncountable(f"It uses {op.name} in a form that cannot be counted.")
    return op.types[0]


def _choose(condition: Expr, a: Value | None, b: Value | None) -> Value | None:
    if a is None or b is None:
        return None
    if isinstance(a, Descriptor) and isinstance(b, Descriptor):
        shape = tuple(apply("select", condition, *pair) for pair in zip(a.shape, b.shape, strict=True))
        strides = tuple(apply("select", condition, *pair) for pair in zip(a.strides, b.strides, strict=True))
        return Descriptor(apply("select", condition, a.base, b.base), shape, strides)
    return apply("select", condition, as_expr(a), as_expr(b))


def _merged(arrivals: list[tuple[Path, Values]]) -> Values:
    values = arrivals[-1][1]
    for path, others in arrivals[:-1]:
        values = [_choose(every(path), other, value) for other, value in zip(others, values, strict=True)]
    return values


def _joined(paths: list[Path]) -> Path:
    """Where both sides of a branch meet again, its condition no longer matters."""
    for path in paths:
        if path and (other := (*path[:-1], negation(path[-1]))) in paths:
            return _joined([path[:-1], *(rest for rest in paths if rest not in (path, other))])
    return paths[0] if len(paths) == 1 else (either(map(every, paths)),)
