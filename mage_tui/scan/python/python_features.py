"""The features in a jitted function's own text, and the other functions that are compiled with it."""

import ast
import re

from mage_tui.scan.inline_assembly import assembly_features
from mage_tui.scan.python.compilers import TRITON
from mage_tui.scan.python.jitted import Jitted
from mage_tui.scan.python.name_resolution import Defined, Names, dotted
from mage_tui.scan.python.scopes import FunctionNode
from mage_tui.scan.reach import Call
from mage_tui.scanned import Feature, FeatureKind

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
