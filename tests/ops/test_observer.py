import sys
import threading
import time
import weakref
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

from mage_tui.agent import ops, ops_places, torch_layout
from mage_tui.agent.inductor_lines import kernel_lines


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


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_recomputed_and_backward_ops_land_on_their_layers(agent, is_reentrant):
    model, x = nn.ModuleDict({"blocks": nn.ModuleList([Network(), Network()])}), torch.ones(3, 4, requires_grad=True)
    model.forward = lambda: sum(checkpoint(each, x, use_reentrant=is_reentrant) for each in model["blocks"])
    optimizer = torch.optim.SGD(model.parameters())
    found = agent.ops(lambda: (model().sum().backward(), optimizer.step()))
    first, second = "blocks.0.linear", "blocks.1.linear"
    assert [(op.phase, op.layer) for op in found if op.name in ("aten.addmm", "aten.mm")] == [
        *(("forward", first), ("forward", second)),
        *(("recompute", second), ("backward", second), ("backward", second)),
        *(("recompute", first), ("backward", first), ("backward", first)),
    ]
    assert {op.line for op in found if op.name == "aten.addmm"} == {model["blocks"][0].first_line}
    assert (found[-1].phase, found[-1].layer) == ("optimizer", None)
    assert next(op.phase for op in found if op.name == "aten.sum") == "forward"


