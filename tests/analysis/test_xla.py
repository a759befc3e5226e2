"""JAX's steps and scopes. The names are as XLA writes them."""

import pytest
from tracing import MS, US, Process, kernel, trace_of

from mage_tui.analysis.findings.analyze import analyze
from mage_tui.analysis.launches.xla_ops import has_xla_ranges, xla_ops
from mage_tui.analysis.names.xla_names import scopes_of

STEP = "XlaModule:#hlo_module=jit_step,program_id=11274#"
THUNKS = [
    ("jvp(mlp0)/dot_general", "custom-call.1", ("Memset", "nvjet_a")),
    ("jvp(mlp0)", "loop_tanh_fusion.3", ("loop_tanh_fusion_3",)),
    ("jvp(mlp1)/dot_general", "custom-call.2", ("Memset", "nvjet_a")),
    ("jvp(mlp1)", "loop_tanh_fusion.2", ("loop_tanh_fusion_3",)),
    ("transpose(jvp(mlp1))/dot_general", "custom-call.3", ("nvjet_b", "splitKreduce_kernel")),
    ("", "fusion.7", ("fusion_7",)),
    ("transpose(jvp(mlp0))/mul", "fusion.201", ("fusion_201",)),
    ("", "fusion.8", ("fusion_8",)),
    ("transpose(jvp(mlp0))/neg", "fusion.9", ("fusion_9",)),
]


def launch_of(name):
    return kernel(name, "memset" if name == "Memset" else "library"), 99 * US


def training(steps, *, in_graph=True):
    process = Process()
    for _ in range(30):
        with process.range("XlaModule:#hlo_module=gemm_fusion_dot.148#"), process.range("Thunk:#hlo_op=custom-call.1#"):
            process.launch(kernel("nvjet_a", "library"), MS)
    for step in range(steps):
        with process.range(STEP):
            for path, hlo_op, names in THUNKS if step == 0 or not in_graph else ():
                name = f"name=jit(step)/{path}," if path else ""
                with process.range(f"Thunk:#{name}hlo_op={hlo_op},unique_hlo_op_id=4294967297#"):
                    for name in () if in_graph else names:
                        process.launch(*launch_of(name))
            if in_graph:
                process.replay(1, *(launch_of(name) for *_, names in THUNKS for name in names))
                process.ranges.pop()
        with process.range("XlaModule:#hlo_module=jit_multiply,program_id=1990#"):
            process.launch(*launch_of("loop_multiply_fusion"))
    return trace_of(process)


def test_a_step_is_a_run_of_the_main_function():
    steps = analyze(training(4)).steps
    assert (steps.origin, steps.warm_up, steps.durations_ns) == ("a run of jit_step", 1, (1300 * US,) * 3)


def test_the_ops_of_a_program_without_jit_are_no_steps():
    process = Process()
    for _ in range(3):
        for name in ("matmul", "tanh"):
            with process.range(f"XlaModule:#hlo_module=jit_{name},program_id={len(name)}#"):
                process.launch(*launch_of(name))
    assert analyze(trace_of(process)).steps is None


@pytest.mark.parametrize("in_graph", [True, False])
def test_kernels_get_the_scopes_of_their_thunks(in_graph):
    trace = training(20, in_graph=in_graph)
    assert has_xla_ranges(trace.range_names)
    found = xla_ops(trace.launches, trace.ranges, trace.range_names, trace.variants)
    by_name = {
        trace.variants[key][1].full_name: {(each.op.name, each.op.layer, each.op.phase, each.time) for each in shares}
        for key, shares in found.items()
    }
    forward = {("dot_general", layer, "forward", 0.5) for layer in ("mlp0", "mlp1")}
    assert by_name == {
        "Memset": forward,
        "nvjet_a": forward,
        "loop_tanh_fusion_3": {("loop_tanh_fusion", layer, "forward", 0.5) for layer in ("mlp0", "mlp1")},
        "nvjet_b": {("dot_general", "mlp1", "backward", 1)},
        "splitKreduce_kernel": {("dot_general", "mlp1", "backward", 1)},
        "fusion_201": {("mul", "mlp0", "backward", 1)},
        "fusion_7": {("fusion", None, "backward", 1)},
        "fusion_8": {("fusion", "mlp0", "backward", 1)},
        "fusion_9": {("neg", "mlp0", "backward", 1)},
    }


@pytest.mark.parametrize(
    ("path", "scopes"),
    [
        ("jit(f)/jvp()/reduce_sum", (None, "reduce_sum", "forward")),
        ("jit(f)/jvp(model)/while/body/closed_call/block/tanh", ("model.block", "tanh", "forward")),
        ("jit(f)/transpose(jvp(model))/head", ("model.head", None, "backward")),
        (
            "jit(f)/transpose(jvp(model))/again/jvp(model)/again/checkpoint/rematted_computation/cos",
            ("model.again", "cos", "recompute"),
        ),
        ("jit(f)/vmap(attn)/BTNH,BSNH->BNTS/dot_general", ("attn", "dot_general", None)),
        ("jit(f)/jvp(model)/head/longlo...", ("model.head", None, "forward")),
        ("jit(_normal)/jit(_normal_real)/jit(_uniform)", (None, None, None)),
        ("args[0]", (None, None, None)),
        ("", (None, None, None)),
    ],
)
def test_paths(path, scopes):
    assert scopes_of(path) == scopes
