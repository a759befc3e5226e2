"""What a torch.profiler trace says of its run, before and after the events."""

from contextlib import suppress
from typing import Any

import msgspec

from mage_tui.importers.common.parsed_profile import Capture
from mage_tui.records import Device


class GpuProperties(msgspec.Struct, rename="camel"):
    id: int | None = None
    name: str | None = None
    total_global_mem: int | None = None
    compute_major: int | None = None
    compute_minor: int | None = None
    warp_size: int | None = None
    num_sms: int | None = None


class Distributed(msgspec.Struct):
    rank: int | None = None
    nccl_version: str | None = None


class Header(msgspec.Struct):
    gpus: list[GpuProperties] | None = msgspec.field(default=None, name="deviceProperties")
    distributed: Distributed | None = msgspec.field(default=None, name="distributedInfo")
    base_ns: int | float | None = msgspec.field(default=None, name="baseTimeNanoseconds")
    host_name: Any = None
    cuda_runtime_version: Any = None
    hip_runtime_version: Any = None
    roctracer_version: Any = None


def apply_header(header: Header, capture: Capture) -> None:
    capture.epoch_ns = int(header.base_ns) if header.base_ns and abs(header.base_ns) < 1 << 62 else 0
    capture.host = header.host_name if isinstance(header.host_name, str) else None
    is_amd = header.hip_runtime_version is not None or header.roctracer_version is not None
    gpus = {number if gpu.id is None else gpu.id: gpu for number, gpu in enumerate(header.gpus or ())}
    for key in {each.card for each in capture.configs}:
        assert isinstance(key, int)
        capture.cards[key] = _device(gpus.get(key, GpuProperties()), key, is_amd=is_amd)
    distributed = header.distributed or Distributed()
    if distributed.rank is not None and 0 <= distributed.rank < 1 << 31:
        capture.ranks = dict.fromkeys([pid for pid, _ in capture.threads] or [0], distributed.rank)
    if distributed.nccl_version:
        capture.versions["nccl"] = distributed.nccl_version
    with suppress(TypeError, ValueError):
        version = int(header.cuda_runtime_version)
        capture.versions["cuda"] = f"{version // 1000}.{version % 1000 // 10}"
    with suppress(TypeError, ValueError):
        version = int(header.hip_runtime_version)
        capture.versions["hip"] = f"{version // 10**7}.{version // 10**5 % 100}"


def _device(gpu: GpuProperties, number: int, *, is_amd: bool) -> Device:
    major, minor, name = _positive(gpu.compute_major), gpu.compute_minor, gpu.name or None
    capability = (major, minor) if major and minor is not None and 0 <= minor < 100 else None
    if is_amd or gpu.warp_size == 64 or (name or "").startswith("AMD"):
        # These are the first digits of a gfx number. Taken for NVIDIA's, 9.0 would make an MI250 an H100.
        name, capability = name or (f"AMD gfx{major}{minor}x" if capability else "AMD"), None
    return Device(
        name=name,
        index=number,
        compute_capability=capability,
        sm_count=_positive(gpu.num_sms),
        memory_bytes=_positive(gpu.total_global_mem),
    )


def _positive(number: int | None) -> int | None:
    return number if number is not None and 0 < number < 1 << 62 else None
