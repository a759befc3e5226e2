"""The functions that are compiled for a GPU, and by which compiler."""

import ast
import re
from collections.abc import Iterator

from mage_tui.scan.python import compilers
from mage_tui.scan.python.compilers import Compiler
from mage_tui.scan.python.modules import Module
from mage_tui.scan.python.name_resolution import Defined, Names, dotted
from mage_tui.scan.python.scopes import FunctionNode

_CALLED_BY_HAND = re.compile(r"(?<![@.\w])[\w.]*(?:jit|\.kernel|prim_func)\(")


class Jitted:
    """A module is looked at when one of its functions is asked about."""

    def __init__(self, names: Names) -> None:
        self.device_functions: set[Defined] = set()
        """Those that say so."""
        self._names = names
        self._by_module: dict[Module, list[Defined]] = {}
        self._compilers: dict[Defined, Compiler] = {}

    def compiler_of(self, value: object) -> Compiler | None:
        if not isinstance(value, Defined):
            return None
        self.within(value.module)
        return self._compilers.get(value)

    def known(self, compiler: Compiler) -> list[Defined]:
        return [function for function, each in self._compilers.items() if each is compiler]

    def within(self, module: Module) -> list[Defined]:
        """Also those of other modules that this one hands to a compiler."""
        if module not in self._by_module:
            found = self._by_module[module] = []
            for function, decorator, compiler in self._search(module):
                if self._is_for_the_gpu(function, decorator, compiler):
                    found.append(function)
                    self._compilers.setdefault(function, compiler)
                    if _option(decorator, "device") is True:
                        self.device_functions.add(function)
        return self._by_module[module]

    def _search(self, module: Module) -> Iterator[tuple[Defined, ast.expr, Compiler]]:
        names = self._names
        has_calls = _CALLED_BY_HAND.search(module.text) or compilers.LIBRARY_SIGN.search(module.text)
        for scope in module.scope.all():
            for node, inner in scope.children.items():
                for each in node.decorator_list[::-1] if isinstance(node, FunctionNode) else ():
                    if compiler := names.compiler(each, module, scope):
                        yield Defined(module, inner), each, compiler
            for call in scope.own_nodes() if has_calls else ():
                if isinstance(call, ast.Call) and call.args and (compiler := names.compiler(call.func, module, scope)):
                    for given in names.resolve(call.args[0], module, scope):
                        if isinstance(given, Defined) and isinstance(given.scope.node, FunctionNode):
                            yield given, call, compiler

    def _is_for_the_gpu(self, function: Defined, decorator: ast.expr, compiler: Compiler) -> bool:
        if compiler is compilers.NUMBA_UFUNC:
            return _option(decorator, "target") == "cuda"
        return compiler is not compilers.TILELANG_JIT or launch_frame(function, self._names) is not None


def launch_frame(function: Defined, names: Names) -> ast.Call | None:
    """TileLang's `with T.Kernel(...)`, in the function or in a macro that it calls."""
    waiting = [function]
    for each in waiting:
        for node in each.scope.own_nodes():
            if not isinstance(node, ast.Call):
                continue
            outside = names.externals(node.func, each.module, each.scope)
            if any(re.fullmatch(r"tilelang\.(?:\w+\.)+\w*Kernel", name) for name in outside):
                return node
            for callee in names.resolve(node.func, each.module, each.scope):
                if isinstance(callee, Defined) and callee not in waiting and _is_macro(callee):
                    waiting.append(callee)
    return None


def _is_macro(function: Defined) -> bool:
    decorators = getattr(function.scope.node, "decorator_list", ())
    return any(dotted(getattr(each, "func", each)).endswith("macro") for each in decorators)


def _option(decorator: ast.expr, name: str) -> object:
    while isinstance(decorator, ast.Call):
        for each in decorator.keywords:
            if each.arg == name and isinstance(each.value, ast.Constant):
                return each.value.value
        decorator = decorator.func
    return None
