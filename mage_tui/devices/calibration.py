"""The peaks that `doctor --calibrate` measured: a JSON file for each kind of GPU."""

import os
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from mage_tui.errors import FileError
from mage_tui.records import Device, Roofs
from mage_tui.system.folders import sessions_folder

_MOST_FILE_BYTES = 1 << 16


@dataclass(frozen=True, slots=True)
class Calibration:
    card: str
    sm_count: int | None
    measured_at: float
    roofs: Roofs
    """Only what was measured."""


def path_for(gpu_name: str) -> Path:
    return _folder() / f"{re.sub('[^a-z0-9]+', '-', gpu_name.lower()).strip('-')[:100] or 'card'}.json"


def keep(calibration: Calibration) -> Path:
    path = path_for(calibration.card)
    draft = path.with_suffix(f".{secrets.token_hex(4)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(calibration)) + b"\n")
        os.replace(draft, path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise FileError(f"Cannot save the peaks in {path.parent}: {error.strerror}.", "Set MAGE_TUI_HOME.") from error
    return path


def calibration_of(device: Device) -> Calibration | None:
    """Looks up this kind of GPU, and never raises. A slice, or another edition of the same name, has none."""
    try:
        found = _read(path_for(device.name)) if device.name else None
    except (OSError, RuntimeError, ValueError):
        return None
    if found is None or found.card != device.name:
        return None
    return None if found.sm_count and device.sm_count and found.sm_count != device.sm_count else found


def measured_roofs(device: Device) -> Roofs | None:
    """Never raises: a damaged file counts as none."""
    calibration = calibration_of(device)
    return None if calibration is None else calibration.roofs


def damaged_files() -> list[tuple[Path, str]]:
    """Lists the unreadable calibration files, each with what is wrong with it."""
    damaged = []
    for path in sorted(_folder().glob("*.json")):
        try:
            _read(path)
        except (OSError, RuntimeError, ValueError) as error:
            damaged.append((path, str(error)))
    return damaged


def _folder() -> Path:
    return sessions_folder().parent / "calibration"


def _read(path: Path) -> Calibration:
    # Opening a pipe would block the recorder.
    if not path.is_file() or path.stat().st_size > _MOST_FILE_BYTES:
        raise ValueError("it is not a small file")
    try:
        calibration = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=Calibration)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(str(error)) from error
    roofs = calibration.roofs
    figures = [roofs.dram_bytes_per_s, roofs.l2_bytes, roofs.l2_bytes_per_s, *(rate for _, rate in roofs.compute)]
    if roofs.origin != "measured" or not all(figure is None or 1 <= figure < 2**63 for figure in figures):
        raise ValueError("its values are not measured peaks")
    return calibration
