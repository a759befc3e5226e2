"""The verdict on step time: what the host adds, stalls, and what is only noise."""

import json

import numpy as np
import pytest
from diff.runs import compared, library, loop, profile, save, training, triton
from mcp_server.client import connected
from tracing import MS, Process

from mage_tui.analysis.diff.gate import judge
from mage_tui.api.diff import diff
from mage_tui.errors import MageError
from mage_tui.report.diff.diff_table import render_diff_brief


def outcome(old, new):
    return judge(compared(old, new), 0.05).outcome


def every(period, stall_ms, steps=100):
    return dict.fromkeys(range(period, steps, period), stall_ms)


@pytest.fixture
def waiting(tmp_path):
    """The new run has less GPU time, and longer steps."""
    return save(tmp_path / "old.mage", training(gpu_ms=10)), save(tmp_path / "new.mage", training(gpu_ms=8, host_ms=6))


def test_the_gate_goes_by_step_time_unless_gpu_time_is_chosen(cli, waiting):
    by_step = cli("diff", *waiting, "--fail-above", "5", status=1)
    assert "Slower: step time 10.0 ms → 14.0 ms, +40.0%" in by_step.stdout
    assert "\nGPU time per step 10.0 ms → 8.00 ms, -20.0%" in by_step.stdout
    assert "Step time is up 40.0%" in by_step.stderr
    by_gpu = cli("diff", *waiting, "--fail-above", "5", "--by", "gpu", "--format", "markdown").stdout
    assert by_gpu.startswith("### Faster: GPU time per step 10.0 ms → 8.00 ms")
    assert "\nStep time 10.0 ms → 14.0 ms" in by_gpu


def test_json_has_both_times_and_says_which_it_goes_by(cli, waiting):
    found = json.loads(cli("diff", *waiting, "--format", "json").stdout)
    assert (found["by"], found["verdict"], found["total"]["verdict"]) == ("step", "slower", "faster")
    assert (found["step_time"]["change"], found["total"]["change"]) == pytest.approx((0.4, -0.2), abs=0.001)


async def test_an_agent_gets_both_times_and_chooses_between_them(cli, waiting):
    old, new = map(str, waiting)
    async with connected(cli) as agent:
        found, by_gpu = await agent("diff", old=old, new=new), await agent("diff", old=old, new=new, by="gpu")
    assert (found["by"], found["step_time"]["verdict"], found["total"]["verdict"]) == ("step", "slower", "faster")
    assert found["headline"].startswith("Slower: step time")
    assert by_gpu["headline"].startswith("Faster: GPU time per step")


def test_the_end_of_a_run_has_step_time_first(waiting):
    brief = render_diff_brief(diff(*waiting), "mage-tui diff", width=200)
    assert "slower, +40.0% (10.0 ms → 14.0 ms per step). matmul -20.0%. GPU time -20.0%." in brief


def test_step_time_needs_steps(cli, waiting, tmp_path):
    plain = save(tmp_path / "plain.mage", loop(20, (library("matmul"), 100)))
    error = cli("diff", waiting[0], plain, "--by", "step", status=2).stderr
    assert "the new run has none" in error
    assert "--step" in error
    with pytest.raises(MageError, match="Choose from: step, gpu"):
        diff(*waiting, by="wall")


@pytest.mark.parametrize("period", [2, 3, 7, 10, 25, 40])
def test_a_periodic_stall_counts_at_its_rate(period):
    found = compared(training(), training(stalls_ms=every(period, period)))
    assert (found.step_time.verdict, judge(found, 0.05).outcome) == ("slower", "failed")
    assert found.step_time.change == pytest.approx(0.1, abs=0.003)


@pytest.mark.parametrize(
    "stalls_ms",
    [
        {19: 60, 41: 55, 60: 70, 81: 62},
        every(20, 40) | {20: 400},
        every(20, 40) | {33: 3000},
        every(10, 20) | {33: 25},
        {step + more: 10 for step in (25, 50, 75) for more in range(6)},
        dict.fromkeys((3, 11, 14, 30, 47, 52, 71, 77, 79, 95), 30),
    ],
    ids=["by the clock", "first is longer", "with a hiccup", "with a like hiccup", "in bursts", "scattered"],
)
def test_stalls_that_recur_unevenly_count(stalls_ms):
    found = compared(training(), training(stalls_ms=stalls_ms))
    assert judge(found, 0.05).outcome == "failed"
    assert 0.15 < found.step_time.change < 0.35


