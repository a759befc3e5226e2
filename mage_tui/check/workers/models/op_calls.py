"""Describes a call of a PyTorch op as the fields of an OpCall, so that the profiler's formulas can cost it."""

from __future__ import annotations

import os
import re
from typing import Any

import torch

ZERO_MATTERS = ("beta", "dropout_p", "weight_decay", "momentum")
PRECISION_SETTINGS = ((re.compile(r"conv(?!ert)"), "conv"), (re.compile(r"mm(_|$)|addmm"), "matmul"))
TRITON_DTYPES = {"bool": "i1", "bfloat16": "bf16", "float8_e4m3fn": "fp8e4nv", "float8_e5m2": "fp8e5"}


def describe_call(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> dict[str, Any]:
    """Tensors on the CPU count as the GPU's, since a reference may run on either."""
    declared = op._schema.arguments
    given = {**{each.name: value for each, value in zip(declared, args)}, **kwargs}
    bases: dict[int, int] = {}
    arguments = {}
    for each in declared:
        value = given.get(each.name, each.default_value)
        is_switch = each.name in ZERO_MATTERS and not isinstance(value, torch.Tensor)
        arguments[each.name] = bool(value) if is_switch else _value(value, bases)
    facts = {"tags": [tag.name for tag in op.tags], "outs": [each.name for each in declared if each.is_out]}
    return {
        "name": str(op),
        "arguments": arguments,
        "results": _value(result if isinstance(result, tuple) else [result], {}),
        "written": [each.name for each in declared if each.alias_info and each.alias_info.is_write],
        "facts": {**facts, "tf32": _allows_tf32(op._schema.name)},
    }


def _allows_tf32(name: str) -> bool:
    setting = next((each for pattern, each in PRECISION_SETTINGS if pattern.search(name)), None)
    is_allowed = setting is not None and torch._C._get_fp32_precision_getter("cuda", setting) == "tf32"
    return is_allowed and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"


def _value(value: Any, bases: dict[int, int]) -> Any:
    if isinstance(value, (list, tuple)):
        return [_value(item, bases) for item in value]
    if isinstance(value, torch.Tensor):
        return _tensor(value, bases)
    if isinstance(value, (torch.dtype, torch.device, torch.memory_format, torch.layout)):
        return str(value).replace("torch.", "")
    return value if isinstance(value, (bool, str)) or (type(value) is int and abs(value) < 1 << 63) else None


def _tensor(tensor: torch.Tensor, bases: dict[int, int]) -> dict[str, Any]:
    name = str(tensor.dtype).replace("torch.", "")
    dtype = TRITON_DTYPES.get(name) or name.replace("float", "fp").replace("uint", "u").replace("int", "i")
    found = {"dtype": dtype, "device": "cuda" if tensor.is_cpu else tensor.device.type}
    if tensor.is_nested or tensor.layout is not torch.strided:
        return {**found, "layout": "nested" if tensor.is_nested else "sparse"}
    # Views of one base share a number, so that x @ x.T reads x once.
    base = bases.setdefault(id(tensor if tensor._base is None else tensor._base), len(bases))
    memory = [base, tensor.storage_offset()]
    return {**found, "shape": list(tensor.shape), "strides": list(tensor.stride()), "memory": memory}
