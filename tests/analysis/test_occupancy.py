import glob
import itertools
import shutil
import subprocess

import pytest

from mage_tui.analysis.roofline.occupancy import SM_LIMITS, occupancy_of
from mage_tui.records import Device, Variant
from mage_tui.snapshot import Occupancy

CALCULATOR = r"""
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
    cudaOccDeviceProp card; cudaOccFuncAttributes kernel; cudaOccDeviceState state; cudaOccResult result;
    int threads, shared;
    card.maxThreadsPerBlock = 1024; card.regsPerBlock = card.regsPerMultiprocessor = 65536; card.warpSize = 32;
    card.sharedMemPerBlock = 49152; card.numSms = 1;
    kernel.maxThreadsPerBlock = 1024; kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN; kernel.numBlockBarriers = 1;
    while (scanf("%d %d %d %zu %d %d %d", &card.computeMajor, &card.computeMinor, &card.maxThreadsPerMultiprocessor,
                 &card.sharedMemPerMultiprocessor, &threads, &kernel.numRegs, &shared) == 7) {
        card.reservedSharedMemPerBlock = card.computeMajor >= 8 ? 1024 : 0;
        card.sharedMemPerBlockOptin = card.sharedMemPerMultiprocessor - card.reservedSharedMemPerBlock;
        kernel.maxDynamicSharedSizeBytes = shared;
        int failed = cudaOccMaxActiveBlocksPerMultiprocessor(&result, &card, &kernel, &state, threads, shared);
        printf("%d %u\n", failed ? -1 : result.activeBlocksPerMultiprocessor, result.limitingFactors);
    }
}
"""


def occupancy(capability, threads, registers, shared_bytes):
    variant = Variant(0, (66, 4, 1), (threads, 1, 1), registers, shared_bytes)
    return occupancy_of(variant, Device(compute_capability=capability, sm_count=132))


@pytest.mark.parametrize(
    ("launch", "expected"),
    [
        (((9, 0), 256, 32, 0), Occupancy(1, 8, "warps", 0.25)),
        (((9, 0), 256, 33, 0), Occupancy(0.75, 6, "registers", 1 / 3)),
        (((9, 0), 32, 16, 0), Occupancy(0.5, 32, "blocks", 1 / 16)),
        (((9, 0), 128, 32, 113 << 10), Occupancy(0.125, 2, "shared memory", 1)),
        (((9, 0), 128, 32, (113 << 10) + 1), Occupancy(0.0625, 1, "shared memory", 2)),
        (((8, 6), 1024, 32, 0), Occupancy(2 / 3, 1, "warps", 2)),
        (((7, 5), 128, 32, 32 << 10), Occupancy(0.25, 2, "shared memory", 1)),
        (((9, 0), 1024, 65, 0), None),
        (((9, 0), 0, 32, 0), None),
        (((9, 0), 128, None, 0), None),
        (((15, 0), 128, 32, 0), None),
        ((None, 128, 32, 0), None),
    ],
)
def test_occupancy(launch, expected):
    assert occupancy(*launch) == expected


def test_it_agrees_with_cudas_own_calculator(tmp_path):
    folders = glob.glob("/usr/local/cuda-1[3-9]*/include")
    if not folders or not shutil.which("c++"):
        pytest.skip("needs a C++ compiler and the headers of CUDA 13")
    build = ["c++", "-x", "c++", "-", "-I", folders[0], "-o", tmp_path / "calculator"]
    subprocess.run(build, input=CALCULATOR, text=True, check=True)
    threads, registers = (1, 32, 96, 128, 160, 384, 1000, 1024), (0, 16, 33, 41, 64, 65, 96, 168, 255)
    shared = (0, 1, 3200, 7169, 20_000, 49_152, 65_536, 101_376, 101_377, 166_912, 232_448)
    launches = list(itertools.product(SM_LIMITS, threads, registers, shared))
    questions = "\n".join(
        " ".join(map(str, (*card, SM_LIMITS[card].warps * 32, SM_LIMITS[card].shared_kib << 10, *needs)))
        for card, *needs in launches
    )
    answers = subprocess.run(tmp_path / "calculator", input=questions, text=True, capture_output=True, check=True)
    bits = {"warps": 1, "registers": 2, "shared memory": 4, "blocks": 8}
    for launch, answer in zip(launches, answers.stdout.splitlines(), strict=True):
        blocks, limiters = map(int, answer.split())
        ours = occupancy(*launch)
        assert (ours.blocks_per_sm if ours else 0) == blocks, launch
        assert ours is None or limiters & bits[ours.limiter], launch
