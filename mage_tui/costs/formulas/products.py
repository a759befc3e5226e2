"""Matrix products, convolutions and attention. A multiplication and its addition are two FLOPs; a bias adds none."""

import math
from typing import NamedTuple

from mage_tui.costs.formulas.call import Call, Formula, NoFormula, Tensor, cost, distinct_bytes
from mage_tui.records import Cost

TENSOR_CORES = {"fp16": "fp16", "bf16": "bf16", "fp64": "fp64", "i8": "int8", "u8": "int8", "fp8": "fp8", "fp4": "fp4"}
TOP_LEFT, BOTTOM_RIGHT = 1, 2
"""As the efficient kernel numbers them: the corner in which the mask's diagonal lies."""


def matmul_unit(call: Call, operand: Tensor) -> str:
    if operand.dtype == "fp32":
        return "tf32 tensor" if call.facts.get("tf32") else "fp32"
    for prefix, name in TENSOR_CORES.items():
        if operand.dtype.startswith(prefix):
            return f"{name} tensor"
    raise NoFormula(f"there is no formula for products of {operand.dtype}")


def _operands(call: Call) -> tuple[Tensor, Tensor]:
    """After the tensor that is added, if there is one."""
    if call.arguments.get("contraction_dim"):
        raise NoFormula("it contracts other dimensions than the inner ones")
    left, right = call.inputs[1:3] if "add" in call.name else call.inputs[:2]
    return left, right


def _depth(left: Tensor) -> int:
    """K. An element of an fp4 tensor holds two values."""
    return left.shape[-1] * (2 if left.dtype.startswith("fp4") else 1)


def _matmul(call: Call) -> Cost:
    left, right = _operands(call)
    *batch, rows, _ = left.shape
    columns = call.outputs[0].shape[-1] if call.name.startswith("_weight") else right.shape[-1]
    sizes = (*batch, rows, columns, _depth(left))
    # With beta=0 the tensor that is added is never read.
    unread = () if call.arguments.get("beta", True) else ("self",)
    note = f"2 × {' × '.join(map(str, sizes))} ({'batch, ' * len(batch)}M, N, K)"
    return cost(note, call.moved_bytes(*unread), 2 * math.prod(sizes), matmul_unit(call, left), is_matmul=True)


def _vector_product(call: Call) -> Cost:
    left, _ = _operands(call)
    if left.dtype.startswith("complex"):
        raise NoFormula(f"there is no formula for products of {left.dtype}")
    unread = () if call.arguments.get("beta", True) else ("self",)
    note = f"2 × {' × '.join(map(str, left.shape))}, which cannot use tensor cores"
    return cost(note, call.moved_bytes(*unread), 2 * left.count, left.unit)


def _grouped(call: Call) -> Cost:
    left, right = _operands(call)
    # Where only the right side is in groups, each of its columns meets one matrix of the left.
    is_split_by_columns = len(left.shape) == 3 and len(right.shape) == 2
    rows = left.shape[-2] if is_split_by_columns else math.prod(left.shape[:-1])
    sizes = (rows, right.shape[-1], _depth(left))
    is_bound = bool(call.tensors("offs"))
    note = f"2 × {' × '.join(map(str, sizes))} (M, N, K)" + (", if offs leaves nothing out" if is_bound else "")
    unit = matmul_unit(call, left)
    return cost(note, call.moved_bytes(), 2 * math.prod(sizes), unit, is_matmul=True, is_bound=is_bound)


def _listed(call: Call) -> Cost:
    lefts, rights = call.tensors("self"), call.tensors("mat2")
    flops = sum(2 * left.count * right.shape[-1] for left, right in zip(lefts, rights, strict=True))
    note = f"2 × M × N × K for each of {len(lefts)} products"
    return cost(note, call.moved_bytes(), flops, matmul_unit(call, lefts[0]), is_matmul=True)


def _convolution_cost(call: Call, image: Tensor, result: Tensor, passes: int, unread: tuple[str, ...]) -> Cost:
    weight = call.tensor("weight")
    is_transposed = call.arguments.get("transposed") or "transpose" in call.name
    narrow = image if is_transposed else result
    sizes = (narrow.count, math.prod(weight.shape[1:]))
    moved_bytes: float = call.moved_bytes(*unread)
    if image.name not in unread and not is_transposed:
        # A stride that is wider than the filter skips part of the input.
        sides = zip(image.shape[2:], result.shape[2:], weight.shape[2:], strict=True)
        moved_bytes -= image.bytes * (1 - math.prod(min(1, steps * taps / side) for side, steps, taps in sides if side))
    if not passes:
        return cost("the bias's gradient: 1 FLOP per element", moved_bytes, result.count, result.unit)
    note = f"2 × {sizes[0]} {'inputs' if is_transposed else 'outputs'} × {sizes[1]} weights each"
    note += ", for each of two gradients" if passes == 2 else ""
    flops = 2 * passes * math.prod(sizes)
    if weight.shape[1] == 1 and call.arguments.get("groups", 1) > 1:
        return cost(f"{note}; depthwise, so not on tensor cores", moved_bytes, flops, weight.unit)
    return cost(note, moved_bytes, flops, matmul_unit(call, weight), is_matmul=True)


def _convolution(call: Call) -> Cost:
    return _convolution_cost(call, call.inputs[0], call.outputs[0], 1, ())


