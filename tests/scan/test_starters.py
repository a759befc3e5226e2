import ast
import re
import subprocess
import sys

import pytest

from mage_tui.errors import MageError
from mage_tui.records import Argument, Cost, Source, Variant
from mage_tui.scan.source_files import Files
from mage_tui.scan.starter.from_session import session_task
from mage_tui.scan.starter.recorded_launch import recorded_function, same_function

HELPERS = """
import triton
import triton.language as tl

SLOPE = tl.constexpr(0.25)


@triton.jit
def leaky(x):
    return tl.where(x > 0, x, x * SLOPE)


@triton.jit
def put(where, what, mask):
    tl.store(where, what, mask=mask)
"""
PROGRAM = """
import torch
import triton
import triton.language as tl

import helpers
from helpers import put as write


RULES = {}
for name in ["BLOCK"]:
    RULES[name] = lambda arguments: 16


@triton.heuristics(RULES)
@triton.jit
def activate(x_ptr, total_ptr, out_ptr, size, factor, KIND: tl.constexpr, TYPE: tl.constexpr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(offsets + x_ptr, mask=offsets < size, other=0.0).to(TYPE)
    if KIND == "leaky":
        x = helpers.leaky(x) * factor
    target = out_ptr + offsets
    write(target, x, offsets < size)
    tl.atomic_add(total_ptr, tl.sum(x))


def activation(x, factor=2.0):
    out, total = torch.empty_like(x), x.new_zeros(1)
    activate[(triton.cdiv(x.numel(), 16),)](x, total, out, x.numel(), factor, "leaky", tl.float32)
    return out


@triton.jit
def double(source, target, size, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(target + offsets, 2 * tl.load(source + offsets, mask=offsets < size), mask=offsets < size)


if __name__ == "__main__":
    values = torch.randn(5, 7)
    activation(values, 3.0)
    double[(1,)](values, torch.empty(35), values.numel(), BLOCK=64, num_warps=2)
"""
CHECKS = """
import runpy
import pytest
import recorded, scale, wrapped, direct, native
import torch

leaky = lambda x: torch.nn.functional.leaky_relu(x, 0.25)
x, total = inputs = recorded.get_inputs()
before = total.clone()
summed, out = recorded.Model(*recorded.get_init_inputs())(*inputs)
assert x.shape == (5, 7) and torch.equal(total, before)
torch.testing.assert_close(out, 3 * leaky(x))
torch.testing.assert_close(summed, total + out.sum())

(small,) = scale.get_inputs()
assert small.shape == (128,) and torch.equal(scale.Model()(small), small * 0.5)
runpy.run_path("scale.py", run_name="__main__")

for task, first in ((wrapped, "x: an argument of activation"), (direct, "source: a tensor"), (native, "in: a tensor")):
    with pytest.raises(NotImplementedError, match=f"Fill in {first}"):
        task.get_inputs()
torch.testing.assert_close(wrapped.Model()(x), 2 * leaky(x))
assert torch.equal(direct.Model()(x), 2 * x.flatten())
"""


def test_starters_run_and_compute_what_the_kernel_does(cli):
    cli.environment |= {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    cli.write("project/helpers.py", HELPERS)
    cli.write("project/program.py", PROGRAM)
    cli.write("project/k.cu", "__global__ void negate(const float* in, float* out, int n) { out[0] = -in[0]; }")
    cli("run", "--no-tui", "project/program.py")
    said = cli("scan", "--session", "last", "--task", "activate", "--output", "recorded.py").stdout
    assert "Nothing is left to fill in" in said
    cli("scan", "--session", "triton_kernels", "--task", "scale", "--output", "scale.py")
    cli("scan", "project", "--task", "activate", "--output", "wrapped.py")
    said = cli("scan", "project", "--task", "double", "--output", "direct.py").stdout
    assert "source: a tensor that the kernel reads; program.py:42 passes values" in said
    cli.write("native.py", cli("scan", "project", "--task", "negate").stdout)
    # The tasks need neither the project nor the variable.
    (cli.folder / "project").rename(cli.folder / "gone")
    del cli.environment["TRITON_INTERPRET"]
    options = {"cwd": cli.folder, "env": cli.environment, "capture_output": True, "text": True}
    result = subprocess.run([sys.executable, "-c", CHECKS], **options)
    assert (result.returncode, result.stdout) == (0, "torch.float32 [128]\n"), result.stderr


def test_a_variant_has_its_recorded_shapes_constants_and_grid(cli):
    task = cli("scan", "--session", "triton_kernels", "--task", "matmul", "--variant", "2").stdout
    assert "a_ptr = torch.randn((4096, 4096), dtype=torch.bfloat16, device=DEVICE)" in task
    assert "def forward(self, a_ptr, b_ptr):" in task
    numbers = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", task)}
    assert numbers["M"] == numbers["K"] == 4096
    assert f"grid = ({4096 // numbers['TILE_M'] * (4096 // numbers['TILE_N'])}, 1, 1)" in task
    assert "fill_in" not in task


def test_a_files_name_and_source_stay_text(cli):
    cli.write('a"""\nimport evil # coding: utf-7.cu', '__global__ void k(int x = "\');evil(\'") {\n"""\fevil()\n}')
    task = ast.parse(cli("scan", "--task", "k").stdout.encode())
    assert not [each for each in ast.walk(task) if "evil" in (getattr(each, "id", 0), getattr(each, "name", 0))]


def task_of(source, arguments, constexprs=(), **more):
    function = same_function(recorded_function("k", Source("k.py", 1, source)), Files(None))
    return session_task(
        *function, Variant(grid=(2, 1, 1), arguments=arguments, constexprs=constexprs, **more), "a test"
    )


def test_what_a_session_does_not_tell_is_left_to_fill_in():
    source = """
    def k(rows, table, pair, out, stride, seed, MODE: tl.constexpr):
        tl.store(out, MODE(helper(tl.load(table + tl.load(rows) * stride + pair[1]), seed)) + tl.load(pair[0]))
    """
    tensors = [("rows", "i64", (4,)), ("table", "fp16", (8, 6)), ("pair[0]", "fp16", (1,)), ("out", "fp32", (1,))]
    scalars = [("pair[1]", "i32", None, "3"), ("stride", "i32", None, "18"), ("seed", "i32")]
    task = task_of(source, tuple(Argument(*each) for each in tensors + scalars), (("MODE", "__import__('os')"),))
    starts = ["helper,", "rows: torch.int64 of shape [4]", "the tensors' layout: stride=18", "seed,", "MODE,"]
    assert [each[: len(start)] for each, start in zip(task.to_fill_in, starts, strict=True)] == starts
    assert "pair=(pair_0, 3,)" in task.text
    assert "__import__" not in {each.id for each in ast.walk(ast.parse(task.text)) if isinstance(each, ast.Name)}


@pytest.mark.parametrize(
    ("moved", "source", "blank"), [(48, "exact", "empty"), (44, "exact", "zeros"), (48, "upper_bound", "zeros")]
)
def test_an_output_is_zeroed_only_if_the_kernel_may_leave_some_of_it(moved, source, blank):
    tensors = Argument("x", "bf16", (8,)), Argument("out", "fp32", (8,))
    task = task_of("def k(x, out): tl.store(out, tl.load(x))", tensors, cost=Cost(0, moved, source))
    assert f"out = torch.{blank}(" in task.text


def test_a_sessions_source_must_be_one_function():
    with pytest.raises(MageError, match="not one Python function"):
        task_of("def k(): pass\nprint('more')", ())
