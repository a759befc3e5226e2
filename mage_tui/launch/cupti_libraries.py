"""Finds the collector, and the copies of libcupti that it may load."""

import ctypes
import glob
import os
import platform
from collections.abc import Iterable
from pathlib import Path

import platformdirs

from mage_tui.launch import build

_IN_PYTHON_PATH = ("nvidia/cu1[0-9]/lib", "nvidia/cuda_cupti/lib", "triton/backends/nvidia/lib/cupti*")
_IN_TOOLKIT = ("extras/CUPTI/lib64", "lib64", "lib", "targets/*/lib")
BY_LOADER_SEARCH = ("libcupti.so.13", "libcupti.so.12", "libcupti.so")


def find_collector() -> Path:
    """The wheel's own build if it loads here, else one from the cache, compiled now if need be. Raises BuildError."""
    shipped = build.SOURCE.with_name(build.library_name())
    if _loads(shipped):
        return shipped
    cached = platformdirs.user_cache_path("mage-tui") / "-".join(platform.libc_ver()) / shipped.name
    if not _loads(cached):
        build.build(cached)
        if not _loads(cached):
            raise build.BuildError(f"{cached} was built but does not load")
    return cached


def _loads(library: Path) -> bool:
    try:
        ctypes.CDLL(str(library))
    except OSError:
        return False
    return True


def find_cupti(python_path: Iterable[str]) -> list[str]:
    """Best first: MAGE_TUI_CUPTI, the environment's NVIDIA wheel, Triton's copy, a toolkit's."""
    if chosen := os.environ.get("MAGE_TUI_CUPTI"):
        return [os.path.abspath(chosen)]
    roots = [root for root in python_path if root]
    toolkits = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")] + ["/usr/local/cuda"]
    folders = [f"{glob.escape(root)}/{pattern}" for pattern in _IN_PYTHON_PATH for root in roots]
    folders += [f"{glob.escape(root)}/{pattern}" for root in toolkits if root for pattern in _IN_TOOLKIT]
    found = (path for folder in folders for path in sorted(glob.glob(f"{folder}/libcupti.so.1[0-9]"), reverse=True))
    return list(dict.fromkeys(os.path.realpath(path) for path in found))


def cupti_candidates(python_path: Iterable[str]) -> str:
    """Lists the libraries for the collector to try, separated by colons."""
    return ":".join([*find_cupti(python_path), *(() if os.environ.get("MAGE_TUI_CUPTI") else BY_LOADER_SEARCH)])
