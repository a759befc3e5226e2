"""Sizes that no interpreter could run, against formulas worked out from the kernels."""

import pytest

pytest.importorskip("triton")

import torch
from ir.compiling import compiled
from ir.launches import CASES
from triton import cdiv

from mage_tui.costs.ir.launch_cost import cost_of

TILE = (128, 128, 64)


def cost(name, source="exact", budget_s=30, varying=(), **sizes):
    with torch.device("meta"):
        launch = compiled(CASES[name].build(**sizes), varying=varying)
    result = cost_of(launch, budget_s=budget_s)
    assert result.source == source, result.note
    return result


def test_three_billion_elements_in_three_million_programs():
    n = 3 * 10**9 + 7
    result = cost("add", n=n, block=1024)
    assert (result.flops, result.bytes, result.requested_bytes) == (cdiv(n, 1024) * 1024, 12 * n, 12 * n)


def test_bytes_that_two_arguments_share_count_once():
    assert cost("add_overlapping", n=10**8).bytes == 4 * (10**8 + 300) + 4 * 10**8


@pytest.mark.parametrize("name", ["matmul", "persistent_matmul", "flattened_matmul"])
def test_a_matmul_moves_each_matrix_once_but_asks_for_it_often(name):
    n = 8192
    result = cost(name, m=n, n=n, k=n, tile=TILE, **({} if name == "matmul" else {"programs": 132}))
    assert result.flops_by_type == (("fp16 tensor", 2 * n**3),)
    assert (result.matmul_flops, result.bytes) == (2 * n**3, (2 + 2 + 4) * n * n)
    assert result.requested_bytes == 2 * 2 * n * n * (n // 128) + 4 * n * n


@pytest.mark.parametrize("name", ["matmul", "block_pointer_matmul", "descriptor_matmul"])
def test_a_ragged_matmul_computes_its_padding_but_does_not_move_it(name):
    if not CASES[name].runs_here:
        pytest.skip("not in this Triton")
    m, n, k = 8000, 50264, 4104
    result = cost(name, m=m, n=n, k=k)
    assert result.flops == 2 * 32**3 * cdiv(m, 32) * cdiv(n, 32) * cdiv(k, 32)
    assert result.bytes == 2 * m * k + 2 * k * n + 4 * m * n


def test_an_atomic_reads_and_writes():
    assert cost("split_matmul", m=4000, n=4000, k=4000).bytes == (4 + 4 + 2 * 4) * 4000**2


def test_causal_attention_does_half_the_products():
    heads, length, d = 128, 8192, 128
    result = cost("causal_attention", heads=heads, length=length, d=d, tile=(128, 64))
    assert result.matmul_flops == heads * 4 * d * length * (length + 128) // 2
    assert result.bytes == 4 * 2 * heads * length * d
    assert [label for label, _ in result.flops_by_type] == ["fp16 tensor", "fp32"]


def test_only_the_used_part_of_a_cache_counts():
    result = cost("read_cache", batch=64, capacity=32768, used=9001, heads=8, d=128)
    used, out = 2 * 64 * 9001 * 8 * 128, 4 * 64 * 32 * 128
    assert (result.bytes, result.requested_bytes) == (used + out, 4 * used + out)


def test_a_length_that_varies_gives_no_cost_but_a_seed_is_harmless():
    assert "used, which changes" in cost("read_cache", None, varying=["used"]).note
    assert cost("dropout", varying=["seed"]) == cost("dropout")


def test_a_mask_that_varies_is_bounded_by_the_tensors():
    result = cost("add", "upper_bound", varying=["n"], n=10**8 + 1, block=1024)
    assert result.bytes == 12 * (10**8 + 1)
    assert "n, which changes" in result.note


def test_a_gather_is_bounded_by_the_table_or_by_what_it_asks_for():
    row = 4 * 1024
    assert cost("embedding", "upper_bound", tokens=10**6, vocabulary=500, d=1024).bytes == 10**6 * (4 + row) + 500 * row
    assert cost("embedding", "upper_bound", tokens=100, vocabulary=50000, d=1024).bytes == 100 * (4 + 2 * row)


def test_interleaved_views_share_every_sixth_element():
    rows, columns = 30001, 10001
    result = cost("add_views", rows=rows, columns=columns, x_strides=(65536, 3), y_strides=(65536, 2), apart=5)
    in_a_row = len({3 * at for at in range(columns)} | {5 + 2 * at for at in range(columns)})
    assert result.bytes == 4 * rows * (in_a_row + columns)


@pytest.mark.parametrize(
    ("name", "sizes", "expected"),
    [
        ("softmax", {"rows": 10**6, "columns": 1000, "programs": 528}, 8 * 10**9),
        ("rms_norm", {"rows": 200_000, "columns": 5000}, 4 * 10**9 + 4 * 5000),
        ("grid_stride", {"n": 10**9 + 1, "programs": 2}, 8 * (10**9 + 1)),
        ("interleaved_rope", {"rows": 10**7}, 8 * 64 * 10**7 + 128),
        ("stencil", {"rows": 30000, "columns": 30000}, 4 * (30000**2 - 4) + 4 * 29998**2),
        ("triangle", {"n": 8192, "block": 64}, 8 * 8192 * 8193 // 2),
        ("permute_and_bias", {"batch": 1024, "length": 1023}, 4 * 1024 * 1023 * 768 + 2 * 768),
        ("cat", {"rows": 10**6, "left": 777, "right": 129}, 8 * 906 * 10**6),
        ("max_pool", {"planes": 16384, "side": 56}, 4 * 5 * 16384 * 56**2),
        ("upsample", {"planes": 16384, "side": 56}, 4 * 5 * 16384 * 56**2),
        ("reflection_pad", {"planes": 16384, "side": 224}, 4 * 16384 * (224**2 + 226**2)),
        ("split_channel_sum", {"batch": 250, "channels": 64, "area": 3136, "splits": 13}, 256 * (250 * 3136 + 13)),
    ],
)
def test_distinct_bytes(name, sizes, expected):
    assert cost(name, **sizes).bytes == expected


def test_what_is_too_irregular_is_a_bound():
    n = 40000
    result = cost("triangle", "upper_bound", budget_s=0.1, n=n, block=32)
    assert result.bytes >= 8 * n * (n + 1) // 2
    assert "upper bound" in result.note


def test_without_time_the_cost_is_unknown():
    assert "time allowed" in cost("matmul", None, budget_s=-1).note
