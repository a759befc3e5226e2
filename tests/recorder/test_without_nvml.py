"""Whole runs on an NVML that is absent, stuck, failing or under MIG. The kernels' figures never depend on it."""

import os

import pytest
from driving import TESTS, kernel, wait_for

PROGRAM = """
    import sys
    from standin import cuda
    cuda.init()
    for _ in range(3):
        cuda.launch("work", 2000)
    sys.stdin.read()
"""


def record(standin, failing="", answers=True):
    """NVML starts to answer only after CUDA has described the GPU."""
    gate = standin.folder / "gate"
    standin.environment["PYTHONPATH"] += f"{os.pathsep}{TESTS / 'standin/nvml'}"
    standin.environment.update(STANDIN_NVML_FAILS=failing, STANDIN_NVML_GATE=str(gate))
    with standin.start("run", standin.write("work.py", PROGRAM)) as run, standin.only_session() as live:
        wait_for(lambda: live.info().calls == 3, "the launches")
        if answers:
            gate.touch()
            wait_for(lambda: (now := live.snapshot()).gpu_note or now.gpus[0].samples, "NVML's answer")
        summary = run.communicate()[1]
    assert run.returncode == 0, summary
    report = standin.report()
    assert (report["session"]["status"], kernel(report, "work")["total_us"]) == ("finished", 6)
    with standin.only_session() as session:
        return session.snapshot()


def test_absent(standin):
    snapshot = record(standin, "nvmlInit")
    assert "libnvidia-ml.so.1 is missing" in snapshot.gpu_note
    assert [(each.device.name, each.device.sm_count, each.samples) for each in snapshot.gpus] == [
        ("Stand-in A", 132, ())
    ]


def test_stuck_for_good(standin):
    (gpu,) = record(standin, answers=False).gpus
    assert (gpu.device.name, gpu.samples) == ("Stand-in A", ())


@pytest.mark.parametrize(
    ("failing", "expected"),
    [
        ("nvmlDeviceGetPowerUsage nvmlDeviceGetMemoryInfo", (0.97, None, None, 61)),
        ("nvmlDeviceGetUtilizationRates nvmlDeviceGetTemperature nvmlDeviceGetName", (None, 1 << 30, 612.5, None)),
    ],
)
def test_a_field_that_fails_is_unknown_and_the_rest_are_kept(standin, failing, expected):
    (gpu,) = record(standin, failing).gpus
    sample = gpu.samples[-1]
    assert (sample.utilization, sample.memory_used_bytes, sample.power_w, sample.temperature_c) == expected
    assert (gpu.device.index, sample.sm_clock_mhz, sample.processes) == (0, None, None)


def test_a_mig_slice_does_not_get_the_whole_cards_roofs(standin):
    standin.environment["STANDIN_MIG"] = "1"
    (gpu,) = record(standin, "nvmlDeviceGetUtilizationRates nvmlDeviceGetMemoryInfo").gpus
    assert (gpu.device.name, gpu.device.sm_count, gpu.roofs) == ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", 16, None)
    assert (gpu.samples[-1].utilization, gpu.samples[-1].power_w) == (None, 612.5)
