"""The rules about a model as a whole: its layout, precision, attention, checkpointing, loops and tables."""

from dataclasses import replace

import numpy as np
import pytest
from tracing import H100, MATMUL, MS, US, Process, kernel, moving, multiplying, trace_of

from mage_tui.analysis.findings.rules import gpu_findings_of
from mage_tui.analysis.findings.scope import scope_of
from mage_tui.analysis.steps.find_steps import leading_steps
from mage_tui.analysis.trace.window import Columns
from mage_tui.records import Argument, Cost, Device, Op, OpShare
from mage_tui.snapshot.memory import Memory

GIB = 2**30


def found(*launches, memory=None, host_ns=US, optimizer="AdamW", pause_ns=0, device=H100):
    """Returns the findings of a training loop by rule, with their savings per step."""
    process = Process()
    for _ in range(6):
        for what, ns in launches:
            process.launch(what, ns, host_ns=host_ns)
        process.optimize(f"Optimizer.step#{optimizer}.step")
        process.pause(pause_ns)
    trace = trace_of(process, device=device)
    everything = Columns.of(trace)
    scope = scope_of(trace, everything, leading_steps(trace, everything, None)[0], False)
    findings = gpu_findings_of(scope, np.empty(0, np.intp), memory, {}, ())
    return {
        each.rule: replace(each, at_stake_ns=each.at_stake_ns and each.at_stake_ns / scope.steps.count)
        for each in findings
    }


def library(name, ns, op=None, *shapes, cost=None, grid=(65536, 1, 1), block=(128, 1, 1), line=10, **place):
    """A launch as it is outside a survey: its op is only likely."""
    cost = cost or moving(0.9, ns)
    arguments = tuple(Argument("self", "bf16", shape) for shape in shapes)
    shares = (OpShare(Op(f"aten.{op}", arguments, file="model.py", line=line, cost=cost, **place)),) if op else ()
    # Variants that differ only in their likely ops are equal, so `code` keeps them apart.
    return kernel(name, "library", cost=cost, likely_ops=shares, grid=grid, block=block, code=repr(shares)), ns


def elementwise(name, ns, *shapes, dtype="c10::BFloat16", op=None, **more):
    symbol = f"void at::native::vectorized_elementwise_kernel<4, at::native::{name}Functor<{dtype}> >(int)"
    return library(symbol, ns, op or name, *shapes, **more)


def product(ns, op="mm", *shapes, share=0.75, **more):
    return library(MATMUL[0].name, ns, op, *shapes, cost=multiplying(share, ns), **more)


def f32_product(ns, cost=None, **more):
    return library("ampere_sgemm_128x64_nn", ns, "mm", cost=cost or multiplying(0.75, ns, "fp32"), **more)


def transpose(shape=(8, 64, 56, 56)):
    return library("void cudnn::nchwToNhwcKernel<__nv_bfloat16>(int)", MS, "convolution", shape, layer="stages.2.conv")


def batch_norm(name, share=0.1):
    symbol = f"void at::native::{name}<c10::BFloat16>(int)"
    return library(symbol, 4 * MS, cost=moving(share, 4 * MS), grid=(132, 1, 1), block=(512, 1, 1))


CAST = library(
    "void at::native::vectorized_elementwise_kernel<8, at::native::bfloat16_copy_kernel_cuda(at::TensorIteratorBase&)"
    "::{lambda(float)#1}, std::array<char*, 2ul> >(int)",
    MS,
    "_to_copy",
)
SOFTMAX = "void at::native::(anonymous namespace)::cunn_SoftMaxForward<8, c10::BFloat16>(int)"


def test_channels_last_saves_the_transposes_and_fills_the_gpu_in_batch_norm():
    (finding,) = found(transpose(), product(MS), batch_norm("batch_norm_backward_kernel")).values()
    # The norm's 512 threads are a quarter of an SM's.
    assert (finding.rule, finding.at_stake_ns, finding.line) == ("channels-last", 4 * MS, "model.py:10")
    assert "stages.*.conv" in finding.evidence
    near_peak = found(transpose(), product(MS), batch_norm("batch_norm_backward_kernel", 0.9))
    assert near_peak["channels-last"].at_stake_ns == pytest.approx(MS)
    assert "channels_last_3d" in found(transpose((8, 64, 8, 56, 56)), product(MS))["channels-last"].advice


