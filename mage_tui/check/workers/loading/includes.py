"""Logs the files that a compiler of C, C++, CUDA or Rust reads, apart from the installed ones."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from . import read_log

_INCLUDE = re.compile(
    rb"""(?:\#\s*(?:include(?:_next)?|embed)\b|__has_include\s*\(|\.incbin)\s*(?:\\?["<]([^">\\\n]+)|(?=\w))"""
)
_PATH_OPTION = re.compile(r"(-I|-iquote|-isystem|-idirafter|--include-path|-include|-imacros|--pre-include)=?(.*)")
_FILE_OPTIONS = ("-include", "-imacros", "--pre-include")
_OPAQUE = ("@", "-L", "-Wl,", "-Wp,", "-X", "--extern", "--options-file", "-optf", "-fprofile-use")
_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


def note_includes(path: str, text: str, flags: Sequence[str], folder: str) -> None:
    """Follows every `#include`, whichever branch it is in, to each place where the compiler may look for it.

    NVRTC lists no dependencies, and other compilers list none for a build that stops at a missing header.
    """
    if not read_log.is_watching():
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
            if (key := os.path.realpath(place)) not in seen and not read_log.is_installed(key):
                seen.add(key)
                read_log.note(key)
                read_log.note(place)
                with suppress(OSError), open(place, "rb") as file:
                    wanted += _included_by(place, file.read())


def note_rust_files(listing: str, flags: Sequence[str], folder: str) -> None:
    """`listing` is rustc's dep-info file, of a build that went through."""
    _refuse_opaque(flags)
    with open(listing, errors="surrogateescape") as file:
        for line in file.read().splitlines():
            if line.endswith(":"):
                read_log.note(os.path.realpath(os.path.join(folder, line[:-1].replace("\\ ", " "))))


def _included_by(path: str, text: bytes) -> list[tuple[str, str]]:
    names = _INCLUDE.findall(re.sub(rb"(?m)^\s*//.*", b"", text))
    if b"" in names:
        read_log.note_untracked("an #include of a macro")
    return [(os.path.dirname(path), os.fsdecode(each)) for each in names if each and b"\0" not in each]


def _refuse_opaque(flags: Sequence[str]) -> None:
    for flag in (each for each in flags if each.startswith(_OPAQUE)):
        read_log.note_untracked(f"a compiler with {flag}")