def _convolution_backward(call: Call) -> Cost:
    for_input, for_weight, _ = call.arguments["output_mask"]
    unread = ("weight",) * (not for_input) + ("input",) * (not for_weight)
    return _convolution_cost(call, call.tensor("input"), call.tensor("grad_output"), for_input + for_weight, unread)


class _Band(NamedTuple):
    """How many keys a query sees before and after its own, which lies on the diagonal. None is all."""

    before: int | None
    after: int | None
    corner: int

    @property
    def in_words(self) -> str:
        return "windowed " if self.before is not None or self.after else "causal " if self.after == 0 else ""

    def pairs(self, queries: int, keys: int) -> int:
        first, last = self._seen_by_first_query(queries, keys)
        return _pairs_up_to(last, queries, keys) - _pairs_up_to(first - 1, queries, keys)

    def keys_seen(self, queries: int, keys: int) -> int:
        first, last = self._seen_by_first_query(queries, keys)
        return max(min(last + queries, keys) - max(first, 0), 0)

    def _seen_by_first_query(self, queries: int, keys: int) -> tuple[int, int]:
        own = keys - queries if self.corner == BOTTOM_RIGHT else 0
        return -queries if self.before is None else own - self.before, keys if self.after is None else own + self.after


def _pairs_up_to(last: int, queries: int, keys: int) -> int:
    """If the first query sees the keys up to `last`, and each later query one more."""

    def summed(most: int) -> int:
        side = min(max(most, 0), keys)
        return side * (side + 1) // 2 + max(most - keys, 0) * keys

    return summed(last + queries) - summed(last)


def _band(call: Call) -> _Band:
    arguments = call.arguments
    if "flash" in call.name and "cpu" not in call.name:
        sides = (arguments.get(f"window_size_{side}") for side in ("left", "right"))
        before, after = (None if size is None or size < 0 else size for size in sides)
        return _Band(before, 0 if arguments.get("is_causal") else after, BOTTOM_RIGHT)
    corner = TOP_LEFT if arguments.get("is_causal") else int(arguments.get("custom_mask_type") or 0)
    # The efficient kernel's window includes the query's own key.
    window = arguments.get("window_size") or 0
    return _Band(window - 1 if window > 0 else None, 0 if corner else None, corner)


def _attention(call: Call) -> Cost:
    """Counts the products for each pair of a query and a key that the causal mask and the window leave."""
    query, key, value = call.tensor("query"), call.tensor("key"), call.tensor("value")
    if call.tensors("block_table", "seqused_k", "seqlen_k"):
        raise NoFormula("the keys that it uses depend on a tensor's values")
    is_packed = any(each.count for each in call.tensors("cum_seq_q", "cu_seqlens_q"))
    band, unread_share = _band(call), 0.0
    if is_packed:
        rows, pairs = math.prod(query.shape[:-1]), call.arguments.get("max_k") or call.arguments.get("max_seqlen_k")
        if not pairs:
            raise NoFormula("the lengths of its sequences are a tensor's values")
        if band.before is not None and band.after is not None:
            pairs = min(pairs, band.before + 1 + band.after)
        shape = f"{rows} queries × at most {pairs} keys"
    else:
        length_axis = -2 if call.name.startswith(("_scaled", "_cudnn")) else -3
        queries, keys = query.shape[length_axis], key.shape[length_axis]
        rows, pairs = math.prod(query.shape[:-1]) // max(queries, 1), band.pairs(queries, keys)
        shape = f"{rows} heads × {pairs} {band.in_words}pairs"
        unread_share = 1 - band.keys_seen(queries, keys) / max(keys, 1)
    is_backward = call.name.endswith("backward")
    # Backward recomputes the scores, and has one product for each gradient: of scores, queries, keys and values.
    by_key, by_value = (3, 2) if is_backward else (1, 1)
    depth = by_key * query.shape[-1] + by_value * value.shape[-1]
    # Forward also returns seeds and buffers for debugging.
    written = call.outputs if is_backward else call.outputs[:2]
    read = (call.read_bytes() if is_backward else call.read_bytes("out")) - unread_share * distinct_bytes([key, value])
    return cost(
        f"2 × {shape} × {depth} ({by_key + by_value} products per pair)",
        round(read) + sum(each.bytes for each in written),
        2 * rows * pairs * depth,
        # The efficient kernel builds its fp32 products out of tf32 ones, whatever torch's settings.
        "tf32 tensor" if query.dtype == "fp32" and "efficient" in call.name else matmul_unit(call, query),
        is_matmul=True,
        is_bound=is_packed or bool(unread_share and call.tensors("bias", "attn_bias")),
    )


FORMULAS: dict[str, Formula] = {
    r"mm|bmm|addmm|addbmm|baddbmm|_addmm_activation|_int_mm|_scaled_mm(_v2)?|_weight_int[48]pack_mm": _matmul,
    r"mv|addmv|dot|vdot": _vector_product,
    r"_grouped_mm|_scaled_grouped_mm(_v2)?": _grouped,
    r"_foreach_mm": _listed,
    r"_?convolution|cudnn_convolution(_transpose|_relu|_add_relu)?|_conv_depthwise2d": _convolution,
    r"convolution_backward": _convolution_backward,
    r"_scaled_dot_product_(flash|efficient|cudnn)_attention(_for_cpu)?(_backward)?": _attention,
    r"_(flash|efficient|cudnn)_attention_(forward|backward)|_flash_attention_forward_no_dropout_inplace": _attention,
}
