"""Measures the roofs that this machine's GPUs can reach, and keeps them for later sessions."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from mage_tui import text
from mage_tui.devices.calibration import Calibration, keep
from mage_tui.devices.measure_peaks import MeasuredCard, measure_roofs
from mage_tui.devices.nvml import Nvml
from mage_tui.devices.peaks import is_library_limit, nominal_roofs
from mage_tui.errors import MageError
from mage_tui.launch.program import find_python
from mage_tui.records import Device, GpuSample, Roofs

# A desktop stays under both of these; a job seldom does.
BUSY_UTILIZATION = 0.2
BUSY_MEMORY_SHARE = 0.25
PLAUSIBLE_SHARES = (0.25, 1.35)
"""Of the nominal roof. A power limit can halve a rate, and a GeForce GPU can run a fifth above its sheet's clock."""


@dataclass(frozen=True)
class Measurement:
    roof: str
    """"DRAM" or "L2", in bytes a second, or a label of `Roofs.compute`, in FLOP/s."""
    rate: float | None
    nominal: float | None
    way: str | None
    problem: str | None
    """Why it is not kept."""


@dataclass(frozen=True)
class CardResult:
    card: str
    measurements: tuple[Measurement, ...] = ()
    nominal_origin: str | None = None
    path: Path | None = None
    """Where its roofs are kept. None if they are not, and `notes` then says why."""
    notes: tuple[str, ...] = ()


def calibrate(python: str | None = None) -> list[CardResult]:
    """Takes one idle GPU of each kind that torch sees in `python`. Changes none of a GPU's settings."""
    executable = find_python(python).executable
    samples = _look_at_cards()
    busy = {device: reason for device, taken in samples.items() if (reason := _why_busy(device, taken))}
    results = []
    for card in measure_roofs(executable, [device.uuid for device in busy if device.uuid]):
        namesakes = [device for device in samples if device.name == card.name]
        if card.busy:
            reason = next((busy[device] for device in namesakes if device in busy), "it may be in use")
            results.append(CardResult(card.name, notes=(f"Not measured: {reason}. Try again when it is idle.",)))
            continue
        device = replace(namesakes[0] if namesakes else Device(name=card.name), sm_count=card.sm_count)
        idle = [samples[each][-1] for each in namesakes if each not in busy]
        results.append(_settle(card, nominal_roofs(device), tuple(_warnings(idle))))
    if not results:
        raise MageError(f"torch in {executable} found no GPU to measure. Check CUDA_VISIBLE_DEVICES.")
    return results


def _look_at_cards() -> dict[Device, list[GpuSample]]:
    nvml = Nvml()
    samples: dict[Device, list[GpuSample]] = {device: [] for device in nvml.devices() if device.uuid}
    # NVML's utilisation covers a sixth of a second or more, and a job may pause between its steps.
    for look in range(4 if samples else 0):
        time.sleep(0.2 if look else 0)
        for device, taken in samples.items():
            taken.append(nvml.sample(device.uuid or "", 0, own_pids=frozenset(), activity=False))
    nvml.close()
    return samples


def _why_busy(device: Device, samples: list[GpuSample]) -> str | None:
    utilization = max(sample.utilization or 0 for sample in samples)
    used_bytes = samples[-1].memory_used_bytes or 0
    if utilization >= BUSY_UTILIZATION:
        return f"another process keeps it {text.percent(utilization, 0)} busy"
    if device.memory_bytes and used_bytes >= BUSY_MEMORY_SHARE * device.memory_bytes:
        return f"another process holds {text.capacity(used_bytes)} of its memory"
    return None


def _warnings(samples: list[GpuSample]) -> Iterator[str]:
    if not samples:
        yield "NVML could not tell whether another process was using it. If one was, these roofs are too low."
    elif names := [each.name or f"pid {each.pid}" for sample in samples for each in sample.processes or ()]:
        yield f"Also on such a GPU, but idle at the start: {', '.join(names)}. If they ran, these roofs are too low."


def _settle(card: MeasuredCard, nominal: Roofs | None, notes: tuple[str, ...]) -> CardResult:
    expected = {"DRAM": nominal.dram_bytes_per_s, **dict(nominal.compute)} if nominal else {}
    measurements = tuple(
        Measurement(roof, each.rate, expected.get(roof), each.way, _problem(card, roof, expected.get(roof), nominal))
        for roof, each in card.readings.items()
    )
    result = CardResult(card.name, measurements, nominal.origin if nominal else None, None, notes)
    rates = {each.roof: each.rate for each in measurements if each.rate and each.problem is None}
    if "DRAM" not in rates:
        return replace(result, notes=(*notes, "Nothing was kept, since there is no DRAM roof."))
    dram, l2 = rates.pop("DRAM"), rates.pop("L2", None)
    roofs = Roofs(dram, tuple(sorted(rates.items(), key=lambda item: item[1])), "measured", card.l2_bytes, l2)
    return replace(result, path=keep(Calibration(card.name, card.sm_count, time.time(), roofs)))


def _problem(card: MeasuredCard, roof: str, expected: float | None, nominal: Roofs | None) -> str | None:
    """A roof that is too low would call slow kernels finished, so a doubtful one gives way to the nominal one."""
    reading = card.readings[roof]
    if not reading.rate or reading.rate < 1:
        return reading.error or "it gave no rate"
    if expected and not PLAUSIBLE_SHARES[0] <= reading.rate / expected <= PLAUSIBLE_SHARES[1]:
        return "too far from the nominal roof to be believed"
    fp16 = card.readings.get("fp16 tensor")
    if is_library_limit(roof, reading.rate, fp16.rate if fp16 else None, nominal):
        return "too little faster than fp16, so the library is the limit, not the GPU"
    return None
