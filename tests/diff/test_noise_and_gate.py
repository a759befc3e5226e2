from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pytest
from diff.runs import SESSION, compared, library, loop, profile, triton, verdicts
from driving import TESTS
from tracing import H100, Process

from mage_tui.analysis.diff.compare_runs import compare
from mage_tui.analysis.diff.gate import judge
from mage_tui.analysis.diff.run_summary import profile_of
from mage_tui.api.diff import diff
from mage_tui.api.sessions import open_session
from mage_tui.records import GpuSample, Provenance
from mage_tui.snapshot import Query

KERNEL, OTHER = library("matmul"), library("add")


@pytest.mark.parametrize(
    ("calls", "old_us", "new_us", "verdict"),
    [
        (2000, 100, 101, "noise"),
        (2000, 100, 103, "slower"),
        (2000, 100, 97, "faster"),
        (2000, 1.2, 1.27, "noise"),
        (2000, 1.2, 1.32, "slower"),
        (1, 100, 106, "noise"),
        (1, 100, 110, "slower"),
    ],
)
def test_drift_is_noise_however_many_calls_agree(calls, old_us, new_us, verdict):
    assert compared(loop(calls, (KERNEL, old_us)), loop(calls, (KERNEL, new_us))).total.verdict == verdict


def test_spread_within_a_run_widens_the_noise():
    steady, uneven = (
        compared(*(loop(30, (KERNEL, us), jitter=jitter, seed=seed) for seed, us in enumerate((100, 106))))
        for jitter in (0.01, 0.2)
    )
    assert (steady.total.verdict, uneven.total.verdict) == ("slower", "noise")
    gate = judge(uneven, 0.05)
    assert gate.outcome == "passed"
    assert "but within the noise" in gate.reason


def test_a_course_that_both_runs_take_is_no_noise():
    def decoder(factor):
        return loop(1, *((KERNEL, factor * (20 + token)) for token in range(200)))

    assert judge(compared(decoder(1), decoder(1.1)), 0.05).outcome == "failed"


def test_an_unsteady_kernel_does_not_hide_a_steady_ones_slowdown():
    def run(us, waits):
        return loop(1, *(each for wait in waits for each in [(KERNEL, us), (OTHER, wait)] * 10))

    found = compared(run(100, [10, 190] * 4), run(130, [190, 190, 10, 10] * 2))
    assert (found.total.verdict, verdicts(found)) == ("noise", {"matmul": "slower", "add": "noise"})
    assert judge(found, 0.05).outcome == "failed"


def test_a_slowdown_on_other_shapes_is_neither_passed_nor_failed():
    old, new = (loop(50, (KERNEL, 100), (triton("norm", size), us)) for size, us in ((1024, 20), (2048, 45)))
    found = compared(old, new)
    assert (found.total.change, judge(found, 0.05).outcome) == (0, "unknown")


def rounds(gemm_us, further=(), every=2, steps=True):
    process = Process()
    for number in range(60):
        loop(1, (OTHER, 100), (KERNEL, gemm_us), *(() if number % every else further), steps=steps, process=process)
    return process


@pytest.mark.parametrize(("old_us", "new_us"), [(0, 3), (3, 0), (0, 600)])
def test_a_call_of_some_steps_that_came_or_went_has_its_own_price(old_us, new_us):
    old, new = (rounds(300, [(library("matmul", 1), us)] * bool(us)) for us in (old_us, new_us))
    assert compared(old, new).total.change == pytest.approx((410 + new_us / 2) / (410 + old_us / 2) - 1, abs=0.02)


def test_the_gate_does_not_pass_a_slowdown_that_is_in_a_further_shape():
    old, new = rounds(300, steps=False), rounds(300, [(library("matmul", 1024), 600)], every=3, steps=False)
    assert judge(compared(old, new), 0.05).outcome == "unknown"


