"""What the jobs share. Each takes `--fixed`, and `--tiny` to try it on a CPU.

A job marks the lines that a finding may point to with `# at fault`. Its FIX matches advice for what `--fixed` does,
and its OTHER_FIXES, if it has any, other advice that is known to work.
"""

import fcntl
import itertools
import json
import os
import signal
import statistics
import sys
import time

FIXED, TINY = "--fixed" in sys.argv, "--tiny" in sys.argv
DEVICE = "cpu" if TINY else "cuda"
LONGEST_S = 45


def take_gpu():
    """Waits until no other job of the benchmark uses the GPU, and keeps it until this process ends."""
    if "torch" in sys.modules:
        # An optimizer would import it, which takes seconds.
        import torch._dynamo

        torch.manual_seed(0)
    if path := os.environ.get("BENCHMARK_GPU_LOCK"):
        fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_EX)
        # A job that hangs must not hold the others up.
        signal.alarm(LONGEST_S)


class Meter:
    """Times steps by CUDA events, so that it adds no wait. Without torch, the job must wait in each step itself."""

    def __init__(self):
        self._torch = None if TINY else sys.modules.get("torch")
        self._marks = []

    def step(self):
        if self._torch:
            self._marks.append(self._torch.cuda.Event(enable_timing=True))
            self._marks[-1].record()
        else:
            self._marks.append(time.perf_counter())

    def report(self, *, warm_up=3, steps_per_mark=1, matmul_flops=None):
        """Prints the median step after the warm-up. `matmul_flops` are a step's, by arithmetic."""
        pairs, peak = list(itertools.pairwise(self._marks[warm_up - 1 :])), None
        if self._torch:
            self._marks[-1].synchronize()
            times_ms, peak = [start.elapsed_time(end) for start, end in pairs], self._torch.cuda.max_memory_allocated()
        else:
            times_ms = [(end - start) * 1000 for start, end in pairs]
        step_ms = statistics.median(times_ms) / steps_per_mark
        print("RESULT", json.dumps({"step_ms": step_ms, "matmul_flops": matmul_flops, "peak_bytes": peak}), flush=True)
