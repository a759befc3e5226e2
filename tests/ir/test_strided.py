import pytest

pytest.importorskip("triton")

import torch
from ir import kernels
from ir.compiling import compiled
from ir.launches import CASES, launch

from mage_tui.costs.ir.launch_cost import cost_of
from mage_tui.records import Strided

SIZE = {"rows": 256, "columns": 256}


def strided(name, **sizes):
    cost = cost_of(compiled(CASES[name].build(**sizes)), budget_s=60)
    assert cost.source
    return cost.strided


def test_reading_down_a_column_uses_an_eighth_of_each_sector():
    found = strided("copy_2d", **SIZE, x_strides=(1, 256), out_strides=(256, 1), tile=(1, 64))
    assert found == Strided("x", 1024, 0.125, 4 * 256 * 256)


def test_every_other_element_is_just_strided():
    assert strided("copy_2d", **SIZE, x_strides=(256, 1), out_strides=(512, 2)) == Strided("out", 8, 0.5, 4 * 256 * 256)


def test_a_flat_index_into_a_transposed_view_is_strided():
    found = strided("add_views", **SIZE, x_strides=(256, 1), y_strides=(1, 256), apart=65536)
    assert (found.argument, found.stride_bytes, found.used_share) == ("y", 1024, 0.125)


def test_of_two_strided_arguments_the_one_that_asks_for_more_is_named():
    wide, narrow = torch.empty(256, 256, dtype=torch.float64), torch.empty(256, 256, dtype=torch.float16)
    for x, out, heavier in ((wide, narrow, "x"), (narrow, wide, "out")):
        both = launch(kernels.copy_2d, (256, 4), x, out, 256, 256, 1, 256, 1, 256, 1, 64)
        assert cost_of(compiled(both), budget_s=60).strided.argument == heavier


@pytest.mark.parametrize("x_strides", [(256, 1), (1, 256), (257, 1), (0, 1), (0, 0)])
def test_tiles_that_are_dense_transposed_misaligned_or_broadcast_are_not(x_strides):
    assert strided("copy_2d", **SIZE, x_strides=x_strides, out_strides=(256, 1)) is None


@pytest.mark.parametrize(
    "name",
    [
        "interleaved_rope",
        "max_pool",
        "upsample",
        "matmul",
        "causal_attention",
        "embedding",
        "histogram",
        "calls",
        "cat",
    ],
)
def test_ordinary_kernels_are_not(name):
    assert strided(name) is None
