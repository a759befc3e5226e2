"""Networks written twice: with the library, and with PyTorch alone."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional
from twins import DEVICE, assert_near, assert_twins, randn

import mage_tui
from mage_tui.bench.op_cases import plain_attention, plain_gated_mlp, plain_rope
from mage_tui.kernels.mlp import gated_mlp

PLAIN = SimpleNamespace(
    tensor_join=torch.einsum,
    add=torch.add,
    mul=torch.mul,
    fma=lambda x, y, z: x * y + z,
    gelu=functional.gelu,
    softmax=lambda x: x.softmax(-1),
    layernorm=lambda x, *rows: functional.layer_norm(x, x.shape[-1:], *rows),
    rmsnorm=lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-6),
    matmul=torch.matmul,
    rope=plain_rope,
    flash_attention=plain_attention,
)
BATCH, LENGTH, HEADS, HEAD_DIM, DIM, HIDDEN = 2, 9, 2, 8, 16, 24


def check(network, *inputs, roundings=8):
    return assert_twins(partial(network, mage_tui), partial(network, PLAIN), *inputs, roundings=roundings)


def test_an_embedding_is_a_join_with_one_hot_rows():
    tokens, table = torch.randint(11, (BATCH, LENGTH), device=DEVICE), randn(11, DIM)
    rows = functional.one_hot(tokens, 11).float()
    result = assert_twins(
        partial(mage_tui.tensor_join, "btv,vd->btd", rows), partial(functional.embedding, tokens), table
    )
    assert torch.equal(result, table[tokens])


def attend(ops, q, k, v):
    scores = ops.tensor_join("...qd,...kd->...qk", q, k)
    return ops.tensor_join("...qk,...kd->...qd", ops.softmax(ops.mul(scores, q.shape[-1] ** -0.5)), v)


@pytest.mark.parametrize("outer", [(), (BATCH, HEADS)], ids=["one head", "batched"])
def test_attention(outer):
    inputs = [randn(*outer, LENGTH, HEAD_DIM) for _ in "qkv"]
    assert_twins(partial(attend, mage_tui), functional.scaled_dot_product_attention, *inputs, roundings=4)


def block(ops, x, first_norm, into_heads, out_of_heads, second_norm, up, down):
    q, k, v = ops.tensor_join("btd,dnhe->nbhte", ops.layernorm(x, first_norm), into_heads)
    x = ops.add(x, ops.tensor_join("bhte,hed->btd", attend(ops, q, k, v), out_of_heads))
    hidden = ops.gelu(ops.tensor_join("btd,df->btf", ops.layernorm(x, second_norm), up))
    return ops.add(x, ops.tensor_join("btf,fd->btd", hidden, down))


def block_weights():
    shapes = (DIM,), (DIM, 3, HEADS, HEAD_DIM), (HEADS, HEAD_DIM, DIM), (DIM,), (DIM, HIDDEN), (HIDDEN, DIM)
    return [randn(*shape) / 4 + (len(shape) == 1) for shape in shapes]


def test_a_transformer_block():
    check(block, randn(BATCH, LENGTH, DIM), *block_weights())


def test_stacked_blocks():
    def stack(ops, x, *weights):
        for first in range(0, len(weights), 6):
            x = block(ops, x, *weights[first : first + 6])
        return x

    check(stack, randn(BATCH, LENGTH, DIM), *block_weights(), *block_weights(), *block_weights(), roundings=16)


def test_norm_with_dropout_and_residual():
    mask = functional.dropout(torch.ones(BATCH, LENGTH, DIM, device=DEVICE), 0.25)

    def layer(ops, x, weight, *rows):
        dropped = ops.tensor_join("btd,de,bte->bte", x, weight, mask.to(x.dtype))
        return ops.layernorm(ops.add(x, dropped), *rows)

    check(layer, randn(BATCH, LENGTH, DIM), randn(DIM, DIM), randn(DIM), randn(DIM))


def language_model(ops, mlp, tokens, table, first_norm, qkv, out, second_norm, gate_up, down):
    """Llama in small: four query heads share two of keys."""
    x, tables = table[tokens], mage_tui.rope_tables(torch.arange(tokens.shape[1], device=DEVICE), HEAD_DIM)
    heads = ops.matmul(ops.rmsnorm(x, first_norm), qkv).unflatten(-1, (-1, HEAD_DIM)).transpose(1, 2)
    q, k, v = heads.split([4, 2, 2], 1)
    attended = ops.flash_attention(ops.rope(q, *tables), ops.rope(k, *tables), v, True)
    x = ops.add(x, ops.matmul(attended.transpose(1, 2).flatten(2), out))
    x = ops.add(x, mlp(ops.rmsnorm(x, second_norm), gate_up, down))
    return ops.tensor_join("btd,vd->bvt", x, table)


def loss_curve(ops, mlp, dtype):
    torch.manual_seed(1)
    shapes = (7, DIM), (DIM,), (DIM, 8 * HEAD_DIM), (4 * HEAD_DIM, DIM), (DIM,), (2 * HIDDEN, DIM), (DIM, HIDDEN)
    weights = [(randn(*shape) / 4 + (len(shape) == 1)).to(dtype).requires_grad_() for shape in shapes]
    optimizer, losses = torch.optim.SGD(weights, lr=0.1, momentum=0.8), []
    for _ in range(12):
        counting = (torch.randint(7, (1, 1), device=DEVICE) + torch.arange(15, device=DEVICE)) % 7
        loss = functional.cross_entropy(language_model(ops, mlp, counting[:, :-1], *weights), counting[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def test_a_tiny_transformer_trains_as_its_twin_does():
    losses = loss_curve(mage_tui, gated_mlp, torch.float32)
    assert_near(losses, loss_curve(PLAIN, plain_gated_mlp, torch.float64), 16)
    assert losses[-1] < losses[0] / 4
