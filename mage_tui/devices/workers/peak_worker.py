"""Measures the peaks of one GPU of each kind that torch sees. Python 3.9.

Its argument is JSON: "busy" has the UUIDs of GPUs to leave alone, and "done" the [GPU's name, roof] pairs to skip.
It answers in lines of JSON after MARK, and names each measurement before it starts, so that a crash has a culprit.
"""

from __future__ import annotations

import functools
import importlib.util
import json
import math
import os
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import torch

MARK = "mage-tui "
WARM_UP_S = 0.05
BURST_S, REST_S = 0.003, 0.06
"""Long enough to hide the cost of timing. After a rest, a burst is over before the power limit lowers the clock."""
BURSTS = 5
MOST_BUFFER_BYTES = 2 << 30
READ_BLOCK = 4096
FMA_BLOCK = 1024
FMA_UNROLL = 32


class Gpu(NamedTuple):
    device: str
    name: str
    capability: tuple[int, int]
    sm_count: int
    l2_bytes: int | None
    buffer_bytes: int
    """A power of two. No measurement holds more than two of these."""


class Job(NamedTuple):
    work: float
    """The bytes or FLOPs of one `run`."""
    run: Callable[[], object]


Ways = dict[str, Callable[[Gpu], Job]]


@functools.cache
def kernels() -> ModuleType:
    """Loaded late, so that without Triton only the measurements that need it fail."""
    path = os.path.join(os.path.dirname(os.path.abspath(__file__)), "peak_kernels.py")
    spec = importlib.util.spec_from_file_location("peak_kernels", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules["peak_kernels"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def beyond_l2(gpu: Gpu) -> torch.Tensor:
    if gpu.buffer_bytes < 8 * (gpu.l2_bytes or 32 << 20):
        raise RuntimeError("too little memory is free for data much larger than L2")
    return torch.rand(gpu.buffer_bytes // 4, device=gpu.device)


def dram_copy(gpu: Gpu) -> Job:
    source = beyond_l2(gpu)
    target = torch.empty_like(source)
    return Job(2 * gpu.buffer_bytes, lambda: torch.neg(source, out=target))


def dram_memcpy(gpu: Gpu) -> Job:
    source = beyond_l2(gpu)
    target = torch.empty_like(source)
    return Job(2 * gpu.buffer_bytes, lambda: target.copy_(source))


def dram_write(gpu: Gpu) -> Job:
    target = beyond_l2(gpu)
    return Job(gpu.buffer_bytes, lambda: target.fill_(math.pi))


def dram_sum(gpu: Gpu) -> Job:
    return Job(gpu.buffer_bytes, beyond_l2(gpu).sum)


def dram_read(gpu: Gpu) -> Job:
    data = beyond_l2(gpu)
    return reading(data, data.numel() // READ_BLOCK // 4, 4)


def l2_read(gpu: Gpu) -> Job:
    if not gpu.l2_bytes:
        raise RuntimeError("this torch does not give the size of L2")
    # Where L2 has two partitions, each keeps its own copy of what its SMs read.
    data = torch.rand(power_of_two_within(gpu.l2_bytes // 3) // 4, device=gpu.device)
    # An odd count of passes spreads the programs over all the blocks.
    return reading(data, 32 * gpu.sm_count, 129)


def reading(data: torch.Tensor, programs: int, passes: int) -> Job:
    sums = torch.empty(programs, device=data.device)
    block_mask, launch = data.numel() // READ_BLOCK - 1, kernels().read[(programs,)]
    return Job(
        programs * passes * READ_BLOCK * 4, lambda: launch(data, sums, block_mask, passes, READ_BLOCK, num_warps=8)
    )


def multiply_add(dtype: torch.dtype, rounds: int, gpu: Gpu) -> Job:
    programs = 64 * gpu.sm_count
    data = torch.rand(programs * FMA_BLOCK, dtype=dtype, device=gpu.device)
    launch = kernels().multiply_add[(programs,)]
    return Job(2 * data.numel() * rounds * FMA_UNROLL, lambda: launch(data, rounds, FMA_UNROLL, FMA_BLOCK, num_warps=4))


def matmul(type_name: str, side: int, gpu: Gpu) -> Job:
    dtype = getattr(torch, type_name)
    while side * side * 3 * max(dtype.itemsize, 4) > 2 * gpu.buffer_bytes:
        side //= 2
    scale = 30 if dtype == torch.int8 else 1
    a, b = ((torch.randn(side, side, device=gpu.device) * scale).to(dtype) for _ in range(2))
    # Both operands run along the inner dimension: the layout that fp8 and int8 need, and that suits the rest.
    b, flops = b.t(), 2 * side**3
    if dtype == torch.int8:
        return Job(flops, lambda: torch._int_mm(a, b))
    if dtype.itemsize == 1:
        one = torch.ones((), device=gpu.device)
        return Job(
            flops,
            lambda: torch._scaled_mm(a, b, scale_a=one, scale_b=one, out_dtype=torch.bfloat16, use_fast_accum=True),
        )
    product = torch.empty_like(a)
    return Job(flops, lambda: torch.mm(a, b, out=product))


def measurements(gpu: Gpu) -> dict[str, Ways]:
    """Lists the ways to measure each peak. 16-bit types on the ordinary cores are left out: they need packed loops."""
    roofs: dict[str, Ways] = {
        "DRAM": {"read": dram_read, "sum": dram_sum, "write": dram_write, "copy": dram_copy, "memcpy": dram_memcpy},
        "L2": {"read": l2_read},
        "fp32": {"FMA loop": functools.partial(multiply_add, torch.float32, 128)},
        "fp64": {"FMA loop": functools.partial(multiply_add, torch.float64, 32)},
    }
    has_tensor_cores = gpu.capability >= (7, 0) and "GTX" not in gpu.name
    for label, type_name, is_present in (
        ("fp64 tensor", "float64", gpu.capability in ((8, 0), (9, 0), (10, 0))),
        ("tf32 tensor", "float32", gpu.capability >= (8, 0)),
        ("fp16 tensor", "float16", has_tensor_cores),
        ("bf16 tensor", "bfloat16", gpu.capability >= (8, 0)),
        ("fp8 tensor", "float8_e4m3fn", gpu.capability >= (8, 9)),
        ("int8 tensor", "int8", has_tensor_cores and gpu.capability >= (7, 5)),
    ):
        if is_present:
            roofs[label] = {f"matmul {side}": functools.partial(matmul, type_name, side) for side in (4096, 8192)}
    return roofs


def seconds(job: Job, count: int) -> float:
    """Times `count` runs on the GPU. One launch goes ahead, so that the GPU is not timed waiting for the host."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    job.run()
    start.record()
    for _ in range(count):
        job.run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000


def rate(job: Job) -> float:
    # The first call compiles, or picks an algorithm.
    job.run()
    once = max(seconds(job, 1), 1e-5)
    seconds(job, int(WARM_UP_S / once))
    count = math.ceil(BURST_S / once)
    times = []
    for _ in range(BURSTS):
        times.append(seconds(job, count))
        time.sleep(REST_S)
    return job.work * count / min(times)


def best_of(ways: Ways, gpu: Gpu) -> dict[str, object]:
    rates, errors = {}, []
    for way, prepare in ways.items():
        try:
            rates[way] = rate(prepare(gpu))
        except Exception as error:
            errors.append(first_line(error))
    if not rates:
        return {"error": errors[0]}
    way = max(rates, key=rates.__getitem__)
    return {"rate": rates[way], "way": way}


def measure(index: int, done: list[list[str]]) -> None:
    facts = torch.cuda.get_device_properties(index)
    l2_bytes = getattr(facts, "L2_cache_size", None) or None
    say(gpu=facts.name, sm_count=facts.multi_processor_count, l2_bytes=l2_bytes)
    torch.cuda.set_device(index)
    buffer_bytes = power_of_two_within(min(MOST_BUFFER_BYTES, torch.cuda.mem_get_info(index)[0] // 4))
    capability = (facts.major, facts.minor)
    gpu = Gpu(f"cuda:{index}", facts.name, capability, facts.multi_processor_count, l2_bytes, buffer_bytes)
    for roof, ways in measurements(gpu).items():
        if [gpu.name, roof] not in done:
            say(gpu=gpu.name, roof=roof)
            say(gpu=gpu.name, roof=roof, **best_of(ways, gpu))
            # A fault spoils the context for good. This then raises, and a new worker takes the rest.
            torch.cuda.synchronize()
            torch.cuda.empty_cache()


def main(request: dict[str, Any]) -> None:
    if torch.version.hip or not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no NVIDIA GPU")
    torch.set_float32_matmul_precision("high")
    chosen: dict[str, int | None] = {}
    for index in range(torch.cuda.device_count()):
        facts = torch.cuda.get_device_properties(index)
        # An older torch gives no UUID, and then any GPU could be the busy one.
        is_busy = any(uuid.endswith(str(getattr(facts, "uuid", ""))) for uuid in request["busy"])
        if chosen.get(facts.name) is None:
            chosen[facts.name] = None if is_busy else index
    for name, idle in chosen.items():
        if idle is None:
            say(gpu=name, busy=True)
        else:
            measure(idle, request["done"])


def power_of_two_within(limit: int) -> int:
    return 1 << (max(limit, 1).bit_length() - 1)


def first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]


def say(**fields: object) -> None:
    print(f"\n{MARK}{json.dumps(fields)}", flush=True)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
