"""Finds the values that decide an address, a mask or a branch. No other value needs working out."""

from collections import defaultdict

from mage_tui.costs.ir.parse import Op

POINTER_OPS = {
    "tt.load": ("read", 1),
    "tt.atomic_load": ("read", 1),
    "tt.store": ("write", 2),
    "tt.atomic_store": ("write", 2),
    "tt.atomic_rmw": ("update", 2),
    "tt.atomic_cas": ("update", 3),
}
"""What each does to memory, and where among its operands a mask would be."""
DESCRIPTOR_OPS = {
    f"tt.{prefix}descriptor_{name}": effect
    for prefix in ("", "experimental_")
    for name, effect in {
        "load": "read",
        "gather": "read",
        "store": "write",
        "scatter": "write",
        "reduce": "update",
    }.items()
}


def mask_of(op: Op) -> str | None:
    position = POINTER_OPS[op.name][1]
    return op.operands[position] if position < len(op.operands) else None


def indices_of(op: Op) -> list[str]:
    return op.operands[1:] if DESCRIPTOR_OPS[op.name] == "read" else op.operands[1:-1]


def relevant_values(function: Op) -> frozenset[str]:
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
