"""Times launches and a training step in one process, for overhead.py: `launching.py none|torch|proton FOLDER NUMBER`.

It takes its orders line by line, so that several of it can take turns on one GPU.
"""

import contextlib
import gc
import os
import runpy
import sys
import time
from pathlib import Path

import torch
import triton
import triton.language as tl

LAUNCHES = 4000
peer, folder, number = sys.argv[1:]


@triton.jit
def add(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < n
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets, inside) + tl.load(y_ptr + offsets, inside), inside)


small, large = ([torch.ones(size, device="cuda") for _ in range(3)] for size in (1024, 2048))
if trains := number == "0":
    example = runpy.run_path(str(Path(__file__).parents[2] / "recordings/transformer.py"))
    with torch.device("cuda"):
        model = example["Gpt"](example["GPU_SIZES"])
        tokens = example["counting_batches"](1, example["GPU_SIZES"])[0]
    optimizer = torch.optim.AdamW(model.parameters())


def triton_launches():
    for _ in range(LAUNCHES // 2):
        add[(1,)](*small, 1024, BLOCK=1024)
        add[(2,)](*large, 2048, BLOCK=1024)
    return LAUNCHES


def aten_launches():
    first, second = small[0], large[0]
    for _ in range(LAUNCHES // 2):
        first.neg_()
        second.neg_()
    return LAUNCHES


def steps():
    for _ in range(3):
        example["train_step"](model, optimizer, tokens)
    return 3


def microseconds_each(work):
    torch.cuda.synchronize()
    began = time.perf_counter()
    count = work()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / count * 1e6


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def flood():
    for _ in range(25):
        triton_launches()
        aten_launches()
    torch.cuda.synchronize()
    return resident_mb()


WORK = {"triton": triton_launches, "aten": aten_launches} | ({"step": steps} if trains else {})
for each in WORK.values():
    each()
gc.collect()
torch.cuda.empty_cache()
with contextlib.ExitStack() as stack:
    if peer == "torch":
        stack.enter_context(torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]))
    elif peer == "proton":
        import triton.profiler as proton

        proton.start(f"{folder}/proton{number}")
    print("ready", flush=True)
    for order in map(str.strip, sys.stdin):
        print(microseconds_each(WORK[order]) if order in WORK else flood() if order == "flood" else resident_mb())
        sys.stdout.flush()
    # The peers would now spend minutes on their results.
    os._exit(0)
