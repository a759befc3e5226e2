"""The names and grids are those of CuPy 14 on an H100."""

import pytest

from mage_tui.costs.cupy import cost_from_name
from mage_tui.records import Kernel, Variant

ELEMENTS = 524033 * 128


def cost_of(name):
    return cost_from_name(Kernel(name, name, "library", "cupti"), Variant(0, (524033, 1, 1), (128, 1, 1)))


@pytest.mark.parametrize(
    ("name", "bytes_each", "flops_each"),
    [
        ("cupy_add__float32_float32_float32", 12, 1),
        ("cupy_multiply__float_float32_float32", 8, 1),
        ("cupy_true_divide__float64_int_float64", 16, 1),
        ("cupy_greater__float32_float_bool", 5, 1),
        ("cupy_copy__float32_float16", 6, 0),
        ("cupy_add__int64_int64_int64", 24, 0),
    ],
)
def test_a_ufunc_moves_at_most_each_array_once(name, bytes_each, flops_each):
    cost = cost_of(name)
    assert (cost.source, cost.bytes, cost.flops) == ("upper_bound", bytes_each * ELEMENTS, flops_each * ELEMENTS)


def test_other_kernels_get_no_number():
    assert (cost_of("cupy_sum").bytes, "reduction" in cost_of("cupy_sum").note) == (None, True)
    assert [cost_of(name) for name in ("cupy_random_x_mod_1", "naive_transpose", "cupy_scan__x")] == [None] * 3
