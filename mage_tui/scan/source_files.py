"""Finds and reads source, in files and in their strings. What cannot be read is noted, and never stops a scan."""

import codecs
import hashlib
import os
import stat
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from importlib.util import decode_source
from pathlib import Path

from mage_tui.errors import MageError
from mage_tui.scanned import Skipped

PYTHON_SUFFIXES = frozenset({".py"})
HEADER_SUFFIXES = frozenset({".cuh", ".h", ".hh", ".hpp", ".hxx", ".h++", ".inc", ".inl", ".ipp", ".tpp", ".tcc"})
NATIVE_SUFFIXES = HEADER_SUFFIXES | {".cu", ".hip", ".c", ".cc", ".cpp", ".cxx", ".c++"}
MOST_BYTES = 8 << 20

_UNREAD_KINDS = {".ipynb": "a notebook", ".jinja": "a template", ".j2": "a template", ".in": "a template"}
_KERNEL_SIGNS = b"__global__ triton.jit cute.kernel @ct.kernel T.prim_func tilelang.jit helion.kernel cuda.jit".split()
_NEVER_SOURCE = frozenset({".git", ".hg", ".svn", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"})
_COMPARED = 24
_MOST_LINES_AHEAD = 20


@dataclass(frozen=True, eq=False)
class SourceFile:
    path: Path
    name: str
    """Relative to the root."""
    packed: bytes
    """Its text, by `pack`. Few files are read twice, and a large project's would fill the memory."""
    sha256: str
    is_scanned: bool
    """False for one outside the scan, which is read only because a scanned file includes or imports it."""

    @property
    def text(self) -> str:
        """Its lines end in line feeds."""
        return _unpacked(self.packed)

    def lines(self, first: int, last: int) -> str:
        return "\n".join(self.text.split("\n", last)[first - 1 : last])

    def hash_of(self, first: int, last: int) -> str:
        return hashlib.sha256(self.lines(first, last).encode(errors="replace")).hexdigest()


def pack(text: str) -> bytes:
    return zlib.compress(text.encode(errors="surrogatepass"), 1)


@lru_cache(4)
def _unpacked(packed: bytes) -> str:
    return zlib.decompress(packed).decode(errors="surrogatepass")


class Files:
    def __init__(self, path: Path | None, exclude: Sequence[str] = ()) -> None:
        """Without a path there is nothing in it."""
        self.root = Path()
        self.scanned: list[SourceFile] = []
        self.skipped: list[Skipped] = []
        self._exclude = [pattern.removeprefix("./").rstrip("/") for pattern in exclude]
        self._read: dict[Path, SourceFile | None] = {}
        if path is None:
            return
        is_folder = _is_folder(path)
        self.root = Path(os.path.realpath(path if is_folder else path.parent))
        paths = sorted(self._walk()) if is_folder else [self.root / path.name]
        self.scanned = [file for each in paths if (file := self._load(each, is_scanned=True))]
        if not is_folder and not self.scanned:
            raise MageError(f"Cannot scan {path}: {self.skipped[0].reason}.")

    def at(self, path: Path) -> SourceFile | None:
        """A file that another one names, in the scan or beside it."""
        path = Path(os.path.normpath(path))
        if path not in self._read and not os.path.isfile(path):
            return None
        if path not in self._read:
            path = Path(os.path.realpath(path))
        return self._read[path] if path in self._read else self._load(path, is_scanned=False)

    def named(self, name: str) -> SourceFile:
        file = self.at(self.root / name)
        assert file is not None
        return file

    def skip(self, path: Path, reason: str, line: int | None = None) -> None:
        self.skipped.append(Skipped(os.path.relpath(path, self.root), reason, line))

    def _walk(self) -> Iterator[Path]:
        folders = [self.root]
        while folders:
            folder = folders.pop()
            try:
                entries = list(os.scandir(folder))
            except OSError as error:
                self.skip(folder, error.strerror or "it cannot be listed")
                continue
            for entry in entries:
                path = Path(entry.path)
                is_folder, suffix = os.path.isdir(path), path.suffix.lower()
                is_source = suffix in PYTHON_SUFFIXES or suffix in NATIVE_SUFFIXES
                if entry.name in _NEVER_SOURCE or not (is_folder or is_source or suffix in _UNREAD_KINDS):
                    continue
                if reason := self._reason_to_leave(path, is_folder):
                    self.skip(path, reason)
                elif is_folder:
                    folders.append(path)
                elif is_source:
                    yield path
                elif _mentions_a_kernel(path):
                    self.skip(path, f"{_UNREAD_KINDS[suffix]}, which seems to hold a kernel")

    def _reason_to_leave(self, path: Path, is_folder: bool) -> str | None:
        if self._exclude:
            names = (path.name, path.relative_to(self.root).as_posix())
            if any(fnmatchcase(name, pattern) for pattern in self._exclude for name in names):
                return "excluded"
        if os.path.islink(path):
            target = Path(os.path.realpath(path))
            if target.is_relative_to(self.root) and os.path.exists(target):
                return f"a link to {target.relative_to(self.root)}"
            return "a link to a folder outside the scan" if is_folder else None
        if not is_folder:
            return None
        if os.path.exists(path / "pyvenv.cfg") or os.path.isdir(path / "conda-meta"):
            return "a virtual environment"
        if path.name in ("site-packages", "dist-packages", "node_modules"):
            return "installed packages"
        if os.path.exists(path / "CMakeCache.txt") and not os.path.exists(path / "CMakeLists.txt"):
            return "a CMake build folder"
        return "a hidden folder" if path.name.startswith(".") else None

    def _load(self, path: Path, *, is_scanned: bool) -> SourceFile | None:
        self._read[path] = None
        try:
            data = _bytes_of(path)
            text = _decoded(data, path)
        except (OSError, ValueError) as error:
            self.skip(path, getattr(error, "strerror", None) or str(error))
            return None
        digest = hashlib.sha256(data).hexdigest()
        self._read[path] = SourceFile(path, os.path.relpath(path, self.root), pack(text), digest, is_scanned)
        return self._read[path]


def nearest(paths: Sequence[Path], origin: Path) -> list[Path]:
    """Those that share the most folders with `origin`."""
    depths = [len(os.path.commonpath([path.parent, origin.parent])) for path in paths]
    deepest = max(depths, default=0)
    return [path for path, depth in zip(paths, depths, strict=True) if depth == deepest]


def _is_folder(path: Path) -> bool:
    try:
        if stat.S_ISDIR(path.stat().st_mode):
            os.scandir(path).close()
            return True
    except (OSError, ValueError) as error:
        raise MageError(f"Cannot scan {path}: {getattr(error, 'strerror', error)}.") from error
    if path.suffix.lower() not in PYTHON_SUFFIXES | NATIVE_SUFFIXES:
        raise MageError(f"{path} is not a Python, CUDA, HIP or C++ file.", "Give one of those, or a folder.")
    return False


def _bytes_of(path: Path) -> bytes:
    status = path.stat()
    # Opening a pipe would wait for ever.
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("not a regular file")
    if status.st_size > MOST_BYTES:
        raise ValueError(f"larger than {MOST_BYTES >> 20} MiB")
    return path.read_bytes()


def _decoded(data: bytes, path: Path) -> str:
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", "replace")
    if "\0" in text:
        raise ValueError("a binary file, or text in UTF-32 or unmarked UTF-16")
    if path.suffix.lower() in PYTHON_SUFFIXES and not is_wide:
        # Python files may declare their encoding.
        with suppress(SyntaxError, UnicodeError, LookupError):
            text = decode_source(data)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _mentions_a_kernel(path: Path) -> bool:
    try:
        data = _bytes_of(path)
    except (OSError, ValueError):
        return False
    return any(sign in data for sign in _KERNEL_SIGNS)


@dataclass(frozen=True)
class Embedded:
    """Source that is the text of a string."""

    file: SourceFile
    text: str
    file_lines: Sequence[int]
    """For each line of `text`."""


def lines_of_string(file: SourceFile, first: int, last: int, text: str) -> list[int]:
    """Escapes and joined literals make a string's lines differ from the file's, so each is looked for."""
    written = file.lines(first, last).split("\n")
    found, row, column = [], 0, 0
    for line in text.split("\n"):
        if start := _plain_start(line):
            for ahead in range(row, min(row + _MOST_LINES_AHEAD, len(written))):
                place = written[ahead].find(start, column if ahead == row else 0)
                if place >= 0:
                    row, column = ahead, place + len(start)
                    break
        found.append(first + row)
        if written[row][column:].strip() == line.strip()[len(start) :].strip() and row + 1 < len(written):
            row, column = row + 1, 0
    return found


def _plain_start(line: str) -> str:
    """Up to the first character that may have been written as an escape."""
    start = line.strip()[:_COMPARED]
    for sign in "\\\"'\t{}":
        start = start[:1] + start[1:].partition(sign)[0]
    return start
