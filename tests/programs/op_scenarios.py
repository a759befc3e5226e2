"""Prints what PyTorch does in cases that observing its ops could change. With --ops it must print the same."""

import copy
import gc
import io
import json
import re
import sys
import tempfile
import warnings
import weakref

import torch
from torch import nn
from torch.nn import functional
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SCENARIOS = []
scenario = SCENARIOS.append


def random(*shape, **options):
    return torch.randn(shape, device=DEVICE, **options)


def model():
    return nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Dropout(0.1), nn.Linear(16, 4)).to(DEVICE)


def gradients(network, result):
    result.square().sum().backward()
    return [result, *(parameter.grad for parameter in network.parameters())]


@scenario
def dynamo_is_not_imported():
    return gradients(network := model(), network(random(2, 8))), "torch._dynamo" in sys.modules


@scenario
def training_under_autocast():
    network = model()
    optimizer = torch.optim.AdamW(network.parameters(), foreach=True)
    for _ in range(2):
        with torch.autocast(DEVICE, torch.bfloat16):
            result = network(random(2, 8))
        gradients(network, result)
        optimizer.step()
    return list(network.parameters())


@scenario
def inference_under_autocast():
    network, outside = model().eval(), random(2, 8)
    with torch.inference_mode(), torch.autocast(DEVICE, torch.bfloat16):
        scores = network(outside)
        loss = functional.cross_entropy(scores, torch.tensor([1, 2], device=DEVICE))
        outside.square_()
        return scores, loss, outside.reshape(-1)._is_view(), outside._version


@scenario
def kernels_that_call_other_ops():
    with torch.autocast(DEVICE, torch.bfloat16):
        grid = functional.affine_grid(random(1, 2, 3), [1, 1, 2, 2], align_corners=False)
    return grid, torch.linalg.pinv(random(3, 3, dtype=torch.complex64))


@scenario
def custom_op():
    @torch.library.custom_op("scenarios::square", mutates_args=())
    def square(x: torch.Tensor) -> torch.Tensor:
        return x @ x

    with torch.autocast(DEVICE, torch.bfloat16):
        return square(random(4, 4))


@scenario
def errors():
    found = []
    for fail in (lambda: random(2, 3) @ random(2, 3), lambda: random(2, 3).sum(5), lambda: random(2).view(3)):
        try:
            fail()
        except Exception as error:
            found.append(repr(error))
    return found, len(found)


@scenario
def tensors_die_at_once():
    class Forgetful(nn.Module):
        def forward(self, x):
            doubled = x * 2
            reference = weakref.ref(doubled)
            x = doubled + 1
            del doubled
            return reference() is None

    gc.disable()
    x = random(3)
    reference, inner_died = weakref.ref(x), Forgetful()(x)
    del x
    died = reference() is None
    gc.enable()
    return inner_died, died


@scenario
def subclasses():
    calls = []

    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            calls.append(func.__name__)
            return super().__torch_function__(func, types, args, kwargs)

    x = random(2, requires_grad=True)
    logged = x.as_subclass(Logged)
    (logged * logged).sum().as_subclass(torch.Tensor).backward()
    return calls, x.grad, type(Logged([1.0, 2.0])).__name__, torch.Tensor([1, 2])


