import itertools
import sys
import threading
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

from mage_tui.agent import ops, ops_calls


def next_line():
    return sys._getframe(1).f_lineno + 1


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        self.first_line = next_line()
        x = self.linear(x)
        x = x[:, :2]
        return x.sin()


def places(found):
    return {(op.name, op.backward): (op.module, op.line) for op in found}


def test_backward_ops_have_the_places_of_their_forward_ops(agent):
    network, x = Network(), torch.ones(3, 4)
    found = agent.ops(lambda: network(x).sum().backward())
    at, line = places(found), network.first_line
    assert at["aten.addmm", None] == at["aten.mm", "AddmmBackward0"] == ("Linear", line)
    assert at["aten.slice_backward", "SliceBackward0"] == ("Network", line + 1)
    assert at["aten.sin", None] == at["aten.cos", "SinBackward0"] == ("Network", line + 2)
    assert {op.file for op in found} == {__file__}


def test_a_recomputed_op_keeps_its_own_place(agent):
    network, x = Network(), torch.ones(3, 4)
    found = agent.ops(lambda: checkpoint(network, x, use_reentrant=False).sum().backward())
    forward, again = (op for op in found if op.name == "aten.addmm")
    assert (again.backward, again.module, again.line) == ("SinBackward0", "Linear", forward.line)


def test_nodes_of_two_threads_with_one_number_have_no_place(agent):
    x, results = torch.ones(2, requires_grad=True), []
    sine, exponential = (
        lambda: results.append(x.sin()),
        lambda: results.append(x.exp()),
    )
    for work in (sine, exponential):
        thread = threading.Thread(target=agent.ops, args=(work,))
        thread.start()
        thread.join()
    assert places(agent.ops(results[0].backward, torch.ones(2)))["aten.cos", "SinBackward0"] == (None, None)


def test_inference_mode_shows_the_same_ops(agent):
    network, x = nn.TransformerDecoderLayer(8, 2, 16).eval(), torch.ones(3, 2, 8)
    with torch.no_grad():
        expected = agent.ops(network, x, x)
    with torch.inference_mode():
        found = agent.ops(network, x, x)
    assert [op.cost for op in found if op.cost.flops] == [op.cost for op in expected if op.cost.flops]
    assert "aten.addmm" in {op.name for op in found}


def test_what_launches_nothing_is_skipped(agent, monkeypatch):
    x = torch.ones(4, 4)
    assert agent.ops(lambda: (x.view(16), x.T[1:], x.detach(), x.unsqueeze(0).squeeze_(), torch.empty(3))) == []
    with FakeTensorMode():
        assert agent.ops(lambda: torch.ones(3) + 1) == []
    monkeypatch.setattr(ops_calls, "GPU_TYPES", {"cuda"})
    assert agent.ops(lambda: x @ x + torch.ones(4)) == []


def test_a_subclass_shows_its_ops_on_plain_tensors(agent):
    pair = TwoTensor(torch.ones(3), torch.ones(3))
    assert [op.cost.bytes for op in agent.ops(torch.neg, pair)] == [24, 24]


def test_changing_values_make_no_new_ids(agent):
    network = Network()
    optimizer = torch.optim.AdamW(network.parameters(), foreach=True)
    counts = []
    for step in range(1, 6):
        with agent.watching():
            x = torch.randint(step, (3, 4)) * 0.1 * step + torch.arange(step, step + 4)
            network(x.roll(step))[step % 3].sum().backward()
            optimizer.param_groups[0]["lr"] = 1 / step
            optimizer.step()
        counts.append(len(agent.messages))
    assert len(set(counts[1:])) == 1


def test_whatever_changes_the_work_makes_a_new_id(agent):
    x = torch.ones(4, 6)
    calls = [(x, 0), (x, 1), (x[:2], 0), (x.double(), 0), (x[:1].expand(4, 6), 0)]
    assert len({agent.cost(torch.sum, *call).bytes for call in calls}) == len(calls)
    assert [agent.cost(torch.arange, 1, end).bytes for end in (3, 5)] == [16, 32]


def test_beyond_the_cap_ops_have_only_a_name(agent, monkeypatch):
    monkeypatch.setattr(ops, "MOST_IDS_PER_OP", 3)
    found = agent.ops(lambda: [torch.ones(size) for size in range(1, 20)])
    assert (len(agent.messages), found[2].cost.bytes) == (4, 12)
    assert (found[-1].name, found[-1].arguments, found[-1].cost.bytes) == ("aten.ones", (), None)
    assert "too many" in found[-1].cost.note


def test_an_op_that_raised_is_ended_and_described_again_when_it_works(agent):
    table, indices = torch.ones(3, 2), [torch.tensor([7]), torch.tensor([1])]
    with agent.watching() as found:
        for index in indices:
            with pytest.raises(IndexError) if index is indices[0] else torch.no_grad():
                table.index_select(0, index)
    assert agent.ended == 2
    assert "raised" in found[0].cost.note
    assert found[1].cost.bytes == 24


def test_each_recording_gets_its_own_descriptions(agent):
    found = []
    for recording in (agent.current, None, SimpleNamespace(ids=itertools.count(50), link=agent)):
        agent.current = recording
        found += agent.ops(torch.ones, 2)
    assert (len(found), list(agent.messages)) == (2, [1, 50])


def test_off_where_torch_compile_would_change(agent, monkeypatch):
    monkeypatch.delattr(torch.utils._python_dispatch, "set_is_in_mode_without_ignore_compile_internals")
    ops.watch_ops(agent, torch)
    assert "--ops is off" in agent.notes[0]
    assert ops._threads is None
