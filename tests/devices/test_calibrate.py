"""`doctor --calibrate`. Without a GPU, the real worker runs on a torch whose GPU only does arithmetic on a clock."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from driving import PROGRAMS

from mage_tui.api.doctor import _gpu
from mage_tui.devices import calibrate_gpus as calibrating
from mage_tui.devices.calibrate_gpus import WORKER, MeasuredGpu, Reading
from mage_tui.devices.calibration import Calibration, damaged_files, keep, measured_roofs, path_for
from mage_tui.errors import MageError
from mage_tui.records import Device, GpuProcess, GpuSample, Roofs

H100 = Device(uuid="GPU-a0", name="NVIDIA H100 80GB HBM3", sm_count=132, memory_bytes=80 << 30)
ROOFS = Roofs(3e12, (("fp32", 60e12),), "measured", 50 << 20, 6e12)


@pytest.fixture(autouse=True)
def _home(tmp_path, monkeypatch):
    monkeypatch.setenv("MAGE_TUI_HOME", str(tmp_path / "home"))


@pytest.fixture
def python(tmp_path):
    """An interpreter that runs the worker on a pretended GPU."""
    path = tmp_path / "python"
    pretend = f'case "$1" in *.py) set -- "{PROGRAMS / "pretend_calibration_gpu.py"}" "$@";; esac'
    path.write_text(f'#!/bin/sh\n{pretend}\nexec "{sys.executable}" "$@"\n')
    path.chmod(0o755)
    return path


def settled(monkeypatch, rates, sample=None):
    readings = {roof: Reading(H100.name, roof=roof, rate=rate) for roof, rate in rates.items()}
    monkeypatch.setattr(calibrating, "_sample_gpus", lambda: {H100: [sample]} if sample else {})
    monkeypatch.setattr(
        calibrating, "measure_roofs", lambda _, busy: [MeasuredGpu(H100.name, bool(busy), 132, 1, readings)]
    )
    (result,) = calibrating.calibrate_gpus(sys.executable)
    return result


def test_each_measurement_fails_alone_and_the_best_way_is_kept(cli, python):
    lines = cli("doctor", "--calibrate", "--python", python).stdout.splitlines()
    table = {line.split("  ")[0]: " ".join(line.split()) for line in lines[1:-1]}
    roofs = measured_roofs(H100)
    assert table["PEAK"] == "PEAK MEASURED DATA SHEET SHARE BY"
    assert table["DRAM"] == "DRAM 3.10 TB/s 3.35 TB/s 93% write"
    assert table["fp64"].endswith("not saved: the worker was killed by signal 9")
    assert table["int8 tensor"].endswith("not saved: no int8 here")
    assert lines[-1].endswith(f"To discard them, delete {path_for(H100.name)}")
    assert (roofs.dram_bytes_per_s, roofs.l2_bytes_per_s, roofs.l2_bytes) == pytest.approx((3.1e12, 6e12, 50 << 20))
    tensor = {"fp64": 60e12, "tf32": 400e12, "fp16": 750e12, "bf16": 800e12, "fp8": 1500e12}
    assert dict(roofs.compute) == pytest.approx({"fp32": 64e12, **{f"{k} tensor": v for k, v in tensor.items()}})


def test_a_busy_gpu_is_left_alone(monkeypatch, python):
    monkeypatch.setattr(calibrating, "_sample_gpus", lambda: {H100: [GpuSample(0, 0.9), GpuSample(0, 0.0)]})
    (result,) = calibrating.calibrate_gpus(str(python))
    assert (result.measurements, result.path) == ((), None)
    assert "another process keeps it 90% busy" in result.notes[0]


def test_other_processes_refuse_or_warn(monkeypatch):
    assert "holds 40.0 GiB" in settled(monkeypatch, {"DRAM": 3e12}, GpuSample(0, 0, 40 << 30)).notes[0]
    assert measured_roofs(H100) is None
    desktop = GpuSample(0, 0.02, 1 << 28, processes=(GpuProcess(7, "Xorg", None, False),))
    assert "Xorg" in settled(monkeypatch, {"DRAM": 3e12}, desktop).notes[0]
    assert measured_roofs(H100).dram_bytes_per_s == 3e12
    assert settled(monkeypatch, {"DRAM": 3e12}, GpuSample(0, 0, 0, processes=())).notes == ()
    assert "could not tell" in settled(monkeypatch, {"DRAM": 3e12}).notes[0]


def test_doubtful_rates_are_not_kept(monkeypatch):
    rates = {"DRAM": 3e12, "fp32": 200e12, "tf32 tensor": 50e12, "fp16 tensor": 750e12, "int8 tensor": 800e12}
    settled(monkeypatch, rates)
    assert measured_roofs(H100).compute == (("fp16 tensor", 750e12),)
    assert settled(monkeypatch, rates | {"DRAM": 1e11}).path is None
    assert measured_roofs(H100).dram_bytes_per_s == 3e12


def test_without_a_gpu_it_says_what_it_needs(cli):
    cli.environment["CUDA_VISIBLE_DEVICES"] = ""
    assert "sees no NVIDIA GPU. It needs a CUDA build of torch" in cli("doctor", "--calibrate", status=2).stderr


def test_roofs_are_kept_by_kind_of_gpu():
    assert _gpu(H100, "").finding.endswith("data sheet peaks")
    path = keep(Calibration(H100.name, 132, 1.7e9, ROOFS))
    assert list(path.parent.iterdir()) == [path]
    assert measured_roofs(replace(H100, uuid="GPU-b1")) == measured_roofs(replace(H100, sm_count=None)) == ROOFS
    assert [measured_roofs(each) for each in (replace(H100, sm_count=16), Device(name="../x"), Device())] == [None] * 3
    assert "peaks measured 2023-11" in _gpu(H100, "").finding
    assert "--calibrate" in _gpu(Device(name="Unheard of"), "").fix


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:40],
        lambda text: "[]",
        lambda text: text.replace("3000000000000.0", "0"),
        lambda text: text.replace("3000000000000.0", "1e999"),
        lambda text: text.replace("60000000000000.0", "-1"),
    ],
)
def test_a_damaged_file_is_ignored_and_listed(damage):
    path = keep(Calibration(H100.name, 132, 1.7e9, ROOFS))
    assert damaged_files() == []
    path.write_text(damage(path.read_text()))
    assert measured_roofs(H100) is None
    assert [each for each, _ in damaged_files()] == [path]


def test_a_home_that_cannot_be_written_is_explained(tmp_path):
    (tmp_path / "home").write_text("")
    with pytest.raises(MageError, match="MAGE_TUI_HOME"):
        keep(Calibration(H100.name, 132, 0, ROOFS))
    assert (measured_roofs(H100), damaged_files()) == (None, [])


@pytest.mark.parametrize("mode", ["interpret", "compile"])
def test_the_kernels_do_the_work_that_is_counted(cli, mode):
    environment = cli.environment | ({"TRITON_INTERPRET": "1"} if mode == "interpret" else {})
    subprocess.run([sys.executable, PROGRAMS / "roof_work.py", WORKER, mode], env=environment, check=True)


def test_a_real_gpu_is_measured_and_sessions_use_its_roofs(real_gpu):
    print(real_gpu("doctor", "--calibrate").stdout)
    folder = os.path.join(real_gpu.environment["MAGE_TUI_HOME"], "calibration")
    with open(os.path.join(folder, os.listdir(folder)[0])) as file:
        roofs = json.load(file)["roofs"]
    real_gpu("run", "--no-tui", real_gpu.write("fill.py", "import torch; torch.ones(8, device='cuda').sum().item()"))
    assert {"fp32", "fp64", "fp16 tensor"} <= dict(roofs["compute"]).keys()
    assert roofs["l2_bytes_per_s"] > roofs["dram_bytes_per_s"]
    assert real_gpu.report()["gpus"][0]["roofs"]["origin"] == "measured"
