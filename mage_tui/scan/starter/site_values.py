"""What a launch site passes, written in terms of a task's own variables."""

import ast
import builtins
import copy
import re
from collections.abc import Mapping

from mage_tui.scan.python.modules import parse, written
from mage_tui.scan.python.name_resolution import dotted
from mage_tui.scan.python.python_launches import Launch

_KNOWN = frozenset({"torch", "triton", "tl", *dir(builtins)})
_VARYING = re.compile(r"\.(?:new_)?(?:empty|rand)\w*\(")
_NEW_TENSORS = {
    f"{start}{blank}{end}": f"{start}zeros{end}"
    for blank in ("empty", "zeros")
    for start, end in (("", ""), ("", "_like"), ("new_", ""))
}


class _Unknown(Exception):
    pass


def variable_of(node: ast.expr | None) -> str | None:
    """`x`, also for `x.contiguous()`, which has the same shape."""
    match node:
        case ast.Name(id=name) | ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="contiguous")):
            return name
    return None


class SiteValues:
    def __init__(self, site: Launch, variables: Mapping[str, str]) -> None:
        """`variables` has the task's name for each of the site's that it already has. It may grow."""
        self._scope, self._module, self._variables = site.place.scope, site.place.module.scope, variables
        self._line = site.call.lineno if site.call else 0
        changes = (each for each in self._scope.own_nodes() if isinstance(each, ast.AugAssign))
        self._changed = {dotted(each.target) for each in changes}

    def code(self, node: ast.expr) -> str | None:
        """None where it takes anything but those variables, literals, torch and Triton, or differs between runs."""
        code = self._code(node)
        return None if code is None or _VARYING.search(code) else code

    def zeros(self, node: ast.expr) -> str | None:
        """For a tensor that the site makes anew. Zeros, so that what the kernel leaves unwritten is equal too."""
        code = self._code(node)
        match code and parse(code).body[0]:
            case ast.Expr(value=ast.Call(func=ast.Attribute(attr=name) as maker) as made) if name in _NEW_TENSORS:
                maker.attr = _NEW_TENSORS[name]
                if name in ("empty", "zeros") or any(each.arg == "device" for each in made.keywords):
                    others = [each for each in made.keywords if each.arg != "device"]
                    made.keywords = [*others, ast.keyword("device", ast.Name("DEVICE"))]
                return written(made)
        return None

    def _code(self, node: ast.expr) -> str | None:
        try:
            return written(self._inlined(copy.deepcopy(node), self._line, frozenset()))
        except (_Unknown, RecursionError):
            return None

    def _inlined(self, node: ast.AST, line: int, own: frozenset[str]) -> ast.AST:
        if isinstance(node, ast.Name):
            return node if node.id in own else self._named(node.id, line)
        if isinstance(node, ast.Lambda):
            own |= {each.arg for each in node.args.args}
        for name, value in ast.iter_fields(node):
            if isinstance(value, ast.AST):
                setattr(node, name, self._inlined(value, line, own))
            elif isinstance(value, list):
                value[:] = [self._inlined(each, line, own) if isinstance(each, ast.AST) else each for each in value]
        return node

    def _named(self, name: str, line: int) -> ast.AST:
        bindings = self._scope.holding(name, line)
        later = (each.value for each in self._scope.holding(name, self._line) if each not in bindings)
        if name in self._variables and all(isinstance(each, ast.expr) and variable_of(each) == name for each in later):
            return ast.Name(self._variables[name])
        is_parameter = any(each.arg == name for each in self._scope.parameters)
        if name in _KNOWN and not is_parameter and not any(isinstance(each.statement, ast.Assign) for each in bindings):
            return ast.Name(name)
        if is_parameter or name in self._changed:
            raise _Unknown
        match [each.statement for each in bindings or self._module.holding(name)]:
            case [ast.Assign(targets=[ast.Name()], value=value) as statement] if bindings or isinstance(
                value, ast.Constant
            ):
                found = value
            case [ast.Assign(targets=[ast.Tuple(elts=parts)], value=value) as statement] if bindings:
                if not all(isinstance(each, ast.Name) for each in parts):
                    raise _Unknown
                index = list(map(dotted, parts)).index(name)
                found = value.elts[index] if isinstance(value, ast.Tuple) else ast.Subscript(value, ast.Constant(index))
            case [ast.FunctionDef(args=given, body=[ast.Return(value=ast.expr() as value)]) as statement] if bindings:
                found = ast.Lambda(
                    ast.arguments([], [ast.arg(each.arg) for each in given.args], None, [], [], None, []), value
                )
            case _:
                raise _Unknown
        return self._inlined(copy.deepcopy(found), statement.lineno, frozenset())
