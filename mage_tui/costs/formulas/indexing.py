"""Ops whose addresses are a tensor's values. Indices may repeat, so most of these are bounds."""

import math

from mage_tui.costs.formulas.call import Call, Formula, Tensor, cost, per_element
from mage_tui.records import Cost


def _picked_count(call: Call, table: Tensor) -> int:
    """The most elements that `table[indices]` can have. A mask may pick all that it covers."""
    indices = call.tensors("indices")
    if any(each.dtype in ("i1", "u8") for each in indices):
        return table.count
    given = call.arguments["indices"]
    whole = [size for axis, size in enumerate(table.shape) if axis >= len(given) or given[axis] is None]
    rank = max(len(each.shape) for each in indices)
    shapes = [(1,) * (rank - len(each.shape)) + each.shape for each in indices]
    return math.prod(whole) * math.prod(max(sides) if all(sides) else 0 for sides in zip(*shapes, strict=True))


def _gather(call: Call) -> Cost:
    table = call.inputs[0]
    # With a mask, the first call's result says nothing of the next one's.
    count = _picked_count(call, table) if "indices" in call.arguments and call.name != "embedding" else None
    if call.name == "masked_select":
        count = max(each.count for each in call.inputs)
    written_bytes = (call.outputs[0].count if count is None else count) * table.item_bytes
    moved_bytes = call.read_bytes(table.name) + min(table.bytes, written_bytes) + written_bytes
    return cost("if every index picks other elements", moved_bytes, is_bound=True)


def _scatter(call: Call) -> Cost:
    table = call.tensor("self")
    if "indices" in call.arguments:
        count = _picked_count(call, table)
    elif call.name == "index_fill":
        count = call.tensor("index").count * table.count // max(1, (table.shape or (1,))[call.arguments["dim"]])
    else:
        count = call.tensor("source", "index", "self").count
    combines = bool(call.arguments.get("accumulate") or call.arguments.get("reduce") or call.name.endswith("add"))
    touched_bytes = min(table.bytes, count * table.item_bytes)
    # Out of place, all of `self` is copied first.
    table_bytes = touched_bytes * (1 + combines) if call.is_in_place else table.bytes + call.written_bytes
    flops = count if combines and table.is_float else 0
    moved_bytes = call.read_bytes("self") + table_bytes
    return cost("if every index picks other elements", moved_bytes, flops, table.unit, is_bound=True)


def _embedding_backward(call: Call) -> Cost:
    return per_element(call, 1, call.tensor("grad_output"))


def _embedding_bag(call: Call) -> Cost:
    weight = call.tensor("weight")
    count = call.tensor("indices").count * weight.shape[-1]
    moved_bytes = call.moved_bytes("weight") + min(weight.bytes, count * weight.item_bytes)
    return cost("if every index picks another row", moved_bytes, count, weight.unit, is_bound=True)


def _nonzero(call: Call) -> Cost:
    mask = call.tensor("self")
    index_bytes = call.outputs[0].item_bytes * len(mask.shape)
    return cost("if no element is zero", mask.bytes + mask.count * index_bytes, is_bound=True)


def _sort(call: Call) -> Cost:
    return cost("each tensor moves once, though the kernels take several passes", call.moved_bytes())


FORMULAS: dict[str, Formula] = {
    r"embedding|index|_unsafe_index|index_select|gather|take|masked_select": _gather,
    r"scatter(_add|_reduce)?|index_(add|copy|fill|put|reduce)|_index_put_impl|masked_scatter": _scatter,
    r"embedding_dense_backward": _embedding_backward,
    r"_embedding_bag(_forward_only)?": _embedding_bag,
    r"nonzero": _nonzero,
    r"sort|topk|multinomial|kthvalue|median": _sort,
}
