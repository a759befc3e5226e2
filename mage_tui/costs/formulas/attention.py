"""Fused attention: the products for each pair of a query and a key that the causal mask and the window leave."""

import math
from typing import NamedTuple

from mage_tui.costs.formulas.call import Call, Formula, NoFormula, cost, distinct_bytes
from mage_tui.costs.formulas.products import matmul_unit
from mage_tui.records import Cost

TOP_LEFT, BOTTOM_RIGHT = 1, 2
"""As the efficient kernel numbers them: the corner in which the mask's diagonal lies."""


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
    r"_scaled_dot_product_(flash|efficient|cudnn)_attention(_for_cpu)?(_backward)?": _attention,
    r"_(flash|efficient|cudnn)_attention_(forward|backward)|_flash_attention_forward_no_dropout_inplace": _attention,
}
