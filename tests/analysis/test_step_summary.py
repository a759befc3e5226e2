"""A mean step's phases, FLOPs and items, against arithmetic."""

import pytest
from tracing import MATMUL, MS, OPTIMIZER, US, Process, kernel, trace_of

from mage_tui.analysis.findings.analyze import analyze
from mage_tui.records import Argument, Cost, Device, Gap, Op, OpShare
from mage_tui.records.host import HostPlace, HostSamples

BF16_PEAK, FP32_PEAK = 989.4e12, 66.9e12
"""By the H100's data sheet."""
NO_PRODUCT = Cost(1e6, 1e6, "formula", matmul_flops=0.0)


def flops(count, unit="bf16 tensor", source="extended"):
    return Cost(count, 1e6, source, flops_by_type=((unit, count),), matmul_flops=count)


def call(phase, ms, cost=NO_PRODUCT, name="mm", shapes=(), layer=None, is_seen=False):
    op = Op(f"aten.{name}", tuple(Argument("x", "bf16", each) for each in shapes), layer=layer, phase=phase)
    ops = {"op": op} if is_seen else {"likely_ops": (OpShare(op),)}
    return kernel(name, "library", cost=cost, code=repr(op), **ops), round(ms * MS)


def training(*launches, idle_ms=0, beside=None):
    """A step's kernels run end to end, the last as the optimizer's. `beside` starts with them on another stream."""
    process = Process()
    for _ in range(11):
        process.pause(idle_ms * MS)
        if beside:
            process.launch(*beside, stream=8, host_ns=0)
        for each in launches[:-1]:
            process.launch(*each, host_ns=0)
        with process.range(OPTIMIZER):
            process.launch(*launches[-1], host_ns=0)
    return process


def summary(*launches, idle_ms=0, **fields):
    return analyze(trace_of(training(*launches, idle_ms=idle_ms), **fields)).steps.summary


def gpu_ms(steps):
    """Checks that the parts add up to the step."""
    phases, communication_ns = steps.summary.phases, steps.summary.communication_ns
    assert sum(each.gpu_ns + each.idle_ns for each in phases) + communication_ns == pytest.approx(steps.mean_ns)
    return pytest.approx({each.name: each.gpu_ns / MS for each in phases if each.gpu_ns}, rel=0.002)


UPDATE = call("optimizer", 1, name="_fused_adam_")
FORWARD, BACKWARD = call("forward", 3, flops(1e12)), call("backward", 6, flops(2e12))


