"""Ops that treat each element alone: arithmetic, casts, copies, fills, random numbers and optimizers."""

import re

from mage_tui.costs.formulas.call import Call, Formula, NoFormula, cost, per_element
from mage_tui.records import Cost

FLOPS_AN_ELEMENT = {
    "addcdiv": 3,
    "addcmul": 3,
    "elu": 3,
    "elu_backward": 3,
    "gelu": 5,
    "gelu_backward": 11,
    "glu": 5,
    "hardsigmoid": 4,
    "hardswish": 5,
    "hardswish_backward": 5,
    "lerp": 3,
    "mish": 4,
    "native_dropout": 2,
    "native_dropout_backward": 2,
    "sigmoid": 4,
    "sigmoid_backward": 3,
    "silu": 4,
    "silu_backward": 9,
    "softplus": 4,
    "tanh_backward": 3,
    "norm": 2,
    **dict.fromkeys(("clone", "copy", "zero", "where", "masked_fill"), 0),
}
"""The operations in its definition, with exp or erf as one. An op that is not listed has one."""

OPTIMIZER_FLOPS = {"_fused_adam": 14, "_fused_adamw": 14, "_fused_sgd": 4, "_fused_adagrad": 7}


def pointwise(call: Call) -> Cost:
    return per_element(call, FLOPS_AN_ELEMENT.get(call.name, 1), call.outputs[0])


def _copy(call: Call) -> Cost:
    unread = ("self",) if call.name == "copy" else ()
    if not all(each.on_gpu for each in (*call.inputs, *call.outputs) if each.shape or call.name.endswith("copy")):
        raise NoFormula("it copies between the host and the GPU")
    return per_element(call, 0, call.outputs[0], *unread)


def _partial_copy(call: Call) -> Cost:
    return per_element(call, 0, call.outputs[0], is_bound=True)


def _fill(call: Call) -> Cost:
    return cost("writes each element once", call.moved_bytes("self"), strided=call.strided("self"))


def _random(call: Call) -> Cost:
    # Out of place, bernoulli takes its probabilities from `self`.
    unread = () if call.name == "bernoulli" and call.overload in ("default", "out") else ("self",)
    return cost("writes each element once; the generator's arithmetic is left out", call.moved_bytes(*unread))


def _foreach(call: Call) -> Cost:
    name = call.name.removeprefix("_foreach_")
    first = call.tensors("self")
    each = OPTIMIZER_FLOPS.get(name, FLOPS_AN_ELEMENT.get(name, 1))
    moved_bytes = call.moved_bytes(*(("self",) if name in ("copy", "zero") else ()))
    if name in OPTIMIZER_FLOPS and not call.tensors("grad_scale"):
        # Gradients are written back only when they are unscaled.
        moved_bytes -= sum(tensor.bytes for tensor in call.outputs if tensor.name == "grads")
    flops = each * sum(tensor.count for tensor in first if tensor.is_float)
    note = f"{each} FLOP{'' if each == 1 else 's'} per element of {len(first)} tensors; each tensor moves once"
    return cost(note, moved_bytes, flops, first[0].unit)


FORMULAS: dict[str, Formula] = {
    r"_to_copy|copy|clone|cat|stack|_chunk_cat|repeat|flip|roll|constant_pad_nd|(reflection|replication)_pad\dd"
    r"|(select|slice|diagonal|unfold)_backward|split_with_sizes_copy|pixel_(un)?shuffle|im2col|diag_embed"
    r"|channel_shuffle|rot90|block_diag|(alias|expand|permute|t|transpose|view|(un)?squeeze|unbind)_copy": _copy,
    r"tril|triu|(select|slice|diagonal)_scatter": _partial_copy,
    r"fill|zero|(new_)?(zeros|ones|full)(_like)?|scalar_tensor|arange|linspace|eye": _fill,
    r"rand(n|int)?(_like)?|random|uniform|normal|bernoulli|exponential|log_normal|geometric|cauchy": _random,
    r"native_dropout(_backward)?|masked_fill|where|floor_divide|glu(_backward)?|complex|polar|_prelu_kernel(_backward)?"
    r"|(gelu|silu|mish|elu|leaky_relu|hardtanh|hardswish|hardsigmoid|softplus|threshold|log_sigmoid)(_backward)?"
    r"|(hard|soft)shrink(_backward)?|_fused_dropout|_masked_scale"
    r"|log_sigmoid_forward|rsub|abs|eq|ne|lt|le|gt|ge|__i?[lr]shift__": pointwise,
    "|".join((r"_foreach_.*|_amp_foreach_non_finite_check_and_unscale", *map(re.escape, OPTIMIZER_FLOPS))): _foreach,
}
