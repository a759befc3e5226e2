"""The results of PyTorch's ops, from their arguments. The formulas count their elements, so most are left flat."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mage_tui.costs.formulas.call import NoFormula

Tensor = dict[str, Any]
"""As OpCall has them."""
Rule = Callable[[str, dict[str, Any]], list[Tensor]]
"""Of the op's name, less its namespace, and its arguments."""

SCALAR_TYPES = {
    **dict(enumerate(("u8", "i8", "i16", "i32", "i64", "fp16", "fp32", "fp64"))),
    9: "complex64", 10: "complex128", 11: "i1", 15: "bf16", 23: "fp8e5", 24: "fp8e4nv",
    25: "fp8_e5m2fnuz", 26: "fp8_e4m3fnuz", 27: "u16", 28: "u32", 29: "u64", 44: "fp8_e8m0fnu", 45: "fp4_e2m1fn_x2",
}  # fmt: skip
"""By their numbers in c10::ScalarType."""
_WIDENING = ("i1", "u8", "i8", "i16", "i32", "i64", "fp16", "bf16", "fp32", "fp64", "complex64", "complex128")


def tensor(dtype: str, *shape: int) -> Tensor:
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return {"dtype": dtype, "shape": list(shape), "strides": strides, "device": "cuda"}


def _count(of: Tensor) -> int:
    return int(math.prod(of["shape"]))


def _as(of: Tensor, dtype: str | None = None) -> Tensor:
    return tensor(dtype or of["dtype"], *of["shape"])


def _is_float(dtype: str) -> bool:
    return dtype.startswith(("fp", "bf", "complex"))


def _chosen(arguments: dict[str, Any], name: str, otherwise: str) -> str:
    return otherwise if arguments.get(name) is None else SCALAR_TYPES[arguments[name]]


def _accumulator(of: Tensor) -> str:
    return "fp64" if of["dtype"] == "fp64" else "fp32"


def like(names: str) -> Rule:
    """One for each of these arguments that is there, and that an `output_mask` does not leave out."""

    def rule(_: str, arguments: dict[str, Any]) -> list[Tensor]:
        wanted = zip(names.split(), arguments.get("output_mask") or [True] * len(names), strict=False)
        values = [arguments[name] for name, is_wanted in wanted if is_wanted and arguments.get(name)]
        return [_as(each) for value in values for each in (value if isinstance(value, list) else [value])]

    return rule


def only_in_place(name: str, arguments: dict[str, Any]) -> list[Tensor]:
    if not name.endswith("_"):
        raise NoFormula("the size of its result is not recorded")
    return [_as(arguments["self"])]


def _promoted(operands: list[Tensor]) -> str:
    """Tensors without dimensions count only where they bring fractions to whole numbers."""
    dtypes = {each["dtype"] for each in operands if each["shape"]}
    dtypes = dtypes or {each["dtype"] for each in operands if each["device"] == "cuda"}
    if not any(map(_is_float, dtypes)) and any(_is_float(each["dtype"]) for each in operands):
        return "fp32"
    widest: str = dtypes.pop() if len(dtypes) == 1 else max(dtypes, key=_WIDENING.index)
    return "fp32" if widest == "bf16" and "fp16" in dtypes else widest


def broadcast(_: str, arguments: dict[str, Any], dtype: str | None = None) -> list[Tensor]:
    operands = [each for name, each in arguments.items() if isinstance(each, dict) and not name.startswith("out")]
    shape = np.broadcast_shapes(*(tuple(each["shape"]) for each in operands))
    return [tensor(dtype or _promoted(operands), *shape)]


def floating(name: str, arguments: dict[str, Any]) -> list[Tensor]:
    return [each if _is_float(each["dtype"]) else _as(each, "fp32") for each in broadcast(name, arguments)]


def quotient(name: str, arguments: dict[str, Any]) -> list[Tensor]:
    (result,) = broadcast(name, arguments)
    if not _is_float(result["dtype"]) and not name.endswith("_"):
        raise NoFormula("its rounding, and so the type of its result, is not recorded")
    return [result]


def choice(name: str, arguments: dict[str, Any]) -> list[Tensor]:
    if not all(isinstance(arguments.get(each), dict) for each in ("self", "other")):
        raise NoFormula("the type of its result is not recorded")
    return broadcast(name, arguments, _promoted([arguments["self"], arguments["other"]]))


