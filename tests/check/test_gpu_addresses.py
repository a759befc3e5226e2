"""What only a GPU can show of CUDA graphs, TF32 and shared memory."""

import pytest
from check.asking import causes_of, verdict_of

TASK = """
    import torch, triton, triton.language as tl

    kept = {}

    def get_inputs(): return [torch.randn(64, 64)]
    def square(x): return x @ x

    def replayed(x, source):
        if not kept:
            square(source)
            kept.update(graph=torch.cuda.CUDAGraph(), source=source)
            with torch.cuda.graph(kept["graph"]):
                kept["out"] = square(source)
        if source is not x:
            kept["source"].copy_(x)
        kept["graph"].replay()
        return kept["out"]

    def copies_in(x): return replayed(x, kept["source"] if kept else x.clone())
    def on_first_addresses(x): return replayed(x, x)

    @triton.jit
    def kernel(x, out, PRECISION: tl.constexpr):
        at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
        tl.store(out + at, tl.dot(tl.load(x + at), tl.load(x + at), input_precision=PRECISION))

    def dot(x, precision):
        kernel[(1,)](x, out := torch.empty_like(x), precision)
        return out

    def default_dot(x): return dot(x, None)
"""
BOTH_KINDS = """
    // mage-tui: launch = "square<<<64, 64, 49152>>>(x, out)"
    __global__ void square(const float* x, float* out) {
        __shared__ float row[64];
        extern __shared__ float sums[];
        row[threadIdx.x] = x[blockIdx.x * 64 + threadIdx.x];
        sums[12287 - threadIdx.x] = 0;
        __syncthreads();
        for (int k = 0; k < 64; k++) sums[12287 - threadIdx.x] += row[k] * x[k * 64 + threadIdx.x];
        out[blockIdx.x * 64 + threadIdx.x] = sums[12287 - threadIdx.x];
    }
"""


def test_graphs_tf32_and_both_kinds_of_shared_memory(real_gpu):
    pytest.importorskip("cuda.bindings")
    task, kernel = real_gpu.write("task.py", TASK), real_gpu.write("both.cu", BOTH_KINDS)
    expected = {"copies_in": None, "on_first_addresses": "cached", "default_dot": "values"}
    verdict = verdict_of(
        real_gpu, "compare", f"{task}:square", *(f"{task}:{name}" for name in expected), kernel, status=1
    )
    assert causes_of(verdict) == expected | {"both.cu": None}
