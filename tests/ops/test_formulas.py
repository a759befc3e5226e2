import runpy

import pytest
import torch
from driving import TESTS
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from mage_tui.costs.call_records import OpCall
from mage_tui.costs.formulas.call import Tensor
from mage_tui.costs.formulas.op import op_of
from mage_tui.records import Argument, Strided

aten = torch.ops.aten


def meta(*shape, dtype=torch.bfloat16, **options):
    return torch.empty(shape, dtype=dtype, device="meta", **options)


def counted_by_torch(function, *args, **kwargs):
    with FlopCounterMode(display=False) as counter:
        function(*args, **kwargs)
    assert counter.get_total_flops()
    return counter.get_total_flops()


def fp8(*shape):
    return meta(*shape, dtype=torch.float8_e4m3fn)


SCALE = meta(dtype=torch.float32)
PRODUCTS = {
    "mm": (torch.mm, meta(3, 5), meta(5, 7)),
    "addmm": (torch.addmm, meta(7), meta(3, 5), meta(5, 7)),
    "bmm": (torch.bmm, meta(2, 3, 5), meta(2, 5, 7)),
    "baddbmm": (torch.baddbmm, meta(2, 3, 7), meta(2, 3, 5), meta(2, 5, 7)),
    "scaled": (aten._scaled_mm, fp8(16, 32), fp8(48, 32).T, SCALE, SCALE),
    "conv1d": (functional.conv1d, meta(2, 4, 9), meta(6, 4, 3)),
    "grouped conv": (functional.conv2d, meta(2, 4, 9, 9), meta(6, 2, 3, 3), meta(6), 2, 1, 1, 2),
    "transposed conv": (functional.conv_transpose2d, meta(2, 4, 5, 5), meta(4, 3, 3, 3), None, 2, 0, 0, 2),
    "conv3d": (functional.conv3d, meta(1, 2, 5, 5, 5), meta(4, 2, 2, 2, 2)),
    "flash": (aten._scaled_dot_product_flash_attention, meta(2, 4, 6, 8), meta(2, 4, 10, 8), meta(2, 4, 10, 8)),
    "efficient": (
        aten._scaled_dot_product_efficient_attention,
        *(meta(2, 4, 6, 8), meta(2, 4, 10, 8), meta(2, 4, 10, 16), None, True),
    ),
    "cudnn": (
        aten._scaled_dot_product_cudnn_attention,
        *(meta(2, 4, 6, 8), meta(2, 4, 10, 8), meta(2, 4, 10, 8), None, True),
    ),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_agree_with_torchs_counter(agent, name):
    cost = agent.cost(*PRODUCTS[name])
    assert (cost.flops, cost.matmul_flops, cost.source) == (counted_by_torch(*PRODUCTS[name]), cost.flops, "formula")
    assert cost.flops_by_type == (("fp8 tensor" if name == "scaled" else "bf16 tensor", cost.flops),)


@pytest.mark.parametrize("name", ["addmm", "bmm", "conv1d", "conv3d", "flash", "efficient", "cudnn"])
def test_backward_products_agree_with_torchs_counter(agent, name):
    def train():
        function, *values = PRODUCTS[name]
        result = function(*(each.detach().requires_grad_() if torch.is_tensor(each) else each for each in values))
        (result[0] if isinstance(result, tuple) else result).sum().backward()

    assert sum(op.cost.matmul_flops for op in agent.ops(train)) == counted_by_torch(train)


@pytest.mark.parametrize("function", [functional.conv2d, functional.conv_transpose2d])
@pytest.mark.parametrize("wanted", [(True, True), (True, False), (False, True)])
def test_each_gradient_of_a_convolution_costs_a_forward_pass(agent, function, wanted):
    image, weight = meta(2, 4, 9, 9, requires_grad=wanted[0]), meta(4, 2, 3, 3, requires_grad=wanted[1])
    costs = {op.name: op.cost for op in agent.ops(lambda: function(image, weight, groups=2).sum().backward())}
    assert costs["aten.convolution_backward"].flops == sum(wanted) * costs["aten.convolution"].flops


def test_convolutions_that_skip_input_or_tensor_cores(agent):
    assert agent.cost(functional.conv2d, meta(1, 2, 8, 8), meta(3, 2, 1, 1), stride=2).bytes == 2 * (32 + 6 + 48)
    depthwise = agent.cost(functional.conv2d, meta(1, 4, 5, 5), meta(4, 1, 3, 3), groups=4)
    assert depthwise.flops_by_type == (("fp32", 2 * 36 * 9),)


@pytest.mark.parametrize(("queries", "keys"), [(6, 6), (9, 4), (4, 9)])
def test_causal_attention_counts_the_pairs_that_the_mask_leaves(agent, queries, keys):
    query, key, everything = meta(2, 4, queries, 8), meta(2, 4, keys, 8), torch.ones(queries, keys)
    efficient = agent.cost(aten._scaled_dot_product_efficient_attention, query, key, key, None, False, is_causal=True)
    flash = agent.cost(aten._scaled_dot_product_flash_attention, query, key, key, is_causal=True)
    assert efficient.flops == 2 * 8 * 16 * everything.tril().sum()
    assert flash.flops == 2 * 8 * 16 * everything.tril(keys - queries).sum()


@pytest.mark.parametrize(("queries", "keys"), [(12, 12), (9, 4), (4, 9), (1, 20)])
@pytest.mark.parametrize(
    ("left", "right", "is_causal"),
    [(3, 0, False), (3, -1, True), (0, 0, False), (2, 2, False), (-1, 1, False), (2, -1, False), (50, 5, True)],
)
def test_flash_attention_counts_only_its_window(agent, queries, keys, left, right, is_causal):
    query, key, value = meta(2, queries, 4, 8), meta(2, keys, 4, 8), meta(2, keys, 4, 8)
    ahead = torch.arange(keys) - torch.arange(queries)[:, None] - (keys - queries)
    mask = ((ahead >= -left) | (left < 0)) & (ahead <= 0 if is_causal else (ahead <= right) | (right < 0))
    shapes, window = (None, None, queries, keys, 0.0), {"window_size_left": left, "window_size_right": right}
    forward = agent.cost(aten._flash_attention_forward, query, key, value, *shapes, is_causal, False, **window)
    full = agent.cost(aten._flash_attention_forward, query, key, value, *shapes, False, False)
    backward = agent.cost(
        aten._flash_attention_backward,
        *(query, query, key, value, query, meta(2, 4, queries), *shapes, is_causal, meta(0), meta(0)),
        **window,
    )
    assert (forward.flops, backward.flops) == (2 * 8 * 16 * mask.sum(), 2 * 8 * 40 * mask.sum())
    assert full.bytes - forward.bytes == 2 * 2 * 64 * (~mask.any(0)).sum()
    assert forward.source == backward.source == "formula"


@pytest.mark.parametrize(("corner", "diagonal"), [(1, 0), (2, 5)])
def test_the_efficient_kernels_window_includes_the_querys_own_key(agent, corner, diagonal):
    tensors = meta(2, 4, 4, 8), meta(2, 9, 4, 8), meta(2, 9, 4, 8)
    cost = agent.cost(aten._efficient_attention_forward, *tensors, *[None] * 5, 0.0, corner, window_size=3)
    assert cost.flops == 2 * 8 * 16 * torch.ones(4, 9).tril(diagonal).triu(diagonal - 2).sum()


def test_a_window_tightens_the_bound_on_packed_sequences(agent):
    tokens, starts = meta(100, 4, 8), meta(3, dtype=torch.int32)
    arguments = (tokens, tokens, tokens, starts, starts, 60, 60, 0.0, True, False)
    cost = agent.cost(aten._flash_attention_forward, *arguments, window_size_left=7)
    assert (cost.flops, cost.source) == (2 * 400 * 8 * 16, "upper_bound")


def described(dtype, *shape):
    return {"dtype": dtype, "shape": shape, "strides": meta(*shape).stride()}


@pytest.mark.parametrize(("dtype", "unit", "depth"), [("fp8e4nv", "fp8", 64), ("fp4_e2m1fn_x2", "fp4", 128)])
def test_a_scaled_grouped_product_counts_each_row_once(dtype, unit, depth):
    arguments = {"self": described(dtype, 96, 64), "mat2": described(dtype, 4, 64, 32), "offs": described("i32", 4)}
    arguments |= {"scale_a": [described("fp32", 96)], "scale_b": [described("fp32", 4, 32)], "contraction_dim": []}
    cost = op_of(OpCall("aten._scaled_grouped_mm_v2.default", arguments, (described("bf16", 96, 32),))).cost
    assert (cost.flops_by_type, cost.source) == (((f"{unit} tensor", 2 * 96 * 32 * depth),), "upper_bound")
    assert cost.bytes == 96 * 64 + 4 * 64 * 32 + 4 * (4 + 96 + 128) + 2 * 96 * 32


def test_a_list_of_products_is_their_sum(agent):
    cost = agent.cost(aten._foreach_mm, [torch.ones(3, 5), torch.ones(2, 4)], [torch.ones(5, 7), torch.ones(4, 6)])
    assert cost.matmul_flops == 2 * (3 * 5 * 7 + 2 * 4 * 6)


def test_shared_keys_save_bytes_and_no_flops(agent):
    whole, shared = (
        agent.cost(aten._scaled_dot_product_flash_attention, meta(1, 8, 6, 8), meta(1, n, 6, 8), meta(1, n, 6, 8))
        for n in (8, 2)
    )
    assert (shared.flops, whole.bytes - shared.bytes) == (whole.flops, 2 * 6 * 6 * 8 * 2)


def test_fp32_follows_torchs_setting_at_the_call(agent):
    x = meta(4, 4, dtype=torch.float32)
    units = []
    for precision in ("high", "highest"):
        torch.set_float32_matmul_precision(precision)
        units.append(agent.cost(torch.mm, x, x).flops_by_type[0][0])
    assert units == ["tf32 tensor", "fp32"]
    image = meta(1, 2, 1, 1, dtype=torch.float32)
    assert agent.cost(functional.conv2d, image, image).flops_by_type[0][0] == "tf32 tensor"


X, Y, ROW, HALF = torch.ones(4, 8), torch.ones(4, 8), torch.ones(8), torch.ones(4, 8).half()
INDEX, SQUARE = torch.tensor([0, 2]), torch.ones(4, 4)
FLOATS_MOVED = {
    "add": (lambda: X + Y, 96),
    "one tensor twice": (lambda: X * X, 64),
    "a tensor and its transpose": (lambda: X @ X.T, 32 + 16),
    "two parts of one tensor": (lambda: X[:2] + X[2:], 48),
    "expanded": (lambda: X + ROW.expand(4, 8), 72),
    "in place": (lambda: X.mul_(Y), 96),
    "out": (lambda: torch.neg(ROW.expand(4, 8), out=torch.empty(0)), 40),
    "copy": (lambda: Y.copy_(X), 64),
    "fill": (lambda: Y.fill_(1), 32),
    "like": (lambda: torch.zeros_like(X), 32),
    "random": (lambda: torch.randn_like(X), 32),
    "cast": (HALF.float, 48),
    "beta 0": (lambda: torch.addmm(SQUARE, X, Y.T, beta=0), 80),
    "beta 1": (lambda: torch.addmm(SQUARE, X, Y.T), 96),
    "sum": (lambda: X.sum(0), 40),
    "softmax": (lambda: X.softmax(1), 64),
    "layer norm": (lambda: functional.layer_norm(X, (8,), ROW), 32 + 8 + 32 + 4 + 4),
    "loss": (lambda: functional.nll_loss(X[:2], INDEX), 2 + 4 + 1 + 1),
    "cat": (lambda: torch.cat([X, Y]), 128),
    "pool": (lambda: functional.avg_pool2d(X[None], 2), 40),
    "foreach": (lambda: torch._foreach_mul_([X, ROW], 1.0), 80),
    "foreach copy": (lambda: torch._foreach_copy_([Y], [X]), 64),
}
FLOATS_AT_MOST = {
    "embedding": (lambda: functional.embedding(INDEX, X), 4 + 16 + 16),
    "index": (lambda: X[:, INDEX], 4 + 8 + 8),
    "mask": (lambda: X[X < 0], 8 + 32 + 32),
    "index_add": (lambda: torch.ones(4, 8).index_add_(0, INDEX, Y[:2]), 4 + 16 + 16 + 16),
    "index_put": (lambda: Y.index_put_((INDEX,), ROW), 4 + 8 + 16),
}


@pytest.mark.parametrize("name", FLOATS_MOVED | FLOATS_AT_MOST)
def test_bytes(agent, name):
    function, floats = (FLOATS_MOVED | FLOATS_AT_MOST)[name]
    # On the CPU, a foreach op goes on to cast its number.
    cost = agent.ops(function)[0 if name == "foreach" else -1].cost
    assert (cost.bytes, cost.source) == (4 * floats, "formula" if name in FLOATS_MOVED else "upper_bound")


def test_fused_adam_reads_four_tensors_and_writes_three(agent):
    weight = nn.Parameter(torch.ones(100))
    weight.grad = torch.ones(100)
    assert agent.ops(torch.optim.AdamW([weight], fused=True).step)[-1].cost.bytes == 7 * 400 + 4


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 3), st.booleans()), min_size=1, max_size=4), st.randoms())
def test_distinct_bytes_match_the_addresses(axes, chance):
    addresses = torch.arange(15 ** len(axes)).view([15] * len(axes))
    view = addresses[tuple(slice(0, 1 if is_expanded else size * step, step) for size, step, is_expanded in axes)]
    view = view.expand([size for size, _, _ in axes]).permute(chance.sample(range(len(axes)), len(axes)))
    assert Tensor("x", "i64", tuple(view.shape), view.stride(), True, None).bytes == 8 * len(view.unique())


