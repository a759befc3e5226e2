"""The functions that are compiled for a GPU: by which compiler, with which features, and what they call."""

import ast
import re
from collections.abc import Iterator

from mage_tui.scan.features import Call, assembly_features
from mage_tui.scan.python import compilers
from mage_tui.scan.python.compilers import TRITON, Compiler
from mage_tui.scan.python.modules import FunctionNode, Module
from mage_tui.scan.python.name_resolution import Defined, Names, dotted
from mage_tui.scanned import Feature, FeatureKind

_CALLED_BY_HAND = re.compile(r"(?<![@.\w])[\w.]*(?:jit|\.kernel|prim_func)\(")
_ATOMICS = r"\w*atomic_\w+"
# By library, patterns for the end of a call's full name.
_SIGNS: dict[str, dict[FeatureKind, str]] = {
    "triton": {
        "shared_memory": "allocate_shared_memory|local_alloc",
        "warp_intrinsics": "warp_specialize",
        "atomics": "atomic_(?:add|and|cas|max|min|or|xchg|xor)",
        "matrix_intrinsics": "warpgroup_mma|tcgen05_mma(?:_scaled)?|mma_v2|mfma(?:_scaled)?|wmma",
        "tensor_descriptors": r"\w*make_tensor_descriptor|_experimental_descriptor_(?:load|store)",
    },
    "cutlass": {
        "shared_memory": "SmemAllocator|alloc_smem|get_dyn_smem",
        "warp_intrinsics": r"shuffle_sync\w*|shfl_sync|vote_\w+|warp_redu\w+|redux_sync|sync_warp|elect_one",
        "atomics": rf"{_ATOMICS}|atomicrmw|arch\.red",
        "matrix_intrinsics": r"cute\.gemm|Mma(?!Universal)\w*Op|(?:Ld|St)Matrix\w+|(?:warpgroup|tcgen05)\.[\w.]+",
        "tensor_descriptors": r"tma_partition|prefetch_descriptor|\w+_tma_(?:atom|desc)\w*|CopyBulkTensor\w+",
    },
    "cuda": {"atomics": _ATOMICS},
    "tilelang": {
        "shared_memory": "alloc_shared",
        "warp_intrinsics": r"shfl_\w+|ballot(?:_sync)?|(?:match_)?(?:all|any)_sync|sync_warp|warp_reduce_\w+|ws",
        "atomics": _ATOMICS,
        "matrix_intrinsics": r"(?:ptx_)?(?:wgmma|tcgen05)_\w+|ptx_(?:mma|ldmatrix)\w*|tvm_(?:mfma|rdna_wmma)\w*"
        r"|\w*IntrinEmitter\w*",
        "cooperative_groups": "sync_grid",
        "tensor_descriptors": r"create_tma_descriptor|tma_\w+",
    },
    "helion": {"atomics": _ATOMICS, "cooperative_groups": r"language\.barrier"},
    "numba": {
        "shared_memory": r"shared\.array",
        "warp_intrinsics": r"(?:shfl\w*|ballot|all|any|eq|match_all|match_any)_sync|syncwarp|activemask|lanemask_lt",
        "atomics": r"atomic\.\w+",
        "cooperative_groups": "this_grid",
    },
}
_PATTERNS = {
    library: {kind: re.compile(rf"(?:^|\.)(?:{end})$") for kind, end in signs.items()}
    for library, signs in _SIGNS.items()
}
_ASSEMBLY = ("inline_asm_elementwise", "inline_asm", "inline_ptx")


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


def read_jitted(function: Defined, names: Names, jitted: Jitted) -> tuple[list[Feature], list[Call[Defined]]]:
    """Triton calls only jitted functions. The other languages also trace plain ones."""
    module, scope = function.module, function.scope
    is_triton = jitted.compiler_of(function) is TRITON
    features, calls = [], {}

    def compiled(node: ast.expr) -> list[Defined]:
        own = (each for each in names.resolve(node, module, scope) if isinstance(each, Defined))
        if is_triton:
            return [each for each in own if jitted.compiler_of(each) is TRITON]
        return [each for each in own if isinstance(each.scope.node, FunctionNode)]

    for node in scope.own_nodes():
        # Not only calls: a function may be handed on, as to `tl.reduce`.
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load) and (used := compiled(node)):
            calls[dotted(node)] = Call(dotted(node).lstrip("."), used)
        if isinstance(node, ast.Call) and not compiled(node.func):
            found = _features_of(node, names.externals(node.func, module, scope), is_triton)
            features += [Feature(*each, module.file.name, module.file_line(node.lineno)) for each in found]
    return features, list(calls.values())


def _features_of(call: ast.Call, full_names: list[str], is_triton: bool) -> list[tuple[FeatureKind, str]]:
    what = dotted(call.func).lstrip(".")
    if is_triton:
        full_names = [f"triton.{(full_names or [what])[0]}"]
    for name in full_names:
        if signs := _PATTERNS.get(name.partition(".")[0]):
            if name.rpartition(".")[2] in _ASSEMBLY:
                return assembly_features(_assembly(call), what)
            if found := [(kind, what) for kind, pattern in signs.items() if pattern.search(name)]:
                return found
    return []


def _assembly(call: ast.Call) -> str:
    """Triton and Helion take the text first, and LLVM third."""
    named = [each.value for each in call.keywords if each.arg in ("asm", "asm_string")]
    for given in (*named, *call.args[:3]):
        texts = [each.value for each in ast.walk(given) if isinstance(each, ast.Constant)]
        if text := " ".join(each for each in texts if isinstance(each, str)):
            return text
    return ""
