"""A linear layer with a ReLU, as the user's own Triton kernel, in small tiles. `--tiny` needs TRITON_INTERPRET=1."""

import torch
import triton
import triton.language as tl
from harness import DEVICE, FIXED, TINY, Meter, take_gpu

FIX = r"\btun(e|ing)\b"
SIZE = 128 if TINY else 4096


@triton.jit  # at fault
def linear_relu(x, weight, y, SIZE: tl.constexpr, TILE: tl.constexpr, DEPTH: tl.constexpr):  # at fault
    rows = tl.program_id(1) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(0) * TILE + tl.arange(0, TILE)
    inner = tl.arange(0, DEPTH)
    left, right = x + rows[:, None] * SIZE + inner, weight + inner[:, None] * SIZE + columns
    total = tl.zeros((TILE, TILE), tl.float32)
    for _ in range(SIZE // DEPTH):
        total = tl.dot(tl.load(left), tl.load(right), total)
        left += DEPTH
        right += DEPTH * SIZE
    tl.store(y + rows[:, None] * SIZE + columns, tl.maximum(total, 0).to(tl.float16))


take_gpu()
tile, depth, warps, stages = (128, 64, 8, 3) if FIXED else (64, 16, 4, 2)  # at fault
x, weight, y = torch.randn(3, SIZE, SIZE, device=DEVICE, dtype=torch.float16)
grid, meter = (SIZE // tile, SIZE // tile), Meter()
for _ in range(5 if TINY else 400):
    linear_relu[grid](x, weight, y, SIZE, tile, depth, num_warps=warps, num_stages=stages)  # at fault
    meter.step()
meter.report(matmul_flops=2 * SIZE**3)
