"""Finds the launches in a Python module."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mage_tui.scan.python import compilers
from mage_tui.scan.python.compilers import Compiler
from mage_tui.scan.python.jitted import Jitted, launch_frame
from mage_tui.scan.python.modules import FunctionNode, Module, written, written_if_any
from mage_tui.scan.python.name_resolution import LOADING, Defined, Loaded, Names, dotted
from mage_tui.scanned import LaunchSite

_CUTILE_LAUNCHERS = {
    "launch": ("stream", "grid", "kernel", "kernel_args"),
    "autotune_launch": ("stream", "grid_fn", "kernel", "args_fn"),
    "exhaustive_search": ("search_space", "stream", "grid_fn", "kernel", "args_fn"),
}
_NUMBA_CUDA = re.compile(r"numba\.cuda|from\s+numba\s+import[^\n]*\bcuda\b")


@dataclass(frozen=True)
class Launch:
    site: LaunchSite
    kernels: tuple[Defined | Loaded, ...]
    """Empty where it is unknown."""
    place: Defined
    call: ast.Call | None


def launches_in(module: Module, names: Names, jitted: Jitted, *, has_others: bool) -> Iterator[Launch]:
    """`has_others` says that the project has Python kernels that are not Triton's, for which any call may be one."""
    may_load = bool(LOADING.search(module.text))
    has_others = has_others or bool(compilers.LIBRARY_SIGN.search(module.text))
    for scope in module.scope.all():
        if jitted.compiler_of(Defined(module, scope)) is compilers.TRITON:
            continue
        place, called = _Place(Defined(module, scope), names, jitted), set()
        for node in scope.own_nodes():
            if isinstance(node, ast.Call):
                called.add(node.func)
                yield from place.of_triton(node)
                yield from place.of_loaded(node) if may_load else ()
                yield from place.of_others(node) if has_others else ()
            elif isinstance(node, ast.Subscript) and node not in called:
                is_configured = _is_like_a_grid(node.slice) or (has_others and _is_like_numbas(node.slice))
                yield from place.of_indexed(node, None) if is_configured else ()


