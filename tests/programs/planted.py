"""One problem after another on a real GPU, each in an NVTX range named after the rule that must find it."""

import time

import torch
import triton
import triton.language as tl
from torch.cuda.nvtx import range as named


@triton.jit
def copy(x_ptr, out_ptr, n, stride, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        offsets = start + tl.arange(0, BLOCK)
        tl.store(out_ptr + offsets, tl.load(x_ptr + offsets * stride))


@triton.jit
def center(x_ptr, out_ptr, WIDTH: tl.constexpr):
    offsets = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x_ptr + offsets)
    tl.store(out_ptr + offsets, row - tl.sum(row, 0) / WIDTH)


@triton.jit
def fill(out_ptr, LENGTH: tl.constexpr):
    tl.store(out_ptr + tl.arange(0, 128), 1.0, tl.arange(0, 128) < LENGTH)


x, out = torch.randn(2**28, device="cuda"), torch.empty(2**28, device="cuda")
square, tiny, host = x[: 2**24].view(4096, 4096), torch.ones(64, device="cuda"), torch.ones(2**24)
narrow, rows = square.bfloat16(), x[: 2**24]
lengths = iter(range(1, 100))


def work_and_pause():
    for _ in range(100):
        narrow @ narrow
    torch.cuda.synchronize()
    time.sleep(0.1)


cases = {
    "starved": (2000, lambda: (tiny.sort(), time.sleep(0))),
    "idle-gaps": (6, work_and_pause),
    "fusable": (100, lambda: ((rows * 2 + 1).sin().exp() - 3, narrow @ narrow)),
    "spills": (10, lambda: center[(4096,)](x, out, 65536, num_warps=4)),
    "small-grid": (10, lambda: copy[(8,)](x, out, 2**26, 1, 4096)),
    "f32-matmul": (20, lambda: square @ square),
    "strided": (50, lambda: copy[(2**14,)](x, out, 2**24, 16, 1024)),
    "recompiling": (12, lambda: fill[(1,)](out, next(lengths))),
    "pageable-copy": (20, lambda: (host.cuda(), narrow @ narrow)),
    "well tuned": (100, lambda: (copy[(2**18,)](x, out, 2**28, 1, 1024), narrow @ narrow, out.add_(x))),
}
for name, (repeats, action) in cases.items():
    action()
    torch.cuda.synchronize()
    with named(name):
        for _ in range(repeats):
            action()
        torch.cuda.synchronize()
