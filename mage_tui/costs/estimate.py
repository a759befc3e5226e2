"""Rough costs from the sizes of a kernel's arguments, for kernels that declare none."""

import math
import re
from collections.abc import Sequence

from mage_tui.records import Argument, Cost

_ONCE = "From argument sizes: each tensor read or written once"


def element_bytes(dtype: str) -> int | None:
    """Triton's type names carry their width: fp32, bf16, i64, u1, fp8e4nv."""
    bits = re.match(r"(?:fp|bf|i|u)(\d+)", dtype)
    return max(1, int(bits[1]) // 8) if bits else None


def estimate_cost(arguments: Sequence[Argument], *, has_dot: bool) -> Cost:
    tensors = [(item.shape, element_bytes(item.dtype)) for item in arguments if item.shape is not None]
    sizes = [math.prod(shape) * width for shape, width in tensors if width]
    if not sum(sizes) or len(sizes) < len(tensors):
        return Cost(note="Its arguments do not show how much it reads. Declare flops and bytes in launch_metadata.")
    shapes = [shape for shape, _ in tensors]
    if not has_dot:
        flops = max(map(math.prod, shapes))
        return Cost(flops, sum(sizes), "estimate", f"{_ONCE}, and one FLOP per element of the largest.")
    matmul = _matmul_flops(shapes)
    if matmul is None:
        return Cost(
            None, sum(sizes), "estimate", f"{_ONCE}. Sizes do not show the FLOPs of its tl.dot; launch_metadata can."
        )
    return Cost(matmul, sum(sizes), "estimate", f"{_ONCE}, and the FLOPs of a matmul of these shapes.")


def _matmul_flops(shapes: Sequence[tuple[int, ...]]) -> int | None:
    """Only for exactly three matrices that fit as M×K, K×N and M×N, in any order and orientation."""
    matrices = [shape for shape in shapes if len(shape) > 1]
    if len(matrices) != 3 or any(len(shape) != 2 for shape in matrices):
        return None
    first, second, third = matrices
    for m, k in (first, first[::-1]):
        for inner, n in (second, second[::-1]):
            if inner == k and sorted(third) == sorted((m, n)):
                return 2 * m * n * k
    return None
