"""The machine's GPUs and their processes as plain-text tables, and the words that the screen shares with them."""

from collections.abc import Callable

from mage_tui import text
from mage_tui.records import Device, GpuSample
from mage_tui.report.text_table import Column, room_beside, tabulate, wrap
from mage_tui.snapshot.machine import MachineProcess, MachineState

NO_PROCESSES = "No process uses a GPU."
_LEAST_COMMAND_WIDTH = 12
_GIB = 1 << 30


def model(device: Device) -> str:
    return text.printable(device.name or "unknown GPU").removeprefix("NVIDIA ")


def readings(device: Device, sample: GpuSample) -> tuple[str, str, str, str]:
    """Utilisation, memory, temperature and power."""
    used = text.UNKNOWN if sample.memory_used_bytes is None else f"{sample.memory_used_bytes / _GIB:.1f}"
    total = text.UNKNOWN if device.memory_bytes is None else f"{device.memory_bytes / _GIB:.0f}"
    return (
        text.percent(sample.utilization, 0),
        text.UNKNOWN if used == total == text.UNKNOWN else f"{used}/{total} GiB",
        text.reading(sample.temperature_c, "°C"),
        text.reading(sample.power_w, "W"),
    )


def gpu_list(process: MachineProcess) -> str:
    gpus = process.gpus
    is_range = len(gpus) > 2 and gpus == tuple(range(gpus[0], gpus[-1] + 1))
    return f"{gpus[0]}-{gpus[-1]}" if is_range else ",".join(map(str, gpus)) or text.UNKNOWN


def command_of(process: MachineProcess) -> str:
    return "(not visible from here)" if process.state is None else text.printable(process.command or text.UNKNOWN)


def render_machine(state: MachineState, width: int = 120) -> str:
    figures = zip(*(readings(*each) for each in state.gpus), strict=True)
    lines = tabulate(
        [
            Column("GPU", [text.count(device.index) for device, _ in state.gpus], True),
            Column("NAME", [model(device) for device, _ in state.gpus]),
            *(Column(*each, True) for each in zip(("UTIL", "MEMORY", "TEMP", "POWER"), figures, strict=True)),
        ]
    )
    lines.append("")

    def column(title: str, cell: Callable[[MachineProcess], str | None], right_aligned: bool = False) -> Column:
        return Column(title, [text.printable(cell(each) or text.UNKNOWN) for each in state.processes], right_aligned)

    if state.processes:
        columns = [
            column("PID", lambda each: str(each.pid), True),
            column("GPU", gpu_list),
            column("USER", lambda each: each.user),
            column("MEMORY", lambda each: text.capacity(each.memory_bytes), True),
            column("STATE", lambda each: each.state),
        ]
        room = max(room_beside(columns, width), _LEAST_COMMAND_WIDTH)
        lines += tabulate([*columns, column("COMMAND", command_of).clipped(room)])
    if note := state.note or (None if state.processes else NO_PROCESSES):
        lines += wrap(note, width)
    return "\n".join(lines)
