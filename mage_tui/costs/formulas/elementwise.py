"""Ops whose work goes by their number of elements.

Some treat each alone: arithmetic, casts, copies, fills, random numbers and optimizers. Others combine them: reductions,
softmax, losses, norms, pooling and resampling.
"""

import math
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


def _over_input(each: float, *unread: str) -> Formula:
    return lambda call: per_element(call, each, max(call.inputs, key=lambda tensor: tensor.count), *unread)


def _over_output(each: float, *unread: str) -> Formula:
    return lambda call: per_element(call, each, call.outputs[0], *unread)


reduction = _over_input(1)


def _extreme(call: Call) -> Cost:
    """With a second tensor, max and min are elementwise."""
    return _over_output(1)(call) if call.tensors("other") else reduction(call)


def _nll_loss(call: Call) -> Cost:
    scores, target = call.tensor("self"), call.tensor("target")
    picked_bytes = target.count * scores.item_bytes
    return cost("reads one score for each target", call.moved_bytes("self") + picked_bytes, target.count, scores.unit)


def _nll_loss_backward(call: Call) -> Cost:
    note = "writes the whole gradient, with one product for each target"
    return cost(note, call.moved_bytes("self"), call.tensor("target").count, call.outputs[0].unit)


def _batch_norm(call: Call) -> Cost:
    image = call.tensor("input")
    is_training = call.arguments.get("training", "no_" not in call.name)
    statistics = call.tensors("running_mean", "running_var") if is_training else []
    # Not every schema says that the running statistics are written, and cuDNN's last result is scratch space.
    written = [each for each in call.results if each.is_float] + statistics
    each = 7 if is_training else 4
    moved_bytes = call.read_bytes() + sum(tensor.bytes for tensor in written)
    return cost(f"{each} FLOPs per element; each tensor moves once", moved_bytes, each * image.count, image.unit)


def _pool(call: Call) -> Cost:
    is_backward = call.name.endswith("backward")
    small = call.tensor("grad_output") if is_backward else call.outputs[0]
    sides = call.arguments["kernel_size"]
    window = math.prod(sides) if len(sides) > 1 else sides[0] ** (3 if "3d" in call.name else 2)
    if is_backward:
        return per_element(call, 1 if "max" in call.name else window, small, "self")
    # Windows that lie apart skip part of the input.
    return per_element(call, window, small, is_bound=window * small.count < call.tensor("self").count)


def _resample(each: float) -> Formula:
    """Shrinking skips part of the input."""
    return lambda call: per_element(call, each, call.outputs[0], is_bound=call.outputs[0].count < call.inputs[0].count)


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
    r"sum|nansum|mean|prod|amax|amin|argmax|argmin|all|any|count_nonzero|equal|cumsum|cumprod|cummax|cummin": reduction,
    r"max|min": _extreme,
    r"aminmax|norm|linalg_vector_norm": _over_input(2),
    r"(var|std)(_mean)?|logsumexp|batch_norm_stats": _over_input(4),
    r"_softmax|_log_softmax|_safe_softmax|_masked_softmax": _over_input(5),
    r"_softmax_backward_data|_log_softmax_backward_data": _over_input(4),
    r"nll_loss(2d)?_forward": _nll_loss,
    r"nll_loss(2d)?_backward": _nll_loss_backward,
    r"(mse|smooth_l1|huber)_loss(_backward)?": _over_input(3),
    r"binary_cross_entropy(_with_logits|_backward)?": _over_input(8),
    r"native_layer_norm|native_group_norm": _over_input(7),
    r"native_layer_norm_backward": _over_input(12, "bias"),
    r"native_group_norm_backward": _over_input(12),
    r"_fused_rms_norm|batch_norm_elemt|batch_norm_backward_reduce": _over_input(4),
    r"_fused_rms_norm_backward|batch_norm_backward_elemt": _over_input(9),
    r"(native|cudnn|miopen)_batch_norm|_native_batch_norm_legit(_no_training)?|_batch_norm_(with|no)_update": (
        _batch_norm
    ),
    r"((native|cudnn|miopen)_)?batch_norm_backward": _over_input(12, "reserveSpace", "reserve"),
    r"(avg_pool[23]d|max_pool[23]d_with_indices)(_backward)?": _pool,
    r"_?adaptive_(avg|max)_pool[23]d": _over_input(1),
    r"_?adaptive_(avg|max)_pool[23]d_backward": _over_output(1, "self"),
    r"_?upsample_nearest(_exact)?\dd": _resample(0),
    r"upsample_linear1d": _resample(3),
    r"upsample_bilinear2d": _resample(9),
    r"upsample_trilinear3d": _resample(21),
    r"upsample_bicubic2d": _resample(35),
    r"_?upsample_nearest(_exact)?\dd_backward|col2im": _over_input(1),
    r"(reflection|replication)_pad\dd_backward": _over_input(1, "self"),
    r"upsample_linear1d_backward": _over_input(4),
    r"upsample_bilinear2d_backward": _over_input(8),
    r"upsample_trilinear3d_backward": _over_input(16),
    r"upsample_bicubic2d_backward": _over_input(32),
}
