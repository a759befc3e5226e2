"""The real observer on CPU and meta tensors, with an agent that hands what it is told to the recorder's decoder."""

import itertools
import json
from contextlib import contextmanager
from types import SimpleNamespace

import msgspec
import pytest
import torch

from mage_tui.agent import ops, torch_layout
from mage_tui.launch.build import build
from mage_tui.recorder import op_calls
from mage_tui.recorder.op_calls import ObservedOps, PlaceMessage, SchemaMessage


class Agent:
    captures = graphs = None

    def __init__(self, observer):
        self.observer, self.notes, self.begun = observer, [], []
        self.note = self.notes.append
        self.connect()
        self.watcher = ops.Ops(self, torch, lambda _: True)
        self.watch(torch_layout.CPU, torch_layout.META)

    def connect(self, first_id=1):
        self.observed = ObservedOps()
        self.current = SimpleNamespace(ids=itertools.count(first_id), place_numbers=itertools.count(1), link=self)

    def watch(self, *device_types):
        gpu_types = sum(1 << each for each in device_types)
        self.observer.prepare(self.watcher.on_op, self.observer.layout._replace(gpu_types=gpu_types))
        begin = self.watcher._begin

        def note_id(*args):
            self.begun.append((state := begin(*args)) & 0xFFFFFFFF)
            return state

        self.watcher._begin = note_id

    def recording(self):
        return self.current

    def post(self, _kind, payload):
        self.observed.add(payload)

    def post_event(self, kind, fields):
        is_place = kind == "op place"
        message = msgspec.json.decode(json.dumps(fields), type=PlaceMessage if is_place else SchemaMessage)
        (self.observed.add_place if is_place else self.observed.add_schema)(message)

    @contextmanager
    def watching(self, *, all_ops=False):
        """Yields a list, which afterwards has an Op for each call of an op of ATen's, or of any."""
        found, start = [], len(self.begun)
        self.observer.observe(1)
        try:
            yield found
        finally:
            self.observer.observe(0)
        found += [op for op in map(self.observed.get, self.begun[start:]) if all_ops or op.name.startswith("aten.")]
        assert self.notes == []

    def ops(self, function, *args, **kwargs):
        with self.watching() as found:
            function(*args, **kwargs)
        return found

    def cost(self, function, *args, **kwargs):
        """The first op's. Any after it are casts and copies inside it, or its own call of another overload."""
        return self.ops(function, *args, **kwargs)[0].cost


@pytest.fixture(scope="session")
def observer(tmp_path_factory):
    build(path := tmp_path_factory.mktemp("collector") / "collector.so")
    return torch_layout.Observer(torch, str(path))


@pytest.fixture
def agent(observer, monkeypatch):
    def with_numbers_on_the_host(schema, name, kind, value):
        """torch passes a Python number as a tensor on the CPU, which here stands for the GPU."""
        is_number = name == "other" and isinstance(value, dict) and value["dtype"] in ("fp64", "i64")
        return argument(schema, name, kind, value | {"device": "cpu"} if is_number and not value["shape"] else value)

    argument = op_calls._argument
    monkeypatch.setattr(op_calls, "_argument", with_numbers_on_the_host)
    return Agent(observer)
