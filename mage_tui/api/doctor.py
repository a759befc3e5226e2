"""Checks what works on this machine, by trying it where that can be done."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mage_tui import text
from mage_tui.devices.calibration import calibration_of, damaged_files
from mage_tui.devices.nvml import Nvml
from mage_tui.devices.peaks import nominal_roofs
from mage_tui.errors import MageError
from mage_tui.importers import nsight_tools
from mage_tui.launch import build, cupti_libraries
from mage_tui.launch.environment import choose_collector
from mage_tui.launch.program import Python, find_python
from mage_tui.records import Device
from mage_tui.store.read.reader import SessionReader

OLDEST_TRITON = (3, 3)
NSIGHT_FOLDERS = nsight_tools.USUAL_FOLDERS
DRIVER_SETTINGS = Path("/proc/driver/nvidia/params")
ADMIN_CAPABILITIES = 1 << 21 | 1 << 38
"""CAP_SYS_ADMIN and CAP_PERFMON."""

_FILL_ON_THE_GPU = """
from ctypes import CDLL, byref, c_size_t, c_void_p
cuda, context, address = CDLL("libcuda.so.1"), c_void_p(), c_size_t()
for name, *arguments in (
    ("cuInit", 0), ("cuDevicePrimaryCtxRetain", byref(context), 0), ("cuCtxSetCurrent", context),
    ("cuMemAlloc_v2", byref(address), c_size_t(64)), ("cuMemsetD8_v2", address, 0, c_size_t(64)), ("cuCtxSynchronize",),
):
    error = getattr(cuda, name)(*arguments)
    if error:
        raise SystemExit("%s failed with CUDA error %d" % (name, error))
"""
_IMPORT_BOTH = """
import importlib, json, sys
sys.path[:] = filter(None, sys.path)
found = {}
for name in ("torch", "triton"):
    try:
        module = importlib.import_module(name)
        found[name] = {"version": module.__version__, "gpu": name == "torch" and module.cuda.is_available()}
    except Exception as error:
        found[name] = {"error": str(error).partition("\\n")[0]}
