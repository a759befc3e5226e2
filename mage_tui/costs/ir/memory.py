"""The kernel's arguments as formulas, what a load or a store is once traced, and which values decide one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mage_tui.costs.call_records import Operand
from mage_tui.costs.ir.algebra import INT64, apply, at_least, every, negation, unwrapped
from mage_tui.costs.ir.expr import ZERO, Atom, Expr, Unknown, atom_of
from mage_tui.costs.ir.limits import Uncountable
from mage_tui.costs.ir.parse import Op, Type
from mage_tui.costs.ir.symbolic_values import float_constant, narrowed

_MISMATCH = "The launch's arguments do not match the parameters of its TTIR."
POINTER_OPS = {
    "tt.load": ("read", 1),
    "tt.atomic_load": ("read", 1),
    "tt.store": ("write", 2),
    "tt.atomic_store": ("write", 2),
    "tt.atomic_rmw": ("update", 2),
    "tt.atomic_cas": ("update", 3),
}
"""What each does to memory, and where among its operands a mask would be."""
_EFFECTS = {"load": "read", "gather": "read", "store": "write", "scatter": "write", "reduce": "update"}
DESCRIPTOR_OPS = {
    f"tt.{prefix}descriptor_{name}": effect for prefix in ("", "experimental_") for name, effect in _EFFECTS.items()
}


class Base(Unknown):
    """The address in a pointer argument."""

    def __init__(self, operand: Operand, kind: Type, earlier: "dict[str, Base]") -> None:
        super().__init__(f"the address of {operand.name}")
        self.name = operand.name
        self.storage: Base = self
        self.offset: int = 0
        if operand.shares:
            if operand.shares[0] not in earlier:
                raise Uncountable(_MISMATCH)
            other = earlier[operand.shares[0]]
            self.storage, self.offset = other.storage, other.offset + operand.shares[1]
        self.extent_bytes: int | None = None
        if operand.shape is not None and operand.strides is not None:
            last = sum((side - 1) * abs(step) for side, step in zip(operand.shape, operand.strides, strict=True))
            self.extent_bytes = (last + 1) * kind.element_bytes if all(operand.shape) else 0


@dataclass(frozen=True, slots=True)
class Descriptor:
    base: Expr
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]

    def element(self, indices: list[Expr], element_bytes: int) -> tuple[Expr, Expr]:
        """Its address, and whether it is inside the tensor."""
        address, inside = self.base, []
        for index, side, stride in zip(indices, self.shape, self.strides, strict=True):
            address += apply("mul", index, stride) * element_bytes
            inside += [at_least(index, ZERO), at_least(side, index + 1)]
        return address, every(inside)


Value = Expr | Descriptor
Values = Sequence[Value | None]
"""None stands for a value that is not relevant."""


@dataclass(frozen=True, slots=True)
class Scope:
    """An op runs once for each value of `variables` at which `conditions` all hold."""

    variables: tuple[Atom, ...]
    conditions: tuple[Expr, ...] = ()
    open_loops: tuple[tuple[Atom, frozenset[str]], ...] = ()
    """The counters of the loops around it whose lengths are unknown, and on what those depend."""


@dataclass(frozen=True, slots=True)
class Access:
    effect: str
    """One of "read", "write" and "update"."""
    base: Base | None
    offset: Expr
    """In bytes from the base."""
    mask: Expr
    tile: Type
    scope: Scope


def as_expr(value: Value | None) -> Expr:
    if not isinstance(value, Expr):
        raise Uncountable("It uses a tensor descriptor in a way that cannot be followed.")
    return value


def unknown(meaning: Unknown, kind: Type, indices: tuple[Atom, ...] = ()) -> Expr:
    """A value that may differ wherever one of `indices` does."""
    half = 1 << (kind.bits - 1)
    low, high = (0, 1) if kind.bits == 1 else (-half, half - 1)
    return atom_of("unknown", tuple(index.expr for index in indices), meaning, low, high).expr


def bases_in(value: Expr) -> list[Base]:
    return [atom.detail for atom in value.unknowns if isinstance(atom.detail, Base)]


def base_of(address: Expr) -> Atom | None:
    """If it is one argument plus an offset."""
    found = next((atom for atom, factor in address.terms if isinstance(atom.detail, Base) and factor == 1), None)
    return found if found and not bases_in(address - found.expr) else None


def targets(address: Expr, mask: Expr) -> Iterator[tuple[Base | None, Expr, Expr]]:
    """The base, offset and mask for each argument into which it may point."""
    address = unwrapped(address, 64)
    choice = next((atom for atom, _ in address.terms if atom.op == "select" and bases_in(atom.expr)), None)
    if choice is None:
        base = base_of(address)
        yield (base.detail, address - base.expr, mask) if base else (None, address, mask)
        return
    condition, *options = choice.args
    for truth, option in zip((condition, negation(condition)), options, strict=True):
        yield from targets(address + (option - choice.expr) * address.factor_of(choice), every([mask, truth]))


def bind(types: tuple[Type, ...], operands: tuple[Operand, ...]) -> list[Value]:
    """A value for each of the kernel's parameters."""
    values: list[Value] = []
    bases: dict[str, Base] = {}
    for operand in operands:
        if len(values) >= len(types):
            raise Uncountable(_MISMATCH)
        kind = types[len(values)]
        if not kind.is_pointer and not kind.is_descriptor:
            values.append(_scalar(operand, kind))
            continue
        base = bases[operand.name] = Base(operand, kind, bases)
        address = atom_of("unknown", (), base, 0, INT64[1] >> 8).expr
        if not operand.is_descriptor and not kind.is_descriptor:
            values.append(address)
            continue
        if operand.shape is None or operand.strides is None:
            raise Uncountable(f"The shape of the descriptor {operand.name} is not known.")
        shape, strides = tuple(map(Expr, operand.shape)), tuple(map(Expr, operand.strides))
        if kind.is_descriptor:
            values.append(Descriptor(address, shape, strides))
        else:
            # Without TMA, it is a pointer, its shape and strides once more, and flags that change only values.
            values += [address, *shape, *strides]
            while len(values) < len(types) and types[len(values)] == Type((), "i1"):
                values.append(unknown(Unknown(f"the options of {operand.name}"), types[len(values)]))
        values += [*shape, *strides]
    if len(values) != len(types):
        raise Uncountable(_MISMATCH)
    return values