@pytest.mark.parametrize("stalls_ms", [{50: 5000}, {50: 900, 51: 300}, {20: 900, 31: 700}, {35: 2000, 70: 30}])
def test_hiccups_raise_no_alarm(stalls_ms):
    found = compared(training(), training(stalls_ms=stalls_ms))
    assert (found.step_time.verdict, judge(found, 0.05).outcome) == ("noise", "passed")
    assert "one-off stall" in found.notes[-1]


def test_a_hiccup_in_the_baseline_hides_no_slowdown():
    assert outcome(training(stalls_ms={50: 5000}), training(host_ms=1)) == "failed"


@pytest.mark.parametrize("old_steps", [30, 60, 100, 121, 159, 400])
def test_the_same_checkpoints_in_a_run_of_another_length_are_no_change(old_steps):
    old, new = (training(steps, stalls_ms=every(40, 300, steps)) for steps in (old_steps, 161))
    assert (compared(old, new).step_time.verdict, compared(new, old).step_time.verdict) == ("noise", "noise")


def test_checkpoints_that_take_longer_are_a_slowdown():
    assert outcome(training(stalls_ms=every(20, 100)), training(stalls_ms=every(20, 150))) == "failed"


def wandering(seed, factor=1.0, **more):
    """A job that waits for a host whose speed differs by run, wanders within it, and now and then drops."""
    random = np.random.default_rng(seed)
    wander = np.repeat(random.normal(0, 0.03, 10), 20) + random.normal(0, 0.05, 200)
    pace = factor * random.uniform(0.94, 1.06) * (1 + wander + (random.random(200) < 0.01) * random.exponential(2, 200))
    return profile(training(200, gpu_ms=0.1, host_ms=2, pace=pace, **more))


def test_a_wandering_host_raises_no_alarm_and_hides_no_large_slowdown():
    runs = [wandering(seed) for seed in range(12)]
    assert {outcome(old, new) for old in runs for new in runs} == {"passed"}
    assert {outcome(old, wandering(99, 1.5)) for old in runs} == {"failed"}


def test_a_periodic_stall_shows_though_the_hosts_drift_is_larger():
    old, new = (training(gpu_ms=0.1, host_ms=2, stalls_ms=stalls) for stalls in ({}, every(20, 4.2)))
    gate = judge(compared(old, new), 0.05)
    assert (gate.outcome, gate.reason.endswith("Periodic stalls add 10.0%.")) == ("failed", True)


def test_slower_kernels_show_though_the_hosts_drift_is_larger():
    assert outcome(training(gpu_ms=5, host_ms=5), training(gpu_ms=5.7, host_ms=5)) == "failed"


def test_slower_kernels_that_lengthen_no_step_fail_only_when_asked_for():
    found = compared(training(gpu_ms=2, host_ms=8), training(gpu_ms=3, host_ms=7))
    assert [judge(found, 0.05, per_kernel=each).outcome for each in (False, True)] == ["passed", "failed"]


def test_seeded_runs_are_compared_on_the_same_batches():
    def run(host_ms, first_ms):
        process = Process()
        for step, ms in enumerate(np.random.default_rng(1).uniform(20, 80, 16)):
            process.pause((first_ms if step == 1 else host_ms) * MS)
            loop(1, (library("matmul"), ms * 1000), steps=True, process=process)
        return process

    found = compared(run(0, 0), run(5, 3000))
    assert (found.old.steps, found.new.steps, found.total.change) == (14, 14, 0)
    assert (found.step_time.change_ns, found.step_time.verdict) == (pytest.approx(5 * MS), "slower")


def test_steps_that_are_longer_only_by_their_shapes_are_neither_passed_nor_failed():
    def serving(period):
        process = Process()
        for turn in range(120):
            size = 1024 if turn % period else 65536
            loop(1, (library("matmul"), 100), (triton("softmax", size), size / 100), steps=True, process=process)
        return process

    gate = judge(compared(serving(10), serving(3)), 0.05)
    assert (gate.outcome, "same mix of shapes" in gate.reason) == ("unknown", True)


def test_time_between_named_steps_is_warned_of():
    old, new = training(), training(host_ms=5)
    assert "time between steps changed" in " ".join(each.message for each in compared(old, new, "Optimizer*").warnings)


def test_the_time_between_imported_files_is_no_stall():
    joined = profile(training(stalls_ms=every(20, 9000)), has_gaps=True)
    assert compared(training(), joined).step_time.change == pytest.approx(0, abs=0.001)
