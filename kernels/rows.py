"""Tiles of rows, for kernels that need a sum over each row before they can write any of it.

A row that fits in registers is read once. A longer one is read a second time, which mostly hits L2.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from mage_tui.kernels.indexing import merged_axes, offsets_of
from mage_tui.kernels.tuning import FILLING_ELEMENTS, cdiv, config, gpu_of


def rows_along(axis: int, *tensors: Tensor, like: Tensor | None = None) -> dict[str, Any]:
    """A kernel's arguments. Each tensor's `strides` are those between its rows, and then the one within a row.

    The rows are numbered in the order of the memory of `like`, or else of the first tensor."""
    shape = list(tensors[0].shape)
    width, shape[axis] = shape[axis], 1
    order = (tensors[0] if like is None else like).stride()
    sizes, (_, *strides) = merged_axes(tuple(shape), order, *(each.stride() for each in tensors))
    pairs = tuple((between, each.stride(axis)) for between, each in zip(strides, tensors, strict=True))
    return {"strides": pairs, "sizes": sizes, "row_count": tensors[0].numel() // width, "width": width}


@triton.jit
def tile(tensor: tl.tensor, strides: tl.tuple, sizes: tl.tuple, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    return tensor + offsets_of(rows, sizes, strides[0])[:, None] + columns.to(tl.int64)[None, :] * strides[1]


@triton.jit
def within(rows: tl.tensor, row_count: tl.tensor, columns: tl.tensor, width: tl.tensor) -> tl.tensor:
    return (rows < row_count)[:, None] & (columns < width)[None, :]


@triton.jit
def blocks_in(width: tl.tensor, BLOCK: tl.constexpr, WHOLE: tl.constexpr) -> tl.tensor:
    """Loops count blocks, since a count of columns could wrap just short of 2³¹."""
    return 1 if WHOLE else (width - 1) // BLOCK + 1


def by_rows(meta: dict[str, Any]) -> tuple[int]:
    return (cdiv(meta["row_count"], meta["ROWS"]),)


def fills_the_gpu(x: Tensor) -> bool:
    """With rows for every SM. Trials on a few long rows would take long, and say nothing of other shapes."""
    return x.numel() >= FILLING_ELEMENTS and x.numel() // x.shape[-1] >= 4 * gpu_of(x).sm_count


def whole_rows(padded_width: int, warps: int, registers: int | None = None) -> triton.Config:
    """For kernels that take ROWS, BLOCK and WHOLE, which says that BLOCK holds a row."""
    return config(warps, 1, registers, ROWS=max(1, 4096 // padded_width), BLOCK=padded_width, WHOLE=True)


def blocks_of_a_row(block: int, warps: int, registers: int) -> triton.Config:
    return config(warps, 1, registers, ROWS=1, BLOCK=block, WHOLE=False)


@triton.jit
def load_again(pointers: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """For the last time, so it need not stay in cache, where the rows that are still to be read again need room."""
    return tl.load(pointers, inside, other=0, eviction_policy="evict_first").to(tl.float32)