def test_only_gaps_are_strided(agent):
    assert agent.cost(torch.neg, X[:, ::4]).strided == Strided("self", 16, 0.25, 32)
    assert agent.cost(torch.neg, X.T).strided is None


def transformer_step():
    script = runpy.run_path(str(TESTS.parent / "recordings/transformer.py"))
    model, (tokens,) = script["Gpt"](script["CPU_SIZES"]), script["counting_batches"](1, script["CPU_SIZES"])
    script["train_step"](model, torch.optim.AdamW(model.parameters(), foreach=True), tokens)


def convolutional_step():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2), nn.Upsample(scale_factor=2)
    model = nn.Sequential(*layers, nn.GroupNorm(2, 4), nn.SiLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Dropout())
    functional.cross_entropy(model(torch.randn(2, 3, 8, 8)), INDEX, label_smoothing=0.1).backward()
    torch.optim.SGD(model.parameters(), momentum=0.9, foreach=True).step()


@torch.inference_mode()
def decoding_step():
    x = functional.rms_norm(functional.embedding(INDEX, X), (8,))[None, None]
    turned = x * torch.arange(8.0).cos() + torch.cat([-x[..., 4:], x[..., :4]], -1)
    attended = functional.scaled_dot_product_attention(turned, turned, x, torch.ones(2, 2, dtype=torch.bool).tril())
    scores = functional.linear(functional.silu(attended), X)[0, 0]
    torch.multinomial(scores.masked_fill(scores < scores.topk(2).values[:, -1:], -1e9).softmax(-1), 1)


