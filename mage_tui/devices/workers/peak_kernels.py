"""Kernels that do one thing as fast as a GPU can."""

import triton
import triton.language as tl


@triton.jit
def read(x_ptr: tl.tensor, sums_ptr: tl.tensor, block_mask: tl.tensor, passes: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Each program sums `passes` blocks, wrapping round after `block_mask` + 1 of them, a power of two."""
    first = tl.program_id(0) * passes
    total = tl.zeros([BLOCK], tl.float32)
    for step in range(passes):
        start = ((first + step) & block_mask) * BLOCK
        # .cg keeps the data out of L1.
        total += tl.load(x_ptr + start + tl.arange(0, BLOCK), cache_modifier=".cg")
    tl.store(sums_ptr + tl.program_id(0), tl.sum(total))


@triton.jit
def multiply_add(x_ptr: tl.tensor, rounds: tl.tensor, UNROLL: tl.constexpr, BLOCK: tl.constexpr) -> None:
    """x² - 1.5 neither settles nor overflows from a start within ±1.8, so the bits keep changing, as real data's do."""
    pointers = x_ptr + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(pointers)
    offset = tl.full([BLOCK], -1.5, x.dtype)
    for _round in range(rounds):
        for _step in tl.static_range(UNROLL):
            x = tl.fma(x, x, offset)
    tl.store(pointers, x)
