"""Builds formulas, leaving out whatever their bounds decide. A truth value is 0 or 1."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from mage_tui.costs.ir.expr import FALSE, TRUE, Atom, Expr, atom_of, compute, linear, signed

Build = Callable[..., Expr]
INT64 = (-(1 << 63), (1 << 63) - 1)


def apply(op: str, *args: Expr, detail: Any = None) -> Expr:
    simpler = _SHORTCUTS[op](*args) if op in _SHORTCUTS else _without_wrap(args[0], detail) if op == "wrap" else None
    if simpler is not None:
        return simpler
    if not any(arg.terms for arg in args):
        return Expr(int(compute(op, detail, [np.asarray(signed(arg.constant, 64), np.int64) for arg in args])))
    return atom_of(op, args, detail, *_bounds(op, args, detail)).expr


def wrap(value: Expr, bits: int) -> Expr:
    """As a signed integer of that width would hold it."""
    return apply("wrap", value, detail=bits)


def unwrapped(value: Expr, bits: int) -> Expr:
    """Equal to `value` in its lowest `bits` bits."""
    for atom, factor in value.terms:
        if atom.op == "wrap" and atom.detail >= bits:
            value += (atom.args[0] - atom.expr) * factor
    return value


def at_least(a: Expr, b: Expr) -> Expr:
    difference = a - b
    return apply("not_negative", difference) if fits(difference, 64) else apply("at_least", a, b)


def negation(truth: Expr) -> Expr:
    atom = truth.atom
    return apply("not_negative", atom.args[0] * -1 - 1) if atom and atom.op == "not_negative" else TRUE - truth


def every(truths: Iterable[Expr]) -> Expr:
    parts = {part for truth in truths for part in _conjuncts(truth) if part != TRUE}
    if FALSE in parts or len(parts) < 2:
        return FALSE if FALSE in parts else next(iter(parts), TRUE)
    ordered = sorted(parts, key=lambda part: [(atom.serial, factor) for atom, factor in part.terms])
    return atom_of("all", tuple(ordered), None, 0, 1).expr


def either(truths: Iterable[Expr]) -> Expr:
    return negation(every(map(negation, truths)))


def inequalities(truths: Iterable[Expr]) -> list[Expr]:
    """Formulas that are all at least 0 just where the truths all hold."""
    parts = (part for truth in truths for part in _conjuncts(truth))
    return [part.atom.args[0] if part.atom and part.atom.op == "not_negative" else part - 1 for part in parts]


def fits(value: Expr, bits: int) -> bool:
    return -(1 << (bits - 1)) <= value.low and value.high < 1 << (bits - 1)


def substitute(exprs: Iterable[Expr], values: dict[Atom, Expr], build: Build = apply) -> list[Expr]:
    """Replaces variables, all at once. Another `build` than the usual one rebuilds every atom."""
    done = dict(values)

    def of_atom(atom: Atom) -> Expr:
        if atom not in done:
            if not atom.args or (build is apply and atom.variables.isdisjoint(values)):
                done[atom] = atom.expr
            elif atom.op == "unknown":
                done[atom] = atom_of(atom.op, tuple(map(of_expr, atom.args)), atom.detail, atom.low, atom.high).expr
            else:
                done[atom] = build(atom.op, *map(of_expr, atom.args), detail=atom.detail)
        return done[atom]

    def of_expr(expr: Expr) -> Expr:
        parts = [(of_atom(atom), factor) for atom, factor in expr.terms]
        constant = expr.constant + sum(part.constant * factor for part, factor in parts)
        return linear(constant, ((atom, own * factor) for part, factor in parts for atom, own in part.terms))

    return [of_expr(expr) for expr in exprs]


def divide(value: Expr, divisor: int) -> tuple[Expr, Expr]:
    """The floored quotient by a positive number and the remainder, with as little as possible left inside atoms."""
    whole = Expr(value.constant // divisor, tuple((a, f // divisor) for a, f in value.terms if f % divisor == 0))
    rest = value - whole * divisor
    if rest.low // divisor == rest.high // divisor:
        return whole + rest.low // divisor, rest - rest.low // divisor * divisor
    # Terms that stay below a common factor of the others and the divisor cannot change the quotient.
    common = divisor
    for _, factor in sorted(rest.terms, key=lambda term: -abs(term[1])):
        common = math.gcd(common, factor)
        if common == 1:
            break
        coarse = Expr(0, tuple((a, f // common) for a, f in rest.terms if f % common == 0))
        fine = rest - coarse * common
        if (carry := fine.low // common) == fine.high // common:
            quotient, remainder = divide(coarse + carry, divisor // common)
            return whole + quotient, remainder * common + fine - carry * common
    if not fits(rest, 64):
        return apply("div", value, Expr(divisor)), apply("mod", value, Expr(divisor))
    return whole + apply("div", rest, Expr(divisor)), apply("mod", rest, Expr(divisor))


def _conjuncts(truth: Expr) -> tuple[Expr, ...]:
    return truth.atom.args if truth.atom and truth.atom.op == "all" else (truth,)


def _without_wrap(value: Expr, bits: int) -> Expr | None:
    if fits(value, bits):
        return value
    plain = unwrapped(value, bits)
    plain = linear(signed(plain.constant, bits), ((atom, signed(factor, bits)) for atom, factor in plain.terms))
    return None if plain == value else wrap(plain, bits)


def _select(condition: Expr, a: Expr, b: Expr) -> Expr | None:
    if not condition.terms or a == b:
        return a if condition.constant else b
    shared = Expr(0, tuple(term for term in a.terms if term in b.terms))
    if shared.terms and fits(a - shared, 64) and fits(b - shared, 64):
        return shared + apply("select", condition, a - shared, b - shared)
    return None


def _extreme(a: Expr, b: Expr, sign: int) -> Expr | None:
    lead = (a - b) * sign
    return a if lead.low >= 0 else b if lead.high <= 0 else None


def _product(a: Expr, b: Expr) -> Expr | None:
    if a.terms and b.terms:
        return None
    return a * b.constant if a.terms else b * a.constant


_SHORTCUTS: dict[str, Callable[..., Expr | None]] = {
    "mul": _product,
    "div": lambda a, b: a if b == TRUE else None,
    "truncating_div": lambda a, b: apply("div", a, b) if a.low >= 0 and b.low > 0 else None,
    "mod": lambda a, b: a if a.low >= 0 and a.high < b.low else None,
    "truncating_mod": lambda a, b: apply("mod", a, b) if a.low >= 0 and b.low > 0 else None,
    "min": lambda a, b: _extreme(a, b, -1),
    "max": lambda a, b: _extreme(a, b, 1),
    "not_negative": lambda a: TRUE if a.low >= 0 else FALSE if a.high < 0 else None,
    "at_least": lambda a, b: at_least(a, b) if fits(a - b, 64) else None,
    "all": lambda *parts: every(parts),
    "select": _select,
}


def _bounds(op: str, args: tuple[Expr, ...], detail: Any) -> tuple[int, int]:
    a, b = args[0], args[-1]
    magnitude = max(-a.low, a.high)
    match op:
        case "not_negative" | "at_least":
            return 0, 1
        case "wrap":
            return -(1 << (detail - 1)), (1 << (detail - 1)) - 1
        case "table" | "float":
            return detail.low, detail.high
        case "select":
            return min(args[1].low, b.low), max(args[1].high, b.high)
        case "min":
            return min(a.low, b.low), min(a.high, b.high)
        case "max":
            return max(a.low, b.low), max(a.high, b.high)
        case "mul":
            corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
            return (min(corners), max(corners)) if INT64[0] <= min(corners) and max(corners) <= INT64[1] else INT64
        case "div" if b.low > 0:
            return min(a.low // b.low, a.low // b.high), max(a.high // b.low, a.high // b.high)
        case "mod" if b.low > 0:
            return 0, min(b.high - 1, a.high) if a.low >= 0 else b.high - 1
        case "truncating_div" if b.low > 0:
            return -(max(-a.low, 0) // b.low), max(a.high, 0) // b.low
        case "div" | "truncating_div" if magnitude <= INT64[1]:
            return -magnitude, magnitude
        case "truncating_mod":
            most = max(-b.low, b.high, 1) - 1
            return max(min(a.low, 0), -most), min(max(a.high, 0), most)
        case "shift_right":
            return min(a.low, 0), max(a.high, 0)
        case "shift_left" if a.low >= 0 and b.low >= 0 and a.high.bit_length() + b.high < 63:
            return a.low << b.low, a.high << b.high
        case "and" if a.low >= 0 or b.low >= 0:
            return 0, min(arg.high for arg in args if arg.low >= 0)
        case "and" | "or" | "xor":
            span = 1 << max(max(~arg.low, arg.high) for arg in args).bit_length()
            return 0 if a.low >= 0 and b.low >= 0 else -span, span - 1
    return INT64