@pytest.mark.parametrize("exit_code", [139, 137, 130])
def test_a_run_that_was_killed_before_its_later_kernels_is_no_gain(exit_code):
    whole = loop(100, (OTHER, 300), process=loop(100, (KERNEL, 100)))
    killed = profile(loop(100, (KERNEL, 100)), session=replace(SESSION, status="killed", exit_code=exit_code))
    found = compared(whole, killed)
    assert (judge(found, 0.05).outcome, [each.topic for each in found.warnings]) == ("unknown", ["status"])


def test_two_runs_that_were_stopped_by_ctrl_c_compare():
    stopped = replace(SESSION, status="killed", exit_code=130)
    found = compared(*(profile(loop(calls, (KERNEL, 100)), session=stopped) for calls in (100, 170)))
    assert (judge(found, 0.05).outcome, found.warnings) == ("passed", ())


def test_more_layers_under_one_head_are_not_taken_for_a_longer_run():
    layer = [(library(name), 50) for name in ("qkv", "attention", "mlp", "norm")]
    found = compared(*(loop(20, *layer * layers, (library("head"), 30)) for layers in (2, 4)))
    assert judge(found, 0.05).outcome != "passed"


def test_a_slow_stretch_is_noise_though_single_calls_would_call_it_certain():
    wandering = loop(500, (KERNEL, 120), process=loop(1500, (KERNEL, 100)))
    assert compared(loop(2000, (KERNEL, 100)), wandering).total.verdict == "noise"


def test_one_stalled_call_raises_no_alarm():
    stalled = loop(50, (KERNEL, 100), process=loop(1, (KERNEL, 5000), process=loop(50, (KERNEL, 100))))
    assert judge(compared(loop(100, (KERNEL, 100)), stalled), 0.05).outcome == "passed"


@pytest.mark.parametrize("name", ["triton_kernels", "transformer", "compiled_model", "three_mistakes"])
def test_stretches_of_a_real_run_pass_and_a_tenth_more_in_one_kernel_fails(name):
    with open_session(name) as session:
        launches = session.trace_and_totals(Query())[0].launches
        edges = np.quantile(launches["start"][~launches["tuning"]], np.linspace(0.1, 1, 5)).astype(int).tolist()
        traces = [session.trace_and_totals(Query(window_ns=edge))[0] for edge in pairwise(edges)]

    def planted(trace):
        launches = trace.launches.copy()
        times = np.bincount(launches["variant"], launches["duration"])
        own = launches["variant"] == times.argmax()
        launches["duration"][own] = launches["duration"][own] * (1 + 0.1 * times.sum() / times.max())
        return replace(trace, launches=launches)

    plain, slower = ([profile_of(SESSION, change(each)) for each in traces] for change in (lambda same: same, planted))
    for old, new in combinations(range(len(traces)), 2):
        found = compare(plain[old], plain[new])
        assert judge(found, 0.05).outcome == "passed"
        if (name, old, new) == ("three_mistakes", 1, 3):
            # Its upload depends on the host, and did speed up: from 3.5 ms to 2.6 ms, in a step of 17.6 ms.
            moved = [each.name for each in found.kernels if each.verdict != "noise"]
            assert (found.total.verdict, moved) == ("faster", ["Memcpy HtoD (Pageable -> Device)"])
            continue
        assert found.total.verdict == "noise"
        assert judge(compare(plain[old], slower[new], by="gpu"), 0.05).outcome == "failed"


@pytest.mark.parametrize(("name", "outcome", "moved"), [("plain", "passed", []), ("slower", "failed", ["rms_norm"])])
def test_real_reruns_move_only_the_kernel_that_was_slowed(name, outcome, moved):
    """Made on an H100 by benchmarks/reruns.py. Kernels that were called once differ by up to a fifth."""
    found = diff(TESTS / "diff/samples/baseline.mage", TESTS / f"diff/samples/{name}.mage")
    assert [each.name for each in found.kernels if each.verdict != "noise"] == moved
    assert (judge(found, 0.05).outcome, found.warnings) == (outcome, ())


