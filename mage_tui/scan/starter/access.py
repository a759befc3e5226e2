"""Which of a Triton kernel's parameters it reads through, and which it writes through."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Literal

from mage_tui.scan.python.modules import FunctionNode
from mage_tui.scan.python.name_resolution import Defined, Names, dotted

Use = Literal["read", "written", "descriptor", "unknown"]

_POINTER_KEYWORDS = ("pointer", "base", "ptr", "input", "desc")
_KEEP_THE_ADDRESS = frozenset(
    {"make_block_ptr", "make_tensor_descriptor", "advance", "multiple_of", "max_contiguous", "broadcast_to", "cast"}
    | {"to", "reshape", "expand_dims", "trans"}
)


def uses_of(function: Defined, names: Names, tensors: Collection[str] | None = None) -> dict[str, set[Use]]:
    """Without `tensors`, the parameters that are known to be such, an address is taken to be the first of a sum."""
    return _Tracer(function, names, tensors, {}).uses


class _Tracer:
    def __init__(
        self, function: Defined, names: Names, tensors: Collection[str] | None, traced: "dict[object, _Tracer]"
    ) -> None:
        self.uses: dict[str, set[Use]] = defaultdict(set)
        self.returned: set[str] = set()
        self._function, self._names, self._are_known, self._traced = function, names, tensors is not None, traced
        traced[function, None if tensors is None else frozenset(tensors)] = self
        parameters = [each for each in function.scope.parameters if not _is_constant(each)]
        self._roots: dict[str, set[str]] = defaultdict(set)
        self._roots.update({name: {name} for name in (tensors if tensors is not None else (p.arg for p in parameters))})
        nodes = list(function.scope.own_nodes())
        # Twice, for what a loop carries round.
        for node in nodes * 2:
            for name, value in _assignments(node):
                self._roots[name] |= self._roots_of(value)
        for node in nodes:
            if isinstance(node, ast.Call):
                self._note(node)
            elif isinstance(node, ast.Return) and node.value:
                self.returned |= self._roots_of(node.value)

    def _roots_of(self, node: ast.expr) -> set[str]:
        """The parameters from which this address may come."""
        match node:
            case ast.Name(id=name):
                return set(self._roots.get(name, ()))
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                first, second = self._roots_of(left), self._roots_of(right)
                named = {name for name in first | second if "ptr" in name.lower()}
                return first | second if self._are_known else named or first or second
            case ast.BinOp(left=value, op=ast.Sub()) | ast.Subscript(value=value):
                return self._roots_of(value)
            case ast.IfExp(body=first_choice, orelse=second_choice):
                return self._roots_of(first_choice) | self._roots_of(second_choice)
            case ast.Tuple(elts=parts):
                return set().union(*map(self._roots_of, parts))
            case ast.Call(func=callee, args=arguments):
                name = dotted(callee).rpartition(".")[2]
                if name in _KEEP_THE_ADDRESS:
                    return self._subject(node)
                if name == "where":
                    return set().union(*map(self._roots_of, arguments[1:]))
                inner = self._inside_helpers(node) if self._are_known else []
                return {root for helper, roots in inner for each in helper.returned for root in roots.get(each, ())}
        return set()

    def _subject(self, call: ast.Call) -> set[str]:
        if isinstance(call.func, ast.Attribute) and (owner := self._roots_of(call.func.value)):
            return owner
        first = [*call.args[:1], *(each.value for each in call.keywords if each.arg in _POINTER_KEYWORDS)]
        return self._roots_of(first[0]) if first else set()

    def _inside_helpers(self, call: ast.Call) -> "list[tuple[_Tracer, dict[str, set[str]]]]":
        """Each function of the project that it may call, and what that one's parameters are of ours."""
        found = []
        for helper in self._names.resolve(call.func, self._function.module, self._function.scope):
            if isinstance(helper, Defined) and isinstance(helper.scope.node, FunctionNode):
                passed = dict(zip((each.arg for each in helper.scope.parameters), call.args, strict=False))
                passed |= {each.arg: each.value for each in call.keywords if each.arg}
                roots = {name: ours for name, value in passed.items() if (ours := self._roots_of(value))}
                tensors = frozenset(roots) if self._are_known else None
                tracer = self._traced.get((helper, tensors)) or _Tracer(helper, self._names, tensors, self._traced)
                found.append((tracer, roots))
        return found

    def _note(self, call: ast.Call) -> None:
        name = dotted(call.func).rpartition(".")[2]
        if helpers := self._inside_helpers(call):
            for helper, roots in helpers:
                for parameter, uses in list(helper.uses.items()):
                    self._add(roots.get(parameter, set()), uses)
        elif "descriptor" in name and ("load" in name or "store" in name):
            self._add(self._subject(call), ["read" if "load" in name else "written"])
            if call.args and self._is_untouched(dotted(call.args[0])):
                self._add(self._subject(call), ["descriptor"])
        elif name in ("load", "store", "gather", "scatter") or name.startswith("atomic_"):
            is_read, is_written = name not in ("store", "scatter"), name not in ("load", "gather")
            self._add(self._subject(call), ["read"] if is_read else [])
            self._add(self._subject(call), ["written"] if is_written else [])
            if isinstance(owner := getattr(call.func, "value", None), ast.Name) and self._is_untouched(owner.id):
                self._add({owner.id}, ["descriptor"])
        elif self._are_known and name not in _KEEP_THE_ADDRESS and name != "where":
            for argument in (*call.args, *(each.value for each in call.keywords)):
                self._add(self._roots_of(argument), ["unknown"])

    def _is_untouched(self, name: str) -> bool:
        return name in self._roots.get(name, ()) and name not in self._function.scope.bindings

    def _add(self, parameters: set[str], uses: Collection[Use]) -> None:
        for parameter in parameters if uses else ():
            self.uses[parameter].update(uses)


def _is_constant(parameter: ast.arg) -> bool:
    return parameter.annotation is not None and dotted(parameter.annotation).endswith("constexpr")


def _assignments(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            pairs = list(zip(targets, values, strict=False))
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=value) | ast.Assign(targets=targets, value=value):
            pairs = [(target, value) for target in targets]
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            pairs = [(target, value)]
        case _:
            pairs = []
    yield from ((target.id, value) for target, value in pairs if isinstance(target, ast.Name))
