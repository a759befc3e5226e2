"""The agent's watch on a stand-in allocator, read back through the analysis."""

import json
import os
import sys
import threading
import types
from pathlib import Path
from unittest import mock

import msgspec
import pytest
from standin.allocator import GIB, Allocator, OutOfMemoryError

from mage_tui.agent import memory as watch
from mage_tui.analysis.findings.memory import memory_findings
from mage_tui.analysis.memory import memory_of
from mage_tui.records.memory import MemorySample, MemorySnapshot


def line_of(comment):
    (number,) = (at for at, line in enumerate(Path(__file__).read_text().splitlines(), 1) if line.endswith(comment))
    return f"{Path(__file__).name}:{number}"


class Job:
    """Stands in for the agent and the clock."""

    def __init__(self, monkeypatch, **options):
        self.allocator = Allocator(**options)
        self.tensor = self.allocator.tensor
        self.after_step, self.captures, self.notes, self.at_exit = [], set(), [], []
        self.events = {"memory sample": [], "memory snapshot": []}
        self.link, self.now = types.SimpleNamespace(before_send=[]), 10**9
        self.settings, self.windows, self.main_thread = os.environ, types.SimpleNamespace(), None
        self.on_attach, self.on_leave = [], []
        self.note_always = self.notes.append
        for name, module in self.allocator.modules().items():
            monkeypatch.setitem(sys.modules, name, module)
        monkeypatch.setattr(watch, "time", types.SimpleNamespace(monotonic_ns=lambda: self.now))
        monkeypatch.setattr(watch, "atexit", types.SimpleNamespace(register=lambda *call: self.at_exit.append(call)))
        watch.watch_memory(self, sys.modules["torch.cuda.memory"])

    def recording(self):
        return self

    def send_event(self, kind, **fields):
        record = MemorySample if kind == "memory sample" else MemorySnapshot
        self.events[kind].append(msgspec.json.decode(json.dumps(fields), type=record))

    def wait(self, ms):
        before, self.now = self.now, self.now + ms * 10**6
        for callback in self.link.before_send * (self.now // 50_000_000 > before // 50_000_000):
            callback()

    def step(self, ms=200):
        self.wait(ms)
        for callback in self.after_step:
            callback()

    def exit(self, error=None):
        self.now += 1
        with mock.patch.object(sys, "last_value", error, create=True):
            for function, *args in self.at_exit:
                function(*args)
        return self.memory()

    def memory(self):
        return memory_of(*self.events.values())

    def snapshots(self):
        return self.allocator.calls.count(("snapshot",))


@pytest.fixture
def job(monkeypatch):
    made = Job(monkeypatch)
    yield made
    assert made.notes == []


def leak(job, steps):
    state = types.SimpleNamespace(history={"outputs": [], "losses": []})
    _weights = job.tensor(20 * GIB)  # the weights
    for _ in range(steps):
        output = job.tensor(GIB)  # the output
        loss = job.tensor(512)
        job.step()
        state.history["losses"].append(loss)
        state.history["outputs"].append({"logits": output})  # the leak


def test_growth_is_found_with_what_grows_and_what_keeps_it(job):
    leak(job, 20)
    memory = job.exit()
    assert (memory.growth_bytes_per_step, memory.steps_until_full) == (GIB + 512, 39)
    (holder,) = memory.holders
    assert (holder.line, holder.kept_in) == (line_of("# the " + "output"), "state.history['outputs']")
    (finding,) = memory_findings(memory)
    assert (finding.rule, finding.line) == ("memory-growth", line_of("# the " + "leak"))
    assert "+1.00 GiB per step, full in 39 steps" in finding.evidence
    assert job.snapshots() == 2
    assert "_inductor" not in vars(sys.modules["torch"])


def test_the_forecast_follows_what_other_processes_leave(job):
    kept = []
    for step in range(20):
        job.allocator.capacity = (60 if step < 12 else 80) * GIB
        kept.append(job.tensor(GIB))
        job.step()
    assert job.memory().steps_until_full == 60


def test_an_error_says_what_held_the_memory(job):
    with pytest.raises(OutOfMemoryError) as raised:
        leak(job, 100)
    memory = job.exit(raised.value)
    assert (memory.out_of_memory.requested_bytes, memory.out_of_memory.is_fragmentation) == (GIB, False)
    assert [(each.line, each.bytes // GIB) for each in memory.holders[:2]] == [
        (line_of("# the " + "output"), 59),
        (line_of("# the " + "weights"), 20),
    ]
    assert [(each.rule, each.line) for each in memory_findings(memory)] == [
        ("memory-growth", line_of("# the " + "leak")),
        ("out-of-memory", line_of("# the " + "leak")),
    ]


def test_looking_for_the_keeper_keeps_no_tensor_alive(job):
    kept = []
    for step in range(1, 20):
        passing = job.tensor(5 * GIB)
        kept.append(job.tensor(GIB))
        job.step()
        del passing
        assert job.allocator.allocated == step * GIB
    assert job.memory().holders[0].kept_in == "kept"


def test_errors_that_are_caught_are_cheap_and_not_reported_until_one_is_not(job):
    _weights = job.tensor(GIB)
    for _ in range(50):
        with pytest.raises(OutOfMemoryError):
            job.tensor(100 * GIB)
        job.tensor(GIB)
    job.wait(50)
    assert (job.memory().out_of_memory, job.snapshots()) == (None, 3)
    job.allocator.wasted = 78 * GIB
    with pytest.raises(OutOfMemoryError) as raised:
        job.tensor(2 * GIB)
    job.wait(500)
    assert job.memory().out_of_memory.is_fragmentation
    job.tensor(512)
    memory = job.exit(raised.value)
    assert (memory.out_of_memory.requested_bytes, memory.holders[0].bytes) == (2 * GIB, GIB)
    assert "expandable_segments" in next(memory_findings(memory)).advice


def test_a_steady_job_is_read_rarely_and_has_its_last_peak(job):
    _weights = job.tensor(GIB)
    for _ in range(5000):
        job.tensor(GIB)
        job.step(ms=4)
    job.tensor(7 * GIB)
    memory = job.exit()
    assert (memory.peak_allocated_bytes, memory.capacity_bytes) == (8 * GIB, 80 * GIB)
    assert (memory.growth_bytes_per_step, list(memory_findings(memory)), job.snapshots()) == (0, [], 0)
    assert job.allocator.readings * 0.08 < 0.001 * 5000 * 4 + 5
    assert job.allocator.with_stacks < 400
    records = [call[1:] for call in job.allocator.calls if call[0] == "record"]
    assert records == [("state", "state"), ("state", None), (None, None)]
    assert ("cudaMemGetInfo", 1) not in job.allocator.calls
    assert {each.ordinal for each in job.events["memory sample"]} == {0}


def test_a_job_without_steps_has_samples_and_few_stacks(job, monkeypatch):
    monkeypatch.setattr(watch, "FIRST_STACKS", 100)
    for _ in range(2000):
        job.tensor(GIB)
        job.wait(1)
    assert (len(job.memory().samples), job.memory().growth_bytes_per_step) == (20, None)
    assert job.allocator.with_stacks < 500


def test_on_request_the_fullest_moment_is_kept(monkeypatch):
    monkeypatch.setenv("MAGE_TUI_MEMORY", "1")
    job = Job(monkeypatch)
    _weights = job.tensor(GIB)
    for _ in range(30):
        job.step()
        activations = job.tensor(4 * GIB)  # the activations
        job.wait(50)
        del activations
    memory = job.exit()
    assert (memory.holders_reason, memory.holders[0].line) == ("request", line_of("# the " + "activations"))
    assert job.snapshots() == 2


def test_it_gives_way_to_the_programs_own_history(job):
    job.tensor(GIB)
    assert job.allocator.thread not in (None, threading.get_ident())
    sys.modules["torch.cuda.memory"]._record_memory_history_impl()
    assert (job.allocator.context, job.allocator.thread) == ("all", threading.get_ident())
    job.allocator.calls.clear()
    with pytest.raises(OutOfMemoryError):
        leak(job, 100)
    assert {call[0] for call in job.allocator.calls} == {"cudaMemGetInfo"}
    assert [each.rule for each in memory_findings(job.exit())] == ["memory-growth", "out-of-memory"]


def test_nothing_is_asked_before_cuda_starts_or_of_cuda_in_a_capture(job):
    job.step()
    assert (job.allocator.readings, job.allocator.calls) == (0, [])
    job.tensor(GIB)
    job.captures.add(1)
    for _ in range(5):
        job.step()
    assert [call[0] for call in job.allocator.calls] == ["record"]


def test_another_allocator_or_a_broken_one_leaves_a_note(monkeypatch):
    job = Job(monkeypatch, backend="cudaMallocAsync")
    leak(job, 3)
    assert (job.exit(), job.allocator.calls) == (None, [])
    assert job.notes == ["GPU memory is not recorded with PyTorch's cudaMallocAsync allocator."]
    job = Job(monkeypatch)
    sys.modules["torch._C"]._cuda_memoryStats = lambda ordinal: {}
    leak(job, 3)
    (note,) = job.notes
    assert "no longer recorded" in note
    assert job.allocator.context is None


def test_a_real_leak_to_its_end(real_gpu):
    body = """
import torch
torch.cuda.set_per_process_memory_fraction(2**31 / torch.cuda.get_device_properties(0).total_memory)
try:
    torch.empty(2**33, device="cuda")
except torch.OutOfMemoryError:
    pass
model = torch.nn.Linear(256, 4096).cuda()
optimizer, outputs = torch.optim.Adam(model.parameters()), []
try:
    while True:
        output = model(torch.randn(4096, 256, device="cuda"))
        output.square().mean().backward()
        optimizer.step()
        outputs.append(output.detach())
finally:
    print(torch.cuda.max_memory_allocated())
"""
    program = real_gpu.write("program.py", body)
    lines = Path(real_gpu.folder, program).read_text().splitlines()
    appends = next(at for at, line in enumerate(lines, 1) if "outputs.append" in line)
    peak = int(real_gpu("run", program, status=1).stdout)
    report = real_gpu.report()
    assert report["memory"]["peak_allocated_bytes"] == peak
    assert report["memory"]["growth_bytes_per_step"] == pytest.approx(2**26, rel=0.02)
    assert report["memory"]["holders"][0]["line"] == f"program.py:{appends - 3}"
    assert [(each["rule"], each["line"]) for each in report["findings"][:2]] == [
        ("memory-growth", f"program.py:{appends}"),
        ("out-of-memory", f"program.py:{appends}"),
    ]