def test_the_gate_is_on_the_total_unless_each_kernel_is_asked_for():
    found = compared(loop(100, (KERNEL, 90), (OTHER, 10)), loop(100, (KERNEL, 90), (OTHER, 13)))
    assert [judge(found, limit).outcome for limit in (0.05, 0.025)] == ["passed", "failed"]
    assert judge(found, 0.05, per_kernel=True).reason.startswith("add is up 30.0%")
    tiny = compared(loop(100, (KERNEL, 9000), (OTHER, 10)), loop(100, (KERNEL, 9000), (OTHER, 20)))
    assert judge(tiny, 0.05, per_kernel=True).outcome == "passed"


@pytest.mark.parametrize("clock", ["ncu", "interpreter", "events"])
def test_other_clocks_are_never_ranked_against_ordinary_times(clock):
    ordinary, other = loop(10, (KERNEL, 100)), loop(12, (library("matmul", clock=clock, registers=40), 300))
    for found in (compared(ordinary, other), compared(other, ordinary)):
        (kernel,) = found.kernels
        assert (found.total, kernel.verdict, kernel.effect, kernel.new_call_ns) == (None, "unranked", None, None)
        assert [each.what for each in kernel.changes] == ["registers"]
        assert judge(found, 0.05).outcome == "unknown"
    assert [each.topic for each in compared(other, other).warnings] == [clock]


def test_kernels_of_another_clock_in_the_same_session_are_left_out():
    mixed = loop(10, (KERNEL, 100), (library("matmul", clock="ncu"), 900))
    found = compared(loop(10, (KERNEL, 100)), mixed)
    assert (verdicts(found), found.total.change) == ({"matmul": "noise"}, 0)
    assert "are left out" in found.warnings[0].message


def test_the_gate_never_passes_what_it_could_not_compare():
    run = loop(10, (KERNEL, 100))
    failed = profile(run, session=replace(SESSION, status="failed", exit_code=1))
    unrelated = profile(loop(10, (OTHER, 50)), session=replace(SESSION, command="python other.py"))
    for new, words in ((Process(), "has no launches"), (failed, "failed (1)"), (unrelated, "neither their command")):
        gate = judge(compared(run, new), 0.05)
        assert (gate.outcome, words in gate.reason) == ("unknown", True)


def under(device=H100, mhz=1980, reasons=(), versions=(("torch", "2.11"),), **session):
    idle = GpuSample(0, 0.0, sm_clock_mhz=345, throttle_reasons=())
    samples = [idle] * (mhz // 100) + [GpuSample(1, 1.0, sm_clock_mhz=mhz, throttle_reasons=reasons)] * 5
    info = replace(SESSION, provenance=Provenance(versions=versions), **session)
    return profile(loop(10, (KERNEL, 100)), session=info, device=replace(device, driver="580"), samples=samples)


@pytest.mark.parametrize(
    ("conditions", "topic", "words"),
    [
        ({"device": replace(H100, name="NVIDIA A100")}, "card", "HBM3 → NVIDIA A100"),
        ({"mhz": 1400}, "clock", "1980 MHz → 1400 MHz"),
        ({"reasons": ("thermal",)}, "throttling", "(thermal) in 0% of the old run's samples under load, and 100%"),
        ({"versions": (("torch", "2.12"), ("triton", "3.6"))}, "versions", "differ: torch 2.11 → 2.12."),
        ({"clock": "nsys"}, "back end", "was cupti, and is now nsys"),
        ({"dropped": 7}, "launches", "dropped 7"),
    ],
)
def test_conditions_that_differ_are_warned_of(conditions, topic, words):
    (warning,) = compare(under(), under(**conditions)).warnings
    assert (warning.topic, words in warning.message) == (topic, True)


def test_like_conditions_raise_no_warning():
    assert not compare(under(), under(mhz=1965)).warnings
