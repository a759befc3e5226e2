"""A kernel's source as a session has it, and the same kernel in a project."""

import ast
import textwrap
from pathlib import Path

from mage_tui.errors import MageError
from mage_tui.records import Source
from mage_tui.scan.python.modules import Module, Modules, parse, written
from mage_tui.scan.python.name_resolution import Defined, Names
from mage_tui.scan.python.scopes import scope_of
from mage_tui.scan.source_files import Files, SourceFile, pack


def recorded_function(name: str, source: Source) -> Defined:
    """The session's own text of the kernel, alone in a module."""
    for text in (textwrap.dedent(source.text), f"if True:\n{source.text}"):
        try:
            tree = parse(text)
        except SyntaxError:
            continue
        body = tree.body[0].body if len(tree.body) == 1 and isinstance(tree.body[0], ast.If) else tree.body
        if len(body) == 1 and isinstance(body[0], ast.FunctionDef):
            file = SourceFile(Path(source.file), source.file, pack(text), sha256="", is_scanned=False)
            module = Module(file, text, scope_of(tree))
            return Defined(module, module.scope.children[body[0]])
    raise MageError(f"The source that the session has of {name} is not one Python function.")


def same_function(recorded: Defined, files: Files) -> tuple[Defined, Names]:
    """The project's copy, around which its helpers and constants are, if that is still the same."""
    names, wanted = Names(Modules(files)), recorded.scope.node
    assert isinstance(wanted, ast.FunctionDef)
    holders = [file for file in names.modules.scanned if f"def {wanted.name}" in file.text]
    holders.sort(key=lambda file: file.path.name != recorded.module.file.path.name)
    for module in filter(None, map(names.modules.of, holders)):
        for scope in module.scope.all():
            node = scope.node
            if isinstance(node, ast.FunctionDef) and node.name == wanted.name and _code(node) == _code(wanted):
                return Defined(module, scope), names
    return recorded, names


def _code(function: ast.FunctionDef) -> list[str]:
    has_docstring = ast.get_docstring(function) is not None
    return [written(each) for each in (function.args, *function.body[has_docstring:])]
