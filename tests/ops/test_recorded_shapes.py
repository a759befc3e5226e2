"""An op costs the same in an imported trace as under `--ops`. The real profiler records it; its kernel is planted."""

import itertools
import json

import pytest
import torch
from importers.traces import launch, write_trace
from torch import nn
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile, record_function
from torch.utils._python_dispatch import TorchDispatchMode

from mage_tui.api.sessions import open_session
from mage_tui.costs.recorded.schemas import schema_of

aten = torch.ops.aten


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if schema_of(function._schema.name):
            self.found.append((function, args, kwargs or {}))
        return function(*args, **(kwargs or {}))


def train():
    images = nn.Sequential(
        *(nn.Conv2d(4, 6, 3, 2, 1, groups=2), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(3, 2, 1, ceil_mode=True)),
        *(nn.ConvTranspose2d(6, 8, 3, 2, output_padding=1), nn.GroupNorm(2, 8), nn.SiLU(), nn.AvgPool2d(2)),
    )
    words = nn.Sequential(
        nn.Embedding(50, 16), nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True), nn.RMSNorm(16)
    )
    tokens = torch.randint(16, (3, 7))
    loss = functional.cross_entropy(words(tokens)[:, 1:].flatten(0, 1), tokens[:, 1:].flatten())
    (loss + images(torch.randn(2, 4, 17, 19)).softmax(1)[0].tanh().mean()).backward()
    nn.utils.clip_grad_norm_(images.parameters(), 1.0, foreach=True)
    torch.optim.AdamW(images.parameters(), foreach=True).step()
    torch.optim.AdamW(words[1].linear1.parameters(), fused=True).step()


def odds_and_ends():
    """No call has one tensor twice, which a trace cannot show."""
    x, y, row, rows = torch.randn(6, 10), torch.randn(6, 10), torch.randn(10), torch.tensor([0, 2, 2])
    half, whole, mask = x.bfloat16(), (x * 9).int(), x > 0
    cube, other, third = (torch.randn(3, 6, 6) for _ in range(3))
    _ = x + row, half * 2, half + x, whole * 0.5, whole + 1, row.expand(6, 10).exp(), whole.sqrt(), 1 - x, 2**x, x / row
    _ = x.sum(), x.sum(1), half.sum(0, dtype=torch.float32), mask.sum(), x.amax(1), x.argmax(), x.max(0), x.max()
    _ = x.cumsum(1), x.norm(dim=1), mask.any(1), mask.all(), x.topk(3), x.logsumexp(0), x.std(), torch.max(x, row)
    _ = x @ row, row @ y[0], cube @ other, torch.baddbmm(cube, other, third), torch.addmm(row, cube[0], x, beta=0)
    _ = torch.where(mask, x, row), x.masked_fill(mask, 0), x.clamp(0, 1), x.lerp(row, 0.5), torch.addcmul(x, y, row)
    _ = x.index_select(0, rows), x.gather(1, rows[None]), x.index_add(0, rows, y[:3]), torch.cat([x, y[:2]]), x.var(1)
    _ = x.scatter_add(1, rows[None], y), x.t().contiguous(), x.tril(), x.flip(0), torch.native_dropout(x, 0.1, True)
    _ = torch.add(x, row, out=y), torch.mm(cube[0], x, out=y), x.isnan(), mask & (y > 0), x.prod(1), x[:, ::2].neg()
    _ = x.zero_(), x.fill_(1), x.normal_(), x.copy_(row), half.copy_(x), x.mul_(row), torch.addmv(y[:, 0], x, row)
    _ = x.sum(1, keepdim=True), x.mean((0, 1)), x.min(1, keepdim=True), x.div(2, rounding_mode="floor"), x.argmin(1)
    _ = functional.conv1d(cube, torch.randn(4, 6, 3), dilation=2), functional.max_pool3d(cube[None], 2)


def meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def only_on_a_gpu():
    query, key, value, gradient = meta(2, 4, 32, 64), meta(2, 4, 48, 64), meta(2, 4, 48, 64), meta(2, 4, 32, 64)
    # A trace does not tell where the generator's state lies, so only a live run counts it.
    seed, offset = meta(0), meta(0)
    out, sums, *lengths, _, _, _ = aten._scaled_dot_product_flash_attention(query, key, value, 0.0, True)
    aten._scaled_dot_product_flash_attention_backward(
        gradient, query, key, value, out, sums, *lengths, 0.0, True, seed, offset
    )
    out, sums, _, _ = aten._scaled_dot_product_efficient_attention(query, key, value, None, True, 0.0, True)
    aten._scaled_dot_product_efficient_attention_backward(
        gradient, query, key, value, None, out, sums, seed, offset, 0.0, [True, True, True, False], True
    )
    aten._scaled_dot_product_cudnn_attention(query, key, value, None, True, 0.0, True)
    left, right = (meta(side, 32, dtype=torch.float8_e4m3fn) for side in (16, 48))
    torch._scaled_mm(left, right.t(), *(meta(dtype=torch.float32) for _ in range(2)), out_dtype=torch.bfloat16)
    torch._int_mm(meta(32, 16, dtype=torch.int8), meta(16, 8, dtype=torch.int8))
    torch.bmm(meta(2, 8, 16), meta(2, 16, 32), out_dtype=torch.float32)


