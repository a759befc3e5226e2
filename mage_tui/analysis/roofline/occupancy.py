"""Theoretical occupancy, by the rules of CUDA's occupancy calculator, with all of an SM's shared memory on offer."""

import functools
import math
from typing import Literal, NamedTuple

from mage_tui.records import Device, Dim3, Variant
from mage_tui.snapshot import Occupancy

WARP_THREADS = 32
_MOST_BLOCK_THREADS = 1024
_MOST_THREAD_REGISTERS = 256
# An SM's 65,536 registers are split between its four schedulers, and handed to warps in units.
_SCHEDULERS = 4
_SCHEDULER_REGISTERS = 16384
_REGISTER_UNIT = 256


class SmLimits(NamedTuple):
    warps: int
    blocks: int
    shared_kib: int
    shared_unit: int = 128
    reserved_shared_bytes: int = 1024
    """What the driver takes for each block."""


SM_LIMITS: dict[tuple[int, int], SmLimits] = {
    (7, 0): SmLimits(64, 32, 96, 256, 0),
    (7, 2): SmLimits(64, 32, 96, 256, 0),
    (7, 5): SmLimits(32, 16, 64, 256, 0),
    (8, 0): SmLimits(64, 32, 164),
    (8, 6): SmLimits(48, 16, 100),
    (8, 7): SmLimits(48, 16, 164),
    (8, 9): SmLimits(48, 24, 100),
    (9, 0): SmLimits(64, 32, 228),
    (10, 0): SmLimits(64, 32, 228),
    (10, 1): SmLimits(48, 24, 228),
    (10, 3): SmLimits(64, 32, 228),
    (11, 0): SmLimits(48, 24, 228),
    (12, 0): SmLimits(48, 24, 100),
    (12, 1): SmLimits(48, 24, 100),
}


def occupancy_of(variant: Variant, device: Device | None) -> Occupancy | None:
    """Computes theoretical occupancy, or None if the limits or needs are unknown, or the launch cannot fit."""
    if device is None or variant.block is None or variant.registers is None or variant.shared_bytes is None:
        return None
    needs = (math.prod(variant.block), variant.registers, variant.shared_bytes)
    return _occupancy(device.compute_capability, device.sm_count, variant.grid, *needs)


@functools.lru_cache(maxsize=1 << 15)
def _occupancy(
    capability: tuple[int, int] | None,
    sm_count: int | None,
    grid: Dim3 | None,
    threads: int,
    registers: int,
    shared_bytes: int,
) -> Occupancy | None:
    sm = SM_LIMITS.get(capability) if capability else None
    if sm is None or not 0 < threads <= _MOST_BLOCK_THREADS or registers > _MOST_THREAD_REGISTERS:
        return None
    warps = math.ceil(threads / WARP_THREADS)
    # Of equal limits the first is named, so that a resource is blamed only where less of it could help.
    blocks: dict[Literal["warps", "blocks", "registers", "shared memory"], int]
    blocks = {"warps": sm.warps // warps, "blocks": sm.blocks}
    if warp_registers := _round_up(registers * WARP_THREADS, _REGISTER_UNIT):
        blocks["registers"] = _SCHEDULER_REGISTERS // warp_registers * _SCHEDULERS // warps
    if block_bytes := _round_up(shared_bytes + sm.reserved_shared_bytes, sm.shared_unit):
        blocks["shared memory"] = sm.shared_kib * 1024 // block_bytes
    limiter, resident = min(blocks.items(), key=lambda item: item[1])
    if resident <= 0:
        return None
    waves = math.prod(grid) / (resident * sm_count) if grid and sm_count else None
    return Occupancy(resident * warps / sm.warps, resident, limiter, waves)


def _round_up(amount: int, unit: int) -> int:
    return -(-amount // unit) * unit
