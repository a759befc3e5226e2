"""Sums over any axes: for the gradients of broadcasts and of a norm's weights, and for `tensor_join`.

A long sum with few results is split among programs, whose parts a second launch adds up. Atomics would save that
launch, but would give other roundings from run to run.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from mage_tui.kernels.indexing import merged_axes, offsets_of, positions
from mage_tui.kernels.operators import operator
from mage_tui.kernels.tuning import Choices, cdiv, config, gpu_of, padded


@triton.jit
def sum_parts(
    x: tl.tensor,
    out: tl.tensor,
    kept_sizes: tl.tuple,
    kept_strides: tl.tuple,
    kept_count: tl.tensor,
    summed_sizes: tl.tuple,
    summed_strides: tl.tuple,
    summed_count: tl.tensor,
    KEPT: tl.constexpr,
    SUMMED: tl.constexpr,
) -> None:
    kept, part = positions(tl.program_id(0), KEPT), tl.program_id(1).to(tl.int64)
    starts = x + offsets_of(kept, kept_sizes, kept_strides)
    total = tl.zeros((KEPT, SUMMED), tl.float32)
    for first in range(part * SUMMED, summed_count, tl.num_programs(1) * SUMMED):
        summed = first + tl.arange(0, SUMMED)
        inside = (kept < kept_count)[:, None] & (summed < summed_count)[None, :]
        offsets = offsets_of(summed, summed_sizes, summed_strides)
        total += tl.load(starts[:, None] + offsets[None, :], inside, other=0, eviction_policy="evict_first").to(
            tl.float32
        )
    tl.store(out + part * kept_count + kept, tl.sum(total, 1), kept < kept_count)


@functools.cache
def _tile(kept: int, summed: int) -> Choices:
    """Left to choose, the compiler saves registers by waiting for each load before it starts the next."""
    warps = max(4, kept * summed // 1024) if summed > 128 else 4
    return Choices(config(warps, registers=128, KEPT=kept, SUMMED=summed))


def _plan(kept_count: int, summed_count: int, sums_neighbours: bool, sm_count: int) -> tuple[int, int, int]:
    """A tile's two sides, and the number of parts. A tile is long where the elements are neighbours."""
    if sums_neighbours or kept_count < 32:
        summed_side = min(1024, padded(summed_count))
        kept_side = min(4096 // summed_side, 1024, padded(kept_count))
    elif summed_count <= 1024:
        # With so little to add up, the time goes into waiting, so nearly all of it is asked for at once.
        summed_side = min(128 if kept_count > 8192 else 512, padded(summed_count))
        return min(max(32, 4096 // summed_side), 1024, padded(kept_count)), summed_side, 1
    elif kept_count >= 96 * sm_count:
        return 64, 128, 1
    else:
        kept_side = min(1024, padded(kept_count))
        summed_side = 8192 // kept_side
    parts = min(4 * sm_count // cdiv(kept_count, kept_side), summed_count // (8 * summed_side))
    return kept_side, summed_side, max(1, parts)


def sum_over(x: Tensor, axes: Sequence[int], dtype: torch.dtype, out: Tensor | None = None) -> Tensor:
    """A contiguous tensor without those axes."""
    kept = [axis for axis in range(x.dim()) if axis not in axes]
    if out is None:
        out = x.new_empty([x.shape[axis] for axis in kept], dtype=dtype)
    if not x.numel():
        return out.zero_()
    kept_sizes, (_, kept_strides) = merged_axes(out.shape, out.stride(), tuple(map(x.stride, kept)))
    summed_sizes, (summed_strides,) = merged_axes(tuple(map(x.size, axes)), tuple(map(x.stride, axes)))
    kept_count, summed_count = out.numel(), math.prod(summed_sizes)
    kept_side, summed_side, parts = _plan(kept_count, summed_count, summed_strides[0] == 1, gpu_of(x).sm_count)
    target = out if parts == 1 else x.new_empty((parts, *out.shape), dtype=torch.float32)
    _tile(kept_side, summed_side).launch(
        sum_parts,
        lambda _: (cdiv(kept_count, kept_side), parts),
        x=x,
        out=target,
        kept_sizes=kept_sizes,
        kept_strides=kept_strides,
        kept_count=kept_count,
        summed_sizes=summed_sizes,
        summed_strides=summed_strides,
        summed_count=summed_count,
    )
    return out if parts == 1 else sum_over(target, [0], dtype, out)


@operator(lambda x, shape, dtype: x.new_empty(shape, dtype=dtype))
def sum_to(x: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    aligned = [1] * (x.dim() - len(shape)) + list(shape)
    axes, out = [axis for axis, size in enumerate(aligned) if size == 1], x.new_empty(shape, dtype=dtype)
    sum_over(x, axes, dtype, out.squeeze())
    return out


def _keep_shape(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.shape, ctx.dtype = inputs[0].shape, inputs[0].dtype


sum_to.differentiate(lambda ctx, grad: (grad.to(ctx.dtype).expand(ctx.shape), None, None), _keep_shape)


def unbroadcast(grad: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """The gradient of an input of that shape and dtype, from that of its broadcast."""
    summed: Tensor = grad if grad.shape == shape and grad.dtype == dtype else sum_to(grad, shape, dtype)
    return summed
