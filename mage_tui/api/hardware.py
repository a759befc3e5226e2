"""This machine's GPUs as they are now, by NVML alone: nothing runs on them."""

from contextlib import closing
from dataclasses import replace

from mage_tui.devices.calibration import measured_roofs
from mage_tui.devices.nvml import Nvml
from mage_tui.devices.peaks import roofs_of
from mage_tui.snapshot import Gpu


def present_cards() -> tuple[list[Gpu], str | None]:
    """Each with one sample. Also why there are none, if NVML does not work."""
    cards = []
    with closing(Nvml()) as nvml:
        for found in nvml.devices():
            device = replace(found, measured_roofs=measured_roofs(found))
            samples = (nvml.sample(device.uuid, 0, own_pids=frozenset(), activity=False),) if device.uuid else ()
            cards.append(Gpu(device, roofs_of(device), samples))
        return cards, nvml.problem
