"""Steps of programs that mark none."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from tracing import MATMUL, MS, US, Process, kernel, trace_of

from mage_tui.analysis.steps.find_steps import leading_steps
from mage_tui.analysis.trace.window import Columns
from mage_tui.records import Op
from mage_tui.snapshot import Query
from mage_tui.store.read.build_trace import trace as read_trace
from mage_tui.store.read.reader import SessionReader

READ_BACK = kernel("Memcpy DtoH (Device -> Pinned)", "memcpy")


def library(*names):
    return [kernel(name, "library") for name in names]


def steps_of(trace):
    measured, _ = leading_steps(trace, Columns.of(trace), None)
    return measured and measured.steps


def steps_in(launches):
    process = Process()
    for what in launches:
        process.launch(what, 99 * US)
    return steps_of(trace_of(process))


def calls(steps):
    return {each.name: each.calls for each in steps.kernels}


def forward(layer, layers=12):
    return [*library("embedding"), *library(*layer) * layers, *library("final_norm", "head_gemm", "argmax")]


@pytest.mark.parametrize("reads_back", [True, False])
def test_an_occasional_extra_kernel_is_part_of_its_step(reads_back):
    stencil = [*library("add", "add", "add", "scale", "store"), *[READ_BACK] * reads_back]
    steps = steps_in(each for number in range(101) for each in stencil + library("fft") * (number % 10 == 5))
    assert (steps.origin, steps.count, steps.warm_up) == ("the repeating launches", 100, 1)
    assert steps.median_ns == len(stencil) * 100 * US
    assert (calls(steps)["add"], calls(steps)["fft"]) == (3, 0.1)


def test_one_kernel_in_a_loop():
    assert steps_in([MATMUL] * 50).durations_ns[1:] == (100 * US,) * 49


def test_a_loop_in_which_every_kernel_runs_twice():
    assert steps_in(library(*"abcacb") * 30).median_ns == 600 * US


@pytest.mark.parametrize(
    "layer",
    [
        ("norm", "gemm", "flash_fwd", "gemm", "norm", "gemm", "silu", "gemm"),
        ("norm", "gemm", "bmm", "softmax", "bmm", "gemm", "add"),
        ("conv", "batch_norm", "relu", "conv", "batch_norm", "add"),
        ("gemm", "relu"),
    ],
    ids=["fused attention", "unfused attention", "convolutions", "perceptron"],
)
def test_a_models_layers_are_not_steps(layer):
    assert calls(steps_in(forward(layer) * 10))["embedding"] == 1


def test_layers_that_read_their_routing_back_are_not_steps():
    layer = [*library("flash_fwd", "router_gemm"), READ_BACK, *library("expert_gemm", "silu") * 8]
    assert calls(steps_in([*library("embedding"), *layer * 12, *library("head_gemm")] * 10))["embedding"] == 1


def test_a_step_is_a_token_though_lengths_grow_and_requests_have_a_prefill():
    launches = []
    for _ in range(5):
        launches += [
            *library("mask", "positions"),
            *forward(("norm", "gemm_wide", "flash_fwd", "gemm_wide")),
            READ_BACK,
        ]
        for length in range(40):
            attention = ["flash_fwd"] if length < 25 else ["flash_fwd_splitkv", "flash_fwd_combine"]
            launches += [*forward(("norm", "gemv", *attention, "gemv", "norm", "gemv", "silu", "gemv", "add", "cast"))]
            launches += [READ_BACK]
    steps = steps_in(launches)
    assert steps.count + steps.warm_up == pytest.approx(5 * 41, abs=2)
    assert calls(steps)["argmax"] == 1


def test_surveyed_layers_tell_one_pass_of_a_model_from_a_loop_over_one_layer():
    def launches(name):
        for number in range(30):
            op = Op("aten::addmm", layer=name.format(number))
            yield from (kernel("gemm", "library", op=op), kernel("relu", "library", op=op))

    assert steps_in(launches("layers.{}")) is None
    assert steps_in(launches("layer")).count == 29


@pytest.mark.parametrize(
    "launches",
    [
        library(*(f"k{number}" for number in np.random.default_rng(0).integers(6, size=2000))),
        library(*(f"k{number}" for number in np.random.default_rng(0).integers(60, size=2000))),
        library("a") * 100 + library("b") * 100 + library("c") * 100,
        forward(("norm", "gemm", "flash_fwd", "gemm"), 80),
        library("distribution_elementwise_grid_stride_kernel", "bfloat16_copy_kernel") * 100,
        [MATMUL] * 5,
    ],
    ids=["few at random", "many at random", "benchmarks in turn", "one forward pass", "making weights", "too few"],
)
def test_no_steps_without_a_loop(launches):
    assert steps_in(launches) is None


@pytest.mark.parametrize("name", ["transformer", "compiled_model"])
def test_real_training_without_its_marks_has_the_same_steps(name):
    with SessionReader(Path(__file__).parents[2] / "recordings" / f"{name}.mage") as reader, reader.reading() as state:
        trace, _ = read_trace(state, Query())
    marked, found = steps_of(trace), steps_of(replace(trace, ranges=trace.ranges[:0]))
    assert found.origin != marked.origin
    assert found.median_ns == pytest.approx(marked.median_ns, rel=0.01)


def test_a_million_launches_are_fast():
    process = Process()
    for what in forward([f"k{number}_gemm" for number in range(80)] + ["flash_fwd"]):
        process.launch(what, 9 * US)
    trace = trace_of(process)
    launches = np.tile(trace.launches, 1025)
    launches["order"] = np.arange(len(launches)) + 1
    launches["start"] = launches["order"] * 10 * US
    began = time.process_time()
    steps = steps_of(replace(trace, launches=launches, spans=(np.array([0]), np.array([11_000 * MS]))))
    assert (steps.count, time.process_time() - began < 2) == (1024, True)