print("\\n" + json.dumps(found))
"""


@dataclass(frozen=True)
class Check:
    """Only a check that has "failed" keeps kernels from being timed on the GPU."""

    subject: str
    verdict: Literal["ok", "limited", "missing", "failed"]
    finding: str
    fix: str | None = None


def diagnose(python: str | None = None) -> Iterator[Check]:
    """`python` is the interpreter that programs would run under."""
    try:
        found: Python | None = find_python(python)
    except MageError:
        if python is not None:
            raise
        found = None
    yield from _driver_and_cards()
    for path, problem in damaged_files():
        fix = "Delete it, or run `mage-tui doctor --calibrate` again."
        yield Check("roofs", "limited", f"{path} is damaged, and is ignored: {problem}", fix)
    yield _cupti(found)
    yield _compiler()
    if found is None:
        yield Check("python", "missing", "none on PATH", "Activate an environment, or give --python.")
    else:
        yield Check("python", "ok", f"{'.'.join(map(str, found.version))}, {found.executable}")
        yield from _torch_and_triton(found)
        yield from _back_ends(found)
    yield _nsight("nsys")
    yield _nsight("ncu")


def _driver_and_cards() -> Iterator[Check]:
    nvml = Nvml()
    devices = nvml.devices()
    nvml.close()
    if nvml.problem:
        fix = "Install NVIDIA's driver; start a container with `--gpus all`. Without a GPU, use TRITON_INTERPRET=1."
        yield Check("driver", "failed", nvml.problem, fix)
    else:
        yield Check("driver", "ok", (devices and devices[0].driver) or "loaded")
    if not devices:
        yield Check("card", "failed", "none seen", "See whether `nvidia-smi` lists one.")
    for device in devices:
        capability = ".".join(map(str, device.compute_capability or (text.UNKNOWN,)))
        yield _card(device, f"{device.name}, {text.capacity(device.memory_bytes)}, compute capability {capability}")


def _card(device: Device, facts: str) -> Check:
    if calibration := calibration_of(device):
        return Check("card", "ok", f"{facts}, roofs measured {text.moment(calibration.measured_at)}")
    if roofs := nominal_roofs(device):
        return Check("card", "ok", f"{facts}, {roofs.origin} roofs")
    return Check("card", "limited", f"{facts}, roofs unknown", "`mage-tui doctor --calibrate` measures them.")


def _cupti(python: Python | None) -> Check:
    """Records a fill of 64 bytes, the whole way from the driver to a session file."""
    if sys.platform != "linux":
        return Check("CUPTI", "failed", "recording needs Linux", "Record there, and open the session file here.")
    collector, notes = choose_collector()
    if collector is None:
        return Check(
            "CUPTI", "failed", notes[0].removesuffix(" Run `mage-tui doctor`."), "Until then, events are used."
        )
    with tempfile.TemporaryDirectory() as home:
        path = Path(home, "trial.mage")
        program = [sys.executable if python is None else python.executable, "-c", _FILL_ON_THE_GPU]
        command = [sys.executable, "-P", "-m", "mage_tui", "run", "--no-tui", "--output", str(path), "--", *program]
        result = _run(command, {"MAGE_TUI_HOME": home})
        try:
            with SessionReader(path) as session:
                snapshot = session.snapshot()
        except MageError:
            return Check("CUPTI", "failed", f"a trial left no session: {result.stderr.strip()[-200:]}", "Check TMPDIR.")
    copies = cupti_libraries.find_cupti(sys.path if python is None else python.path)
    if snapshot.rows:
        return Check("CUPTI", "ok", f"timed a fill on the GPU; {copies[0] if copies else 'on the library path'}")
    if result.returncode:
        reason = next((line for line in result.stderr.splitlines() if "rror" in line), "it crashed")
        return Check("CUPTI", "failed", f"CUDA does not start: {reason}", "Fix the driver first.")
    finding = " ".join(snapshot.notes).removesuffix(" Run `mage-tui doctor`.") or "a trial gave no records"
    fix = "Install the CUPTI that suits the driver (`pip install nvidia-cuda-cupti`), or name one in MAGE_TUI_CUPTI."
    return Check("CUPTI", "failed", finding, fix)


def _compiler() -> Check:
    compiler = build.find_compiler()
    if compiler is not None:
        return Check("compiler", "ok", shutil.which(compiler[0]) or compiler[0])
    fix = (
        "Install gcc or clang, or set CC. Triton needs one; mage-tui does only if its wheel has no collector that fits."
    )
    return Check("compiler", "missing", "no C compiler on PATH", fix)


def _torch_and_triton(python: Python) -> Iterator[Check]:
    try:
        found: dict[str, Any] = json.loads(_run([python.executable, "-c", _IMPORT_BOTH], {}).stdout.splitlines()[-1])
    except (IndexError, ValueError):
        found = {name: {"error": "importing it crashes or hangs"} for name in ("torch", "triton")}
    torch, triton = found["torch"], found["triton"]
    if "error" in torch:
        yield Check("torch", "missing", torch["error"], "`pip install torch`, or give --python another environment.")
    elif not torch["gpu"]:
        yield Check("torch", "limited", f"{torch['version']}, sees no GPU", "Use a CUDA build that suits the driver.")
    else:
        yield Check("torch", "ok", f"{torch['version']}, sees the GPU")
    if "error" in triton:
        yield Check("Triton", "missing", triton["error"], "`pip install triton`. Library kernels are timed without it.")
    elif tuple(int(part) for part in triton["version"].split(".")[:2] if part.isdigit()) < OLDEST_TRITON:
        yield Check("Triton", "limited", f"{triton['version']} is too old for shapes", "`pip install 'triton>=3.3'`.")
    else:
        yield Check("Triton", "ok", triton["version"])


def _back_ends(python: Python) -> Iterator[Check]:
    """Those of `check`, `compare` and `tune`."""
    from mage_tui.check.backend_probe import probe_backends

    for each in probe_backends(python.executable) if sys.platform == "linux" else ():
        yield Check("check", "ok" if each.works else "missing", f"{each.backend}: {each.finding}", each.fix)


def _nsight(tool: nsight_tools.Tool) -> Check:
    if (path := nsight_tools.locate(tool)) is None:
        fix = f"Only --backend {tool} and .{tool}-rep files need it. {nsight_tools.install_advice(tool)}"
        return Check(tool, "missing", f"not found: {nsight_tools.why_missing(tool)}", fix)
    try:
        found = f"{nsight_tools.version_of(path) or 'unknown version'}, {path}"
    except MageError as error:
        return Check(tool, "missing", str(error))
    if tool == "ncu" and _counters_are_refused():
        return Check(tool, "limited", f"{found}; counters are refused", nsight_tools.REFUSED_COUNTERS)
    if tool == "nsys" and (problem := nsight_tools.importer_problem(path)):
        return Check(tool, "limited", f"{found}; {problem}, so it writes only a .qdstrm", nsight_tools.IMPORTER_CURE)
    if tool == "nsys" and nsight_tools.is_wsl() and not _has_wsl_setting(path):
        return Check(tool, "limited", f"{found}; under WSL its captures have no kernels", nsight_tools.WSL_CURE)
    return Check(tool, "ok", found)


def _counters_are_refused() -> bool:
    try:
        is_restricted = "RmProfilingAdminOnly: 1" in DRIVER_SETTINGS.read_text()
        held = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())
    except OSError:
        return False
    return is_restricted and held is not None and not int(held[1], 16) & ADMIN_CAPABILITIES


def _has_wsl_setting(nsys: str) -> bool:
    try:
        settings = Path(nsight_tools.answer(nsys, "-z").strip()).read_text()
    except (MageError, OSError, ValueError):
        return False
    return re.search(r"^\s*CuptiUseRawGpuTimestamps\s*=\s*false", settings, re.MULTILINE) is not None


def _run(command: list[str], variables: dict[str, str]) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(
            command,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=120,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))
