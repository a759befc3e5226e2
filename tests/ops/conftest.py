"""The real dispatch mode on CPU and meta tensors, with an agent that only keeps what it is told."""

import itertools
import json
from contextlib import contextmanager
from types import SimpleNamespace

import msgspec
import pytest
import torch

from mage_tui.agent import ops, ops_calls
from mage_tui.costs.formulas.op import op_of
from mage_tui.recorder.frames import OpMessage


class Agent:
    def __init__(self):
        self.messages, self.begun, self.notes, self.ended = {}, [], [], 0
        self.note_always = self.notes.append
        self.begin_op = self.begun.append
        self.current = SimpleNamespace(ids=itertools.count(1), link=self)
        self.mode = ops.new_mode(self, torch)

    def recording(self):
        return self.current

    def end_op(self):
        self.ended += 1

    def post_event(self, _kind, message):
        self.messages[message["id"]] = msgspec.json.decode(json.dumps(message), type=OpMessage)

    @contextmanager
    def watching(self):
        """Yields a list, which afterwards has an Op for each call."""
        found, start = [], len(self.begun)
        torch._C._push_on_torch_dispatch_stack(self.mode)
        try:
            yield found
        finally:
            torch._C._pop_torch_dispatch_stack(None)
        for each in map(self.messages.get, self.begun[start:]):
            found.append(op_of(each.call, backward=each.backward, module=each.module, file=each.file, line=each.line))

    def ops(self, function, *args, **kwargs):
        with self.watching() as found:
            function(*args, **kwargs)
        return found

    def cost(self, function, *args, **kwargs):
        (op,) = self.ops(function, *args, **kwargs)
        return op.cost


@pytest.fixture
def agent(monkeypatch):
    monkeypatch.setattr(ops_calls, "GPU_TYPES", {"cpu", "meta"})
    return Agent()
