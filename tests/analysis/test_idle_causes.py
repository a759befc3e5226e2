"""Idle time with planted causes, in a host that is sampled at a steady rate."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import replace

import pytest
from tracing import MATMUL, MS, US, Process, kernel, trace_of

from mage_tui.analysis.findings.analyze import analyze
from mage_tui.records import Op, OpShare
from mage_tui.records.host import HostPlace, HostSamples, Survey
from mage_tui.snapshot.step_words import QUEUED

STEPS = 20
"""Those that count: one more leads up to them."""
OURS_NS = 1_600
"""What recording adds to a launch."""


def at(line, activity="python", **more):
    return HostPlace(
        0, 0, activity, file="/work/train.py", line=line, user_file="/work/train.py", user_line=line, **more
    )


def launched_by(op, line, name="work", kind="library", **variant):
    op = Op(op, file="/work/train.py", line=line, user_file="/work/train.py", user_line=line, phase="forward")
    return kernel(name, kind, likely_ops=(OpShare(op),), code=f"{op.name} {line}", **variant)


class Host(Process):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.visits = []

    @contextmanager
    def inside(self, place):
        start_ns = self.now
        yield
        self.visits.append((start_ns, self.now, place))

    def stall(self, ns, place):
        self.synchronize()
        with self.inside(place):
            self.now += ns


def training(step, *arguments):
    host = Host(*arguments)
    for number in range(STEPS + 1):
        step(host, number)
        host.optimize()
    return host


def stalling(*stalls, pid=1, card=0):
    """Each step has these stalls, in ms, and then 10 ms of GPU work."""

    def step(host, _):
        for ms, place in stalls:
            host.stall(ms * MS, place)
        host.launch(MATMUL, 10 * MS, host_ns=0)

    return training(step, pid, card)


def launching(host_us, what=MATMUL):
    """Each step has 100 launches of 5 µs, one every `host_us`."""

    def step(host, _):
        host.synchronize()
        with host.inside(at(12, phase="forward")):
            for _ in range(100):
                host.launch(what, 5 * US, host_ns=host_us * US)

    return training(step)


def analysis(*hosts, every_us=997, **fields):
    places, samples = [], []
    for host in hosts if every_us else ():
        numbers, period = {}, every_us * US
        seen = [
            (time_ns // US, numbers.setdefault(place, len(numbers) + 1))
            for start_ns, end_ns, place in host.visits
            for time_ns in range((start_ns // period + 1) * period, end_ns, period)
        ]
        places += [replace(place, number=number, pid=host.pid) for place, number in numbers.items()]
        samples += [HostSamples(0, host.now, *zip(*seen, strict=True), host.pid)] if seen else []
    found = analyze(trace_of(*hosts, host_places=places, host_samples=samples, **fields))
    if found.steps.idle_ns is not None:
        whole_ns = found.steps.idle_ns * found.steps.count
        assert sum(each.total_ns for each in found.idle) == pytest.approx(whole_ns, abs=len(found.idle))
    return found


def ms_per_step(found):
    """By cause and line, without what is under 0.02 ms."""
    sums = Counter()
    for each in found.idle:
        sums[each.cause, each.line] += each.total_ns / found.steps.count / MS
    return {key: ms for key, ms in sums.items() if ms >= 0.02}


def only_finding(found):
    (finding,) = found.findings
    return finding


@pytest.mark.parametrize(
    ("activity", "title", "advice"),
    [
        ("data", "GPU waits for data", "num_workers"),
        ("gc", "GPU waits for garbage collection", "gc.freeze"),
        ("save", "GPU waits for saving", "Save less often"),
        ("compile", "GPU waits for compiling", "Keep shapes"),
        ("python", "GPU waits for Python", "at train.py:41"),
    ],
)
def test_a_stall_has_the_cause_and_line_that_were_sampled(activity, title, advice):
    stack = ("decode (codec.py:7)", "main (train.py:41)")
    found = analysis(stalling((30, at(41, activity, stack=stack))), every_us=9_973)
    top, finding = found.idle[0], only_finding(found)
    assert (top.cause, top.line, top.count, top.stack) == (activity, "train.py:41", STEPS, stack)
    assert top.total_ns == finding.at_stake_ns == STEPS * (30 * MS - OURS_NS)
    assert (finding.title, finding.line) == (title, "train.py:41")
    assert advice in finding.advice
    assert "30.0 ms per step, 75% of it" in finding.evidence
    assert "mostly in decode (codec.py:7)" in finding.evidence


@pytest.mark.parametrize("scale", [1, 10], ids=["short stalls", "long stalls"])
def test_causes_in_one_gap_share_it_by_their_time(scale):
    found = analysis(stalling((6 * scale, at(41, "data")), (2 * scale, at(50, "gc"))), every_us=97)
    expected = {("data", "train.py:41"): 6 * scale, ("gc", "train.py:50"): 2 * scale}
    assert ms_per_step(found) == pytest.approx(expected, rel=0.02)
    assert [each.line for each in found.findings] == ["train.py:41", "train.py:50"]


def test_host_work_that_the_gpu_hides_is_not_blamed():
    def step(host, _):
        host.stall(3 * MS, at(41, "data"))
        host.launch(MATMUL, 10 * MS, host_ns=0)
        with host.inside(at(50, "save")):
            host.now += 9 * MS

    assert ms_per_step(analysis(training(step))) == pytest.approx({("data", "train.py:41"): 3}, rel=0.001)


def test_synchronisations_are_counted_by_line():
    copies = {
        line: launched_by("aten._local_scalar_dense", line, "Memcpy DtoH (Device -> Pinned)", "memcpy")
        for line in (26, 31)
    }

    def step(host, _):
        for line in [26] * 6 + [31] * 2:
            host.launch(MATMUL, 500 * US, host_ns=0)
            host.launch(copies[line], 2 * US)
            host.pause(200 * US)

    found = analysis(training(step))
    syncs = {each.line: each for each in found.idle if each.cause == "sync"}
    assert {line: each.count for line, each in syncs.items()} == {"train.py:26": 6 * STEPS, "train.py:31": 2 * STEPS}
    expected = {("sync", "train.py:26"): 1.2, ("sync", "train.py:31"): 0.4}
    assert ms_per_step(found) == pytest.approx(expected, rel=0.01)
    (finding,) = (each for each in found.findings if each.rule == "sync")
    assert finding.line == "train.py:26"
    assert "6 per step at train.py:26; 2 per step at train.py:31" in finding.evidence


def test_a_synchronisation_without_a_copy_is_found_by_its_samples():
    def step(host, _):
        host.launch(MATMUL, 4 * MS)
        with host.inside(at(60, "sync")):
            host.synchronize()
        host.launch(MATMUL, MS, host_ns=600 * US)

    found = analysis(training(step))
    assert ms_per_step(found) == pytest.approx({("sync", "train.py:60"): 0.6}, rel=0.01)
    assert (found.idle[0].count, only_finding(found).rule) == (STEPS, "sync")


def test_launch_bound_time_is_less_our_own_overhead():
    found = analysis(launching(25))
    # The first gap of a step follows an empty queue, and the optimizer's launch comes in time.
    own_ms = (25 + 99 * 20) / 1000 - 100 * OURS_NS / MS
    assert ms_per_step(found) == pytest.approx({("launch", "train.py:12"): own_ms, ("profiler", None): 0.16}, rel=0.001)
    finding = only_finding(found)
    assert (finding.rule, finding.line) == ("starved", "train.py:12")
    # Queued launches would still be 1 µs apart.
    assert finding.at_stake_ns == pytest.approx(STEPS * (own_ms - 0.1) * MS, rel=0.001)
    assert "CUDA graph" in finding.advice


def test_pauses_between_queued_kernels_are_not_blamed_on_the_host():
    queued, starved = analysis(launching(7)), analysis(launching(25))
    assert (queued.idle[0].is_queued, queued.idle[0].line, QUEUED in queued.notes) == (True, None, True)
    assert (starved.idle[0].is_queued, QUEUED in starved.notes) == (False, False)


def test_a_host_that_only_surveys_slow_is_not_blamed():
    host = launching(30)
    found = analysis(host, surveys=[Survey(0, host.now, host.pid)])
    assert ms_per_step(found)["profiler", None] == pytest.approx(2.4, rel=0.01)
    assert not found.findings


def test_a_stall_in_our_own_code_is_listed_and_is_no_finding():
    found = analysis(stalling((30, at(41, "profiler"))))
    assert sum(each.total_ns for each in found.idle if each.cause == "profiler") == STEPS * 30 * MS
    assert not found.findings


def slow_calls(op, *, has_new_shapes):
    def step(host, number):
        host.stall(25 * MS, at(70))
        host.launch(launched_by(op, 70, grid=(65536 + number * has_new_shapes, 1, 1)), 10 * MS, host_ns=0)

    return analysis(training(step))


@pytest.mark.parametrize(
    ("op", "has_new_shapes", "rule", "advice"),
    [
        ("aten.linalg_eigh", False, "slow-op", "Call aten.linalg_eigh less often"),
        ("aten.convolution", True, "new-shapes", "cudnn.benchmark"),
        ("aten._scaled_dot_product_cudnn_attention", True, "new-shapes", "enable_cudnn_sdp(False)"),
    ],
)
def test_an_op_that_is_slow_on_the_host(op, has_new_shapes, rule, advice):
    found = slow_calls(op, has_new_shapes=has_new_shapes)
    top, finding = found.idle[0], found.findings[0]
    assert (top.cause, top.op, top.line, top.total_ns) == ("slow op", op, "train.py:70", STEPS * (25 * MS - OURS_NS))
    assert (finding.rule, finding.line, finding.at_stake_ns) == (rule, "train.py:70", top.total_ns)
    assert advice in finding.advice


def test_python_at_another_line_is_not_blamed_on_the_op_that_follows():
    def step(host, _):
        host.stall(25 * MS, at(69))
        host.launch(launched_by("aten.mm", 70), 10 * MS, host_ns=0)

    top = analysis(training(step)).idle[0]
    assert (top.cause, top.op, top.line) == ("python", None, "train.py:69")


@pytest.mark.parametrize("every_us", [997, None], ids=["sampled", "not sampled"])
def test_a_late_compilation_is_listed_and_not_expected_again(every_us):
    def step(host, number):
        if number == 10:
            host.synchronize()
            with host.inside(at(15)):
                host.compile("f", 200 * MS)
        host.launch(MATMUL, 10 * MS, host_ns=0)

    found = analysis(training(step), every_us=every_us)
    assert ms_per_step(found) == pytest.approx({("compile", every_us and "train.py:15"): 10}, rel=0.001)
    assert "idle-gaps" not in [each.rule for each in found.findings]


def test_without_samples_a_stall_has_no_cause_unless_a_range_tells():
    found = analysis(stalling((30, at(41, "data"))), every_us=None)
    assert ms_per_step(found) == {("unknown", None): 30}
    assert (only_finding(found).title, only_finding(found).line) == ("Long idle gaps", None)

    def step(host, _):
        host.synchronize()
        with host.range("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            host.now += 30 * MS
        host.launch(MATMUL, 10 * MS, host_ns=0)

    assert ms_per_step(analysis(training(step), every_us=None)) == pytest.approx({("data", None): 30}, rel=0.001)


def test_without_samples_short_gaps_have_the_lines_of_their_ops():
    found = analysis(launching(25, launched_by("aten.mm", 33)), every_us=None)
    assert ms_per_step(found) == pytest.approx({("launch", "train.py:33"): 2.005}, rel=0.001)


def test_where_launches_are_missing_nothing_is_called_idle():
    found = analysis(stalling((30, at(41, "data"))), has_gaps=True)
    assert (found.idle, found.steps.idle_ns, found.findings) == ((), None, ())


def test_each_rank_is_explained_by_its_own_samples():
    first, second = stalling((30, at(41, "data"))), stalling((30, at(90, "save")), pid=2, card=1)
    found = analysis(first, second, ranks={1: 0, 2: 1})
    assert ms_per_step(found) == pytest.approx({("data", "train.py:41"): 30}, rel=0.001)
    blamed = {each.line: each.evidence.partition(" is idle")[0] for each in found.findings}
    assert blamed == {"train.py:41": "The GPU of rank 0", "train.py:90": "The GPU of rank 1"}


def test_a_gpu_that_another_process_keeps_busy_is_not_idle():
    first, second = stalling((30, at(41, "data"))), Host(2)
    for start_ns, _, _ in first.visits:
        second.now = start_ns
        second.launch(MATMUL, 8 * MS, host_ns=0)
    assert ms_per_step(analysis(first, second)) == pytest.approx({("data", "train.py:41"): 22}, rel=0.001)


@pytest.mark.parametrize("file", ["/work/train.py", "/lib/transformers/generation/utils.py"])
def test_work_between_replays_is_not_told_to_use_a_graph(file):
    host = Host()
    sample = kernel("sample", "library", likely_ops=(OpShare(Op("aten.topk", file=file, line=5)),))
    for _ in range(STEPS + 1):
        host.replay(1, *[(MATMUL, 100 * US)] * 10)
        host.synchronize()
        with host.inside(at(13)):
            for _ in range(50):
                host.launch(sample, 5 * US, host_ns=45 * US)
    (finding,) = (each for each in analysis(host).findings if each.rule == "starved")
    assert (finding.title, finding.line) == ("Launch-bound between graph replays", "train.py:13")
    assert "number 50 per step" in finding.evidence
    assert not any(words in finding.advice for words in ("CUDA graph", "reduce-overhead", "cache_implementation"))
