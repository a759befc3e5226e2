"""Parses Python files as they are needed, and finds the file that an import means."""

import ast
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mage_tui.scan.python.compilers import LIBRARIES
from mage_tui.scan.python.scopes import Scope, scope_of
from mage_tui.scan.source_files import PYTHON_SUFFIXES, Files, SourceFile, nearest

_LIBRARIES = sys.stdlib_module_names | {"torch", "triton", "numpy", *LIBRARIES}


@dataclass(eq=False)
class Module:
    file: SourceFile
    text: str
    scope: Scope
    file_lines: Sequence[int] | None = None
    """For a string, the line of the file on which each of its own lies."""

    def file_line(self, line: int) -> int:
        return self.file_lines[min(line, len(self.file_lines)) - 1] if self.file_lines else line


def parse(text: str) -> ast.Module:
    """Raises SyntaxError for all that cannot be parsed."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(text)
        except (RecursionError, MemoryError):
            raise SyntaxError("too deeply nested") from None
        except ValueError as error:
            raise SyntaxError(str(error)) from None


def written(node: ast.AST) -> str:
    try:
        return ast.unparse(node)
    except (RecursionError, ValueError):
        return "…"


def written_if_any(node: ast.AST | None) -> str | None:
    return None if node is None else written(node)


class Modules:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.scanned = [file for file in files.scanned if file.path.suffix.lower() in PYTHON_SUFFIXES]
        self._parsed: dict[SourceFile, Module | None] = {}
        self._found: dict[tuple[str, Path], Path | None] = {}
        self._stems_by_name: dict[str, set[Path]] = defaultdict(set)
        for file in self.scanned:
            for stem in (file.path.with_suffix(""), *file.path.parents):
                self._stems_by_name[stem.name].add(stem)

    def of(self, file: SourceFile) -> Module | None:
        if file not in self._parsed:
            try:
                self._parsed[file] = Module(file, file.text, scope_of(parse(file.text)))
            except (SyntaxError, RecursionError) as error:
                version = f"Python {sys.version_info.major}.{sys.version_info.minor}"
                cause, line = getattr(error, "msg", "too deeply nested"), getattr(error, "lineno", None)
                self.files.skip(file.path, f"{version} cannot parse it ({cause})", line or None)
                self._parsed[file] = None
        return self._parsed[file]

    def at(self, stem: Path) -> Module | None:
        """`stem` is a package's folder, or a module's file without its suffix."""
        file = self.files.at(stem / "__init__.py") or self.files.at(Path(f"{stem}.py"))
        return self.of(file) if file else None

    def top_level(self, name: str, importer: Path) -> Path | None:
        """The stem of what `import name` gives, if it is the project's own."""
        key = name, importer.parent
        if key not in self._found:
            self._found[key] = None if name in _LIBRARIES else next(self._places(name, importer), None)
        return self._found[key]

    def _places(self, name: str, importer: Path) -> Iterator[Path]:
        is_script = not _is_package(importer.parent)
        above = next((folder for folder in importer.parents if not _is_package(folder)), importer.parent)
        # Beside a package that is installed lies all the rest that is, so only the package itself is taken there.
        if importer.is_relative_to(above / name) or (is_script and exists(above / name)):
            yield above / name
        elsewhere = sorted(stem for stem in self._stems_by_name.get(name, ()) if not _is_package(stem.parent))
        yield from nearest(elsewhere, importer)
        if os.path.isfile(importer.parent / f"{name}.py") and importer.stem != name:
            yield importer.parent / name


def exists(stem: Path) -> bool:
    return os.path.isfile(f"{stem}.py") or os.path.isdir(stem)


def _is_package(folder: Path) -> bool:
    return os.path.isfile(folder / "__init__.py")
