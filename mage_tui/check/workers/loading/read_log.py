"""Logs the user's files that a worker or its compiler reads, so that a search knows which attempts still hold.

Each line is JSON: a path with its hash, or the reason why the list cannot be whole. Lines are written before the file
is used, so a crash loses none.
"""

from __future__ import annotations

import hashlib
import importlib.util
import json
import os
import re
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

_OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_INSTALLED = (_OURS + os.sep, sysconfig.get_path("stdlib") + os.sep, "<", "/proc/", "/sys/", "/dev/")
_CACHING_COMPILERS = tuple(f"-packages/{each}/" for each in ("triton", "numba", "torch/_inductor", "torch/_dynamo"))
"""What these read and run is their own cache and tools."""
_NATIVE_COMPILERS = ("cupy", "pycuda", "pyopencl", "warp", "tilelang", "slangpy", "cuda.core", "cuda.bindings.nvrtc")
"""They read headers without Python seeing it."""
_STARTS = frozenset({"subprocess.Popen", "os.system", "os.posix_spawn", "os.exec", "os.spawn"})
_EVENTS = _STARTS | {"open", "import", "ctypes.dlopen"}
_QUERIES = ("ldconfig", "uname", "nvidia-smi")

_log: int | None = None
_seen: set[str] = set()
loaded_natively: list[str] = []
"""The user's shared libraries, which a process cannot load afresh."""
_INCLUDE = re.compile(
    rb"""(?:\#\s*(?:include(?:_next)?|embed)\b|__has_include\s*\(|\.incbin)\s*(?:\\?["<]([^">\\\n]+)|(?=\w))"""
)
_PATH_OPTION = re.compile(r"(-I|-iquote|-isystem|-idirafter|--include-path|-include|-imacros|--pre-include)=?(.*)")
_FILE_OPTIONS = ("-include", "-imacros", "--pre-include")
_OPAQUE = ("@", "-L", "-Wl,", "-Wp,", "-X", "--extern", "--options-file", "-optf", "-fprofile-use")
_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


def watch(log: str) -> None:
    """Starts logging, for the rest of this process's life."""
    global _log
    if _log is None:
        _log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        sys.addaudithook(_audit)


def is_watching() -> bool:
    return _log is not None


def was_read(path: str) -> bool:
    return path in _seen


def is_installed(path: str) -> bool:
    return path.startswith(_INSTALLED) or "/site-packages/" in path or "/dist-packages/" in path


def note(path: str) -> None:
    """A file that is missing has an empty hash, since its coming would change the result too."""
    path = os.path.abspath(path)
    if _log is None or path in _seen or path.startswith(os.environ["MAGE_TUI_SCRATCH"] + os.sep):
        return
    _seen.add(path)
    digest = hashlib.sha256()
    try:
        with open(path if os.path.isfile(path) else "", "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError:
        _write({"path": path, "sha256": ""})
    else:
        _write({"path": path, "sha256": digest.hexdigest()})


def note_untracked(reader: str) -> None:
    """Says that `reader` may read files that are not logged."""
    if _log is not None and reader not in _seen:
        _seen.add(reader)
        _write(reader)


def _write(line: object) -> None:
    assert _log is not None
    os.write(_log, json.dumps(line).encode() + b"\n")


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not (depth := _calls_from_user()):
        return
    # A bad argument is for the call itself to refuse.
    with suppress(TypeError, ValueError, LookupError):
        if event == "open" and arguments[2] & os.O_ACCMODE != os.O_WRONLY:
            path = os.path.abspath(os.fsdecode(arguments[0]))
            if not is_installed(path):
                note(importlib.util.source_from_cache(path) if "/__pycache__/" in path else path)
        elif event == "ctypes.dlopen":
            _note_library(os.fsdecode(arguments[0]))
        elif event == "import":
            _note_import(arguments[0], arguments[1], is_direct=depth == 1)
        elif event in _STARTS and (name := os.path.basename(os.fsdecode(arguments[0]).split()[0])) not in _QUERIES:
            note_untracked(name)


def _note_import(name: str, library: str | None, *, is_direct: bool) -> None:
    if name in _NATIVE_COMPILERS:
        note_untracked(name)
    if library:
        _note_library(library)
    elif is_direct and name.partition(".")[0] not in sys.modules:
        # Every place where it could be, or could later hide the one that is found.
        for stem in (os.path.join(folder, name.partition(".")[0]) for folder in sys.path):
            note(f"{stem}.py")
            note(os.path.join(stem, "__init__.py"))


def _note_library(path: str) -> None:
    if os.sep in path and not is_installed(path) and not path.startswith(("/usr/", "/lib")):
        loaded_natively.append(path)
        note(path)


def _calls_from_user() -> int:
    """How many calls lie between the user's code and the event, or 0 if the event is not that code's doing."""
    frame, depth = sys._getframe(1).f_back, 1
    while frame is not None:
        path = frame.f_code.co_filename
        if path == __file__ or any(each in path for each in _CACHING_COMPILERS):
            return 0
        if not is_installed(path):
            return depth
        frame, depth = frame.f_back, depth + 1
    return 0


def note_includes(path: str, text: str, flags: Sequence[str], folder: str) -> None:
    """Follows every `#include`, whichever branch it is in, to each place where the compiler may look for it.

    NVRTC lists no dependencies, and other compilers list none for a build that stops at a missing header.
    """
    if not is_watching():
        return
    _refuse_opaque(flags)
    folders = [os.path.dirname(path), *(each for name in _VARIABLES for each in os.getenv(name, "").split(":") if each)]
    named = [each for each in flags if os.path.isfile(os.path.join(folder, each))]
    for flag, following in zip(flags, [*flags[1:], ""]):
        if match := _PATH_OPTION.fullmatch(flag):
            (named if match[1] in _FILE_OPTIONS else folders).extend((match[2] or following).split(","))
    folders = [os.path.join(folder, each) for each in folders]
    wanted = [(folder, each) for each in named] + _included_by(path, text.encode())
    seen = set()
    while wanted:
        beside, name = wanted.pop()
        for place in {os.path.join(each, name) for each in (beside, *folders)}:
            if (key := os.path.realpath(place)) not in seen and not is_installed(key):
                seen.add(key)
                note(key)
                note(place)
                with suppress(OSError), open(place, "rb") as file:
                    wanted += _included_by(place, file.read())


def note_rust_files(listing: str, flags: Sequence[str], folder: str) -> None:
    """`listing` is rustc's dep-info file, of a build that went through."""
    _refuse_opaque(flags)
    with open(listing, errors="surrogateescape") as file:
        for line in file.read().splitlines():
            if line.endswith(":"):
                note(os.path.realpath(os.path.join(folder, line[:-1].replace("\\ ", " "))))


def _included_by(path: str, text: bytes) -> list[tuple[str, str]]:
    names = _INCLUDE.findall(re.sub(rb"(?m)^\s*//.*", b"", text))
    if b"" in names:
        note_untracked("an #include of a macro")
    return [(os.path.dirname(path), os.fsdecode(each)) for each in names if each and b"\0" not in each]


def _refuse_opaque(flags: Sequence[str]) -> None:
    for flag in (each for each in flags if each.startswith(_OPAQUE)):
        note_untracked(f"a compiler with {flag}")
