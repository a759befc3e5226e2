from dataclasses import asdict, replace

from mage_tui.api.doctor import diagnose
from mage_tui.api.hardware import present_gpus
from mage_tui.api.machine import LocalMachine
from mage_tui.api.sessions import open_session
from mage_tui.mcp.answers import Fields, clipped, paged, rounded, with_page
from mage_tui.mcp.tool import Call, Paged, Running, SessionName, tool
from mage_tui.records import GpuSample
from mage_tui.snapshot import Gpu
from mage_tui.snapshot.machine import MachineProcess

_FACTS = ("index", "name", "compute_capability", "sm_count", "memory_bytes", "l2_bytes", "driver")
_LOAD = ("utilization", "memory_used_bytes", "power_w", "temperature_c")
_READINGS = (*_LOAD, "power_limit_w", "sm_clock_mhz")
_OF_A_PROCESS = ("pid", "gpus", "user", "memory_bytes", "state", "job_pid", "session")


class Looking(Paged, kw_only=True):
    session: SessionName | None = None


@tool("reads", gives={"note": str, **paged("cards")})
def hardware(given: Looking, _: Call) -> Fields:
    """This machine's GPUs, with their peaks (`roofs`) and current utilisation; or the GPUs that ran a session."""
    if given.session is None:
        gpus, note = present_gpus()
    else:
        with open_session(given.session) as session:
            snapshot = session.snapshot()
        gpus, note = [replace(gpu, samples=()) for gpu in snapshot.gpus], None if snapshot.gpus else snapshot.gpu_note
    return with_page({"note": note}, "cards", gpus, _gpu_fields, given.offset, given.limit)


def _gpu_fields(gpu: Gpu) -> Fields:
    fields = {name: getattr(gpu.device, name) for name in _FACTS}
    if roofs := gpu.roofs:
        fields["l2_bytes"] = fields["l2_bytes"] or roofs.l2_bytes
        fields["roofs"] = {
            "origin": roofs.origin,
            "dram_gb_per_s": rounded(roofs.dram_bytes_per_s, 1e9),
            "tflop_per_s": {label: rounded(rate, 1e12) for label, rate in roofs.compute},
        }
    return fields | {"now": _now(gpu.samples[-1]) if gpu.samples else None}


def _now(sample: GpuSample) -> Fields:
    readings: Fields = {name: rounded(getattr(sample, name)) for name in _READINGS}
    processes = None if sample.processes is None else len(sample.processes)
    return readings | {"throttled_by": sample.throttle_reasons, "processes": processes}


@tool("reads", gives={"note": str, "gpus": list, **paged("processes")})
def gpu_processes(given: Paged, _: Call) -> Fields:
    """What runs on this machine's GPUs now. `state` is recording (read its `session`), armed or attachable (give its
    `job_pid` to attach), not armed, or other user. A process without one cannot be seen from here."""
    state = LocalMachine().read()
    gpus = [
        {"index": device.index, "memory_bytes": device.memory_bytes}
        | {name: rounded(getattr(sample, name)) for name in _LOAD}
        for device, sample in state.gpus
    ]
    answer = {"note": state.note, "gpus": gpus}
    return with_page(answer, "processes", state.processes, _process_fields, given.offset, given.limit)


def _process_fields(process: MachineProcess) -> Fields:
    fields = {name: getattr(process, name) for name in _OF_A_PROCESS}
    return fields | {"command": clipped(process.command, 300)}


@tool("runs code", gives={"can_time_gpu_kernels": bool, "checks": list})
def doctor(given: Running, call: Call) -> Fields:
    """What works on this machine, and how to fix the rest: driver, CUPTI, torch, Triton and each backend of check. It
    tries them, in the interpreter and briefly on the GPU."""
    checks = []
    for check in diagnose(given.python):
        call.progress(f"checked {check.subject}")
        checks.append(asdict(check) | {"finding": clipped(check.finding, 300), "fix": check.fix})
    severity = ("failed", "missing", "limited", "ok")
    checks.sort(key=lambda each: severity.index(each["verdict"]))
    return {"can_time_gpu_kernels": all(each["verdict"] != "failed" for each in checks), "checks": checks}
