"""The costing worker as a real process, with an evaluator that misbehaves on request."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from driving import PROGRAMS, wait_for

from mage_tui.costs.call_records import Operand, TritonLaunch
from mage_tui.recorder import costing as module
from mage_tui.recorder.costing import CROWDED_OUT, ONLY_TUNED, OUT_OF_TIME, Costing
from mage_tui.recorder.costing_worker import Settings

pytestmark = pytest.mark.slow


@pytest.fixture
def start(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PROGRAMS))
    started = []

    def start(**settings):
        started.append(Costing(Settings(**{"counter": "counters:obey"} | settings)))
        return started[-1]

    yield start
    for costing in started:
        costing.finish(cold)


def launch(ttir="count", side=1):
    return TritonLaunch(ttir, (side, 1, 1), (Operand("n", 2**64 - 1),))


def hot(variant):
    return 1000 - variant % 1000


def cold(variant):
    return 0


def collect(costing, count, total_ns=hot):
    costs = []
    wait_for(lambda: costs.extend(costing.poll(total_ns)) or len(costs) >= count, lambda: f"more than {costs}")
    assert len(costs) == count
    return dict(costs)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_the_hottest_go_first_and_trials_last(start):
    costing, totals = start(), [0, 5, 900, 40]
    for variant in range(4):
        costing.submit(variant, launch(side=10 + variant))
    costs = collect(costing, 4, totals.__getitem__)
    assert [(costs[variant].flops, costs[variant].bytes) for variant in range(4)] == [
        (10, 4),
        (11, 3),
        (12, 1),
        (13, 2),
    ]


def test_identical_launches_are_counted_once_and_their_times_add_up(start):
    costing, totals = start(), [3, 3, 5, 0]
    for variant, side in enumerate([7, 7, 8]):
        costing.submit(variant, launch(side=side))
    assert {variant: cost.bytes for variant, cost in collect(costing, 3, totals.__getitem__).items()} == {
        0: 1,
        1: 1,
        2: 2,
    }
    costing.submit(3, launch(side=8))
    assert [(variant, cost.bytes) for variant, cost in costing.poll(cold)] == [(3, 2)]


def test_a_thousand_shapes_need_few_polls_and_their_ttir_goes_once(start, monkeypatch):
    written, write = [], os.write
    monkeypatch.setattr(os, "write", lambda *args: written.append(write(*args)) or written[-1])
    costing, ttir = start(), "x" * 300_000
    costing.submit(1000, launch(ttir, 1000))
    collect(costing, 1)
    for variant in range(1000):
        costing.submit(variant, launch(ttir, variant))
    costs = {}
    for _ in range(200):
        costs.update(costing.poll(hot))
        time.sleep(0.1 * (len(costs) < 1000))
    assert [costs[variant].flops for variant in range(1000)] == list(range(1000))
    assert max(cost.bytes for cost in costs.values()) == 1001
    assert len(ttir) < sum(written) < 3 * len(ttir)


def test_code_beyond_what_the_worker_may_keep_is_still_counted(start, monkeypatch):
    monkeypatch.setattr(module, "MOST_KEPT_BYTES", 1_000_000)
    costing = start()
    for variant in range(12):
        costing.submit(variant, launch("x" * (700_000 + variant % 6), variant))
    costs = collect(costing, 12)
    assert [costs[variant].requested_bytes - 700_000 for variant in range(12)] == [*range(6), *range(6)]


@pytest.mark.parametrize(
    ("order", "settings", "reason", "survives"),
    [
        ("die", {}, "ended by signal 9", False),
        ("spin", {"most_cpu_s": 0.2}, "stopped after 0.2 s", False),
        ("sleep", {"most_silence_s": 4}, "no answer for 4 s", False),
        ("hoard", {"most_bytes": 1 << 28}, "too much memory", True),
        ("raise", {}, "tt.new_op", True),
    ],
)
def test_a_launch_that_defeats_the_worker_costs_no_other_its_figures(start, order, settings, reason, survives):
    costing = start(**settings)
    for variant, each in enumerate([launch("print", 3), launch(order), launch(side=4)]):
        costing.submit(variant, each)
    costs = collect(costing, 3)
    assert (costs[0].flops, costs[1].flops, costs[1].source, costs[2].flops) == (3, None, None, 4)
    assert reason in costs[1].note
    assert (costs[0].note == costs[2].note) == survives
    costing.finish(hot)
    assert not any(Path(f"/proc/{costs[variant].note}").exists() for variant in (0, 2))


def test_a_worker_that_cannot_start_is_given_up(start):
    costing = start(counter="counters:missing")
    costing.submit(0, launch())
    assert "ended with status 1" in collect(costing, 1)[0].note
    costing.submit(1, launch(side=2))
    assert "ended with status 1" in dict(costing.poll(hot))[1].note


def test_the_worker_gives_way_and_outlasts_a_schedulers_signal(start):
    costing = start()
    costing.submit(0, launch())
    pid = int(collect(costing, 1)[0].note)
    assert os.getpriority(os.PRIO_PROCESS, pid) >= min(os.getpriority(os.PRIO_PROCESS, 0) + 10, 19)
    os.kill(pid, signal.SIGTERM)
    costing.submit(1, launch(side=2))
    assert int(collect(costing, 1)[1].note) == pid


def test_the_end_waits_for_real_calls_but_not_for_trials(start):
    costing = start(exit_wall_s=600, exit_cpu_s=600)
    costing.submit(0, launch("sleep"))
    costing.submit(1, launch(side=5))
    costs = dict(costing.finish(lambda variant: variant))
    assert (costs[0], costs[1].flops) == (ONLY_TUNED, 5)


@pytest.mark.parametrize(
    ("order", "settings"),
    [("spin", {"exit_cpu_s": 0.5, "exit_wall_s": 600, "most_cpu_s": 20}), ("sleep", {"exit_wall_s": 0.5})],
)
def test_the_end_does_not_wait_for_long(start, order, settings):
    costing = start(**settings)
    costing.submit(0, launch(order))
    costing.submit(1, launch())
    assert costing.finish(hot) == [(0, OUT_OF_TIME), (1, OUT_OF_TIME)]


def test_the_coldest_are_dropped_when_too_many_wait(start, monkeypatch):
    monkeypatch.setattr(module, "MOST_PENDING", 3)
    costing = start()
    for variant in (4, 3, 2, 1, 0):
        costing.submit(variant, launch("sleep", variant))
    assert costing.poll(hot) == [(3, CROWDED_OUT), (4, CROWDED_OUT)]


def test_a_busy_worker_dies_with_the_recorder(start, tmp_path):
    marker = tmp_path / "pid"
    script = f"""if True:
        import time
        from mage_tui.recorder.costing import Costing, Settings, TritonLaunch
        costing = Costing(Settings("counters:obey"))
        costing.submit(0, TritonLaunch("sleep {marker}", (1, 1, 1), ()))
        while not costing.poll(lambda variant: 1):
            time.sleep(0.1)
    """
    with subprocess.Popen([sys.executable, "-c", script]) as recorder:
        try:
            pid = wait_for(lambda: marker.exists() and marker.read_text(), "the worker to begin")
            assert is_running(pid)
        finally:
            recorder.kill()
    wait_for(lambda: not is_running(pid), "the worker to end")
