"""A module's statements, taken one at a time."""

import ast
import copy
import symtable
import textwrap
from collections.abc import Iterator

from mage_tui.scan.python.modules import Module, parse, written
from mage_tui.scan.python.scopes import FunctionNode

_CHANGING_METHODS = ("append", "extend", "insert", "update", "add", "setdefault")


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
