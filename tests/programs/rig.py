"""Gives the test programs a GPU: the stand-ins where STANDIN_LIBRARIES is set, otherwise the real one."""

import os
import sys
from pathlib import Path

import torch
import triton
import triton.language as tl

DEVICE = "cuda"
if "STANDIN_LIBRARIES" in os.environ:
    sys.path.append(str(Path(__file__).parent.parent))
    from standin import triton_driver

    triton_driver.install()
    DEVICE = "cpu"
elif "TRITON_INTERPRET" in os.environ:
    DEVICE = "cpu"


@triton.jit
def double(x_ptr, n, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        offsets = start + tl.arange(0, BLOCK)
        tl.store(x_ptr + offsets, 2 * tl.load(x_ptr + offsets, offsets < n), offsets < n)


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype, device=DEVICE)


def run_double(x, grid=(1,)):
    double[grid](x, x.numel(), BLOCK=256)


def start_cuda():
    """Does on the stand-ins what torch does by itself on a GPU."""
    if DEVICE == "cpu":
        from standin import cuda

        cuda.init()
        torch.cuda._lazy_call = lambda call: call()
        for call, _ in torch.cuda._queued_calls:
            if "_mage_tui_agent.survey" in call.__module__:
                call()
