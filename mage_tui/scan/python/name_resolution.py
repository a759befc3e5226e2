"""What an expression may stand for, followed through assignments, imports, wrappers and factories."""

import ast
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mage_tui.scan.python.compilers import LIBRARY_SIGN, TRITON, Compiler, compiler_named
from mage_tui.scan.python.modules import AT_THE_END, Binding, FunctionNode, Module, Modules, Scope, exists

_PASSES_ON = re.compile(
    r"(?:^|\.)(?:wrap_triton|capture_triton|partial|staticmethod|constexpr)$|^tilelang\.(?:\w+\.)*(?:compile|JITKernel)$"
)
_SAME_FUNCTION = ("fn", "py_func", "_pyfunc")
_SAME_KERNEL = ("replace_hints", "specialize", "compile")
_LOADS_BY_NAME = ("RawKernel", "get_function", "_compile_kernel")
LOADING = re.compile(r"""RawKernel\(|_compile_kernel\(|\.get_function\(\s*["']""")
CONSTANT = re.compile(r"[cC]onstexpr|\btile\.Constant$")
_MOST_DEPTH = 40


@dataclass(frozen=True)
class Defined:
    """A function or a class of the project. A class also stands for its instances."""

    module: Module
    scope: Scope


@dataclass(frozen=True)
class Package:
    """A module of the project."""

    stem: Path


@dataclass(frozen=True)
class External:
    dotted: str


@dataclass(frozen=True)
class Collection:
    items: tuple["Value", ...]


@dataclass(frozen=True)
class Loaded:
    """A CUDA kernel that was fetched by its name, as CuPy and PyCUDA do."""

    name: str


Value = Defined | Package | External | Collection | Loaded


