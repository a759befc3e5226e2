"""Finds nsys and ncu, and explains their failures."""

import functools
import glob
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Literal

from mage_tui.errors import MageError

Tool = Literal["nsys", "ncu"]

PRODUCTS: dict[Tool, str] = {"nsys": "Nsight Systems", "ncu": "Nsight Compute"}
USUAL_FOLDERS = (
    "/usr/local/cuda/bin",
    "/opt/nvidia/nsight-systems*/*/bin",
    "/opt/nvidia/nsight-compute/*",
    "/usr/local/cuda-*/bin",
    "/opt/cuda/bin",
    "/usr/local/cuda*/nsight-systems-*/bin",
    "/usr/local/cuda*/nsight-compute-*",
    "/usr/local/NVIDIA-Nsight-Compute*",
    "/opt/nvidia/hpc_sdk/*/*/compilers/bin",
)
_NSYS_BESIDE_NCU = ("host/target-linux-*", "../../host/target-linux-*", "../nsight-compute*/host/target-linux-*")

REFUSED_COUNTERS = (
    "The driver lets only administrators read the GPU's counters (ERR_NVGPUCTRPERM). Run as root, in a container "
    "with --cap-add=SYS_ADMIN; or put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` in "
    "/etc/modprobe.d/nvidia-profiling.conf and reboot. Under WSL, allow them in Windows, in the NVIDIA Control Panel's "
    "Developer settings. The other backends need no such rights."
)
WSL_CURE = (
    'Run `mkdir -p "$(dirname "$(nsys -z)")" && echo CuptiUseRawGpuTimestamps=false >> "$(nsys -z)"`, and record again.'
)
IMPORTER_CURE = "Install libdw1 and libelf1 (elfutils-libs on Red Hat), or Nsight Systems itself."
_CURES = {
    "ERR_NVGPUCTRPERM": REFUSED_COUNTERS,
    "resource was unavailable": "Another tool holds the GPU's counters. Pause DCGM (`dcgmi profile --pause`), or wait "
    "for the other profiler to end.",
    "failed to connect to the CUDA driver": "ncu found no CUDA driver. See whether `nvidia-smi` works, and take any "
    "stubs folder off LD_LIBRARY_PATH.",
    "driver is not compatible": "This ncu does not match the driver. Install the one of its CUDA version.",
    "Profiling is not supported": "This ncu does not support the GPU. `ncu --list-chips` shows those that it does.",
    "lock file": "ncu cannot take its lock file, which may be another user's. Set TMPDIR elsewhere.",
}


def locate(tool: Tool) -> str | None:
    """The one that MAGE_TUI_NSYS or MAGE_TUI_NCU names, else the first on PATH, else the newest in a usual folder."""
    if chosen := os.environ.get(_variable(tool)):
        found = shutil.which(chosen)
    else:
        homes = [f"{glob.escape(home)}/bin" for name in ("CUDA_HOME", "CUDA_PATH") if (home := os.environ.get(name))]
        found = shutil.which(tool) or _newest(tool, [*homes, *USUAL_FOLDERS])
        if found is None and tool == "nsys":
            beside = [glob.escape(os.path.dirname(os.path.realpath(ncu)))] if (ncu := locate("ncu")) else []
            found = _newest(
                tool, [f"{each}/{inner}" for each in (*beside, *USUAL_FOLDERS) for inner in _NSYS_BESIDE_NCU]
            )
    return found and os.path.abspath(found)


def require(tool: Tool, purpose: str) -> str:
    if (found := locate(tool)) is None:
        raise MageError(f"{purpose} needs {tool}, but {why_missing(tool)}.", install_advice(tool))
    return found


def why_missing(tool: Tool) -> str:
    if chosen := os.environ.get(_variable(tool)):
        return f"{_variable(tool)} names {chosen}, which is not an executable file"
    return "it is not on PATH or in the usual folders"


def install_advice(tool: Tool) -> str:
    return f"Install NVIDIA {PRODUCTS[tool]}, or give its path in {_variable(tool)}."


@functools.cache
def answer(executable: str, *arguments: str) -> str:
    """What it prints for a question such as --help. Raises MageError if it does not run."""
    try:
        result = subprocess.run(
            [executable, *arguments], stdin=subprocess.DEVNULL, capture_output=True, timeout=60, errors="replace"
        )
        problem = last_words(result.stderr) if result.returncode or not result.stdout.strip() else None
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    if problem is not None:
        raise MageError(f"{executable} does not run: {problem} Install it again.")
    return result.stdout


def version_of(executable: str) -> str | None:
    found = re.search(r"[Vv]ersion (\d[\d.]*\d)", answer(executable, "--version"))
    return found[1] if found else None


def without_config(ncu: str) -> list[str]:
    """A config.ncu-cfg in the user's folder would add options of its own."""
    return ["--config-file", "off"] if "--config-file" in answer(ncu, "--help") else []


def cure_for(said: str) -> str | None:
    return next((cure for sign, cure in _CURES.items() if sign.lower() in said.lower()), None)


def last_words(said: str) -> str:
    """Extracts a tool's errors, or else its last lines, without progress bars."""
    lines = [line.strip() for line in said.splitlines() if line.strip() and not re.search(r"\[=*\d+% *\]", line)]
    errors = [line.removeprefix("==ERROR== ") for line in lines if "error" in line.lower()]
    return (
        " ".join(list(dict.fromkeys(errors))[:3] or lines[-2:])[:600].rstrip(".") + "." if lines else "It said nothing."
    )


def importer_problem(nsys: str) -> str | None:
    """Why this nsys would leave only a .qdstrm. Its importer is a program apart, which needs the system's libraries."""
    folder = Path(os.path.realpath(nsys)).parent
    patterns = ("../host-linux-*/QdstrmImporter", "../linux-desktop-*/QdstrmImporter")
    for importer in (path for pattern in patterns for path in glob.glob(pattern, root_dir=folder)):
        try:
            answer(str(folder / importer), "--version")
        except MageError as error:
            if missing := re.search(r"(lib[\w.+-]+): cannot open shared object", str(error)):
                return f"its importer lacks {missing[1]}"
    return None


def is_wsl() -> bool:
    return "WSL_DISTRO_NAME" in os.environ or "microsoft" in os.uname().release.lower()


def _variable(tool: Tool) -> str:
    return f"MAGE_TUI_{tool.upper()}"


def _newest(tool: Tool, folders: list[str]) -> str | None:
    for folder in folders:
        paths = [path for path in glob.glob(f"{folder}/{tool}") if shutil.which(path)]
        if paths:
            return max(paths, key=lambda path: [int(number) for number in re.findall("[0-9]+", path)])
    return None
