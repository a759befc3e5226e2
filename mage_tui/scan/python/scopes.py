"""Which statement gave a name its value, at each place in a module."""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
AT_THE_END = sys.maxsize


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
