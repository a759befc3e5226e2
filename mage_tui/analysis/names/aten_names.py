"""Names for PyTorch's generic kernels, which say what they do only in their template arguments."""

import re

from mage_tui.analysis.names.symbols import Part, Path

_SCALARS = {
    **{name: name for name in ("bool", "int", "uint", "long", "ulong", "float", "double", "half", "complex")},
    **dict.fromkeys(("BFloat16", "__nv_bfloat16", "__hip_bfloat16", "bfloat16_t"), "bf16"),
    **dict.fromkeys(("Half", "__half", "half_t"), "half"),
    **dict.fromkeys(("Float8_e4m3fn", "__nv_fp8_e4m3", "float_e4m3_t"), "e4m3"),
    **dict.fromkeys(("Float8_e5m2", "__nv_fp8_e5m2", "float_e5m2_t"), "e5m2"),
    "char": "int8",
    "uchar": "uint8",
    "short": "int16",
    "ushort": "uint16",
}

# Each loop, and what to add to its operation. The slower loops are worth knowing about.
_LOOPS = {
    "vectorized_elementwise_kernel": "",
    "vectorized_templated_elementwise_kernel": " cast",
    "unrolled_elementwise_kernel": " unrolled",
    "unrolled_elementwise_kernel_for_multi_outputs": "",
    "elementwise_kernel": " strided",
    "elementwise_kernel_manual_unroll": " strided",
    "elementwise_kernel_with_index": "",
    "index_elementwise_kernel": "",
    "distribution_elementwise_grid_stride_kernel": "",
    "reduce_kernel": "",
}
_CARRIER = re.compile(
    r"gpu_kernel\w*|gpu_index_kernel|[AB]UnaryFunctor|BinaryFunctor|ReduceOp|func_wrapper_t|\w+_and_transform"
)
_FILLER = {"at", "cuda", "functor", "impl", "internal", "kernel", "launch", "op", "ops", "out"}
_OPERATIONS = {
    "and": "all",
    "or": "any",
    "direct_copy": "copy",
    "welford": "var_mean",
    "plus": "add",
    "minus": "sub",
    "multiplies": "mul",
    "divides": "div",
}
_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+[\da-z]*|\d+")


def scalar_type(path: Path) -> str | None:
    return _SCALARS.get(path[-1].name) if path else None


def first_scalar_type(paths: list[Path] | None) -> str | None:
    return next(filter(None, map(scalar_type, paths or ())), None)


def is_literal(path: Path) -> bool:
    return len(path) == 1 and (path[0].name in ("true", "false") or path[0].name.lstrip("-").isdigit())


def typed(name: str, dtype: str | None) -> str:
    return f"{name}<{dtype}>" if dtype else name


def is_atens(path: Path) -> bool:
    """Whether the kernel is PyTorch's. ncu may leave out some or all of its namespaces."""
    function, namespaces = path[-1], {part.name for part in path[:-1]} - {"void", "native"}
    if namespaces:
        return "at" in namespaces
    # Anybody may call a kernel by these two names.
    if function.name in ("reduce_kernel", "elementwise_kernel"):
        return any(_CARRIER.fullmatch(_owner(functor).name) for functor in _functors(function))
    return True


def aten_name(function: Part) -> str | None:
    """Returns a readable name for one of ATen's generic kernels, or None for any other kernel."""
    functors = _functors(function)
    if function.name == "multi_tensor_apply_kernel":
        return _foreach_name([path for path in functors if "Metadata" not in path[-1].name])
    if function.name == "_scatter_gather_elementwise_kernel" and functors:
        return _scatter_gather_name(functors[0])
    if function.name not in _LOOPS or not functors:
        return None
    operation, dtype = _operation(functors[0])
    casts = any(path[-1].name == "LoadWithCast" for path in functors)
    return typed(operation, dtype) + (" cast" if casts else _LOOPS[function.name])


def _functors(part: Part) -> list[Path]:
    return [
        path
        for path in part.arguments or ()
        if path and not (is_literal(path) or scalar_type(path) or path[-1].name == "*")
    ]


def _owner(functor: Path) -> Part:
    """The functor's class, or the function in which a lambda was written."""
    return next((part for part in functor if part.arguments or part.parameters), functor[-1])


def _operation(functor: Path) -> tuple[str, str | None]:
    owner = _owner(functor)
    dtype = first_scalar_type(owner.arguments)
    if _CARRIER.fullmatch(owner.name) and (carried := _functors(owner)):
        operation, inner_dtype = _operation(carried[0])
        if owner.name.endswith("UnaryFunctor"):
            operation += "_scalar"
        return operation, dtype or inner_dtype
    if dtype is None and functor[-1].name == "lambda":
        # A mask says nothing about the data, and the parameter of `arange` is an index.
        dtypes = [name for name in map(scalar_type, functor[-1].parameters or ()) if name]
        dtype = None if "arange" in owner.name else next((name for name in dtypes if name != "bool"), None)
        dtype = dtype or ("bool" if "bool" in dtypes else None)
    return _operation_name(owner.name), dtype


def _operation_name(identifier: str) -> str:
    if match := re.fullmatch(r"CUDAFunctorOn(?:Self|Other)_(\w+)", identifier):
        return f"{match[1]}_scalar"
    words = [word.lower() for word in _WORD.findall(identifier.replace("CUDA", "_"))]
    name = "_".join(word for word in words if word not in _FILLER) or identifier
    return _OPERATIONS.get(name, name)


def _foreach_name(functors: list[Path]) -> str | None:
    if not functors:
        return None
    name, dtype = _operation(functors[0])
    shape = re.fullmatch(r"(unary|binary|ternary|pointwise)(_scalar_list|_scalar)?\w*", name)
    if shape and len(functors) > 1:
        name = _operation(functors[1])[0]
        if shape[1] == "pointwise":
            name = f"addc{name}"
        elif shape[1] == "binary":
            name += shape[2] or ""
    return typed(name.removesuffix("_math") if name.startswith("fused_") else f"foreach_{name}", dtype)


def _scatter_gather_name(functor: Path) -> str | None:
    owner = _owner(functor)
    if not owner.arguments or not is_literal(owner.arguments[0]):
        return _operation_name(owner.name)
    if owner.arguments[0][0].name == "false":
        return typed("gather", first_scalar_type(owner.arguments[1:2]))
    reductions = [
        path[-1].name.removeprefix("Reduce").lower()
        for part in functor
        for path in _functors(part)
        if path[-1].name.startswith("Reduce")
    ]
    return typed("_".join(["scatter", *reductions[:1]]), first_scalar_type(owner.arguments[1:2]))