class Names:
    def __init__(self, modules: Modules) -> None:
        self.modules = modules
        self.strings: dict[ast.AST, Module] = {}
        """The Python source in strings."""
        self._known: dict[object, list[Value]] = {}
        self._returns: dict[Defined, list[ast.expr]] = {}
        self._depth = 0

    def resolve(self, node: ast.expr, module: Module, scope: Scope) -> list[Value]:
        if node not in self._known and self._depth < _MOST_DEPTH:
            # Until it is known, so that a ring of names ends.
            self._known[node] = []
            self._depth += 1
            try:
                self._known[node] = list(dict.fromkeys(self._values(node, module, scope)))
            finally:
                self._depth -= 1
        return self._known.get(node, [])

    def imported(self, statement: ast.Import | ast.ImportFrom, alias: ast.alias, module: Module) -> list[Value]:
        if isinstance(statement, ast.Import):
            return self._module(alias.name if alias.asname else alias.name.partition(".")[0], 0, module)
        sources = self._module(statement.module or "", statement.level, module)
        return sources if alias.name == "*" else self.attributes(sources, alias.name)

    def externals(self, node: ast.expr, module: Module, scope: Scope) -> list[str]:
        """The full names of what it may stand for outside the project."""
        return [each.dotted for each in self.resolve(node, module, scope) if isinstance(each, External)]

    def compiler(self, node: ast.expr, module: Module, scope: Scope) -> Compiler | None:
        """The one whose decorator it is, with or without options, or as a function of the project returns it."""
        returned = self.externals(node, module, scope) if isinstance(node, ast.Call) else []
        while isinstance(node, ast.Call):
            node = node.args[0] if _PASSES_ON.search(dotted(node.func)) and node.args else node.func
        if compiler_named(dotted(node)) is TRITON or any(map(_is_tritons_own_jit, self.resolve(node, module, scope))):
            return TRITON
        return next(filter(None, map(compiler_named, [*self.externals(node, module, scope), *returned])), None)

    def _values(self, node: ast.expr, module: Module, scope: Scope) -> Iterator[Value]:
        def of(parts: Iterable[ast.expr | None]) -> list[Value]:
            return [value for part in parts if part for value in self.resolve(part, module, scope)]

        match node:
            case ast.Name(id=name):
                yield from self._named(name, module, scope, node.lineno)
            case ast.Attribute(value=owner, attr=name):
                yield from self.attributes(of([owner]), name)
            case ast.IfExp(body=first, orelse=second):
                yield from of([first, second])
            case ast.BoolOp(values=parts):
                yield from of(parts)
            case ast.Dict(values=parts) | ast.List(elts=parts) | ast.Tuple(elts=parts):
                yield Collection(tuple(of(parts)))
            case ast.Subscript(value=owner):
                yield from (item for each in of([owner]) if isinstance(each, Collection) for item in each.items)
                yield from (each for each in of([owner]) if isinstance(each, External) and CONSTANT.search(each.dotted))
            case ast.Call():
                yield from self._result(node, module, scope)

    def _result(self, call: ast.Call, module: Module, scope: Scope) -> Iterator[Value]:
        texts = [each.value for each in call.args if isinstance(each, ast.Constant) and isinstance(each.value, str)]
        for source in filter(None, map(self.strings.get, call.args)):
            yield from (Defined(source, each) for each in source.scope.children.values() if each.names[0] in texts)
        if isinstance(call.func, ast.Attribute) and call.func.attr == "get":
            owners = self.resolve(call.func.value, module, scope)
            yield from (item for each in owners if isinstance(each, Collection) for item in each.items)
        if isinstance(call.func, ast.Attribute) and call.func.attr in _SAME_KERNEL:
            for owner in self.resolve(call.func.value, module, scope):
                if isinstance(owner, Defined) and isinstance(owner.scope.node, FunctionNode):
                    built = [each for each in self._returned(owner) if isinstance(each, Defined)]
                    yield from built or [owner]
        callees = self.resolve(call.func, module, scope)
        names = [dotted(call.func), *(each.dotted for each in callees if isinstance(each, External))]
        if names[0].rpartition(".")[2] in _LOADS_BY_NAME and not any(isinstance(each, Defined) for each in callees):
            keywords = [each.value for each in call.keywords if each.arg in ("name", "kernel_name")]
            named = [*call.args[-1:], *call.args[1:2], *keywords]
            yield from (
                Loaded(each.value) for each in named if isinstance(each, ast.Constant) and isinstance(each.value, str)
            )
        # A decorator that is called by hand, such as `triton.autotune(...)(kernel)`, stands for what it was given.
        is_decorator = isinstance(call.func, ast.Call) or self.compiler(call.func, module, scope)
        # Numba's takes a signature in the function's place.
        takes_function = call.args and not isinstance(call.args[0], ast.Constant)
        if takes_function and (is_decorator or any(map(_PASSES_ON.search, names))):
            yield from self.resolve(call.args[0], module, scope)
            return
        if is_decorator:
            yield from callees
        for callee in callees:
            if isinstance(callee, Defined) and isinstance(callee.scope.node, ast.ClassDef):
                yield callee
            elif isinstance(callee, Defined):
                yield from self._returned(callee)

    def _returned(self, function: Defined) -> list[Value]:
        if function not in self._returns:
            nodes = function.scope.own_nodes()
            self._returns[function] = [node.value for node in nodes if isinstance(node, ast.Return) and node.value]
        return [
            value for each in self._returns[function] for value in self.resolve(each, function.module, function.scope)
        ]

    def _named(self, name: str, module: Module, start: Scope, line: int) -> list[Value]:
        scope: Scope | None = start
        while scope is not None:
            if scope is start or not isinstance(scope.node, ast.ClassDef):
                if bindings := scope.holding(name, line if scope is start else AT_THE_END):
                    return self._bound(bindings, module, scope)
                if any(each.arg == name for each in scope.parameters):
                    is_self = name in ("self", "cls") and scope.parent and isinstance(scope.parent.node, ast.ClassDef)
                    return [Defined(module, scope.parent)] if is_self and scope.parent else []
            scope = scope.parent
        if own := self._through_stars(name, module):
            return own
        outside = [each for each in self._stars(module) if isinstance(each, External)]
        libraries = [each for each in outside if LIBRARY_SIGN.match(each.dotted)]
        return [External(name), *self.attributes(libraries, name)]

    def _bound(self, bindings: Iterable[Binding], module: Module, scope: Scope) -> list[Value]:
        found: list[Value] = []
        for statement, value in ((each.statement, each.value) for each in bindings):
            if statement in scope.children:
                found.append(Defined(module, scope.children[statement]))
            elif isinstance(statement, ast.Import | ast.ImportFrom) and isinstance(value, ast.alias):
                found += self.imported(statement, value, module)
            elif isinstance(value, ast.expr):
                found += self.resolve(value, module, scope)
        return found

    def _stars(self, module: Module) -> list[Value]:
        return self._bound(module.scope.bindings.get("*", ()), module, module.scope)

    def _through_stars(self, name: str, module: Module) -> list[Value]:
        return self.attributes([each for each in self._stars(module) if isinstance(each, Package)], name)

    def _module(self, name: str, level: int, importer: Module) -> list[Value]:
        parts, path = name.split("."), importer.file.path
        if level:
            stem = path.parents[level - 1].joinpath(*parts) if level <= len(path.parents) else None
        elif parts[:2] == ["cuda", "tile"]:
            stem = None
        else:
            top = self.modules.top_level(parts[0], path)
            stem = top and top.joinpath(*parts[1:])
        return [Package(stem) if stem and exists(stem) else External(name)]

    def attributes(self, owners: Iterable[Value], name: str) -> list[Value]:
        found = []
        for owner in owners:
            if (owner, name) not in self._known and self._depth < _MOST_DEPTH:
                # A package that imports its own submodule comes back here for it.
                stem = owner.stem / name if isinstance(owner, Package) else None
                submodule: list[Value] = [Package(stem)] if stem and exists(stem) else []
                self._known[owner, name] = submodule
                self._depth += 1
                try:
                    self._known[owner, name] = self._attribute(owner, name) or submodule
                finally:
                    self._depth -= 1
            found += self._known.get((owner, name), [])
        return found

    def _attribute(self, owner: Value, name: str) -> list[Value]:
        match owner:
            case External(dotted=path):
                return [External(f"{path}.{name}")]
            case Package(stem=stem) if (stem.name, name) == ("cuda", "tile") and not os.path.isfile(stem / "tile.py"):
                return [External("cuda.tile")]
            case Package(stem=stem) if module := self.modules.at(stem):
                return self._bound(module.scope.holding(name), module, module.scope) or self._through_stars(
                    name, module
                )
            case Defined(module=module, scope=Scope(node=ast.ClassDef(bases=bases), parent=Scope() as around) as scope):
                places = [(scope, name), *((method, f"self.{name}") for method in scope.children.values())]
                bindings = [(each, place) for place, key in places for each in place.bindings.get(key, ())]
                parents = (value for base in bases for value in self.resolve(base, module, around))
                own = [value for each, place in bindings for value in self._bound([each], module, place)]
                return own if bindings else self.attributes(parents, name)
            case Defined(scope=scope) if name in _SAME_FUNCTION and isinstance(scope.node, FunctionNode):
                return [owner]
        return []


def dotted(node: ast.expr) -> str:
    """`a.b.c`, or as much of its end as is made of names."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "", *reversed(parts)])


def _is_tritons_own_jit(value: Value) -> bool:
    """As when Triton's own source is scanned."""
    return isinstance(value, Defined) and value.scope.names == ("jit",) and "triton" in value.module.file.path.parts
