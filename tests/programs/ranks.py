"""Two ranks on two stand-in GPUs. Rank 1 computes for longer, so rank 0 spins in each collective."""

import multiprocessing
import os

import torch.distributed
from standin import cuda
from torch.testing._internal.distributed.fake_pg import FakeStore

together = multiprocessing.Barrier(2)
child = os.fork()
rank = int(not child)
cuda.init()
torch.distributed.init_process_group("fake", rank=rank, world_size=2, store=FakeStore())
together.wait()
for _ in range(40):
    cuda.launch("compute", (1_000_000, 3_500_000)[rank], device=rank)
    cuda.launch("ncclDevKernel_AllReduce_Sum_f32_RING_LL", (3_000_000, 500_000)[rank], device=rank)
cuda.synchronize()
if child:
    os.waitpid(child, 0)
