"""What a profiler leaves out of an op's call and the formulas need: the names of its arguments, and its results."""

import functools
import re
from typing import NamedTuple

from mage_tui.costs.recorded import results
from mage_tui.costs.recorded.results import Rule, like


class Schema(NamedTuple):
    names: str
    """Of its arguments, up to the last that matters. A tensor after those is where the result goes."""
    results: Rule
    needs_values: bool = False
    """Its work depends on a scalar's value."""
    is_pointwise: bool = False
    written: str = "self"
    """By its form that works in place."""


def _pointwise(names: str, rule: Rule = results.broadcast) -> Schema:
    return Schema(names, rule, is_pointwise=True)


def _valued(names: str, rule: Rule) -> Schema:
    return Schema(names, rule, needs_values=True)


_QKV, _LENGTHS = "query key value", "cum_seq_q cum_seq_k max_q max_k"
_WINDOW = "scale window_size_left window_size_right"
_PACKED = "cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k"
_FLASH = f"{_QKV} {_LENGTHS} dropout_p is_causal return_debug_mask {_WINDOW} seqused_k alibi_slopes block_table"
_SCALES = "scale_a recipe_a swizzle_a scale_b recipe_b swizzle_b"
_GEOMETRY = "stride padding dilation transposed output_padding groups"
_STATISTICS = "running_mean running_var"
_POOL = "self kernel_size stride padding"
_ADAM = "self grads exp_avgs exp_avg_sqs max_exp_avg_sqs"
_TRUTH = functools.partial(results.broadcast, dtype="i1")