def test_layers_are_named_through_wrappers_and_apart_between_models(agent):
    class Wrapper(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self._orig_mod = inner

        def forward(self, x):
            return self._orig_mod(x)

    models, x = [Wrapper(Network()), Network(), Network(), nn.ReLU()], torch.ones(3, 4)
    assert [op.layer for each in models for op in agent.ops(each, x)] == [
        *("linear", "Network", "Network.linear", "Network", "Network#2.linear", "Network#2", "ReLU")
    ]


def test_a_librarys_line_comes_with_the_users(agent):
    scope = {}
    exec(compile("def double(x):\n    return x + x", "/env/site-packages/library/maths.py", "exec"), scope)
    x = torch.ones(2)
    line = next_line()
    (op,) = agent.ops(lambda: scope["double"](x))
    assert (op.file, op.line, op.user_file, op.user_line) == (scope["double"].__code__.co_filename, 2, __file__, line)
    assert op.cost.bytes == 16


def test_autocasts_casts_are_ops_of_their_own(agent):
    x, y = torch.ones(4, 8), torch.ones(8, 2)
    with torch.autocast("cpu", torch.bfloat16):
        found = agent.ops(torch.mm, x, y)
    # The outer call launches nothing itself.
    assert sorted((op.name, op.arguments[0].dtype) for op in found[1:]) == [
        *[("aten._to_copy", "fp32")] * 2,
        ("aten.mm", "bf16"),
    ]


def test_gradients_are_still_taken_over_and_not_copied(agent):
    x, addresses = torch.ones(64, requires_grad=True), []
    x.register_hook(lambda gradient: addresses.append(gradient.data_ptr()))
    agent.ops(lambda: x.sin().sum().backward())
    assert addresses == [x.grad.data_ptr()]


@pytest.mark.filterwarnings("ignore")
def test_tensors_of_every_layout_are_read_without_a_word(agent, capfd):
    many = torch.ones(2, 3, 2, 1, 2, 2, 5).transpose(1, 6)
    assert agent.ops(torch.neg, many)[0].arguments[0].shape == many.shape
    for odd in (torch.eye(3).to_sparse(), torch.eye(3).to_sparse_csr(), torch.nested.nested_tensor([torch.ones(2)])):
        assert "sparse" in agent.cost(torch.neg, odd).note
    assert capfd.readouterr() == ("", "")


def sine(x):
    return x.sin(), x.exp()


@pytest.mark.parametrize(
    ("other", "line"),
    [(lambda x: x.cos().exp(), None), (torch.no_grad()(torch.neg), sine.__code__.co_firstlineno + 1)],
    ids=["trains", "serves"],
)
def test_a_node_has_no_place_if_two_threads_may_have_made_it(agent, other, line):
    x, results, lock, is_done = torch.ones(2, requires_grad=True), {}, threading.Lock(), threading.Barrier(3)

    def in_turn(name, work):
        with lock, agent.watching():
            results[name] = work(x)
        is_done.wait()

    # This thread's own numbers move on, past theirs.
    sine(x)
    for name, work in (("first", sine), ("other", other)):
        threading.Thread(target=in_turn, args=(name, work)).start()
    is_done.wait()
    assert places(agent.ops(results["first"][0].backward, torch.ones(2)))["aten.cos", "SinBackward0"] == (None, line)


def test_inference_mode_shows_the_same_ops(agent):
    network, x = nn.TransformerDecoderLayer(8, 2, 16).eval(), torch.ones(3, 2, 8)
    with torch.no_grad():
        expected = agent.ops(network, x, x)
    with torch.inference_mode():
        found = agent.ops(network, x, x)
    assert [op.cost for op in found if op.cost.flops] == [op.cost for op in expected if op.cost.flops]
    assert "aten.addmm" in {op.name for op in found}


def test_what_launches_nothing_is_skipped(agent):
    x = torch.ones(4, 4)
    assert agent.ops(lambda: (x.view(16), x.T[1:], x.detach(), x.unsqueeze(0).squeeze_(), torch.empty(3))) == []
    with FakeTensorMode():
        assert agent.ops(lambda: torch.ones(3) + 1) == []
    agent.watch(torch_layout.CUDA)
    assert agent.ops(lambda: x @ x + torch.ones(4)) == []


def test_a_subclass_shows_its_ops_on_plain_tensors(agent):
    pair = TwoTensor(torch.ones(3), torch.ones(3))
    assert [op.cost.bytes for op in agent.ops(torch.neg, pair)] == [24, 24]


def test_a_changing_learning_rate_makes_no_new_ids(agent):
    network, x = Network(), torch.ones(3, 4)
    optimizer = torch.optim.AdamW(network.parameters(), foreach=True)
    counts = []
    for step in range(1, 6):
        with agent.watching():
            network(x * (0.1 * step)).sum().backward()
            optimizer.param_groups[0]["lr"] = 1 / step
            optimizer.step()
        counts.append(len(agent.observed))
    assert len(set(counts[1:])) == 1


def test_whatever_changes_the_work_makes_a_new_id(agent):
    x = torch.ones(4, 6)
    calls = [(x, 0), (x, 1), (x[:2], 0), (x.double(), 0), (x[:1].expand(4, 6), 0)]
    assert len({agent.cost(torch.sum, *call).bytes for call in calls}) == len(calls)
    assert [agent.cost(torch.arange, 0.5, end).bytes for end in (2.5, 4.5)] == [8, 16]


def test_beyond_the_cap_ops_have_only_a_name(agent, monkeypatch):
    monkeypatch.setattr(ops, "MOST_IDS_PER_OP", 3)
    tensors = [torch.ones(size) for size in range(1, 20)]
    found = agent.ops(lambda: [each.neg() for each in tensors])
    assert (len(agent.observed), found[2].cost.bytes) == (4, 24)
    assert (found[-1].name, found[-1].arguments, found[-1].cost.bytes) == ("aten.neg", (), None)
    assert "too many" in found[-1].cost.note


def test_an_op_that_raised_is_described_again_when_it_works(agent):
    table, indices = torch.ones(3, 2), [torch.tensor([7]), torch.tensor([1])]
    with agent.watching() as found:
        for index in indices:
            with pytest.raises(IndexError) if index is indices[0] else torch.no_grad():
                table.index_select(0, index)
    assert "raised" in found[0].cost.note
    assert found[1].cost.bytes == 24


def test_each_recording_gets_its_own_descriptions(agent):
    x = torch.ones(2)
    first = agent.ops(torch.neg, x)
    agent.current = None
    assert agent.ops(torch.neg, x) == []
    agent.connect(50)
    assert (agent.ops(torch.neg, x)[0].cost, agent.begun) == (first[0].cost, [1, 50])


def test_a_build_whose_observers_have_other_fields_is_left_alone(observer, monkeypatch):
    monkeypatch.setattr(torch_layout, "CALLBACK_FIELDS", "StartCallback start_; long added_;")
    with pytest.raises(torch_layout.UnknownLayout):
        torch_layout.Observer(torch, observer._library._name)


def test_an_inductor_kernels_line_is_that_of_most_of_its_nodes():
    graph = """
        # File: /env/site-packages/torch/nn/functional.py:9 in relu, code: relu(x)
        relu: "f32[4][1]cuda:0" = torch.ops.aten.relu.default(x)
        # File: /src/model.py:12 in forward, code: x = x * x + 1
        mul: "f32[4][1]cuda:0" = torch.ops.aten.mul.Tensor(relu, relu)
        add: "f32[4][1]cuda:0" = torch.ops.aten.add.Tensor(mul, 1)
        # File: /src/model.py:13 in forward, code: return x.sin()
        sin: "f32[4][1]cuda:0" = torch.ops.aten.sin.default(add)
    """

    def kernel(name, *nodes):
        fragment = "".join(f"#   %{node} : Tensor = call_function[target=op](args = ())\n" for node in nodes)
        return f"# kernel path: /cache/ab/{name}\n# Graph fragment:\n{fragment}kernel = async_compile.triton()\n"

    code = kernel("a.py", "relu", "mul", "add", "sin") + kernel("b.py", "relu") + kernel("c.py", "sin")
    assert kernel_lines(code, graph) == {"a.py": ("/src/model.py", 12), "c.py": ("/src/model.py", 13)}


@pytest.mark.parametrize(
    "batched",
    [torch.func.vmap(torch.mm), torch.func.vmap(torch.func.grad(lambda x, y: torch.mm(x, y).sum()))],
    ids=["plain", "grad"],
)
def test_vmaps_ops_cost_the_whole_batch(agent, batched):
    found = agent.ops(batched, torch.ones(5, 3, 4), torch.ones(5, 4, 2))
    # Launches belong to the innermost op.
    assert [op.cost.flops for op in found if op.name.endswith("mm")][-1] == 5 * 2 * 3 * 4 * 2


def test_a_new_thread_does_not_get_the_places_of_one_that_has_ended(agent, monkeypatch):
    monkeypatch.setattr(ops_places, "native", SimpleNamespace(get_ident=lambda: 1))
    x = torch.ones(2, requires_grad=True)
    with agent.watching() as found:
        for work in (lambda: [x.exp() for _ in range(50)], lambda: sine(x)[0].sum().backward()):
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
    assert places(found)["aten.cos", "SinBackward0"] == (None, sine.__code__.co_firstlineno + 1)


def test_the_code_that_called_an_op_is_not_kept(agent):
    code = compile("x.neg()", "made.py", "eval")
    assert agent.ops(eval, code, {"x": torch.ones(2)})[0].file == "made.py"
    reference = weakref.ref(code)
    del code
    assert reference() is None


def test_running_out_of_stack_in_an_op_raises_nothing_more(agent):
    x, caught = torch.ones(2), []

    def descend():
        x.neg()
        descend()

    def work():
        try:
            descend()
        except RecursionError:
            caught.append(True)

    agent.note = len
    with agent.watching():
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        work()
    assert caught == [True, True]


def test_what_is_raised_in_another_threads_op_stays_on_that_thread(agent):
    class Stop(BaseException):
        pass

    def stop():
        raise Stop

    def work():
        try:
            x.neg()
            time.sleep(0)
        except Stop:
            stopped.append(True)

    x, stopped, agent.recording = torch.ones(2), [], stop
    with agent.watching():
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    assert stopped == [True]
