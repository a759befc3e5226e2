"""Copies a function into a task with all that it needs, so that the reference stays while the original changes."""

import ast
import builtins
import copy
import re
import symtable
import textwrap
from collections.abc import Iterator

from mage_tui.scan.python.modules import Binding, FunctionNode, Module, parse, written
from mage_tui.scan.python.name_resolution import Defined, External, Names, Package
from mage_tui.scan.starter.task_file import OWN_NAMES, TaskFile

_ALL = ast.alias("*")
_IMPORTED_ANYWAY = {"torch": "torch", "triton": "triton", "tl": "triton.language", "os": "os"}
# What Inductor's kernels, and many others, use without defining it.
_WELL_KNOWN = {
    "libdevice": "from triton.language.extra import libdevice",
    "tl_math": "from triton.language import math as tl_math",
    "triton_helpers": "from torch._inductor.runtime import triton_helpers",
    "math": "import math",
}
_CHANGING_METHODS = ("append", "extend", "insert", "update", "add", "setdefault")


class Copier:
    def __init__(self, task: TaskFile, names: Names) -> None:
        self.files: set[str] = set()
        self._missing: list[str] = []
        self._task, self._names = task, names
        self._copied: set[ast.stmt] = set()
        self._meanings: dict[str, object] = {}
        self._asked: set[tuple[Module, str]] = set()

    def copy_function(self, function: Defined, *, is_kernel: bool = True, only_jit: bool = False) -> None:
        """`only_jit` leaves out its other decorators, such as `autotune`."""
        node, module, around = function.scope.node, function.module, function.scope.parent
        assert isinstance(node, FunctionNode)
        self._copied.add(node)
        self._claim(node.name, node)
        jits = [written(each) for each in node.decorator_list if self._names.compiler(each, module, module.scope)]
        if only_jit:
            text = f"@{jits[0] if jits else 'triton.jit'}\n{source_of(node, module, with_decorators=False)}"
        else:
            text = "@triton.jit\n" * (not jits and is_kernel) + source_of(node, module)
        local = set()
        while around is not None and around is not module.scope:
            local |= {*around.bindings, *(each.arg for each in around.parameters)}
            around = around.parent
        for name in sorted((local & free_names(text)) - {node.name, *_IMPORTED_ANYWAY}):
            self._miss(name, f"which is local to {'.'.join(function.scope.names[:-1])}")
        self._add(text, module, local)

    def finish(self) -> None:
        """What was copied but may not work stops the task before the kernel runs."""
        self._task.body[:0] = map(self._task.fill_in, dict.fromkeys(self._missing))

    def _add(self, text: str, module: Module, left_out: set[str]) -> None:
        self.files.add(str(module.file.path))
        for name in sorted(free_names(text) - left_out):
            packages = [each for each in self._meaning(name, module) if isinstance(each, Package)]
            if packages and re.search(rf"\b{name}\.\w", text):
                text = self._without_prefix(text, name, packages[0])
            else:
                self._bring(name, module)
        for node in ast.walk(parse(text)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                values = self._names.imported(node, node.names[0] if isinstance(node, ast.Import) else _ALL, module)
                if getattr(node, "level", 0) or any(isinstance(each, Package) for each in values):
                    self._missing.append(f"what `{written(node)}` gives, as the task lies outside the project")
        self._task.definitions.append(text)

    def _meaning(self, name: str, module: Module) -> list[object]:
        return list(self._names.resolve(ast.Name(name, lineno=1 << 60), module, module.scope))

    def _without_prefix(self, text: str, prefix: str, package: Package) -> str:
        """`utils.helper` becomes `helper`, which is copied too."""

        def replaced(match: re.Match[str]) -> str:
            stem, parts = package.stem, match[1].split(".")
            while len(parts) > 1 and (self._names.modules.at(stem / parts[0]) or (stem / parts[0]).is_dir()):
                stem = stem / parts.pop(0)
            if source := self._names.modules.at(stem):
                self._bring(parts[0], source)
            else:
                self._miss(parts[0], f"from {prefix}")
            return ".".join(parts)

        return re.sub(rf"(?<![\w.]){prefix}\.(\w+(?:\.\w+)*)", replaced, text)

    def _bring(self, name: str, module: Module) -> None:
        if (module, name) in self._asked:
            return
        self._asked.add((module, name))
        bindings = module.scope.holding(name)
        if name in _IMPORTED_ANYWAY and (
            not bindings or External(_IMPORTED_ANYWAY[name]) in self._meaning(name, module)
        ):
            return
        for binding in bindings:
            self._bring_binding(name, binding, module)
        for statement in statements_that_change(name, module) if bindings else ():
            self._copy(statement, module)
        if bindings or hasattr(builtins, name) or name == "__file__":
            return
        stars = [each for star in module.scope.bindings.get("*", ()) for each in self._sources(star, module)]
        if holder := next((each for each in stars if each.scope.holding(name)), None):
            self._bring(name, holder)
        elif name in _WELL_KNOWN:
            self._task.imports.append(_WELL_KNOWN[name])
        else:
            self._miss(name, "whose definition was not found")

    def _bring_binding(self, name: str, binding: Binding, module: Module) -> None:
        statement, alias = binding.statement, binding.value
        whole = top_level_statement(statement, module)
        is_only = len(module.scope.holding(name)) == 1
        # A condition is kept with what it decides, unless it holds much else, as `if has_triton():` may.
        if is_only and (is_main_block(whole) or any(isinstance(each, FunctionNode) for each in ast.walk(whole))):
            whole = statement
        if whole is statement and isinstance(alias, ast.alias):
            self._bring_import(name, binding, alias, module)
        elif not is_main_block(whole):
            self._claim(name, whole)
            self._copy(whole, module)

    def _copy(self, statement: ast.stmt, module: Module) -> None:
        if statement not in self._copied:
            self._copied.add(statement)
            self._add(source_of(statement, module), module, set())

    def _bring_import(self, name: str, binding: Binding, alias: ast.alias, module: Module) -> None:
        statement, sources = binding.statement, self._sources(binding, module)
        if sources and isinstance(statement, ast.ImportFrom):
            self._bring(alias.name, sources[0])
            if name != alias.name:
                self._claim(name, (sources[0], alias.name))
                self._task.definitions.append(f"{name} = {alias.name}")
        elif getattr(statement, "level", 0) or any(isinstance(each, Package) for each in self._meaning(name, module)):
            self._miss(name, "which comes from a module of the project")
        else:
            start = f"from {statement.module} " if isinstance(statement, ast.ImportFrom) else ""
            line = f"{start}import {written(alias)}"
            self._claim(name, self._meaning(name, module))
            self._task.imports.append(line)

    def _sources(self, binding: Binding, module: Module) -> list[Module]:
        """The project's modules from which a `from ... import` takes."""
        if not isinstance(binding.statement, ast.ImportFrom):
            return []
        values = self._names.imported(binding.statement, _ALL, module)
        return [found for each in values if isinstance(each, Package) and (found := self._names.modules.at(each.stem))]

    def _claim(self, name: str, meaning: object) -> None:
        if self._meanings.setdefault(name, meaning) != meaning and not self._is_rebinding(name, meaning):
            self._missing.append(f"another name for one of the two things that are copied as {name}")
        elif name in OWN_NAMES - {"DEVICE"}:
            self._missing.append(f"another name for the copied {name}, as the task has its own")

    def _is_rebinding(self, name: str, meaning: object) -> bool:
        both = (self._meanings[name], meaning)
        if isinstance(both[0], ast.AST) and isinstance(both[1], ast.AST) and written(both[0]) == written(both[1]):
            return True
        return any(all(each in module.scope.node.body for each in both) for module, _ in self._asked)

    def _miss(self, name: str, why: str) -> None:
        self._task.definitions.append(f"{name} = {self._task.fill_in(f'{name}, {why}')}")


def top_level_statement(statement: ast.stmt, module: Module) -> ast.stmt:
    """Itself, or the `if`, `try` or loop that it is in."""
    body = module.scope.node.body
    return statement if statement in body else next(each for each in body if statement.lineno <= (each.end_lineno or 0))


def is_main_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__main__" in written(statement.test)


def statements_that_change(name: str, module: Module) -> Iterator[ast.stmt]:
    """Such as a loop that fills a list of configurations."""
    changes = (node for node in module.scope.own_nodes() if isinstance(node, ast.stmt) and _changes(name, node))
    yield from (whole for each in changes if not is_main_block(whole := top_level_statement(each, module)))


def _changes(name: str, statement: ast.stmt) -> bool:
    match statement:
        case ast.AugAssign(target=changed) | ast.Assign(targets=[ast.Subscript(value=changed)]):
            return written(changed) == name
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=changed, attr=method))):
            return method in _CHANGING_METHODS and written(changed) == name
    return False


