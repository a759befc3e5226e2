"""Turns the agent's account of a PyTorch op into an Op with a cost."""

import functools
import math
import re
from collections.abc import Iterator
from typing import Any

from mage_tui.costs.call_records import OpCall
from mage_tui.costs.formulas import elementwise, indexing, products
from mage_tui.costs.formulas.call import Call, Formula, NoFormula
from mage_tui.records import Argument, Cost, Op

FORMULAS = products.FORMULAS | elementwise.FORMULAS | indexing.FORMULAS
MOST_LISTED = 4
"""Of the tensors in one list."""
ONLY_IF_ZERO = ("beta", "dropout_p", "weight_decay", "momentum")
"""Of these the agent says only whether they are zero."""
UNREADABLE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def op_of(call: OpCall, *, backward: str | None = None) -> Op:
    """Never raises: an op without a formula has a cost that is unknown, with the reason."""
    name = ".".join(call.name.split(".")[:2])
    try:
        arguments = tuple(each for key, value in call.arguments.items() for each in _shown(key, value))
    except UNREADABLE:
        arguments = ()
    try:
        cost = _cost_of(call)
    except NoFormula as reason:
        cost = Cost(note=f"{name}: {reason}")
    except UNREADABLE:
        cost = Cost(note=f"{name}: its arguments do not fit the formula")
    return Op(name, arguments, backward and backward.rpartition("::")[2], cost=cost)


@functools.lru_cache(maxsize=4096)
def _formula_named(name: str) -> Formula | None:
    return next((formula for pattern, formula in FORMULAS.items() if re.fullmatch(pattern, name)), None)


def _cost_of(described: OpCall) -> Cost:
    if reason := (described.facts or {}).get("unknown"):
        raise NoFormula(reason)
    call = Call(described)
    formula = _formula_named(call.name) if call.namespace == "aten" else None
    if formula is None and "pointwise" in call.facts.get("tags", ()):
        formula = elementwise.pointwise
    if formula is None:
        raise NoFormula("there is no formula for it")
    cost = formula(call)
    if not all(math.isfinite(amount or 0) for amount in (cost.flops, cost.bytes)):
        raise OverflowError
    return cost


def _shown(name: str, value: Any) -> Iterator[Argument]:
    if isinstance(value, dict):
        shape = tuple(int(side) for side in value["shape"]) if "shape" in value else None
        yield Argument(name, str(value["dtype"]), shape, None if shape is not None else str(value.get("layout")))
    elif isinstance(value, list | tuple) and any(isinstance(item, dict) for item in value):
        if len(value) > MOST_LISTED:
            dtypes = sorted({str(item["dtype"]) for item in value if item})
            yield Argument(name, "/".join(dtypes), value=f"{len(value)} tensors")
        else:
            for index, item in enumerate(value):
                yield from _shown(f"{name}[{index}]", item)
    elif name not in ONLY_IF_ZERO and value not in (None, []):
        yield Argument(name, {bool: "i1", str: "str"}.get(type(value), "i64"), value=str(value))
