"""Runs the worker that measures peaks, and restarts it after any measurement that kills it."""

import json
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from mage_tui.errors import MageError
from mage_tui.text import printable

WORKER = Path(__file__).parent / "workers" / "peak_worker.py"
TIMEOUT_S = 180
_MARK = b"mage-tui "
# Each of these would have something other than the GPU's best measured.
_MISLEADING_VARIABLES = ("TRITON_INTERPRET", "CUDA_LAUNCH_BLOCKING", "NVIDIA_TF32_OVERRIDE")


class Reading(msgspec.Struct, frozen=True):
    """A line from the worker. With a `roof` but neither `rate` nor `error`, that measurement is about to start."""

    gpu: str
    busy: bool = False
    sm_count: int | None = None
    l2_bytes: int | None = None
    roof: str | None = None
    rate: float | None = None
    way: str | None = None
    error: str | None = None


@dataclass
class MeasuredGpu:
    name: str
    busy: bool
    sm_count: int | None
    l2_bytes: int | None
    readings: dict[str, Reading] = field(default_factory=dict)


def measure_roofs(python: str, busy_uuids: Sequence[str]) -> list[MeasuredGpu]:
    gpus: dict[str, MeasuredGpu] = {}
    done: list[tuple[str, str]] = []
    while True:
        lines, failure = _run_worker(python, {"busy": busy_uuids, "done": done})
        for line in lines:
            gpu = gpus.setdefault(line.gpu, MeasuredGpu(line.gpu, line.busy, line.sm_count, line.l2_bytes))
            if line.roof is not None:
                has_ended = line.rate is not None or line.error is not None
                gpu.readings[line.roof] = line if has_ended else Reading(line.gpu, error=failure or "no answer")
        before, done = done, [(gpu.name, roof) for gpu in gpus.values() for roof in gpu.readings]
        if failure is not None and not done:
            advice = "It needs a CUDA build of torch; --python chooses another environment."
            raise MageError(f"Cannot calibrate with {python}: {printable(failure)}.", advice)
        if failure is None or done == before:
            return list(gpus.values())


def _run_worker(python: str, request: dict[str, object]) -> tuple[list[Reading], str | None]:
    """Returns its readings, and the reason if it did not finish."""
    environment = {name: value for name, value in os.environ.items() if name not in _MISLEADING_VARIABLES}
    command = [python, str(WORKER), json.dumps(request)]
    try:
        result = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_S
        )
    except subprocess.TimeoutExpired as error:
        return _readings(error.stdout or b""), f"no answer in {TIMEOUT_S} s"
    except OSError as error:
        return [], str(error)
    return _readings(result.stdout), _failure(result.returncode, result.stderr.decode(errors="replace"))


def _failure(status: int, stderr: str) -> str | None:
    if status <= 0:
        return f"the worker was killed by signal {-status}" if status else None
    # torch follows a CUDA error with lines of advice.
    lines = stderr.strip().splitlines() or [f"the worker exited with {status}"]
    return next((line for line in reversed(lines) if "Error: " in line), lines[-1])[:200].rstrip(".")


def _readings(output: bytes) -> list[Reading]:
    readings = []
    for line in output.splitlines():
        if line.startswith(_MARK):
            try:
                readings.append(msgspec.json.decode(line.removeprefix(_MARK), type=Reading))
            except msgspec.DecodeError:
                continue
    return readings