def source_of(statement: ast.stmt, module: Module, *, with_decorators: bool = True) -> str:
    """As it is written, unless taking it out of its place would change it."""
    decorators = getattr(statement, "decorator_list", [])
    first = min(each.lineno for each in (statement, *decorators)) if with_decorators else statement.lineno
    text = textwrap.dedent("\n".join(module.text.split("\n")[first - 1 : statement.end_lineno]))
    if isinstance(statement, FunctionNode) and not with_decorators:
        statement = copy.copy(statement)
        statement.decorator_list = []
    wanted = ast.Module([statement], [])
    try:
        return text if ast.dump(parse(text)) == ast.dump(wanted) else ast.unparse(wanted)
    except SyntaxError:
        return ast.unparse(wanted)


def free_names(text: str) -> set[str]:
    """Those that it takes from its module."""
    try:
        tables = [top := symtable.symtable(text, "task", "exec")]
    except SyntaxError:
        return {node.id for node in ast.walk(parse(text)) if isinstance(node, ast.Name)}
    for table in tables:
        tables += table.get_children()
    own = {each.get_name() for each in top.get_symbols() if each.is_imported() or each.is_namespace()}
    symbols = (each for table in tables for each in table.get_symbols())
    return {each.get_name() for each in symbols if each.is_referenced() and each.is_global()} - own