def _scalar(operand: Operand, kind: Type) -> Expr:
    if operand.shape is not None or (isinstance(operand.value, float) and not kind.is_float):
        raise Uncountable(_MISMATCH)
    if operand.value is None:
        return unknown(Unknown(f"{operand.name}, which changes from launch to launch"), kind)
    if kind.is_float:
        return float_constant(operand.value, kind.element) or unknown(Unknown(f"the float {operand.name}"), kind)
    return narrowed(Expr(int(operand.value)), kind.bits)


def mask_of(op: Op) -> str | None:
    position = POINTER_OPS[op.name][1]
    return op.operands[position] if position < len(op.operands) else None


def indices_of(op: Op) -> list[str]:
    return op.operands[1:] if DESCRIPTOR_OPS[op.name] == "read" else op.operands[1:-1]


def relevant_values(function: Op) -> frozenset[str]:
    """Finds the values that decide an address, a mask or a branch. No other value needs working out."""
    sources: defaultdict[str, list[str]] = defaultdict(list)
    wanted: list[str] = []
    blocks = {block.label: block for block in function.regions[0]}

    def flow(targets: list[str], values: list[str]) -> None:
        for target, value in zip(targets, values, strict=True):
            sources[target].append(value)

    for op in function.inner():
        if op.name in POINTER_OPS:
            wanted += filter(None, (op.operands[0], mask_of(op)))
        elif op.name in DESCRIPTOR_OPS:
            wanted += [op.operands[0], *indices_of(op)]
        elif op.name in ("tt.call", "tt.return"):
            wanted += op.operands
        elif op.name == "scf.if":
            wanted += op.operands
            for region in op.regions:
                flow(op.results, region[0].yielded)
        elif op.name == "scf.for":
            body = op.regions[0][0]
            wanted += op.operands[:3]
            flow(op.results, body.arguments[1:])
            flow(body.arguments[1:], op.operands[3:])
            flow(body.arguments[1:], body.yielded)
        elif op.name == "scf.while":
            before, after = op.regions[0][0], op.regions[1][0]
            condition, *forwarded = before.ops[-1].operands
            wanted.append(condition)
            flow(before.arguments, op.operands)
            flow(before.arguments, after.yielded)
            flow(after.arguments, forwarded)
            flow(op.results, forwarded)
        elif op.successors:
            wanted += op.operands[:1] if op.name == "cf.cond_br" else []
            for label, values in op.successors:
                flow(blocks[label].arguments, values)
        else:
            for result in op.results:
                sources[result] += op.operands + [value for inner in op.inner() for value in inner.operands]

    relevant = set()
    while wanted:
        value = wanted.pop()
        if value not in relevant:
            relevant.add(value)
            wanted += sources[value]
    return frozenset(relevant)
