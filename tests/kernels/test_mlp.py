import pytest
import torch
from twins import DEVICE, assert_near, assert_twins, randn

import mage_tui
from mage_tui.bench.op_cases import plain_gated_mlp

LARGE = (1100, 1032, 2056) if DEVICE == "cuda" else (264, 72, 264)


def check(x, hidden):
    module = mage_tui.FusedMLP(x.shape[-1], hidden, device=DEVICE, dtype=x.dtype)
    names = [name for name, _ in module.named_parameters()]
    assert names == ["gate_up_proj.weight", "down_proj.weight"]

    def ours(x, *weights):
        return torch.func.functional_call(module, dict(zip(names, weights, strict=True)), x)

    assert_twins(ours, plain_gated_mlp, x, *module.parameters(), roundings=6)
    return module


@pytest.mark.parametrize("shape", [(21,), (2, 19, 24), (0, 8)], ids=str)
def test_values_and_gradients(shape, dtype):
    check(randn(*shape, dtype=dtype), 35)


def test_many_tiles(path):
    tokens, dim, hidden = LARGE
    check(randn(tokens, dim, dtype=torch.float16), hidden)


def test_without_gradients_the_projections_stay_in_registers(launches):
    x = randn(40, 24).T
    module = check(x, 50)
    launches.clear()
    with torch.no_grad():
        assert_near(module(x), plain_gated_mlp(*(each.double() for each in (x, *module.parameters()))), 6)
    assert [name for name, _ in launches] == ["gated_projection", "matmul_tiles"]
    assert launches[0][1]["projections"] is None


def test_llamas_weights_load():
    gate, up, down, x = randn(12, 8), randn(12, 8), randn(8, 12), randn(3, 8)
    model = torch.nn.Sequential(mage_tui.FusedMLP(8, 12, device=DEVICE))
    model.load_state_dict({"0.gate_proj.weight": gate, "0.up_proj.weight": up, "0.down_proj.weight": down})
    assert_near(model(x), (torch.nn.functional.silu(x @ gate.T) * (x @ up.T)) @ down.T, 6)