def dropout(_: str, arguments: dict[str, Any]) -> list[Tensor]:
    return [_as(arguments["input"]), _as(arguments["input"], "i1")]


def cast(_: str, arguments: dict[str, Any]) -> list[Tensor]:
    return [_as(arguments["self"], _chosen(arguments, "dtype", arguments["self"]["dtype"]))]


def joined(_: str, arguments: dict[str, Any]) -> list[Tensor]:
    return [tensor(arguments["tensors"][0]["dtype"], sum(map(_count, arguments["tensors"])))]


def sized(_: str, arguments: dict[str, Any]) -> list[Tensor]:
    return [tensor(arguments["grad_output"]["dtype"], *arguments["input_sizes"])]


def one_each(_: str, arguments: dict[str, Any]) -> list[Tensor]:
    return [tensor(each["dtype"]) for each in arguments["self"]]


def product(_: str, arguments: dict[str, Any], dtype: str | None = None) -> list[Tensor]:
    left = arguments.get("mat1", arguments["self"])
    dtype = dtype or _chosen(arguments, "out_dtype", left["dtype"])
    return [tensor(dtype, *left["shape"][:-1], arguments["mat2"]["shape"][-1])]


def grouped_product(name: str, arguments: dict[str, Any]) -> list[Tensor]:
    """Two matrices are split along K, and give a result for each group. Only one is split along its outer side."""
    left, right = arguments["self"]["shape"], arguments["mat2"]["shape"]
    groups = [] if len(left) != len(right) else left[:1] if len(left) == 3 else arguments["offs"]["shape"]
    dtype = _chosen(arguments, "out_dtype", "bf16" if "scaled" in name else arguments["self"]["dtype"])
    return [tensor(dtype, *groups, left[-2], right[-1])]


def vector_product(_: str, arguments: dict[str, Any]) -> list[Tensor]:
    left = arguments.get("mat1", arguments["self"])
    return [tensor(left["dtype"], *left["shape"][:-1])]


def _by_axis(arguments: dict[str, Any], axes: int, *names: str) -> list[list[int]]:
    """One number stands for all axes."""
    return [arguments[name] * axes if len(arguments[name]) == 1 else arguments[name] for name in names]