@pytest.mark.parametrize(
    "launches",
    [
        [transpose(), batch_norm("batch_norm_backward_elemt_channels_last_kernel")],
        [transpose(), batch_norm("GroupNormBackwardCUDAKernel")],
        [transpose((8, 64, 1, 4096))],
        [transpose(), library("loop_add_fusion_3", MS)],
    ],
    ids=["used already", "group norm", "1-D", "XLA"],
)
def test_channels_last_is_not_advised_where_it_cannot_help(launches):
    assert "channels-last" not in found(product(MS), *launches)


def test_an_fp32_adapter_is_one_finding_with_its_casts_and_passes():
    thin = replace(multiplying(0.1, 2 * MS, "fp32"), bytes=moving(0.9, 2 * MS).bytes)
    adapter = f32_product(2 * MS, thin, layer="layers.3.q_proj.lora_A")
    passes = [elementwise(name, MS, dtype="float") for name in ("mul", "add")]
    (finding,) = found(product(5 * MS), CAST, adapter, *passes, CAST).values()
    assert (finding.rule, finding.at_stake_ns) == ("f32-region", pytest.approx(4 * MS))
    assert "layers.*.q_proj.lora_A" in finding.evidence
    assert "autocast_adapter_dtype=False" in finding.advice


def test_fp32_passes_without_a_product_are_no_region():
    passes = [elementwise(name, MS, dtype="float") for name in ("pow", "mul")]
    assert list(found(product(5 * MS), CAST, *passes, CAST, product(MS), f32_product(10 * US))) == ["fusable"]


def test_a_model_in_fp32_is_told_to_autocast_in_a_type_that_the_gpu_has():
    model = (f32_product(10 * MS), elementwise("gelu", 2 * MS, dtype="float"))
    (finding,) = found(*model).values()
    assert (finding.rule, "torch.bfloat16" in finding.advice) == ("f32-model", True)
    assert finding.at_stake_ns == pytest.approx(10 * MS * (1 - 67 / 989) + MS, rel=0.01)
    volta = Device(name="Tesla V100-SXM2-32GB", compute_capability=(7, 0))
    assert "torch.float16" in found(*model, device=volta)["f32-model"].advice
    assert found(*model, device=Device(name="NVIDIA GeForce GTX 1080", compute_capability=(6, 1))) == {}


def attention(batched="bmm", softmax="_softmax", softmax_ns=MS, **place):
    passes = [elementwise(name, MS) for name in ("mul", "masked_fill", "clone")]
    middle = library(SOFTMAX, softmax_ns, softmax, **place)
    return product(MS, batched and "mm"), product(MS, batched), *passes, middle, product(MS, batched), product(MS)


@pytest.mark.parametrize(
    ("launches", "advice"),
    [
        (attention(), "Call F.scaled_dot_product_attention"),
        (attention(None, None), "Call F.scaled_dot_product_attention"),
        (attention(softmax="_safe_softmax"), "fell back"),
        (attention(module="MultiheadAttention"), "need_weights=False"),
    ],
    ids=["by ops", "by names alone", "math backend", "module"],
)
def test_unfused_attention_is_one_finding_without_its_projections(launches, advice):
    (finding,) = found(*launches).values()
    assert (finding.rule, finding.at_stake_ns, advice in finding.advice) == ("unfused-attention", 5 * MS, True)


def test_attentions_backward_has_four_products():
    softmax = library(SOFTMAX.replace("Forward", "Backward"), MS)
    findings = found(*[product(MS, None)] * 4, softmax, *[product(MS, None)] * 4)
    assert findings["unfused-attention"].at_stake_ns == 3 * MS


@pytest.mark.parametrize("launches", [attention("mm"), attention(None, None, 10 * US)], ids=["linear", "router"])
def test_other_softmaxes_between_products_are_not_attention(launches):
    assert "unfused-attention" not in found(*launches)


