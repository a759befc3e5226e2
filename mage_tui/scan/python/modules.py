"""Parses Python files as they are needed, says which statement gave a name its value, and finds what imports mean."""

import ast
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mage_tui.scan.python.compilers import LIBRARIES
from mage_tui.scan.source_files import PYTHON_SUFFIXES, Files, SourceFile, nearest

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
AT_THE_END = sys.maxsize
_LIBRARIES = sys.stdlib_module_names | {"torch", "triton", "numpy", *LIBRARIES}


@dataclass(frozen=True)
class Binding:
    statement: ast.stmt
    value: ast.expr | ast.alias | None
    """None for a definition, and where the value is unknown."""
    last_line: int
    """Of the block that it is in."""

    @property
    def line(self) -> int:
        """After which it holds."""
        return self.statement.lineno if isinstance(self.statement, ast.For) else self.statement.end_lineno or 0


@dataclass(eq=False)
class Scope:
    node: ast.Module | FunctionNode | ast.ClassDef
    parent: "Scope | None" = None
    bindings: dict[str, list[Binding]] = field(default_factory=lambda: defaultdict(list))
    """`*` has the star imports."""
    children: dict[ast.stmt, "Scope"] = field(default_factory=dict)

    @property
    def names(self) -> tuple[str, ...]:
        return () if self.parent is None else (*self.parent.names, getattr(self.node, "name", ""))

    @property
    def parameters(self) -> list[ast.arg]:
        if not isinstance(self.node, FunctionNode):
            return []
        given = self.node.args
        return [*given.posonlyargs, *given.args, *given.kwonlyargs, *filter(None, (given.vararg, given.kwarg))]

    def holding(self, name: str, line: int = AT_THE_END) -> list[Binding]:
        """The last binding that has surely run by `line`, and the later ones that may have."""
        earlier = [each for each in self.bindings.get(name, ()) if each.line < line]
        sure = [index for index, each in enumerate(earlier) if line <= each.last_line]
        return earlier[sure[-1] if sure else 0 :]

    def all(self) -> Iterator["Scope"]:
        yield self
        for child in self.children.values():
            yield from child.all()

    def own_nodes(self) -> Iterator[ast.AST]:
        """Without those of the functions and classes inside it."""
        waiting: list[ast.AST] = list(reversed(self.node.body))
        while waiting:
            node = waiting.pop()
            yield node
            if node not in self.children:
                waiting += reversed(list(ast.iter_child_nodes(node)))


def defaults_of(function: FunctionNode) -> dict[ast.arg, ast.expr | None]:
    """Each named parameter in order, with its default if it has one."""
    given = function.args
    leading = [*given.posonlyargs, *given.args]
    defaults = [*[None] * (len(leading) - len(given.defaults)), *given.defaults, *given.kw_defaults]
    return dict(zip([*leading, *given.kwonlyargs], defaults, strict=True))


def scope_of(node: ast.Module | FunctionNode | ast.ClassDef, parent: Scope | None = None) -> Scope:
    scope = Scope(node, parent)
    _bind_block(scope, node.body, AT_THE_END)
    return scope


def _bind_block(scope: Scope, block: list[ast.stmt], last_line: int) -> None:
    for statement in block:
        for name, value in _bound_by(statement):
            scope.bindings[name].append(Binding(statement, value, last_line))
        if isinstance(statement, FunctionNode | ast.ClassDef):
            scope.children[statement] = scope_of(statement, scope)
            continue
        parts = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
        for inner in (getattr(part, name, None) for part in parts for name in ("body", "orelse", "finalbody")):
            if inner:
                _bind_block(scope, inner, inner[-1].end_lineno)


def _bound_by(statement: ast.stmt) -> Iterator[tuple[str, ast.expr | ast.alias | None]]:
    match statement:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            yield name, None
        case ast.Import(names=names) | ast.ImportFrom(names=names):
            yield from ((alias.asname or alias.name.partition(".")[0], alias) for alias in names)
        case ast.Assign(targets=targets, value=value):
            for target in targets:
                yield from _assigned(target, value)
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            yield from _assigned(target, value)
        case ast.For(target=target, iter=items):
            yield from _assigned(target, ast.copy_location(ast.Subscript(items, ast.Constant(...)), items))


def _assigned(target: ast.expr, value: ast.expr | None) -> Iterator[tuple[str, ast.expr | None]]:
    if isinstance(target, ast.Name):
        yield target.id, value
    elif isinstance(target, ast.Attribute) and isinstance(target.value, ast.Name):
        yield f"{target.value.id}.{target.attr}", value
    elif isinstance(target, ast.Tuple | ast.List):
        values = value.elts if isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts) else None
        for index, part in enumerate(target.elts):
            yield from _assigned(part, values[index] if values else None)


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