@scenario
def own_modes():
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.utils.flop_counter import FlopCounterMode

    seen = []

    class Logging(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(str(func))
            return func(*args, **kwargs or {})

    network = model()
    with Logging(), FlopCounterMode(display=False) as counter:
        gradients(network, network(random(2, 8)))
    with FakeTensorMode():
        fake = random(2, 8) @ random(8, 3)
    return seen, counter.get_total_flops(), repr(fake + 1), make_fx(lambda x: x.sin() + 1)(random(2)).code


@scenario
def functional_transforms():
    def function(x):
        return (x.sin() @ x).sum()

    x = random(3, 3)
    return torch.func.vmap(torch.func.grad(function))(x), torch.func.hessian(function)(x[0])


@scenario
def checkpoints():
    def selective():
        return checkpoint.create_selective_checkpoint_contexts([torch.ops.aten.addmm.default])

    kinds = [{"use_reentrant": True}, {"use_reentrant": False}, {"use_reentrant": False, "context_fn": selective}]
    return [
        gradients(network := model(), checkpoint.checkpoint(network, random(2, 8, requires_grad=True), **kind))
        for kind in kinds
    ]


@scenario
def torchscript():
    network = model().eval()
    traced = torch.jit.trace(network, random(2, 8))
    return torch.jit.script(network)(random(2, 8)), traced(random(2, 8)), traced.code


@scenario
def sparse_and_nested():
    sparse = torch.eye(3, device=DEVICE).to_sparse()
    found = [sparse @ random(3, 2), (sparse + sparse).to_dense(), sparse.to_sparse_csr() @ random(3, 2)]
    for layout in (torch.strided, torch.jagged):
        nested = torch.nested.nested_tensor([random(2, 8), random(3, 8)], layout=layout)
        with torch.inference_mode():
            found += functional.linear(nested, random(4, 8)).relu().unbind()
    return found


@scenario
def saving():
    buffer = io.BytesIO()
    torch.save(copy.deepcopy(model()), buffer)
    buffer.seek(0)
    return list(torch.load(buffer, weights_only=False).parameters())


@scenario
def loading_data():
    loader = torch.utils.data.DataLoader(torch.arange(8.0), batch_size=4, num_workers=1, collate_fn=count_modes)
    with torch.inference_mode():
        return list(loader)


def count_modes(batch):
    return torch.stack(batch), torch._C._len_torch_dispatch_stack()


@scenario
def formulas_that_a_dispatch_mode_would_change():
    x = random(6, 6, requires_grad=True)
    result = x.prod(1).sum() + x.cumprod(0).sum() + torch.linalg.svdvals(x).sum() + (x[None] @ random(3, 6, 6)).sum()
    return result, torch.autograd.grad(result, x)


@scenario
def profiler():
    x = random(4, 4)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = x @ x
    return result, "aten::mm" in {event.name for event in profile.events()}


@scenario
def distributed():
    from torch import distributed
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    with tempfile.TemporaryDirectory() as folder:
        store = distributed.FileStore(f"{folder}/store", 1)
        distributed.init_process_group("nccl" if DEVICE == "cuda" else "gloo", store=store, rank=0, world_size=1)
        distributed.all_reduce(summed := random(4))
        network = nn.parallel.DistributedDataParallel(model())
        found = gradients(network, network(random(2, 8)))
        sharded = distribute_tensor(random(4, 4), init_device_mesh(DEVICE, (1,)), [Shard(0)])
        found += [summed, (sharded @ sharded).full_tensor()]
        distributed.destroy_process_group()
    return found


def compiled(function, inputs, **options):
    """Its results, its graphs, and Dynamo's counts of frames, breaks and caches."""
    from torch._dynamo.backends.registry import lookup_backend
    from torch._dynamo.utils import counters

    graphs = []

    def keep_graph(graph, examples):
        graphs.append(graph.code)
        return lookup_backend("aot_eager")(graph, examples)

    counters.clear()
    function = torch.compile(function, **({"backend": keep_graph} | options))
    results = [function(x) for x in inputs]
    results += [torch.autograd.grad(y.sum(), x) for x, y in zip(inputs, results, strict=True) if x.requires_grad]
    counts = {name: dict(counters[name]) for name in ("frames", "stats", "graph_break", "aot_autograd")}
    assert counts["stats"]["unique_graphs"]
    return results, graphs, counts


@scenario
def compile_whole_graph():
    return compiled(model(), [random(rows, 8, requires_grad=True) for rows in (2, 2, 3, 4)], fullgraph=True)


@scenario
def compile_with_breaks():
    def broken(x):
        if x.sin().sum() > 100:
            return x
        return x.cos()[x > 0] + torch.Tensor([1.0]).to(DEVICE)

    return compiled(broken, [random(4), random(4)])


@scenario
def compile_higher_order_ops():
    def choose(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    return compiled(choose, [random(4, requires_grad=True)], fullgraph=True), choose(random(4))


@scenario
def flex_attention():
    from torch.nn.attention.flex_attention import flex_attention

    x = random(1, 1, 4, 16)
    return flex_attention(x, x, x, score_mod=lambda score, _batch, _head, query, key: score + query - key)


@scenario
def export():
    network = model().eval()
    exported = [torch.export.export(network, (random(2, 8),), strict=strict) for strict in (True, False)]
    return [each.graph_module.code for each in exported], exported[1].run_decompositions().graph_module.code


if DEVICE == "cuda":

    @scenario
    def inductor_with_cuda_graphs():
        # Otherwise the order of its sums goes by which configuration happened to be faster.
        options = {"triton.cudagraphs": True, "deterministic": True}
        function = torch.compile(network := model().eval(), options=options, fullgraph=True)
        found = []
        for _ in range(4):
            network.zero_grad()
            found += [each.clone() for each in gradients(network, function(random(32, 8)))]
        counters = torch._dynamo.utils.counters
        return found, counters["inductor"]["cudagraph_skips"], dict(counters["stats"])


@scenario
def is_surveyed():
    """The one that differs: it shows that the observer is still on at the end."""
    surveyor = sys.modules["_mage_tui_agent.install"].current.agent.surveyor
    return surveyor is not None and surveyor.is_on


def plain(value):
    return [str(value.dtype), repr(value.tolist())] if isinstance(value, torch.Tensor) else repr(value)


def main():
    outcomes = {}
    for each in SCENARIOS:
        torch.manual_seed(0)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            outcome = each()
        outcomes[each.__name__] = [outcome, sorted({re.sub(r"pid=\d+", "", str(each.message)) for each in caught})]
    print(json.dumps(outcomes, default=plain))


if __name__ == "__main__":
    if "--watch-cpu" in sys.argv:
        from standin import eager

        eager.survey_cpu()
    main()
