"""An inference loop of torch and Triton kernels, for tests/benchmarks/reruns.py: `residual_block.py FOLDER NAME`.

NAME is JOB-KIND-NUMBER. The job `large` keeps the GPU busy, and `small` is bound by its launches. The slower kinds:

- `gpu`: rms_norm does some of its rows twice. It is a sixth of a large round on an H100, so that adds a tenth.
- `host`: the host waits for each round, and then works alone.
- `stall`: it does so only in every 50th round, as for a checkpoint, but for as long in all.
"""

import fcntl
import sys
import time
from pathlib import Path

import torch
import triton
import triton.language as tl
from rig import DEVICE

ROWS, WIDTH, HIDDEN, ROUNDS, REDONE = 16384, 4096, 512, 300, 0.6
FEW_ROWS = 16
SMALL_LAYERS, STALL_EVERY, REST_S = 20, 50, 0.15
HOST_WORK = {"large": 0.15, "small": 0.4}
"""As a share of a round."""
if DEVICE == "cpu":
    from standin import nvtx, triton_driver

    # The stand-ins see only the Triton kernels, and are made to time them by their grids.
    ROWS, WIDTH, HIDDEN, ROUNDS, REDONE = 80, 64, 16, 150, 0.2
    run = triton_driver.run
    triton_driver.run = lambda name, _, grid, threads: run(
        name, (100_000 if grid[0] > FEW_ROWS else 200) * grid[0], grid, threads
    )
    push, pop = nvtx.push, nvtx.pop
else:
    push, pop = torch.cuda.nvtx.range_push, torch.cuda.nvtx.range_pop


@triton.jit
def rms_norm(x_ptr, out_ptr, rows, WIDTH: tl.constexpr):
    offsets = tl.program_id(0) % rows * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x_ptr + offsets).to(tl.float32)
    tl.store(out_ptr + offsets, row * tl.rsqrt(tl.sum(row * row, 0) / WIDTH + 1e-6))


@triton.jit
def softmax(x_ptr, out_ptr, WIDTH: tl.constexpr):
    offsets = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x_ptr + offsets).to(tl.float32)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out_ptr + offsets, weights / tl.sum(weights, 0))


def random(*shape):
    return torch.randn(shape, dtype=torch.bfloat16, device=DEVICE) / shape[0] ** 0.5


def block(x):
    rows, normed, out = len(x), torch.empty_like(x), torch.empty_like(x)
    rms_norm[(round(rows * (1 + redone)),)](x, normed, rows, WIDTH, num_warps=8)
    summed = x + torch.nn.functional.silu(normed @ up) @ down
    softmax[(rows,)](summed, out, WIDTH, num_warps=8)


def one_round():
    for _ in range(SMALL_LAYERS if job == "small" else 1):
        block(batch)


def seconds_per_round(rounds, work):
    began = time.perf_counter()
    for number in range(1, rounds + 1):
        work(number)
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / rounds


def marked_round(number):
    push("round")
    one_round()
    if kind == "host" or (kind == "stall" and number % STALL_EVERY == 0):
        torch.cuda.synchronize()
        until = time.perf_counter() + HOST_WORK[job] * plain_s * (STALL_EVERY if kind == "stall" else 1)
        while time.perf_counter() < until:
            pass
    pop()


folder, name = Path(sys.argv[1]), sys.argv[2]
job, kind, _ = name.split("-")
redone = REDONE if kind == "gpu" else 0
up, down = random(WIDTH, HIDDEN), random(HIDDEN, WIDTH)
# Compiles and loads, while the other runs do. Kernels this short are hardly ever interrupted by theirs.
block(random(FEW_ROWS, WIDTH))
torch.cuda.synchronize()

(folder / f"{name}.ready").touch()
with (folder / "card").open() as card:
    fcntl.flock(card, fcntl.LOCK_EX)
    # A real rerun finds the GPU idle, and not at the clock to which the run before it was throttled.
    time.sleep(REST_S)
    batch = random(FEW_ROWS if job == "small" else ROWS, WIDTH)
    seconds_per_round(3, lambda _: one_round())
    plain_s = seconds_per_round(10, lambda _: one_round())
    (folder / f"{name}.seconds").write_text(str(seconds_per_round(ROUNDS, marked_round)))
    (folder / f"{name}.done").touch()
# Giving up a CUDA context would disturb whoever has the GPU now.
with (folder / "exit").open() as leave:
    fcntl.flock(leave, fcntl.LOCK_SH)
