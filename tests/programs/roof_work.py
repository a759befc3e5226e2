"""Holds the calibration worker's jobs to the work that they claim: on CPU tensors, or in their PTX for sm_90."""

import importlib.util
import re
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

spec = importlib.util.spec_from_file_location("worker", sys.argv[1])
worker = sys.modules["worker"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(worker)


def interpret():
    gpu = worker.Gpu("cpu", "A GPU", (9, 0), 1, 1 << 14, 1 << 17)
    for roof, ways in worker.measurements(gpu).items():
        for way, prepare in ways.items():
            if roof == "DRAM":
                job = prepare(gpu)
                job.run()
                assert job.work == gpu.buffer_bytes * (2 if way in ("copy", "memcpy") else 1), way
            elif roof.endswith("tensor"):
                job = prepare(gpu)
                rows, columns = job.run().shape
                assert job.work == 2 * rows * rows * columns, roof

    data, sums = torch.rand(4 * worker.READ_BLOCK), torch.empty(3)
    worker.kernels().read[(3,)](data, sums, 3, 5, worker.READ_BLOCK)
    torch.testing.assert_close(sums, data.sum() + data.view(4, -1).sum(1)[:3])
    assert worker.reading(data, 3, 5).work == 15 * worker.READ_BLOCK * 4

    data = torch.rand(8, dtype=torch.float64)
    expected = data.clone()
    worker.kernels().multiply_add[(2,)](data, 2, 3, 4)
    for _ in range(6):
        expected = expected * expected - 1.5
    torch.testing.assert_close(data, expected)


def ptx(kernel, types, constants, warps):
    signature = dict(zip(kernel.arg_names, [*types, *["constexpr"] * len(constants)], strict=True))
    source = ASTSource(kernel, signature, constants, {(0,): [["tt.divisibility", 16]]})
    return triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": warps}).asm["ptx"]


def compile_for_a_gpu():
    code = ptx(worker.kernels().read, ["*fp32", "*fp32", "i32", "i32"], {"BLOCK": worker.READ_BLOCK}, 8)
    assert set(re.findall(r"ld\.global\S*", code)) == {"ld.global.cg.v4.b32"}
    constants = {"UNROLL": worker.FMA_UNROLL, "BLOCK": worker.FMA_BLOCK}
    for bits in (32, 64):
        code = ptx(worker.kernels().multiply_add, [f"*fp{bits}", "i32"], constants, 4)
        assert code.count(f"fma.rn.f{bits}") == worker.FMA_UNROLL * worker.FMA_BLOCK // 128


interpret() if sys.argv[2] == "interpret" else compile_for_a_gpu()
