"""This machine's GPUs: how they are now, and measuring their peaks."""

from contextlib import closing
from dataclasses import replace

from mage_tui.devices.calibrate_gpus import CalibrationResult, calibrate_gpus
from mage_tui.devices.calibration import measured_roofs
from mage_tui.devices.monitor import open_monitor
from mage_tui.devices.peaks import roofs_of
from mage_tui.launch.program import find_python
from mage_tui.snapshot import Gpu


def present_gpus() -> tuple[list[Gpu], str | None]:
    """Lists the GPUs with one sample each, running nothing on them. Also says why there are none, if it can."""
    gpus = []
    with closing(open_monitor()) as monitor:
        for found in monitor.devices():
            device = replace(found, measured_roofs=measured_roofs(found))
            gpus.append(Gpu(device, roofs_of(device), (monitor.sample(device.uuid, 0),) if device.uuid else ()))
        return gpus, monitor.problem


def calibrate(python: str | None = None) -> list[CalibrationResult]:
    """Measures the peaks of one idle GPU of each kind, with the torch of `python`, and keeps them."""
    return calibrate_gpus(find_python(python).executable)