@pytest.mark.parametrize("step", [transformer_step, convolutional_step, decoding_step])
def test_every_op_of_an_ordinary_step_has_a_cost(agent, step):
    found = agent.ops(step)
    assert len(found) > 15
    # That one is .item(), a copy to the host.
    assert {op.name for op in found if op.cost.source is None} <= {"aten._local_scalar_dense"}


def test_arguments_for_display(agent):
    (op,) = agent.ops(torch.cat, [torch.ones(2, side, dtype=torch.bfloat16) for side in (3, 5)], 1)
    tensors = Argument("tensors[0]", "bf16", (2, 3)), Argument("tensors[1]", "bf16", (2, 5))
    assert (op.name, op.arguments) == ("aten.cat", (*tensors, Argument("dim", "i64", value="1")))
    assert agent.ops(torch.cat, [X] * 9)[0].arguments[0] == Argument("tensors", "fp32", value="9 tensors")


ON_HOST, ON_GPU = ({"dtype": "fp32", "shape": [2], "strides": [1], "device": device} for device in ("cpu", "cuda"))


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (OpCall("aten._linalg_svd.default", {"A": ON_GPU}), "no formula"),
        (OpCall("mine.mm.default", {"self": ON_GPU, "mat2": ON_GPU}), "no formula"),
        (OpCall("aten._to_copy.default", {"self": ON_HOST}, (ON_GPU,)), "host"),
        (OpCall("aten.mm.default", {"self": {"dtype": "fp32", "layout": "sparse"}}), "sparse"),
        (OpCall("aten.mm.default", {"self": ON_GPU}), "do not fit"),
        (OpCall("aten.sum", {"self": {"shape": "?"}}), "do not fit"),
        (OpCall("", {}), "no formula"),
    ],
)
def test_unknown_has_a_reason(call, reason):
    cost = op_of(call).cost
    assert (cost.flops, cost.bytes, cost.source) == (None, None, None)
    assert reason in cost.note
