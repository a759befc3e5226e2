import pytest
import torch
from twins import DEVICE, assert_near, assert_twins, on_a_gpu, randn

import mage_tui
from mage_tui.kernels.tiles import uses_tma
from mage_tui.kernels.tuning import gpu_of

HALF = torch.float16
# Enough tiles of the largest size that each SM has several, with ragged edges.
LARGE = (2040, 1064, 4088) if DEVICE == "cuda" else (504, 72, 504)


def check(a, b, op=mage_tui.matmul):
    return assert_twins(op, torch.matmul, a, b, roundings=2)


@pytest.mark.parametrize("size", [(1, 1, 1), (17, 33, 65), (72, 40, 136), (0, 5, 3), (4, 0, 3), (4, 5, 0)], ids=str)
def test_any_size(size, dtype):
    m, k, n = size
    assert check(randn(m, k, dtype=dtype), randn(k, n, dtype=dtype)).dtype == dtype


@pytest.mark.parametrize("layouts", ["nn", "nt", "tn", "tt"])
def test_transposed_operands_are_not_copied(layouts, path, launches):
    m, k, n = LARGE
    a = randn(m, k, dtype=HALF) if layouts[0] == "n" else randn(k, m, dtype=HALF).T
    b = randn(k, n, dtype=HALF) if layouts[1] == "n" else randn(n, k, dtype=HALF).T
    check(a, b)
    forward, *backward = (arguments for name, arguments in launches if name == "matmul_tiles")
    assert (forward["a"].data_ptr(), forward["b"].data_ptr()) == (a.data_ptr(), b.data_ptr())
    assert all(uses_tma(each[name]) == (path == "tma") for each in (forward, *backward) for name in "ab")
    for each, operand in zip(backward, (b, a), strict=True):
        assert operand.data_ptr() in (each["a"].data_ptr(), each["b"].data_ptr())


@pytest.mark.parametrize("waves", [(1, 1), (1, 2), (2, 2)], ids=str)
def test_each_smaller_tile(waves, path):
    sm_count = gpu_of(randn(1)).sm_count
    check(randn(64 * waves[0] - 8, 136, dtype=HALF), randn(136, 64 * waves[1] * sm_count - 8, dtype=HALF))


def test_a_weight_gets_a_gradient_in_its_own_layout():
    weight = randn(24, 16).requires_grad_()
    (gradient,) = torch.autograd.grad(mage_tui.matmul(randn(3, 5, 16), weight.T).sum(), weight)
    assert gradient.is_contiguous()


@pytest.mark.parametrize(
    "shapes",
    [
        [(24,), (24,)],
        [(24,), (3, 24, 8)],
        [(3, 5, 24), (24,)],
        [(2, 3, 5, 24), (24, 8)],
        [(5, 24), (3, 24, 8)],
        [(2, 1, 5, 24), (3, 24, 8)],
        [(2, 1, 2, 5, 8), (3, 1, 8, 8)],
        [(0, 5, 8), (8, 8)],
        [(1, 1, 5, 8), (1, 8, 8)],
    ],
    ids=str,
)
def test_vectors_and_broadcasts(shapes, path):
    check(*(randn(*shape, dtype=HALF) for shape in shapes))


def test_strides_that_tma_cannot_take(path):
    check(randn(41, 67, dtype=HALF)[1:, 3:], randn(64, 48, dtype=HALF))
    check(randn(40, 64, dtype=HALF)[::2, ::2], randn(1, 24, dtype=HALF).expand(32, 24))
    check(randn(3, 16, 24, dtype=HALF).mT, randn(16, 8, dtype=HALF))
    check(randn(2, 9, 3, 16, dtype=HALF).transpose(1, 2), randn(2, 24, 3, 16, dtype=HALF).permute(0, 2, 3, 1))


def test_a_result_whose_rows_tma_cannot_store(path):
    m, k, n = LARGE
    check(randn(m, k, dtype=HALF), randn(n + 1, k, dtype=HALF).T)


def test_bmm(dtype):
    check(randn(3, 20, 35, dtype=dtype), randn(3, 9, 35, dtype=dtype).mT, mage_tui.bmm)


def test_a_long_inner_dimension_is_shared_out(path, launches):
    check(randn(2, 8, 5000, dtype=HALF), randn(2, 5000, 16, dtype=HALF))
    assert launches[0][1]["parts"] > 1


def test_sums_are_kept_in_float32():
    ones = torch.ones(16, 4096, dtype=torch.bfloat16, device=DEVICE)
    assert (mage_tui.matmul(ones, ones.T) == 4096).all()


def test_nan_beyond_an_edge_stays_out(path):
    a, b = (torch.full((64, 64), torch.nan, dtype=HALF, device=DEVICE) for _ in "ab")
    a, b = a[:20, :40].normal_(), b[:40, :24].normal_()
    assert_near(mage_tui.matmul(a, b), a.double() @ b.double())


@on_a_gpu
def test_float32_is_exact_until_pytorch_is_told_otherwise():
    a, b = randn(2048, 256), randn(256, 2048)
    exact = a.double() @ b.double()
    assert_near(mage_tui.matmul(a, b), exact, 2)
    torch.set_float32_matmul_precision("high")
    try:
        assert 1e-4 < (mage_tui.matmul(a, b) - exact).norm() / exact.norm() < 2e-3
    finally:
        torch.set_float32_matmul_precision("highest")
