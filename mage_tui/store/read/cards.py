"""A session's GPUs, with their roofs and their samples."""

import sqlite3

from mage_tui.analysis.launches.arrays import OPEN
from mage_tui.devices.peaks import roofs_of
from mage_tui.records import Device, GpuSample
from mage_tui.snapshot import Gpu
from mage_tui.store.format.record_rows import from_row

MOST_SAMPLES = 240

Samples = dict[int, dict[int, GpuSample]]
"""By device and number."""


def read_gpus(
    connection: sqlite3.Connection, window_ns: tuple[int, int] | None, *, latest: bool, known: Samples | None = None
) -> tuple[Gpu, ...]:
    """The samples are the `latest`, or spread over the window or the whole run. `known` keeps them for next time."""
    known = {} if known is None else known
    devices = [from_row(row, Device) for row in connection.execute("SELECT * FROM devices ORDER BY id")]
    devices = [device for device in devices if device.used] or devices
    return tuple(Gpu(each, roofs_of(each), _samples(connection, each, window_ns, latest, known)) for each in devices)


def sample_numbers(connection: sqlite3.Connection, device: int, window_ns: tuple[int, int]) -> tuple[int, int]:
    """The first and the last of a window. Either may lie past all that there are."""
    after = "SELECT coalesce(min(number), ?) FROM gpu_samples WHERE device = ? AND time_ns >= ?"
    first, past = (connection.execute(after, [OPEN, device, edge]).fetchone()[0] for edge in window_ns)
    # A reading tells of the time before it, so a window shorter than their period has the next one.
    return first, max(first, past - 1)


def _samples(
    connection: sqlite3.Connection, device: Device, window_ns: tuple[int, int] | None, latest: bool, known: Samples
) -> tuple[GpuSample, ...]:
    (last,) = connection.execute("SELECT max(number) FROM gpu_samples WHERE device = ?", [device.id]).fetchone()
    if last is None:
        return ()
    first = 0
    if window_ns is not None:
        first, last_inside = sample_numbers(connection, device.id, window_ns)
        last = min(last, last_inside)
    stride = 1 if latest else max(last - first, 0) // MOST_SAMPLES + 1
    numbers = list(range(last, first - 1, -stride)[:MOST_SAMPLES])
    before = known.get(device.id, {})
    samples = {number: before[number] for number in numbers if number in before}
    missing = [number for number in numbers if number not in before]
    select = f"SELECT * FROM gpu_samples WHERE device = ? AND number IN ({','.join('?' * len(missing))})"
    samples |= {row["number"]: from_row(row, GpuSample) for row in connection.execute(select, [device.id, *missing])}
    known[device.id] = samples
    return tuple(samples[number] for number in sorted(samples))
