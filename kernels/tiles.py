"""Tiles of matrices, for the kernels that feed the tensor cores.

A kernel sees each operand as a stack of matrices with two outer axes, and asks for tiles. What lies beyond an edge
reads as zero and is not written. On Hopper the tensor memory accelerator (TMA) does all that, and spares the threads
the addresses and the masks. Elsewhere, and for strides that TMA cannot take, the same kernel is given pointers.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from mage_tui.kernels.arguments import IS_INTERPRETED
from mage_tui.kernels.tuning import gpu_of

_IS_INTERPRETED = tl.constexpr(IS_INTERPRETED)


@functools.lru_cache(maxsize=4096)
def _strides_for_tma(sizes: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...] | None:
    """TMA wants neighbours along a row, and every other stride a multiple of 16 bytes."""
    outer = [0 if size == 1 else step for step, size in zip(strides[:3], sizes[:3], strict=True)]
    is_possible = strides[3] == 1 and not any(step % 8 for step in outer) and max(sizes) < 1 << 30
    return (*outer, 1) if is_possible else None


def tma_strides(stack: Tensor) -> tuple[int, ...] | None:
    is_possible = stack.itemsize == 2 and stack.data_ptr() % 16 == 0 and gpu_of(stack).has_tma
    return _strides_for_tma(stack.shape, stack.stride()) if is_possible else None


def uses_tma(stack: Tensor) -> bool:
    return tma_strides(stack) is not None


def as_tiles(stack: Tensor | None, *sides: int) -> Any:
    if stack is None:
        return None
    if strides := tma_strides(stack):
        return TensorDescriptor(stack, list(stack.shape), list(strides), [1, 1, *sides][-4:])
    return stack, tuple(stack.shape), stack.stride()


def tiled(**sides: Callable[[dict[str, Any]], tuple[int, ...]]) -> Callable[[Any], Any]:
    """Turns these arguments into tiles at each launch, since their sides depend on the configuration."""

    def convert(name: str, meta: dict[str, Any]) -> Any:
        return as_tiles(meta[name], *sides[name](meta))

    decorator: Callable[[Any], Any] = triton.heuristics({name: functools.partial(convert, name) for name in sides})
    return decorator


@triton.jit
def locate(
    tiles: tl.tuple, outer: tl.tuple, row: tl.tensor, column: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    sizes, strides = tiles[1], tiles[2]
    row, column = tl.cast(row, tl.int64), tl.cast(column, tl.int64)
    matrix = tiles[0] + tl.cast(outer[0], tl.int64) * strides[0] + tl.cast(outer[1], tl.int64) * strides[1]
    down, across = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    inside = (down < tl.minimum(sizes[2] - row, ROWS).to(tl.int32)) & (
        across < tl.minimum(sizes[3] - column, COLUMNS).to(tl.int32)
    )
    # The offsets within a tile are the same for every tile, so the compiler takes them out of a loop.
    within = down.to(tl.int64) * strides[2] + across.to(tl.int64) * strides[3]
    return matrix + row * strides[2] + column * strides[3] + within, inside


@triton.jit
def corner(outer: tl.tuple, row: tl.tensor, column: tl.tensor) -> tl.tuple:
    return tl.cast(outer[0], tl.int32), tl.cast(outer[1], tl.int32), tl.cast(row, tl.int32), tl.cast(column, tl.int32)


@triton.jit
def load_tile(
    tiles: tl.tuple, outer: tl.tuple, row: tl.tensor, column: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tensor:
    if isinstance(tiles, tl.tensor_descriptor):
        values = tiles.load(corner(outer, row, column)).reshape(ROWS, COLUMNS)
    else:
        pointers, inside = locate(tiles, outer, row, column, ROWS, COLUMNS)
        values = tl.load(pointers, inside, other=0)
    return values


@triton.jit
def store_tile(tiles: tl.tuple, outer: tl.tuple, row: tl.tensor, column: tl.tensor, values: tl.tensor) -> None:
    if isinstance(tiles, tl.tensor_descriptor):
        tiles.store(corner(outer, row, column), values.to(tiles.dtype).reshape(tiles.block_shape))
    else:
        pointers, inside = locate(tiles, outer, row, column, values.shape[0], values.shape[1])
        tl.store(pointers, values, inside)


@triton.jit
def in_bands(tile: tl.tensor, rows: tl.tensor, columns: tl.tensor, BAND: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """A tile's row and column, going down BAND rows before across. Tiles that run together then share data in L2."""
    top = tile // columns // BAND * BAND
    height, within = tl.minimum(rows - top, BAND), tile - top * columns
    return top + within % height, within // height


@triton.jit
def dot(a: tl.tensor, b: tl.tensor, total: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    if _IS_INTERPRETED:
        # The interpreter would multiply bfloat16's bits as integers.
        a, b = a.to(tl.float32), b.to(tl.float32)
    return tl.dot(a, b, total, input_precision=PRECISION)


def precision_for(tensor: Tensor) -> str:
    """float32 is rounded to TF32 for the tensor cores only where PyTorch has been told to do so too."""
    if tensor.dtype != torch.float32 or torch.version.hip:
        return "ieee"
    settings = torch.backends.cuda.matmul
    allows = settings.fp32_precision == "tf32" if hasattr(torch.backends, "fp32_precision") else settings.allow_tf32
    return "tf32" if allows else "ieee"
