"""Finds a compiled kernel's code in Triton's cache on disk."""

from __future__ import annotations

import os
import sys
from typing import Any

from .signals import suppress

LONGEST_TTIR = 2 << 20


def cache_folder(kernel: Any) -> str | None:
    """Finds a CompiledKernel's folder. Asking Triton's cache manager would make folders, or reach a remote cache."""
    with suppress(Exception):
        for path in getattr(kernel, "metadata_group", {}).values():
            if os.access(path, os.F_OK):
                return str(os.path.dirname(path))
        cache, knobs = sys.modules["triton.runtime.cache"], sys.modules.get("triton.knobs")
        root = knobs.cache.dir if knobs else os.environ.get("TRITON_CACHE_DIR", "").strip() or cache.default_cache_dir()
        return os.path.join(root, cache._base32(kernel.hash))
    return None


def code_fields(folder: str | None, ttir: str | None = None) -> dict[str, Any]:
    """The fields of a "kernel" event that describe its code. The TTIR is read from `folder` unless it is given."""
    files = {}
    if folder is not None:
        with suppress(OSError, ValueError):
            files = {name.rpartition(".")[2]: os.path.abspath(f"{folder}/{name}") for name in os.listdir(folder)}
            if ttir is None and "ttir" in files:
                with open(files["ttir"], encoding="utf-8") as file:
                    ttir = file.read()
    return {
        "has_dot": None if ttir is None else "tt.dot" in ttir,
        "ttir": ttir if ttir is not None and len(ttir) <= LONGEST_TTIR else None,
        "code_files": {language: files[language] for language in ("ttgir", "ptx") if language in files},
    }
