"""What the interpreter cannot run, and the convention for each kind of op."""

import pytest

pytest.importorskip("triton")

import torch
import triton
import triton.language as tl
from ir.compiling import compiled
from ir.launches import CASES, VERSION, described, launch, ones
from triton.language.extra import libdevice

from mage_tui.costs.ir.launch_cost import cost_of

N = 64


def cost(kernel, *args, grid=1):
    return cost_of(compiled(launch(kernel, grid, *args)), budget_s=60)


@triton.jit
def library(x):
    at = x + tl.arange(0, 64)
    values = tl.load(at)
    tl.store(at, libdevice.fma(libdevice.tanh(values), libdevice.abs(values), values), libdevice.isnan(values) == 2)


@triton.jit
def assembly(x, CODE: tl.constexpr):
    at = x + tl.arange(0, 64)
    tl.store(at, tl.inline_asm_elementwise(CODE, "=r,r", [tl.load(at)], dtype=tl.float16, is_pure=True, pack=2))


@triton.jit
def scaled(a, b, scales, out, LEFT: tl.constexpr, RIGHT: tl.constexpr, KA: tl.constexpr, KB: tl.constexpr):
    rows = tl.arange(0, 32)
    left = tl.load(a + rows[:, None] * KA + tl.arange(0, KA)[None, :])
    right = tl.load(b + tl.arange(0, KB)[:, None] * 32 + rows[None, :])
    scale = tl.load(scales + rows[:, None] * 2 + tl.arange(0, 2)[None, :])
    tl.store(out + rows[:, None] * 32 + rows[None, :], tl.dot_scaled(left, scale, LEFT, right, scale, RIGHT))


@triton.jit
def accumulate(source, target):
    target.atomic_add([0, 0], source.load([tl.program_id(0) * 16, 0]))


@triton.jit
def through_pointers(table, out):
    at = tl.arange(0, 64)
    rows = tl.load(table + at).to(tl.pointer_type(tl.float32))
    tl.store(out + at, tl.load(rows))


@triton.jit
def hinted(x):
    for start in tl.static_range(0, 128, 64):
        tl.store(x + tl.multiple_of(start + tl.zeros([], tl.int32), 64) + tl.arange(0, 64), 0.0)


@triton.jit
def overflowing(x, stride):
    tl.store(x + tl.program_id(0) * stride, 0.0)


@triton.jit
def larger(a, b):
    result = b
    if a > b:
        result = a * 2
    return result


@triton.jit
def branching_reduction(x):
    tl.store(x, tl.reduce(tl.load(x + tl.arange(0, 64)), 0, larger))


@pytest.mark.parametrize(
    ("dtype", "how", "label", "passes"),
    [
        ("float32", "ieee", "fp32", 1),
        ("float32", None, "tf32 tensor", 1),
        ("float32", "tf32x3", "tf32 tensor", 3),
        ("bfloat16", None, "bf16 tensor", 1),
        ("float8_e5m2", None, "fp8 tensor", 1),
        ("int8", None, "int8 tensor", 1),
    ],
)
def test_a_product_counts_on_the_unit_that_runs_it(dtype, how, label, passes):
    result = cost_of(compiled(CASES["matmul"].build(64, 64, 64, dtype=dtype, how=how)), budget_s=60)
    assert result.flops_by_type == ((label, passes * 2 * 64**3),)
    assert result.matmul_flops == result.flops


@pytest.mark.parametrize(
    ("left", "right", "label"), [("e4m3", "e4m3", "fp8"), ("e2m1", "e2m1", "fp4"), ("e2m1", "e5m2", "fp8")]
)
def test_a_scaled_product_counts_packed_values_one_by_one(left, right, label):
    widths = [32 if name == "e2m1" else 64 for name in (left, right)]
    tensors = [ones(2048, dtype=torch.uint8) for _ in range(3)]
    result = cost(scaled, *tensors, ones(32, 32), left, right, *widths)
    assert result.flops_by_type == ((f"{label} tensor", 2 * 32 * 32 * 64),)
    assert result.bytes == 32 * sum(widths) + 64 + 4 * 32 * 32


def test_a_library_function_is_one_flop_and_its_fma_two():
    assert cost(library, ones(N, dtype=torch.float64)).flops_by_type == (("fp64", 3 * N),)


def test_inline_assembly_counts_by_its_instructions():
    code = "{ .reg .b32 t; // ld.global\n tanh.approx.f16x2 t, $1; fma.rn.f16x2 $0, t, t, $1; }"
    result = cost(assembly, ones(N, dtype=torch.float16), code)
    assert (result.source, result.flops_by_type) == ("exact", (("fp16", 3 * N),))


def test_inline_assembly_that_touches_memory_is_unknown():
    result = cost(assembly, ones(N, dtype=torch.float16), "ld.global.b32 $0, [$1];")
    assert (result.source, result.flops, result.bytes) == (None, None, None)
    assert "assembly uses ld" in result.note


@pytest.mark.skipif(VERSION < (3, 4), reason="no descriptors on the host")
def test_a_descriptor_reduction_reads_writes_and_adds():
    result = cost(accumulate, described(ones(40, 12), 16, 16), described(ones(16, 12), 16, 16), grid=3)
    assert (result.source, result.flops, result.bytes) == ("exact", 3 * 256, 4 * 12 * (40 + 2 * 16))


def test_loaded_pointers_are_bounded_by_what_is_asked_for():
    result = cost(through_pointers, ones(N, dtype=torch.int64), ones(N))
    assert (result.source, result.bytes) == ("upper_bound", (8 + 4 + 4) * N)
    assert "table" in result.note


def test_hints_change_nothing():
    result = cost(hinted, ones(128))
    assert (result.source, result.bytes) == ("exact", 512)


def test_an_index_wraps_around_at_32_bits():
    assert cost(overflowing, ones(1), 2**30, grid=100).bytes == 4 * 4


def test_a_branch_inside_a_reduction_is_a_bound():
    result = cost(branching_reduction, ones(N))
    assert (result.source, result.flops, result.bytes) == ("upper_bound", N - 1, 4 * N + 4)