class _Place:
    def __init__(self, place: Defined, names: Names, jitted: Jitted) -> None:
        self._place, self._module, self._scope = place, place.module, place.scope
        self._names, self._jitted = names, jitted

    def of_triton(self, call: ast.Call) -> Iterator[Launch]:
        if isinstance(call.func, ast.Subscript):
            yield from self.of_indexed(call.func, call)
        elif isinstance(call.func, ast.Attribute) and call.func.attr == "run":
            keywords = {each.arg: each.value for each in call.keywords}
            if {"grid", "stream"} & keywords.keys():
                kernels, grid = self._kernels(call.func.value, compilers.TRITON), keywords.get("grid")
                if kernels or (grid and _is_like_a_grid(grid)):
                    given = [*call.args, *(each for each in call.keywords if each.arg != "grid")]
                    yield self._launch(call.func.value, ".run", kernels, call, [grid], given)

    def of_indexed(self, node: ast.Subscript, call: ast.Call | None) -> Iterator[Launch]:
        """Other things are indexed and then called too, such as a table of functions."""
        numbas, tritons = (self._kernels(node.value, each) for each in (compilers.NUMBA, compilers.TRITON))
        is_numbas = _is_like_numbas(node.slice)
        if numbas or (call and is_numbas and not tritons and _NUMBA_CUDA.search(self._module.text)):
            parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
            yield self._launch(node.value, "[grid]", numbas, call, [*parts[:2], *parts[3:4]], _arguments(call))
        elif (tritons or call) and (_is_like_a_grid(node.slice) or (tritons and call)):
            yield self._launch(node.value, "[grid]", tritons, call, [node.slice], _arguments(call))

    def of_loaded(self, call: ast.Call) -> Iterator[Launch]:
        values = self._names.resolve(call.func, self._module, self._scope)
        if loaded := [each for each in values if isinstance(each, Loaded)]:
            keywords = {each.arg: each.value for each in call.keywords}
            # PyCUDA takes the kernel's arguments first; the others take the grid and the block.
            leading = dict(zip(("grid", "block"), () if "block" in keywords else call.args, strict=False))
            sizes = [keywords.get(name) or leading.get(name) for name in ("grid", "block")]
            yield self._launch(call.func, "call", loaded, call, sizes, None)

    def of_others(self, call: ast.Call) -> Iterator[Launch]:
        owner, method = (call.func.value, call.func.attr) if isinstance(call.func, ast.Attribute) else (None, None)
        if owner and method == "launch":
            yield from self._of_cute(owner, call)
        elif owner and method == "forall" and (kernels := self._kernels(owner, compilers.NUMBA)):
            yield self._launch(owner, ".forall", kernels, None, [], None)
        for name in self._names.externals(call.func, self._module, self._scope):
            if name.startswith("cuda.tile") and (order := _CUTILE_LAUNCHERS.get(name.rpartition(".")[2])):
                yield from self._of_cutile(call, order)
                break
        values = self._names.resolve(call.func, self._module, self._scope)
        if kernels := [each for each in values if isinstance(each, Defined) and self._is_launched_by(call.func, each)]:
            sizes: list[ast.expr | None] = []
            if len(kernels) == 1 and (frame := launch_frame(kernels[0], self._names)):
                threads = next((each.value for each in frame.keywords if each.arg == "threads"), None)
                sizes = [ast.Tuple(frame.args, ast.Load()), threads]
            yield self._launch(call.func, "call", kernels, call, sizes, _arguments(call))

    def _of_cute(self, owner: ast.expr, launch: ast.Call) -> Iterator[Launch]:
        """`kernel(arguments).launch(...)`, where the first call may be kept in a variable."""
        keywords = {each.arg: each.value for each in launch.keywords}
        bindings = self._scope.holding(dotted(owner), owner.lineno)
        for call in [each.value for each in bindings] or [owner]:
            if isinstance(call, ast.Call):
                kernels = self._kernels(call.func, compilers.CUTE)
                kernels = list(dict.fromkeys([*kernels, *self._overrides(call.func)]))
                if kernels or ({"grid", "block"} <= keywords.keys() and "cutlass" in self._module.text):
                    sizes = [keywords.get(name) for name in ("grid", "block", "smem")]
                    yield self._launch(call.func, ".launch", kernels, call, sizes, _arguments(call))

    def _overrides(self, callee: ast.expr) -> list[Defined]:
        """The kernels that `self.kernel` means in subclasses that inherit the method that launches it."""
        owner, method = self._scope.parent, self._scope.names[-1:]
        if not (isinstance(callee, ast.Attribute) and dotted(callee.value) == "self" and owner and method):
            return []
        found = []
        for kernel in self._jitted.known(compilers.CUTE):
            around = kernel.scope.parent
            if kernel.scope.names[-1] == callee.attr and around and around is not owner:
                inherited = self._names.attributes([Defined(kernel.module, around)], *method)
                found += [kernel] * (self._place in inherited)
        return found

    def _of_cutile(self, call: ast.Call, order: Sequence[str]) -> Iterator[Launch]:
        given = dict(zip(order, call.args, strict=False)) | {str(each.arg): each.value for each in call.keywords}
        if kernel := given.get("kernel"):
            grid, passed = given.get("grid") or given.get("grid_fn"), given.get(order[-1])
            passed = passed.body if isinstance(passed, ast.Lambda) else passed
            arguments = passed.elts if isinstance(passed, ast.Tuple | ast.List) else None
            kernels = self._kernels(kernel.body if isinstance(kernel, ast.Lambda) else kernel, compilers.CUTILE)
            yield self._launch(kernel, written(call.func), kernels, None, [grid], arguments, call.lineno)

    def _is_launched_by(self, callee: ast.expr, function: Defined) -> bool:
        """A call of the plain function from which a kernel was made launches nothing."""
        compiler, node, around = self._jitted.compiler_of(function), function.scope.node, function.scope.parent
        if not (compiler and compiler.is_called and around and isinstance(node, FunctionNode)):
            return False
        name = dotted(callee).rpartition(".")[2]
        if isinstance(callee, ast.Attribute) and name == "fn" and dotted(callee.value) != "self":
            return False
        return bool(node.decorator_list) or name != node.name or len(around.bindings[name]) > 1

    def _kernels(self, callee: ast.expr, compiler: Compiler) -> list[Defined]:
        values = self._names.resolve(callee, self._module, self._scope)
        return [each for each in values if isinstance(each, Defined) and self._jitted.compiler_of(each) is compiler]

    def _launch(
        self,
        callee: ast.expr,
        how: str,
        kernels: Sequence[Defined | Loaded],
        call: ast.Call | None,
        sizes: Sequence[ast.expr | None],
        arguments: Sequence[ast.AST] | None,
        line: int | None = None,
    ) -> Launch:
        """`sizes` are the grid, the block and the shared bytes, as far as they are given."""
        grid, block, shared_bytes = map(written_if_any, [*sizes, None, None, None][:3])
        site = LaunchSite(
            self._module.file.name,
            self._module.file_line(line or callee.lineno),
            written(callee),
            how,
            grid,
            block,
            shared_bytes,
            arguments=None if arguments is None else tuple(map(written, arguments)),
            function=".".join(self._scope.names) if isinstance(self._scope.node, FunctionNode) else None,
            certain=len(kernels) <= 1,
        )
        return Launch(site, tuple(kernels), self._place, call)


def _arguments(call: ast.Call | None) -> list[ast.AST] | None:
    return [*call.args, *call.keywords] if call else None


def _is_like_numbas(node: ast.expr) -> bool:
    """The grid and the block, then perhaps the stream and the shared bytes."""
    return isinstance(node, ast.Tuple) and 2 <= len(node.elts) <= 4


def _is_like_a_grid(node: ast.expr) -> bool:
    if isinstance(node, ast.Lambda) or (isinstance(node, ast.Tuple) and len(node.elts) == 1):
        return True
    name = node.func if isinstance(node, ast.Call) else node
    return "grid" in str(getattr(name, "id", None) or getattr(name, "attr", "")).lower()