# fmt: off
_SCHEMAS: dict[str, Schema] = {
    "mm|bmm": Schema("self mat2", results.product),
    "_int_mm": Schema("self mat2", functools.partial(results.product, dtype="i32")),
    "addmm|_addmm_activation|baddbmm": Schema("self mat1 mat2 beta", results.product),
    "_scaled_mm": _valued("self mat2 scale_a scale_b bias scale_result out_dtype", results.product),
    "_scaled_mm_v2": _valued(f"self mat2 {_SCALES} bias out_dtype contraction_dim", results.product),
    "_grouped_mm": _valued("self mat2 offs bias out_dtype", results.grouped_product),
    "_scaled_grouped_mm": _valued(
        "self mat2 scale_a scale_b offs bias scale_result out_dtype", results.grouped_product
    ),
    "_scaled_grouped_mm_v2": _valued(
        f"self mat2 {_SCALES} offs bias out_dtype contraction_dim", results.grouped_product
    ),
    "mv|dot": Schema("self mat2", results.vector_product),
    "addmv": Schema("self mat1 mat2 beta", results.vector_product),
    "_?convolution": _valued(f"input weight bias {_GEOMETRY}", results.convolution),
    "convolution_backward": _valued(
        f"grad_output input weight bias_sizes {_GEOMETRY} output_mask", results.convolution_gradients
    ),

    "_scaled_dot_product_flash_attention(_for_cpu)?": _valued(f"{_QKV} dropout_p is_causal", results.attention),
    "_scaled_dot_product_(efficient|cudnn)_attention": _valued(
        f"{_QKV} attn_bias compute_log_sumexp dropout_p is_causal", results.attention
    ),
    "_flash_attention_forward": _valued(_FLASH, results.attention),
    "_flash_attention_forward_no_dropout_inplace": _valued(f"out {_FLASH}", results.attention),
    "_efficient_attention_forward": _valued(
        f"{_QKV} bias {_PACKED} dropout_p custom_mask_type compute_log_sumexp scale seqlen_k window_size",
        results.attention,
    ),
    "_efficient_attention_backward": _valued(
        f"grad_out {_QKV} bias out {_PACKED} logsumexp dropout_p seed offset custom_mask_type bias_requires_grad "
        "scale num_splits_key window_size", like(_QKV),
    ),
    "_scaled_dot_product_flash_attention_backward": _valued(
        f"grad_out {_QKV} out logsumexp {_LENGTHS} dropout_p is_causal seed offset", like(_QKV)
    ),
    "_flash_attention_backward": _valued(
        f"grad_out {_QKV} out logsumexp {_LENGTHS} dropout_p is_causal seed offset {_WINDOW}", like(_QKV)
    ),
    "_scaled_dot_product_efficient_attention_backward": _valued(
        f"grad_out {_QKV} attn_bias out logsumexp seed offset dropout_p grad_input_mask is_causal", like(_QKV)
    ),
    "_scaled_dot_product_cudnn_attention_backward": _valued(
        f"grad_out {_QKV} out logsumexp seed offset attn_bias {_LENGTHS} dropout_p is_causal", like(_QKV)
    ),

    "abs|neg|relu|sign|floor|ceil|round|trunc|bitwise_not|gelu|silu|mish|elu|leaky_relu|hardswish|hardsigmoid"
    "|softplus|hardtanh|threshold|nan_to_num": _pointwise("self"),
    "exp|exp2|expm1|log|log2|log10|log1p|sqrt|rsqrt|reciprocal|sin|cos|tanh|erf|sigmoid": _pointwise(
        "self", results.floating
    ),
    "add|sub|rsub|mul|pow|remainder|fmod|maximum|minimum|floor_divide|bitwise_(and|or|xor)|clamp_(min|max)": (
        _pointwise("self other")
    ),
    "div": _pointwise("self other", results.quotient),
    "eq|ne|lt|le|gt|ge|logical_(and|or|xor)": _pointwise("self other", _TRUTH),
    "isnan|logical_not": _pointwise("self", _TRUTH),
    "addcmul|addcdiv|lerp|clamp": _pointwise("self tensor1 tensor2"),
    "where": _pointwise("condition self other", results.choice),
    "masked_fill": _pointwise("self mask value"),
    "(gelu|silu|mish|threshold|sigmoid|tanh|leaky_relu|hardtanh|hardswish|hardsigmoid|softplus|native_dropout)"
    "_backward": _pointwise("grad_output self"),
    "native_dropout": Schema("input", results.dropout),
    "copy": Schema("self src", like("self")),
    "_to_copy": _valued("self dtype", results.cast),
    "clone|tril|triu|flip": Schema("self", like("self")),
    "fill": Schema("self value", like("self")),
    "zero|normal|uniform|exponential|random": Schema("self", results.only_in_place),
    "cat": Schema("tensors", results.joined),
    "(slice|select)_backward": _valued("grad_output input_sizes", results.sized),
    "_foreach_(add|sub|mul|div|lerp|addcmul|addcdiv|sqrt|neg|zero|reciprocal|maximum)": Schema(
        "self other tensor2 scalars", like("self")
    ),
    "_foreach_norm": Schema("self", results.one_each),
    "_fused_adamw?": Schema(
        f"{_ADAM} state_steps lr beta1 beta2 weight_decay eps amsgrad maximize grad_scale found_inf",
        like(""), written=_ADAM,
    ),

    "sum|mean|nansum|prod": _valued("self dim keepdim dtype", results.total),
    "amax|amin|var|std|logsumexp": _valued("self dim", results.reduced),
    "all|any": _valued("self dim", functools.partial(results.reduced, dtype="i1")),
    "argmax|argmin": _valued("self dim", functools.partial(results.reduced, dtype="i64")),
    "max|min": _valued("self dim", results.extreme),
    "linalg_vector_norm": _valued("self ord dim keepdim dtype", results.reduced),
    "cumsum": _valued("self dim dtype", results.running_total),
    "_softmax|_log_softmax": Schema("self dim half_to_float", results.softmax),
    "_(log_)?softmax_backward_data": _valued("grad_output output dim input_dtype", results.softmax_gradient),
    "nll_loss_forward": _valued("self target weight reduction", results.loss),
    "nll_loss_backward": Schema("grad_output self target weight reduction ignore_index total_weight", like("self")),
    "native_layer_norm": _valued("input normalized_shape weight bias", results.normalized(2)),
    "_fused_rms_norm": _valued("input normalized_shape weight", results.normalized(1)),
    "native_layer_norm_backward": _valued(
        "grad_out input normalized_shape mean rstd weight bias output_mask", like("input weight bias")
    ),
    "_fused_rms_norm_backward": _valued(
        "grad_out input normalized_shape rstd weight output_mask", like("input weight")
    ),
    "native_group_norm": _valued("input weight bias N C HxW group", results.group_normalized),
    "native_group_norm_backward": _valued(
        "grad_out input mean rstd weight N C HxW group output_mask", like("input weight weight")
    ),
    "(native|cudnn|miopen)_batch_norm": _valued(
        f"input weight bias {_STATISTICS} training", results.batch_normalized
    ),
    "native_batch_norm_backward": _valued(
        f"grad_out input weight {_STATISTICS} save_mean save_invstd train eps output_mask", like("input weight weight")
    ),
    "(cudnn|miopen)_batch_norm_backward": Schema(
        f"input grad_output weight {_STATISTICS} save_mean save_var epsilon reserveSpace", like("input weight weight")
    ),
    "max_pool[23]d_with_indices": _valued(f"{_POOL} dilation ceil_mode", results.pooled),
    "avg_pool[23]d": _valued(f"{_POOL} ceil_mode", results.pooled),
    "max_pool[23]d_with_indices_backward": _valued(f"grad_output {_POOL} dilation ceil_mode indices", like("self")),
    "avg_pool[23]d_backward": _valued(f"grad_output {_POOL}", like("self")),

    "embedding": Schema("weight indices", results.rows),
    "embedding_dense_backward": _valued("grad_output indices num_weights", results.table),
    "index_select": _valued("self dim index", results.selected),
    "gather": Schema("self dim index", results.gathered),
    "scatter_add": Schema("self dim index src", like("self")),
    "index_add": Schema("self dim index source", like("self")),
    "topk": _valued("self k dim", results.best),
}
# fmt: on


@functools.lru_cache(maxsize=4096)
def schema_of(op_name: str) -> Schema | None:
    """`op_name` is the profiler's, such as "aten::add_"."""
    namespace, _, name = op_name.partition("::")
    found = (schema for pattern, schema in _SCHEMAS.items() if re.fullmatch(f"(?:{pattern})_?", name))
    return next(found, None) if namespace == "aten" else None


@functools.lru_cache(maxsize=4096)
def needs_values(op_name: str) -> bool:
    """Tells whether the op's cost depends on scalar values, even slightly, as with a beta of 0."""
    schema = schema_of(op_name)
    return schema is not None and (schema.needs_values or schema.names.endswith(("mat2", "beta", "half_to_float")))
