"""Layers, phases, host samples and memory, from a trace's CPU events."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from importers.traces import PID, TRACE, event, launch, write_trace

from mage_tui.api.importing import import_files
from mage_tui.importers.common.nesting import NONE, Nest
from mage_tui.snapshot import Query
from mage_tui.store.read.build_trace import trace as read_trace
from mage_tui.store.read.reader import SessionReader

AUTOGRAD = 41
NODE = "autograd::engine::evaluate_function: "


def read(tmp_path, *paths):
    import_files(paths, output=tmp_path / "out.mage")
    with SessionReader(tmp_path / "out.mage") as reader, reader.reading() as state:
        return read_trace(state, Query())[0]


def frame(name, start, duration):
    return event("python_function", name, start, duration)


def op(kernel, start, *, number=None, tid=PID):
    numbered = {} if number is None else {"Sequence number": number, "Fwd thread id": 0}
    return [event("cpu_op", "aten::relu", start, 8, tid=tid, **numbered), *launch(kernel, start + 2, 1.5, tid=tid)]


def node(name, start, duration, number, thread=1):
    numbered = {"Sequence number": number, "Fwd thread id": thread}
    return [
        event("cpu_op", NODE + name, start, duration, tid=AUTOGRAD, **numbered),
        event("cpu_op", name, start + 1, duration - 2, tid=AUTOGRAD, **numbered),
    ]


def training():
    return [
        frame("train.py(30): <module>", 0, 1000),
        frame("torch/autograd/profiler.py(414): _start_trace", 1, 1),
        frame("train.py(20): step", 10, 900),
        frame("nn.Module: Net_0", 100, 200),
        frame("transformers/models/net.py(7): forward", 101, 198),
        frame("contextlib.py(78): inner", 102, 196),
        frame("nn.Module: Act_4", 110, 30),
        *op("first", 120, number=5),
        frame("torch/utils/checkpoint.py(354): checkpoint", 150, 100),
        frame("nn.Module: Block_0", 160, 80),
        frame("nn.Module: Act_5", 170, 30),
        *op("second", 180, number=6),
        *op("loss", 400, number=7),
        *node("LossBackward0", 500, 30, 7),
        *node("ReluBackward0", 540, 60, 6),
        # Autograd's thread counts for itself, so this number is also that of the first op.
        *op("again", 550, number=5, tid=AUTOGRAD),
        *op("second_grad", 570, tid=AUTOGRAD),
        *node("ReluBackward0", 610, 30, 5),
        *op("first_grad", 620, tid=AUTOGRAD),
        event("user_annotation", "Optimizer.step#SGD.step", 700, 50),
        *op("update", 710),
        *op("outside", 950),
    ]


def test_backward_and_recomputed_work_land_on_the_forward_ops_layer(tmp_path):
    trace = read(tmp_path, write_trace(tmp_path / "t.json", training()))
    ops = {kernel.name: variant.op for _, kernel, variant in trace.variants.values()}
    assert {name: (op.phase, op.layer, op.line, op.user_line) for name, op in ops.items()} == {
        "first": ("forward", "Net.Act", 7, 20),
        "second": ("forward", "Net.Block.Act", 7, 20),
        "loss": ("forward", None, 20, 20),
        "again": ("recompute", "Net.Block", None, None),
        "second_grad": ("backward", "Net.Block.Act", 7, 20),
        "first_grad": ("backward", "Net.Act", 7, 20),
        "update": ("optimizer", None, 20, 20),
        "outside": ("other", None, None, None),
    }


@pytest.mark.parametrize("name", ["stacks", "plain"])
def test_a_real_training_trace(tmp_path, name):
    """Three steps of two blocks of two Linears, the second block checkpointed. Each step keeps its 1 MiB output."""
    trace = read(tmp_path, TRACE.with_name(f"training_{name}.trace.json.gz"))
    calls = Counter[tuple[str, str]]()
    for key in trace.launches["variant"].tolist():
        _, kernel, variant = trace.variants[key]
        if "gemm" in kernel.name and "split_k" not in kernel.full_name:
            calls[variant.op.phase, variant.op.layer] += 1
    # The first layer's input needs no gradient, and a checkpoint stops recomputing before its last product.
    expected = Counter[tuple[str, str]]()
    for layer, forward, again, backward in [
        ("0.Linear#1", 1, 0, 1),
        ("0.Linear#2", 1, 0, 2),
        ("1.Linear#1", 1, 1, 2),
        ("1.Linear#2", 1, 0, 2),
    ]:
        for phase, count in (("forward", forward), ("recompute", again), ("backward", backward)):
            expected[phase, f"Model.Block.{layer}" if name == "stacks" else None] += 3 * count
    assert calls == +expected

    places = {each.number: each for each in trace.host_places}
    seen = [places[number] for each in trace.host_samples for number in each.places]
    assert Counter((each.activity, each.phase) for each in seen).most_common(1)[0][0] == ("data", "input")
    assert any(each.user_line == 8 and each.activity == "data" for each in seen) == (name == "stacks")
    at_steps = [each.allocated_bytes for each in trace.memory_samples if each.step]
    assert np.diff(at_steps).tolist() == [1 << 20] * 2
    assert trace.memory_samples[-1].peak_allocated_bytes == 115_344_384


def test_files_of_one_process_keep_their_host_places_apart(tmp_path):
    def waiting(start, why):
        return [*op("before", start), why, *op("after", start + 2000)]

    loading = event("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 20, 1970)
    first = write_trace(tmp_path / "a.json", waiting(0, loading))
    second = write_trace(tmp_path / "b.json", waiting(5000, event("cuda_runtime", "cudaDeviceSynchronize", 5020, 1970)))
    trace = read(tmp_path, first, second)
    places = {each.number: each for each in trace.host_places}
    assert len(places) == len(trace.host_places)
    seen = [Counter(places[number].activity for number in each.places).most_common(1) for each in trace.host_samples]
    assert seen == [[("data", pytest.approx(99, abs=1))], [("sync", pytest.approx(99, abs=1))]]


@pytest.mark.parametrize("junk", [None, "x", [1], -5, 1e30])
def test_junk_in_the_cpu_events_is_left_out(tmp_path, junk):
    totals = {"Device Type": 1, "Device Id": 0, "Total Allocated": junk, "Total Reserved": junk}
    events = [
        {"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", "pid": PID, "tid": PID, "ts": 1, "args": totals},
        frame("(): ", 0, 20),
        *op("k", 5, number=junk),
        *node("X", 30, 20, junk, junk),
    ]
    trace = read(tmp_path, write_trace(tmp_path / "t.json", events))
    assert (len(trace.launches), list(trace.memory_samples)) == (1, [])


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 20)), max_size=30))
def test_a_moment_is_in_the_latest_span_that_holds_it_even_where_spans_cross(pairs):
    spans = sorted(((begin, begin + length) for begin, length in pairs), key=lambda span: (span[0], -span[1]))
    nest = Nest(*np.array(spans, np.int64).reshape(-1, 2).T)
    holding = ([at for at, (begin, end) in enumerate(spans) if begin <= time <= end] for time in range(62))
    assert nest.innermost(np.arange(62)).tolist() == [max(each, default=NONE) for each in holding]
