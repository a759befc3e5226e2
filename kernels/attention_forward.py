"""Attention's forward kernel.

A program holds a block of queries and walks along the keys. It keeps the softmax's sum and the weighted values
relative to the greatest score so far, so the scores never go to memory. Exponents are in base 2, the GPU's own.
"""

from operator import itemgetter

import triton
import triton.language as tl

from mage_tui.kernels.tiles import dot, in_bands, load_tile, store_tile, tiled

LOG2_E = tl.constexpr(1.4426950408889634)
LOWEST = tl.constexpr(-3.4028234e38)
"""Where a running maximum starts. It is finite, since -inf less -inf is NaN."""
HEADS_TOGETHER = tl.constexpr(8)

QUERY_TILE, KEY_TILE = itemgetter("QUERIES", "DIM"), itemgetter("KEYS", "DIM")
RESULT_TILE, VALUE_TILE = itemgetter("QUERIES", "VALUE_DIM"), itemgetter("KEYS", "VALUE_DIM")


@triton.jit
def head_and_block(length: tl.tensor, BLOCK: tl.constexpr, FROM_THE_END: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Under a causal mask blocks differ in their work. The longest go first, so that short ones fill the last wave."""
    blocks = tl.cdiv(length, BLOCK)
    head, block = in_bands(tl.program_id(0), tl.num_programs(0) // blocks, blocks, HEADS_TOGETHER)
    return head, (blocks - 1 - block if FROM_THE_END else block) * BLOCK


@triton.jit
def last_keys(
    first: tl.tensor, query_count: tl.tensor, key_count: tl.tensor, QUERIES: tl.constexpr, CAUSAL: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The last key that each of a block's queries sees; then the least and the greatest of those."""
    if CAUSAL:
        least = first + key_count - query_count
        each = tl.minimum(least + tl.arange(0, QUERIES), key_count - 1)
        greatest = tl.minimum(least + QUERIES, key_count) - 1
    else:
        least, greatest = key_count - 1, key_count - 1
        each = tl.full((QUERIES,), key_count - 1, tl.int32)
    return each, least, greatest


@triton.jit
def hide_later(scores: tl.tensor, first_key: tl.tensor, last: tl.tensor) -> tl.tensor:
    return tl.where(tl.arange(0, scores.shape[1])[None, :] <= (last - first_key)[:, None], scores, float("-inf"))


@triton.jit
def absorb(
    scores: tl.tensor,
    values: tl.tensor,
    scale: tl.tensor,
    peak: tl.tensor,
    mass: tl.tensor,
    total: tl.tensor,
    PRECISION: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """One step of the online softmax. Scaling and shifting a score take one fused instruction."""
    new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
    weights = tl.exp2(scores * scale - new_peak[:, None])
    fade = tl.exp2(peak - new_peak)
    total = dot(weights.to(values.dtype), values, total * fade[:, None], PRECISION)
    return new_peak, mass * fade + tl.sum(weights, 1), total


@tiled(q=QUERY_TILE, k=KEY_TILE, v=VALUE_TILE, out=RESULT_TILE)
@triton.jit(do_not_specialize=["query_count", "key_count", "heads"])
def attention_forward(
    q: tl.tuple,
    k: tl.tuple,
    v: tl.tuple,
    out: tl.tuple,
    log_sums: tl.tensor,
    scale: tl.tensor,
    heads: tl.tensor,
    group: tl.tensor,
    query_count: tl.tensor,
    key_count: tl.tensor,
    CAUSAL: tl.constexpr,
    DIM: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    PRECISION: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """`log_sums` gets the logarithm of each softmax's sum, from which the backward pass rebuilds the weights."""
    head, first = head_and_block(query_count, QUERIES, True)
    own, shared = (head // heads, head % heads), (head // heads, head % heads // group)
    queries = load_tile(q, own, first, 0, QUERIES, DIM)
    last, least, greatest = last_keys(first, query_count, key_count, QUERIES, CAUSAL)
    peak, mass = tl.full((QUERIES,), LOWEST, tl.float32), tl.zeros((QUERIES,), tl.float32)
    total = tl.zeros((QUERIES, VALUE_DIM), tl.float32)
    for key in range(0, greatest + 1, KEYS):
        scores = dot(queries, load_tile(k, shared, key, 0, KEYS, DIM).T, None, PRECISION)
        # A branch and not a second loop, whose loads would have to start afresh.
        if key + KEYS - 1 > least:
            scores = hide_later(scores, key, last)
        values = load_tile(v, shared, key, 0, KEYS, VALUE_DIM)
        peak, mass, total = absorb(scores, values, scale * LOG2_E, peak, mass, total, PRECISION)
    store_tile(out, own, first, 0, total * (1 / mass)[:, None])
    rows = first + tl.arange(0, QUERIES)
    tl.store(log_sums + head.to(tl.int64) * query_count + rows, peak + tl.log2(mass), rows < query_count)
