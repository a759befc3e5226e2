"""An inference loop with three mistakes in it, for the findings to point out. With --fixed it has none.

    mage-tui run --analyze --step batch recordings/three_mistakes.py

Without a CUDA card it runs at small sizes on the CPU, under Triton's interpreter.
"""

import argparse
import os

import torch
from torch.profiler import record_function

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

import triton
import triton.language as tl

ON_GPU = os.environ.get("TRITON_INTERPRET") != "1"
DEVICE = "cuda" if ON_GPU else "cpu"


@triton.jit
def normalize(x_ptr, out_ptr, row_stride, column_stride, WIDTH: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, WIDTH)
    x = tl.load(x_ptr + row * row_stride + columns * column_stride).to(tl.float32)
    tl.store(out_ptr + row * WIDTH + columns, x * tl.rsqrt(tl.sum(x * x, axis=0) / WIDTH + 1e-6))


@triton.jit
def add_and_gate(x_ptr, y_ptr, out_ptr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(x_ptr + offsets).to(tl.float32) + tl.load(y_ptr + offsets).to(tl.float32)
    tl.store(out_ptr + offsets, total * tl.sigmoid(total))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=300 if ON_GPU else 3)
    parser.add_argument("--fixed", action="store_true")
    options = parser.parse_args()
    torch.manual_seed(0)
    rows, width, queries = (65536, 4096, 2048) if ON_GPU else (16, 64, 4)
    narrow = torch.bfloat16 if ON_GPU else torch.float32

    # The first mistake: each feature's values lie together, so a kernel that walks along a row jumps through memory.
    features = torch.randn(width, rows, dtype=narrow, device=DEVICE).T
    # The second: float32 products stay off the tensor cores, unless TF32 is allowed.
    head = torch.randn(width, width // 8, device=DEVICE)
    # The third: the driver copies ordinary memory piece by piece, and the host waits.
    batch = torch.randn(queries, width)
    if options.fixed:
        features, head = features.contiguous(), head.to(narrow)
        batch = batch.pin_memory() if ON_GPU else batch

    weights = torch.randn(width, width, dtype=narrow, device=DEVICE).mul_(width**-0.5)
    normalized = torch.empty(rows, width, dtype=narrow, device=DEVICE)
    gated = torch.empty(rows, width, dtype=head.dtype, device=DEVICE)
    for step in range(1, options.steps + 1):
        with record_function("batch"):
            with record_function("upload"):
                wanted = batch.to(DEVICE, non_blocking=True).to(head.dtype)
            with record_function("encode"):
                normalize[(rows,)](features, normalized, *features.stride(), WIDTH=width, num_warps=8)
                add_and_gate[(rows * width // 1024,)](normalized, normalized @ weights, gated, BLOCK=1024)
            with record_function("score"):
                scores = (gated @ head) @ (wanted @ head).T
        if step % 50 == 0 or step == options.steps:
            print(f"batch {step}/{options.steps}: first score {scores[0, 0].item():.1f}", flush=True)


if __name__ == "__main__":
    main()