def test_xlas_attention_is_known_by_its_scope_and_a_long_fusion_between_products():
    def findings(layer="attn0", ns=2 * MS, **more):
        fusions = [library(f"fusion_{n}", time, "fusion", layer=layer) for n, time in enumerate((MS // 2, ns))]
        return found(product(MS, None), *fusions, product(MS, None), **more)

    (finding,) = findings().values()
    assert (finding.rule, finding.at_stake_ns) == ("unfused-attention", 3.5 * MS)
    assert ('implementation="cudnn"' in finding.advice, "torch" in finding.advice) == (True, False)
    assert findings("mlp0") == findings(ns=MS // 4) == {}
    assert findings(device=Device(name="Tesla T4", compute_capability=(7, 5))) == {}


def checkpointed(micro_batches):
    """Each micro-batch would keep half of the 10 GiB that its recomputed product moves."""
    cost = replace(multiplying(0.75, 5 * MS), bytes=10.0 * GIB)
    again = library("nvjet_tst_64x64", 5 * MS, "mm", cost=cost, phase="recompute")
    return [again, elementwise("add", MS, phase="recompute"), product(20 * MS, phase="backward")] * micro_batches


@pytest.mark.parametrize("micro_batches", [1, 4])
def test_recomputing_is_advised_against_if_one_micro_batchs_activations_fit(micro_batches):
    finding = found(*checkpointed(micro_batches), memory=Memory(66 * GIB, 70 * GIB, 80 * GIB))["recompute"]
    assert finding.at_stake_ns == 6 * MS * micro_batches
    assert "about 5.00 GiB" in finding.evidence


@pytest.mark.parametrize(
    "memory",
    [None, Memory(GIB, GIB), Memory(68 * GIB, 70 * GIB, 80 * GIB), Memory(GIB, GIB, 80 * GIB, steps_until_full=9)],
    ids=["unknown", "capacity unknown", "too full", "growing"],
)
def test_recomputing_is_left_alone_without_memory_to_spare(memory):
    assert found(*checkpointed(1), memory=memory) == {}


def listed(name):
    return [product(20 * US, share=0.075, layer=f"blocks.0.{name}.{index}.up") for index in range(16)]


def test_a_loop_over_experts_costs_its_small_kernels_and_the_waits_for_them():
    (finding,) = found(*listed("experts"), host_ns=50 * US).values()
    assert (finding.rule, finding.title) == ("python-loop", "Python loop over experts")
    assert finding.at_stake_ns == pytest.approx(15 / 16 * 16 * 48 * US, rel=0.1)
    assert "16 iterations in blocks.*.experts" in finding.evidence


def test_the_gradients_of_a_loops_slices_go_with_the_loop():
    gate, expert = product(20 * US, layer="moe.gate"), product(20 * US, layer="moe", line=12)
    gradient = elementwise("fill", MS, layer="moe", line=12, backward="SelectBackward0", phase="backward")
    assert found(gate, *[expert, gradient] * 8)["python-loop"].at_stake_ns == pytest.approx(7 * MS)


def test_layers_that_feed_each_other_and_large_experts_are_left_alone():
    assert found(*listed("layers"), host_ns=50 * US) == {}
    assert found(*[product(MS, layer=f"experts.{index}") for index in range(16)]) == {}


def test_a_loop_over_heads_is_told_from_a_model_that_is_called_often():
    projection, head = product(20 * US, layer="attn.qkv"), product(20 * US, "bmm", share=0.075, layer="attn", line=12)
    finding = found(projection, *[head] * 12)["python-loop"]
    assert (finding.line, "12 iterations" in finding.evidence) == ("model.py:12", True)
    assert found(*[projection, head] * 12) == {}
    generated, ns = product(20 * US, layer="attn", line=12)
    compiled = (replace(generated[0], kind="inductor"), generated[1]), ns
    assert found(projection, compiled, *[head] * 12) == {}


def per_tensor(names, shapes=((64,), (64, 64), (64, 256)), **place):
    cost = moving(0.09, 10 * US)
    return [elementwise(name, 10 * US, shape, cost=cost, **place) for shape in shapes * 8 for name in names]


def test_loops_over_parameters():
    update = per_tensor(("mul", "lerp", "sqrt"), phase="optimizer")
    (finding,) = found(product(MS), *update).values()
    assert (finding.rule, finding.at_stake_ns) == ("python-loop", pytest.approx(72 * 9 * US))
    assert "fused=True" in finding.advice
    assert "fused=True" not in found(product(MS), *update, optimizer="RMSprop")["python-loop"].advice
    assert "_foreach_" in found(product(MS), *per_tensor(("lerp",)))["python-loop"].advice
    assert found(product(MS), *per_tensor(("lerp",), [(8, 64, 64), (8, 64, 32), (8, 64, 16)])) == {}


def test_a_fused_optimizer_is_not_told_to_fuse():
    averaging = [library(f"foreach_{name}", MS) for name in ("mul", "add", "lerp")]
    assert "fused=True" in found(product(MS), *averaging)["fusable"].advice
    assert "fused=True" not in found(library("fused_adam<float>", MS), *averaging)["fusable"].advice


def recommender(rows=10**7, looked_up=4096, clearing_ns=MS, weight=(64, 64)):
    return (
        library("gather", 10 * US, "embedding", (rows, 64), (looked_up,), layer="table"),
        product(MS, "mm", (4096, 64), weight),
        elementwise("fill", clearing_ns, op="embedding_dense_backward", phase="backward"),
        library("fused_adam<float>", 6 * MS, "_fused_adam", phase="optimizer"),
    )


def test_dense_gradients_of_a_large_table():
    (finding,) = found(*recommender()).values()
    assert (finding.rule, finding.at_stake_ns) == ("dense-embedding", pytest.approx(7 * MS, rel=0.01))
    assert "4,096 of 10,000,000 rows" in finding.evidence


@pytest.mark.parametrize(
    "change",
    [{"looked_up": 5 * 10**6}, {"clearing_ns": 2 * US}, {"weight": (64, 10**7)}, {"weight": (10**5, 10**5)}],
    ids=["mostly used", "sparse already", "tied", "small beside the model"],
)
def test_other_tables_are_left_alone(change):
    assert found(*recommender(**change)) == {}


def test_a_line_that_only_copies():
    (finding,) = found(product(5 * MS), elementwise("copy", MS, op="cat", line=7)).values()
    assert (finding.rule, finding.line, finding.at_stake_ns) == ("device-copy", "model.py:7", MS)
    assert found(product(50 * MS), elementwise("copy", MS, op="cat")) == {}


def test_gpu_time_counts_for_less_while_the_gpu_waits_for_the_host():
    def saving_ns(pause_ns):
        finding = found(transpose(), product(4 * MS), pause_ns=pause_ns).get("channels-last")
        return finding and finding.at_stake_ns

    assert [saving_ns(ns) for ns in (2 * MS, 5 * MS, 50 * MS)] == [MS, pytest.approx(MS / 2, rel=0.03), None]
    assert found(transpose(), pause_ns=50 * MS)["channels-last"].at_stake_ns < MS / 50


def test_time_of_unknown_cost_is_said_to_be_so():
    (finding,) = found(library("loop_add_fusion_3", 3 * MS, cost=Cost()), product(MS)).values()
    assert (finding.rule, finding.at_stake_ns) == ("unknown-cost", None)
    assert ("--backend ncu --kernel loop_add_fusion_3" in finding.advice, "torch" in finding.advice) == (True, False)
    assert found(library("loop_add_fusion_3", MS, cost=Cost()), product(2 * MS)) == {}
    assert found(library("my_transpose", MS, cost=Cost()), product(2 * MS))["unknown-cost"].kernel == "my_transpose"


def test_an_amd_gpu_is_not_sent_to_ncu():
    findings = found(library("my_transpose", MS, cost=Cost()), device=Device(name="AMD Instinct MI250X"))
    assert "ncu" not in findings["unknown-cost"].advice


def test_xla_gets_no_pytorch_advice():
    upload = kernel("Memcpy HtoD (Pageable -> Device)", "memcpy", cost=Cost(None, 1e7, "exact")), MS
    findings = found(library("loop_add_fusion_3", MS), f32_product(5 * MS), upload)
    assert set(findings) == {"f32-matmul", "pageable-copy"}
    assert all("jax" in each.advice and "torch" not in each.advice for each in findings.values())
