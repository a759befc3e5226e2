"""The strings of a module that hold source, as `load_inline`, CuPy and Inductor take it."""

import ast
import re
from collections.abc import Iterator

from mage_tui.scan.embedded import Embedded, lines_of_string
from mage_tui.scan.python.modules import Module, written

NATIVE_SIGN = re.compile(r"__global__|__device__|<<<|(?:cuda|hip)Launch\w*Kernel|#\s*define")
DECORATOR = r"@(?:(?P<triton>triton|gluon)\.jit|(?:cute|ct|helion)\.kernel|cuda\.jit|T\.prim_func)\b"
PYTHON_SIGN = re.compile(rf"^\s*{DECORATOR}", re.MULTILINE)


def source_strings(module: Module) -> Iterator[tuple[ast.expr, Embedded]]:
    """Docstrings are left out. What is put into a string when the program runs becomes `{its_name}`."""
    waiting: list[ast.AST] = [module.scope.node]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            continue
        parts = _summands(node)
        if not isinstance(node, ast.expr) or not any(map(_is_string, parts)):
            waiting += reversed(parts if len(parts) > 1 else list(ast.iter_child_nodes(node)))
            continue
        waiting += (part for part in parts if not _is_string(part))
        text = "".join(map(_text, parts))
        if NATIVE_SIGN.search(text) or PYTHON_SIGN.search(text):
            lines = lines_of_string(module.file, node.lineno, node.end_lineno or node.lineno, text)
            yield node, Embedded(module.file, text, lines)


def _summands(node: ast.AST) -> list[ast.AST]:
    later: list[ast.AST] = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        later.append(node.right)
        node = node.left
    return [node, *reversed(later)]


def _is_string(node: ast.AST) -> bool:
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str | bytes))


def _text(node: ast.AST) -> str:
    match node:
        case ast.Constant(value=str() as text):
            return text
        case ast.Constant(value=bytes() as data):
            return data.decode(errors="replace")
        case ast.JoinedStr(values=parts):
            return "".join(map(_text, parts))
        case ast.FormattedValue(value=value):
            return _text(value)
    name = written(node)
    return f"{{{name if re.fullmatch(r'[A-Za-z_][A-Za-z0-9_.]*', name) else 'expression'}}}"
