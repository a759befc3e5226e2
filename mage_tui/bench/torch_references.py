"""The library's ops as people write them in PyTorch: the reference in float64, and the peer in other dtypes."""

import torch
from torch import Tensor
from torch.nn import functional


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin), -1)


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool = True) -> Tensor:
    """With fewer queries than keys, the queries are the last positions."""
    query_count, key_count = q.shape[2], k.shape[2]
    is_grouped = q.shape[1] != k.shape[1]
    if not causal or query_count in (1, key_count):
        is_causal = causal and query_count > 1
        return functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=is_grouped)
    mask = q.new_ones((query_count, key_count), dtype=torch.bool).tril(key_count - query_count)
    return functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=is_grouped)


def gated_mlp(x: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    gate, up = (x @ gate_up.T).chunk(2, -1)
    return (functional.silu(gate) * up) @ down.T