def convolution(_: str, arguments: dict[str, Any]) -> list[Tensor]:
    (batch, _channels, *sides), (filters, depth, *taps) = arguments["input"]["shape"], arguments["weight"]["shape"]
    geometry = _by_axis(arguments, len(sides), "stride", "padding", "dilation", "output_padding")
    is_transposed, shape = arguments["transposed"], []
    for side, width, stride, padding, dilation, extra in zip(sides, taps, *geometry, strict=True):
        reach = dilation * (width - 1) + 1 - 2 * padding
        shape.append((side - 1) * stride + reach + extra if is_transposed else (side - reach) // stride + 1)
    channels = depth * arguments["groups"] if is_transposed else filters
    return [tensor(arguments["input"]["dtype"], batch, channels, *shape)]


def convolution_gradients(name: str, arguments: dict[str, Any]) -> list[Tensor]:
    gradient = arguments["grad_output"]
    bias = tensor(gradient["dtype"], gradient["shape"][1])
    return like("input weight bias")(name, {**arguments, "bias": bias})


def pooled(name: str, arguments: dict[str, Any]) -> list[Tensor]:
    image, axes = arguments["self"], 3 if "3d" in name else 2
    given = {"dilation": [1], **arguments, "stride": arguments["stride"] or arguments["kernel_size"]}
    geometry = _by_axis(given, axes, "kernel_size", "stride", "padding", "dilation")
    shape = image["shape"][:-axes]
    for side, width, stride, padding, dilation in zip(image["shape"][-axes:], *geometry, strict=True):
        steps = (side + 2 * padding - dilation * (width - 1) - 1 + (stride - 1) * arguments["ceil_mode"]) // stride
        shape.append(steps + (steps * stride < side + padding))
    return [tensor(image["dtype"], *shape), *([tensor("i64", *shape)] if "indices" in name else [])]


def attention(_: str, arguments: dict[str, Any]) -> list[Tensor]:
    query = arguments["query"]
    if query["dtype"].startswith("fp8"):
        raise NoFormula("there is no formula for its quantized form from recorded shapes")
    queries = query["shape"][:-1]
    return [tensor(query["dtype"], *queries, arguments["value"]["shape"][-1]), tensor("fp32", *queries)]


def reduced(_: str, arguments: dict[str, Any], dtype: str | None = None) -> list[Tensor]:
    source, axes = arguments["self"], arguments.get("dim")
    axes = [axes] if type(axes) is int else axes if isinstance(axes, list) and axes else range(len(source["shape"]))
    gone = {axis % max(len(source["shape"]), 1) for axis in axes}
    kept = (side for axis, side in enumerate(source["shape"]) if axis not in gone)
    return [tensor(dtype or _chosen(arguments, "dtype", source["dtype"]), *kept)]


def _summed_type(arguments: dict[str, Any]) -> str:
    dtype = arguments["self"]["dtype"]
    return _chosen(arguments, "dtype", dtype if _is_float(dtype) else "i64")


def total(name: str, arguments: dict[str, Any]) -> list[Tensor]:
    if "keepdim" not in arguments:
        # The form for the whole tensor has the type in second place.
        arguments = {"self": arguments["self"], "dtype": arguments.get("dim")}
    return reduced(name, arguments, _summed_type(arguments))


def running_total(_: str, arguments: dict[str, Any]) -> list[Tensor]:
    return [_as(arguments["self"], _summed_type(arguments))]


def extreme(name: str, arguments: dict[str, Any]) -> list[Tensor]:
    if isinstance(arguments.get("dim"), dict):
        arguments["other"] = arguments.pop("dim")
        return broadcast(name, arguments)
    return reduced(name, arguments) + (reduced(name, arguments, "i64") if "dim" in arguments else [])


def softmax(_: str, arguments: dict[str, Any]) -> list[Tensor]:
    return [_as(arguments["self"], "fp32" if arguments.get("half_to_float") else None)]


def softmax_gradient(_: str, arguments: dict[str, Any]) -> list[Tensor]:
    return [_as(arguments["output"], _chosen(arguments, "input_dtype", arguments["output"]["dtype"]))]


def loss(_: str, arguments: dict[str, Any]) -> list[Tensor]:
    dtype = arguments["self"]["dtype"]
    return [tensor(dtype) if arguments["reduction"] else _as(arguments["target"], dtype), tensor(dtype)]


def normalized(statistics: int) -> Rule:
    def rule(_: str, arguments: dict[str, Any]) -> list[Tensor]:
        source = arguments["input"]
        rows = _count(source) // math.prod(arguments["normalized_shape"])
        return [_as(source), *[tensor(_accumulator(source), rows)] * statistics]

    return rule


def batch_normalized(_: str, arguments: dict[str, Any]) -> list[Tensor]:
    source = arguments["input"]
    return [_as(source), *[tensor(_accumulator(source), source["shape"][1])] * (2 if arguments["training"] else 0)]


def group_normalized(_: str, arguments: dict[str, Any]) -> list[Tensor]:
    source = arguments["input"]
    return [_as(source), *[tensor(source["dtype"], arguments["N"], arguments["group"])] * 2]


def rows(_: str, arguments: dict[str, Any]) -> list[Tensor]:
    return [tensor(arguments["weight"]["dtype"], _count(arguments["indices"]), arguments["weight"]["shape"][-1])]


def table(_: str, arguments: dict[str, Any]) -> list[Tensor]:
    gradient = arguments["grad_output"]
    return [tensor(gradient["dtype"], arguments["num_weights"], gradient["shape"][-1])]


def _along(arguments: dict[str, Any], length: int) -> list[int]:
    shape = list(arguments["self"]["shape"]) or [1]
    shape[arguments["dim"]] = length
    return shape


def selected(_: str, arguments: dict[str, Any]) -> list[Tensor]:
    return [tensor(arguments["self"]["dtype"], *_along(arguments, _count(arguments["index"])))]


def gathered(_: str, arguments: dict[str, Any]) -> list[Tensor]:
    return [_as(arguments["index"], arguments["self"]["dtype"])]


def best(_: str, arguments: dict[str, Any]) -> list[Tensor]:
    return [tensor(dtype, *_along(arguments, arguments["k"])) for dtype in (arguments["self"]["dtype"], "i64")]