def test_phases_are_in_the_order_of_a_step_and_have_the_hosts_waits():
    nameless = kernel("mystery", "library"), MS // 2
    process = training(nameless, FORWARD, call("recompute", 2, flops(1e12)), BACKWARD, UPDATE, idle_ms=25)
    offsets = tuple(range(0, process.now // US, 1000))
    host = {
        "host_places": [HostPlace(1, 0, "data", "input", pid=1)],
        "host_samples": [HostSamples(0, process.now, offsets, (1,) * len(offsets), 1)],
    }
    steps = analyze(trace_of(process, **host)).steps
    phases = steps.summary.phases
    assert [each.name for each in phases] == ["input", "forward", "recompute", "backward", "optimizer", "other"]
    assert gpu_ms(steps) == {"forward": 3, "recompute": 2, "backward": 6, "optimizer": 1, "other": 0.5}
    assert phases[0].idle_ns == pytest.approx(25 * MS)


def test_a_kernel_of_two_phases_is_split_by_time_and_its_flops_by_flops():
    shares = tuple(
        OpShare(Op("aten.mm", phase=phase), time, 0.5, work)
        for phase, time, work in (("forward", 0.75, 0.6), ("recompute", 0.25, 0.4))
    )
    both = kernel("gemm", "library", cost=flops(1e12), likely_ops=shares), 4 * MS
    steps = analyze(trace_of(training(both, both, UPDATE))).steps
    assert gpu_ms(steps) == {"forward": 6, "recompute": 2, "optimizer": 1}
    assert steps.summary.matmul_flops == pytest.approx(1.2e12)


def test_communication_counts_only_where_nothing_hides_it():
    all_reduce = kernel("ncclDevKernel_AllReduce", "communication"), 14 * MS
    steps = analyze(trace_of(training(FORWARD, BACKWARD, UPDATE, beside=all_reduce, idle_ms=2))).steps
    assert gpu_ms(steps) == {"forward": 3, "backward": 6, "optimizer": 1}
    assert steps.summary.communication_ns == pytest.approx(4 * MS, rel=0.002)


def test_kernels_side_by_side_share_the_time_that_they_take():
    steps = analyze(trace_of(training(FORWARD, BACKWARD, UPDATE, beside=call("input", 10, name="copy_")))).steps
    assert gpu_ms(steps) == {"input": 5, "forward": 1.5, "backward": 3, "optimizer": 0.5}


def test_another_process_on_the_gpu_does_not_lengthen_the_phases():
    first, second = training(FORWARD, BACKWARD, UPDATE, idle_ms=10), Process(2)
    for start_ns, *_ in first.launches[::3]:
        second.now = start_ns - 6 * MS
        second.launch(MATMUL, 5 * MS, host_ns=0)
    assert gpu_ms(analyze(trace_of(first, second)).steps) == {"forward": 3, "backward": 6, "optimizer": 1, "other": 5}


def test_flops_and_mfu_leave_out_recomputation_and_count_idle_time():
    found = summary(FORWARD, call("recompute", 3, flops(1e12)), BACKWARD, UPDATE, idle_ms=7)
    assert found.matmul_flops == pytest.approx(3e12)
    assert (found.flops_per_s, found.mfu) == pytest.approx((150e12, 150e12 / BF16_PEAK), rel=0.002)


def test_attentions_backward_pass_counts_four_of_its_five_products():
    attention = call("backward", 5, flops(5e11), "_scaled_dot_product_flash_attention_backward")
    assert summary(FORWARD, attention, UPDATE).matmul_flops == pytest.approx(1.4e12)


def test_mfu_is_of_the_peak_of_the_type_with_most_work():
    found = summary(call("forward", 8, flops(3e11, "fp32")), call("backward", 1, flops(1e11)), UPDATE)
    assert found.mfu == pytest.approx(40e12 / FP32_PEAK, rel=0.005)


def test_only_what_is_extended_is_an_estimate():
    seen = [call(phase, 1, flops(1e11), is_seen=True) for phase in ("forward", "optimizer")]
    assert (summary(*seen).is_estimate, summary(FORWARD, *seen).is_estimate) == (False, True)


@pytest.mark.parametrize(
    "launches",
    [
        [(MATMUL, 9 * MS)],
        [FORWARD, (MATMUL, MS)],
        [FORWARD, (kernel("mystery", "library"), 5 * MS)],
        [call("forward", 3, name="relu")],
        [call("recompute", 3, flops(1e12))],
    ],
    ids=["no costs", "a product without a cost", "a large unknown kernel", "no products", "only recomputed ones"],
)
def test_flops_that_are_not_known_are_none(launches):
    found = summary(*launches, UPDATE)
    assert (found.matmul_flops, found.flops_per_s, found.mfu, found.items_per_s) == (None,) * 4


def test_a_gpu_without_a_data_sheet_has_flops_and_no_mfu():
    found = summary(FORWARD, BACKWARD, UPDATE, device=Device(name="Prototype", used=True))
    assert (found.matmul_flops, found.mfu) == (pytest.approx(3e12), None)


def test_without_ops_there_are_no_phases():
    assert summary((MATMUL, 9 * MS), (kernel("update"), MS)).phases == ()


def test_where_launches_are_missing_idle_time_is_none():
    found = summary(FORWARD, BACKWARD, UPDATE, idle_ms=10, has_gaps=True)
    assert [(each.gpu_ns, each.idle_ns) for each in found.phases] == [(ms * MS, None) for ms in (3, 6, 1)]


def test_launches_that_a_few_steps_lack_do_not_lower_the_flops():
    process = training(FORWARD, BACKWARD, UPDATE, idle_ms=10)
    gap = Gap(109 * MS, 114 * MS, "the disk was full")
    process.launches = [each for each in process.launches if not gap.touches(each[0], each[0])]
    steps = analyze(trace_of(process, gaps=(gap,), has_gaps=True)).steps
    assert (steps.mean_ns, steps.summary.matmul_flops) == pytest.approx((20 * MS, 3e12), rel=0.001)
    assert gpu_ms(steps) == {"forward": 3, "backward": 6, "optimizer": 1}


def lookup(rows, layer):
    return call("forward", 1, name="embedding", shapes=((rows, 64), (8, 512)), layer=layer)


def convolution(channels, layer):
    return call("forward", 1, name="convolution", shapes=((32, channels, 56, 56), (4, channels, 3, 3)), layer=layer)


ATTENTION = call("forward", 1, flops(1e11), "_scaled_dot_product_flash_attention")


@pytest.mark.parametrize(
    ("launches", "items", "item"),
    [
        ([lookup(50_000, "wte"), lookup(512, "wpe"), ATTENTION], 8 * 512, "tokens"),
        ([lookup(50_000, None), lookup(512, None), ATTENTION], 8 * 512, "tokens"),
        ([lookup(50_000, "wte"), ATTENTION] * 2, 2 * 8 * 512, "tokens"),
        ([convolution(3, "stem"), convolution(64, "block")], 32, "samples"),
        ([convolution(3, "generator"), convolution(3, "critic")], None, "items"),
        ([convolution(3, None), convolution(4, None)], None, "items"),
        ([lookup(50_000, "users")], None, "items"),
    ],
    ids=["tokens", "no modules", "two batches", "images", "two models", "two unnamed", "a recommender"],
)
def test_items_come_from_the_shapes_that_enter_the_model(launches, items, item):
    found = summary(*launches, UPDATE, idle_ms=9 - len(launches))
    assert (found.items_per_s, found.item) == (items and pytest.approx(items * 100, rel=0.002), item)


def test_where_shapes_vary_only_the_user_knows_the_items():
    launches = lookup(50_000, "wte"), ATTENTION, call("backward", 7, flops(1e12, source="estimate")), UPDATE
    assert summary(*launches).items_per_s is None
    found = summary(*launches, items_per_step=300)
    assert (found.items_per_s, found.item) == (pytest.approx(30_000, rel=0.002), "items")
