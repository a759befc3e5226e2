"""One of torchrun's two ranks. They share a real GPU, but have a stand-in each."""

import os
from pathlib import Path

import torch
import torch.distributed as distributed

rank = int(os.environ["RANK"])
if rank:
    os.environ["STANDIN_REVERSED_DEVICES"] = "1"

from rig import ones, run_double  # noqa: E402

distributed.init_process_group("gloo")
x, total = ones(256 << rank), torch.ones(1)
for _ in range(10):
    for _ in range(2 + rank):
        run_double(x)
    distributed.all_reduce(total)
assert total.item() == 1024
distributed.destroy_process_group()
Path(f"rank{rank}.pid").write_text(str(os.getpid()))
