import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("triton")

from ir.compiling import compiled
from ir.launches import CASES, VERSION

pytestmark = pytest.mark.slow

FIGURES = ("flops", "matmul_flops", "bytes", "requested_bytes")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)


def assert_exact(cost, seen):
    assert cost.source == "exact", cost.note
    assert (cost.bytes, cost.requested_bytes) == (seen["bytes"], seen["requested_bytes"])
    assert cost.matmul_flops == seen["matmul_flops"]
    # The compiler folds a few operations away.
    assert cost.flops == pytest.approx(seen["flops"], rel=0.01)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.runs_here])
def test_a_cost_is_what_the_interpreter_does_or_says_that_it_is_not(name, observe, costs):
    case, seen = CASES[name], observe(name)
    counted = seen["counted"]
    assert counted["source"] == "exact"
    assert [counted[figure] for figure in FIGURES] == pytest.approx([seen[figure] for figure in FIGURES], rel=0.01)
    for cost in costs(compiled(case.build())):
        assert cost.source == case.source, cost.note
        if case.source == "exact":
            assert_exact(cost, seen)
            assert dict(cost.flops_by_type) == pytest.approx(dict(counted["flops_by_type"]), rel=0.01)
            assert sum(dict(cost.flops_by_type).values()) == cost.flops
            continue
        assert case.blames in cost.note
        if case.source is None:
            assert [getattr(cost, figure) for figure in FIGURES] == [None] * 4
        else:
            assert cost.flops >= seen["flops"]
            assert seen["bytes"] <= cost.bytes <= 5 * seen["bytes"]
            assert cost.requested_bytes is None or cost.requested_bytes >= seen["requested_bytes"]


@pytest.mark.skipif(VERSION < (3, 4), reason="descriptors need TMA")
@pytest.mark.parametrize("name", ["descriptor_matmul", "shifted_tiles", "gather_rows"])
def test_descriptors_cost_the_same_where_they_become_pointers(name, observe, costs):
    launch = compiled(CASES[name].build(), capability=80)
    assert "tt.descriptor" not in launch.ttir
    for cost in costs(launch):
        assert_exact(cost, observe(name))


def check(observe, costs, name, **sizes):
    seen = observe(name, **sizes)
    for cost in costs(compiled(CASES[name].build(**sizes))):
        assert_exact(cost, seen)


sides = st.integers(1, 70)
strides = st.tuples(st.integers(0, 150), st.integers(0, 9)) | st.tuples(st.integers(0, 9), st.integers(0, 150))


@seeded
@given(rows=sides, columns=sides, x_strides=strides, out_strides=strides, tile=st.sampled_from([(32, 32), (1, 64)]))
def test_tiles_of_any_shape_and_strides(observe, costs, rows, columns, x_strides, out_strides, tile):
    check(
        observe, costs, "copy_2d", rows=rows, columns=columns, x_strides=x_strides, out_strides=out_strides, tile=tile
    )


@seeded
@given(rows=sides, columns=sides, x_strides=strides, y_strides=strides, apart=st.integers(0, 400))
def test_any_two_views_of_one_storage(observe, costs, rows, columns, x_strides, y_strides, apart):
    check(
        observe, costs, "add_views", rows=rows, columns=columns, x_strides=x_strides, y_strides=y_strides, apart=apart
    )


@settings(seeded, max_examples=15)
@given(st.sampled_from(["persistent_matmul", "flattened_matmul"]), st.integers(1, 400), sides, sides, st.integers(1, 9))
def test_persistent_matmuls_of_any_shape(observe, costs, name, m, n, k, programs):
    check(observe, costs, name, m=m, n=n, k=k, programs=programs)
