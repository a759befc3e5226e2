"""Puts the GPUs that a file names into a session, which may know them already from NVML or from another file."""

from dataclasses import fields, replace

from mage_tui.devices.calibration import measured_roofs
from mage_tui.records import Device
from mage_tui.store.write.writer import SessionWriter


def use_device(writer: SessionWriter, device: Device, known_id: int | None = None) -> int:
    """Returns the session's id for it. It is the GPU of `known_id`, else the one of its UUID, else a new one."""
    by_uuid = (each.id for each in writer.devices.values() if device.uuid and each.uuid == device.uuid)
    device_id = next(by_uuid, max(writer.devices, default=-1) + 1) if known_id is None else known_id
    known = writer.devices.get(device_id, Device(id=device_id))
    news = {each.name: getattr(device, each.name) for each in fields(Device) if getattr(known, each.name) is None}
    merged = replace(known, **news, used=True)
    merged = replace(merged, measured_roofs=known.measured_roofs or measured_roofs(merged) or device.measured_roofs)
    if merged != writer.devices.get(device_id):
        writer.put_device(merged)
    return device_id
