"""Which kernel is which, and what changed about it."""

from dataclasses import replace

import pytest
from diff.runs import SOFTMAX, by_name, changes, compared, library, loop, triton, verdicts

from mage_tui.analysis.diff.compare_runs import compare
from mage_tui.analysis.diff.run_summary import profile_of
from mage_tui.api.sessions import open_session
from mage_tui.records import Argument
from mage_tui.snapshot import Query


def inductor(number, body, size=1024, stem="triton_poi_fused_add"):
    name = f"{stem}_{number}"
    return triton(name, size, source=f"def {name}(in_ptr0):\n    {body}\n", kind="inductor", file=f"/cache/{number}.py")


def test_inductor_kernels_whose_numbers_shifted():
    old = loop(10, (inductor(0, "a"), 10), (inductor(1, "b"), 200), (inductor(2, "b", 4096), 800))
    new = loop(
        10, (inductor(0, "c"), 50), (inductor(1, "a"), 10), (inductor(2, "b"), 240), (inductor(3, "b", 4096), 800)
    )
    found = compared(old, new)
    assert [verdicts(found)[f"triton_poi_fused_add_{n}"] for n in range(4)] == ["new", "noise", "slower", "noise"]
    slower = by_name(found)["triton_poi_fused_add_2"]
    assert changes(slower) == {"name": ("triton_poi_fused_add_1", "triton_poi_fused_add_2")}
    assert not slower.source


def test_inductor_kernels_without_source_go_by_grid_and_order():
    def traced(number, blocks):
        kernel, variant = library(f"triton_poi_fused_add_{number}", blocks)
        return replace(kernel, kind="inductor"), variant

    old = loop(10, (traced(0, 8), 10), (traced(1, 8), 30), (traced(2, 64), 200))
    new = loop(10, (traced(0, 99), 5), (traced(1, 8), 10), (traced(2, 8), 30), (traced(3, 64), 200))
    assert sorted(verdicts(compared(old, new)).values()) == ["new", "noise", "noise", "noise"]


@pytest.mark.parametrize("keeps_source", [True, False])
def test_a_real_compiled_model_with_all_its_numbers_shifted(keeps_source):
    def shifted(kernel):
        if kernel.kind != "inductor":
            return kernel
        stem, _, number = kernel.full_name.rpartition("_")
        name = f"{stem}_{int(number) + 1}"
        source = replace(kernel.source, text=kernel.source.text.replace(kernel.full_name, name))
        return replace(kernel, name=name, full_name=name, source=source if keeps_source else None)

    with open_session("compiled_model") as session:
        trace, info = session.trace_and_totals(Query())[0], session.info()
    variants = {
        key: (number, shifted(kernel), variant if keeps_source else replace(variant, arguments=None, op=None))
        for key, (number, kernel, variant) in trace.variants.items()
    }
    found = compare(profile_of(info, trace), profile_of(info, replace(trace, variants=variants)))
    assert sum(each.kind == "inductor" for each in found.kernels) > 50
    assert {(each.verdict, each.time.change_ns, each.source) for each in found.kernels} == {("noise", 0, ())}


def test_configuration_registers_types_and_source_are_named():
    edited = SOFTMAX.replace("tl.exp(", "tl.exp2(")
    old = triton("softmax", source=SOFTMAX, constexprs=(("BLOCK", "128"),), grid=(8, 1, 1))
    new = triton(
        "softmax", source=edited, constexprs=(("BLOCK", "256"),), grid=(4, 1, 1), warps=8, registers=64, dtype="bf16"
    )
    (found,) = compared(loop(10, (old, 100)), loop(10, (new, 60))).kernels
    assert found.verdict == "faster"
    assert changes(found) == {
        "BLOCK": ("128", "256"),
        "num_warps": ("4", "8"),
        "registers": ("32", "64"),
        "grid": ("8", "4"),
        "x_ptr": ("fp32[1024]", "bf16[1024]"),
    }
    assert [(each.mark, each.old_line, each.new_line) for each in found.source if "weights =" in each.text] == [
        ("-", 13, None),
        ("+", None, 13),
    ]


def test_a_kernel_that_gained_an_argument_is_still_on_like_shapes():
    biased = triton("matmul", more=[Argument("bias_ptr", "fp32", (16,))])
    (found,) = compared(loop(10, (triton("matmul"), 100)), loop(10, (biased, 120))).kernels
    assert (found.verdict, changes(found)) == ("slower", {"bias_ptr": (None, "fp32[16]")})


def test_a_native_kernel_with_another_block_size_is_compared():
    old, new = library("saxpy", 4096, block=(64, 1, 1)), library("saxpy", 1024, block=(256, 1, 1))
    (found,) = compared(loop(10, (old, 100)), loop(10, (new, 70))).kernels
    assert (found.verdict, changes(found)) == ("faster", {"grid": ("4096", "1024"), "block": ("64", "256")})


def test_namesakes_stay_apart_and_a_moved_checkout_does_not_matter():
    def run(folder, second_us):
        first, second = (triton("kernel", source=SOFTMAX, file=f"{folder}/{file}") for file in ("a.py", "b.py"))
        return loop(10, (first, 100), (second, second_us))

    found = compared(run("/ci/1", 10), run("/ci/2", 20))
    assert [(each.verdict, each.old_call_ns) for each in found.kernels] == [("slower", 10_000), ("noise", 100_000)]


def test_what_a_back_end_cannot_see_is_no_change():
    seen = triton("softmax", source=SOFTMAX, constexprs=(("BLOCK", "128"),), grid=(8, 1, 1))
    (found,) = compared(loop(10, (seen, 100)), loop(10, (library("softmax", 8, clock="nsys"), 100))).kernels
    assert (found.verdict, found.changes, found.source) == ("noise", (), ())
