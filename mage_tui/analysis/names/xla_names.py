"""Reads the names of XLA's NVTX ranges: "XlaModule:#…#" for a compiled function's run, "Thunk:#…#" for an op."""

import re
from typing import NamedTuple

from mage_tui.records.host import Phase

_MODULE = re.compile(r"XlaModule:#(?:prefix=(.*),)?hlo_module=([^,#]*),program_id=\d+")
_THUNK = re.compile(r"Thunk:#(?:name=(.*?),)?hlo_op=([^,#]*)")
_WRAPPED = re.compile(r"(\w+)\((.*)\)")
_CALLS = ("jit", "pjit", "pmap", "xla_pmap")
_CONTROL_FLOW = re.compile(
    r"while|body|body_pred|cond|scan|branch_\d+_fun|closed_call|core_call|checkpoint|remat2?|rematted_computation"
    r"|eval_jaxpr|shard_map|custom_[jv]+p_call\w*|.*->.*|.*\[.*\]|.*\.\.\."
)
"""With einsum's scopes, arguments' names, and what is left of a name that was too long."""
_PRIMITIVES = re.compile(
    r"dot_general|conv_general_dilated|convert_element_type|broadcast_in_dim|transpose|reshape|squeeze|concatenate"
    r"|(reduce|scatter|cum|select|dynamic|random|shift|all)[-_]\w+|cumsum|scatter|gather|slice|split|pad|rev|iota|copy"
    r"|add|add_any|sub|mul|div|rem|neg|abs|max|min|pow|integer_pow|square|sqrt|rsqrt|exp|exp2|expm1|log|log1p|logistic"
    r"|tanh|sin|cos|erf|erfc|erf_inv|sign|floor|ceil|round|clamp|eq|ne|lt|le|gt|ge|and|or|not|xor|argmax|argmin|sort"
    r"|top_k|fft|psum|ppermute|pallas_call|ffi_call|threefry2x32|bitcast_convert_type|stop_gradient|is_finite"
)


class Module(NamedTuple):
    name: str
    prefix: str
    """What XLA leaves out of its thunks' paths, since all begin with it."""


class Thunk(NamedTuple):
    hlo_op: str
    path: str
    """Such as "jit(step)/transpose(jvp(attn))/dot_general". A fusion has the part that its ops have in common."""


class Scopes(NamedTuple):
    layer: str | None
    primitive: str | None
    phase: Phase | None
    """None outside a differentiated function."""


def module_of(range_name: str) -> Module | None:
    """Returns None for other ranges, and for the autotuner's modules, which have no program id."""
    match = _MODULE.match(range_name)
    return Module(match[2], match[1] or "") if match else None


def thunk_of(range_name: str) -> Thunk | None:
    match = _THUNK.match(range_name)
    return Thunk(match[2], match[1] or "") if match else None


def scopes_of(path: str) -> Scopes:
    """Splits a path into the user's named scopes, JAX's primitive, and the phase that its transformations show."""
    names: list[str] = []
    transforms: set[str] = set()
    parts = re.split(r"/(?![^(]*\))", path.partition(";")[0])
    primitive = parts.pop() if _PRIMITIVES.fullmatch(parts[-1]) else None
    for part in parts:
        wrappers = []
        while match := _WRAPPED.fullmatch(part):
            wrappers.append(match[1])
            part = match[2]
        # The backward pass of a checkpoint names its scopes again from the top.
        if "jvp" in wrappers and "jvp" in transforms and part in names:
            del names[names.index(part) :]
        transforms.update(wrappers)
        if part and not (wrappers and wrappers[-1] in _CALLS) and not _CONTROL_FLOW.fullmatch(part):
            names.append(part)
    phase: Phase | None = "backward" if "transpose" in transforms else "forward" if "jvp" in transforms else None
    layer = ".".join(names).replace("/", ".")
    return Scopes(layer or None, primitive, "recompute" if "rematted_computation" in parts else phase)