def windows_and_groups():
    query, gradient, out, key, value = (meta(2, side, 4, 64) for side in (32, 32, 32, 48, 48))
    sums, seed, offset = meta(2, 4, 32, dtype=torch.float32), meta(0), meta(0)
    shapes, window = (None, None, 32, 48, 0.0, False), {"window_size_left": 7, "window_size_right": 0}
    aten._flash_attention_forward(query, key, value, *shapes, False, **window)
    aten._flash_attention_forward_no_dropout_inplace(out, query, key, value, *shapes, False, **window)
    aten._flash_attention_backward(gradient, query, key, value, out, sums, *shapes, seed, offset, **window)
    aten._efficient_attention_forward(query, key, value, *[None] * 5, 0.0, 2, True, window_size=8)
    ends = meta(4, dtype=torch.int32)
    torch._grouped_mm(meta(96, 64), meta(4, 64, 32), ends)
    torch._grouped_mm(meta(96, 64), meta(64, 32), ends)
    torch._grouped_mm(meta(4, 96, 64), meta(4, 64, 32))
    left, right = (meta(*sides, 64, dtype=torch.float8_e4m3fn) for sides in ((96,), (4, 32)))
    scales = meta(96, dtype=torch.float32), meta(4, 32, dtype=torch.float32)
    torch._scaled_grouped_mm(left, right.mT, *scales, ends, out_dtype=torch.bfloat16)
    rowwise = ([meta(96, 1, dtype=torch.float32)], [1], [0], [meta(1, 32, dtype=torch.float32)], [1], [0])
    aten._scaled_mm_v2(left, right[0].mT, *rowwise, None, torch.bfloat16)


def profiled(function, folder):
    """Its ops and ranges, by start."""
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
        function()
    profiler.export_chrome_trace(str(folder / "cpu.json"))
    events = json.loads((folder / "cpu.json").read_text())["traceEvents"]
    return sorted((each for each in events if each["ph"] == "X"), key=lambda each: each["ts"])


def imported_ops(events, kernels, folder):
    """Plants each kernel at the start of its op, and returns the Op that the import finds for it."""
    for name, op in kernels.items():
        events = events + launch(name, op["ts"] + 0.01, 1.0, pid=op["pid"], tid=op["tid"])
    with open_session(write_trace(folder / "gpu.json", events)) as session:
        found = {each.full_name: each.variant.op for each in session.metrics()}
    return [found[name] for name in kernels]


@pytest.mark.parametrize("program", [train, odds_and_ends, only_on_a_gpu, windows_and_groups])
def test_recorded_shapes_give_the_costs_of_a_live_run(agent, tmp_path, program):
    with Calls() as calls:
        program()

    def call_each():
        for function, args, kwargs in calls.found:
            with record_function("case"):
                function(*args, **kwargs)

    with torch.no_grad():
        live = [agent.cost(function, *args, **kwargs) for function, args, kwargs in calls.found]
        events = profiled(call_each, tmp_path)
    ops = [op for case, op in itertools.pairwise(events) if case["name"] == "case"]
    imported = imported_ops(events, {f"kernel{number}<float>": op for number, op in enumerate(ops)}, tmp_path)
    # AdamW gives this one its gradients twice.
    pairs = [(op, own) for op, own in zip(imported, live, strict=True) if op.name != "aten._foreach_addcmul_"]
    assert len(pairs) >= 8
    assert [(op.name, op.cost.flops, op.cost.bytes) for op, _ in pairs] == [
        (op.name, own.flops, own.bytes) for op, own in pairs
    ]


def test_under_autocast_a_product_has_the_type_that_ran_and_its_casts_are_apart(tmp_path):
    def multiply():
        with torch.autocast("cpu", torch.bfloat16):
            torch.bmm(torch.ones(2, 8, 16), torch.ones(2, 16, 32))

    events = profiled(multiply, tmp_path)
    outer, inner = (each for each in events if each["name"] == "aten::bmm")
    assert outer["args"]["Input type"] == ["float", "float"]
    first_cast = next(each for each in events if each["name"] == "aten::copy_")
    cast, product = imported_ops(events, {"cast": first_cast, "gemm": inner}, tmp_path)
    assert cast.name == "aten._to_copy"
    assert product.cost.flops_by_type == (("bf16 tensor", 2 * 2 * 8 * 16 * 32),)
    assert product.cost.bytes == 2 * 2 * (8 * 16 + 16 * 32 + 8 * 32)


def test_the_efficient_backward_pass_finds_its_window_where_torch_puts_it():
    """Its meta kernel takes no window, so it cannot be profiled here."""
    theirs = [each.name for each in aten._efficient_attention_backward.default._schema.arguments]
    ours = schema_of("aten::_efficient_attention_backward").names.split()
    for name in ("query", "key", "value", "cu_seqlens_q", "max_seqlen_k", "custom_mask_type", "window_size"):
        assert ours.index(name) == theirs.index(name)
