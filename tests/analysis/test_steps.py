from collections import namedtuple

import numpy as np
import pytest
from tracing import MATMUL, MS, OPTIMIZER, UPDATE, US, Process, kernel, trace_of

from mage_tui.analysis.findings.analyze import analyze
from mage_tui.analysis.steps.find_steps import leading_steps
from mage_tui.analysis.timeline.idle_gaps import idleness_of
from mage_tui.analysis.trace.window import Columns
from mage_tui.records import Gap
from mage_tui.records.host import Survey

# With the microsecond between queued launches, a matmul takes 1 ms and an update 0.1 ms.
MATMUL_NS = 999 * US
Found = namedtuple("Found", "steps notes")


def train(process, steps, *, matmuls=2):
    for _ in range(steps):
        for _ in range(matmuls):
            process.launch(MATMUL, MATMUL_NS)
        process.optimize()
    return process


def steps_of(trace, step=None):
    measured, notes = leading_steps(trace, Columns.of(trace), step)
    return Found(measured.steps if measured else None, notes)


def steps_in(*processes, step=None, **fields):
    return steps_of(trace_of(*processes, **fields), step).steps


def per_step(steps):
    return {each.name: (each.calls, each.time_ns) for each in steps.kernels}


def test_a_step_takes_the_gpus_time_though_the_host_runs_far_ahead():
    process = train(Process(), 11)
    assert process.now < MS
    steps = steps_in(process)
    assert (steps.origin, steps.count, steps.warm_up) == ("the optimizer's step", 10, 1)
    assert steps.durations_ns == (2100 * US,) * 10
    assert (steps.median_ns, steps.mean_ns, steps.idle_ns) == (2100 * US, 2100 * US, 3 * US)
    assert list(per_step(steps).items()) == [(MATMUL[0].name, (2, 2 * MATMUL_NS)), ("update", (1, 99 * US))]
    assert steps.window_ns[1] - steps.window_ns[0] == 21 * MS


def test_the_hosts_work_is_idle_time():
    process = Process()
    for _ in range(10):
        process.pause(3 * MS)
        train(process, 1)
    steps = steps_in(process)
    assert steps.idle_ns == pytest.approx(3 * MS, rel=0.01)
    assert steps.mean_ns - steps.idle_ns == pytest.approx(2 * MATMUL_NS + 99 * US)
    assert steps_in(process, has_gaps=True).idle_ns is None


@pytest.mark.parametrize(
    "oddity",
    [
        lambda process: process.compile("update", US),
        lambda process: process.launch(UPDATE, US, tuning=True),
        lambda process: process.launch(kernel("make_state"), US),
        lambda process: process.pause(5 * MS),
    ],
    ids=["compiles", "tunes", "launches another kernel", "is far slower"],
)
def test_the_warm_up_is_the_leading_steps_that_differ(oddity):
    process = Process()
    for step in range(20):
        if step in (1, 2, 8):
            oddity(process)
        train(process, 1)
    steps = steps_in(process)
    assert (steps.warm_up, steps.count) == (3, 17)


def test_a_program_that_compiles_at_every_step_still_has_steps():
    process = Process()
    for _ in range(10):
        process.compile("update", 50 * MS)
        train(process, 1)
    steps, notes = steps_of(trace_of(process))
    assert (steps.warm_up, steps.count) == (1, 9)
    assert "9 of the 9" in notes[0]


@pytest.mark.parametrize("between", [0, 1], ids=["back to back", "taking turns"])
@pytest.mark.parametrize("name", [OPTIMIZER, "Optimizer.step#Muon.step"])
def test_two_optimizers_make_one_step(name, between):
    process = Process()
    for _ in range(12):
        train(process, 1)
        for _ in range(between):
            process.launch(MATMUL, MATMUL_NS)
        process.optimize(name, kernel("update", grid=(320, 1, 1)))
    steps = steps_in(process)
    assert (steps.origin, steps.count) == ("a round of 2 optimizer steps", 11)
    assert set(steps.durations_ns) == {2200 * US + between * MS}


def test_an_optimizer_that_wraps_another_is_one():
    process = Process()
    for _ in range(6):
        process.launch(MATMUL, MATMUL_NS)
        with process.range("Optimizer.step#ZeroRedundancyOptimizer.step"):
            process.optimize()
            process.launch(UPDATE, 99 * US)
    assert steps_in(process).durations_ns == (1200 * US,) * 5


def test_an_optimizer_that_only_warmed_up_a_capture_gives_way_to_the_graph():
    process = train(Process(), 3)
    with process.range(OPTIMIZER):
        pass
    for _ in range(30):
        process.replay(1, (MATMUL, MATMUL_NS), (UPDATE, 99 * US))
    steps = steps_in(process)
    assert (steps.origin, steps.count, steps.median_ns) == ("a graph's replay", 29, 1100 * US)


def test_graphs_inside_an_optimizers_step_do_not_part_it():
    process = Process()
    for _ in range(8):
        process.replay(1, (MATMUL, MATMUL_NS))
        process.replay(2, (MATMUL, MATMUL_NS))
        process.optimize()
    assert steps_in(process).durations_ns == (2100 * US,) * 7


@pytest.mark.parametrize(
    ("rounds", "replays"),
    [
        ([(1, 2, 3)] * 10, 3),
        ([(1, 1, 1, 1, 2)] * 10, 5),
        ([range(first, first + 6) for first in (1, 11, 11, 21, 1, 21, 21, 11, 1, 1, 21, 11)], 6),
        ([(number,) for number in (1, 3, 3, 2, 1, 1, 3, 1, 2, 2, 2, 3, 1, 3, 2, 1)], 1),
        ([(1,)] * 20 + [(2,)] * 20, 1),
    ],
    ids=["in turn", "accumulating", "pieces by batch size", "one by batch size", "one after the other"],
)
def test_several_graphs(rounds, replays):
    process = Process()
    for numbers in rounds:
        for number in numbers:
            process.replay(number, (MATMUL, MATMUL_NS))
    assert steps_in(process).durations_ns == (replays * MS,) * (len(rounds) - 1)


def test_named_ranges_are_the_steps_with_their_host_time_and_nothing_between():
    process = Process()
    for number in range(6):
        process.launch(kernel("between"), 7 * MS)
        process.synchronize()
        with process.range(f"iteration {number}", ends=number < 5):
            process.pause(MS)
            train(process, 2)
    steps = steps_in(process, step="iteration *")
    assert (steps.count, steps.warm_up) == (5, 0)
    assert (steps.median_ns, steps.idle_ns) == pytest.approx((5200 * US, MS), rel=0.01)
    assert {name: calls for name, (calls, _) in per_step(steps).items()} == {MATMUL[0].name: 4, "update": 2}


def test_steps_that_a_window_cuts_are_left_out():
    steps = steps_in(train(Process(), 30), window=(11_600 * US, 32_900 * US))
    assert (steps.warm_up, steps.durations_ns) == (0, (2100 * US,) * 9)


def test_processes_are_never_mixed():
    first, second = train(Process(20, card=0), 10, matmuls=1), train(Process(10, card=1), 7, matmuls=5)
    steps = steps_in(first, second, ranks={20: 0, 10: 1})
    assert (steps.origin, steps.count, steps.median_ns) == ("the optimizer's step in rank 0", 9, 1100 * US)
    assert steps_in(first, second).origin.endswith("in process 10")


def test_says_why_there_are_none():
    once = trace_of(train(Process(), 1))
    assert steps_of(once).steps is None
    assert "--step" in steps_of(once).notes[0]
    assert "no range is named 'nope'" in steps_of(once, "nope").notes[0]
    assert "no complete step" in steps_of(trace_of(train(Process(), 9), window=(0, 1500 * US))).notes[0]


def imported(name, kind="library", **variant):
    return kernel(name, kind, clock="trace", **variant)


@pytest.mark.parametrize("between", [0, 1], ids=["back to back", "taking turns"])
@pytest.mark.parametrize(("name", "rounds"), [("Muon", 2), ("Muon", 3), ("AdamW", 2), ("AdamW", 3), ("AdamW", 5)])
def test_two_optimizers_make_one_step_in_a_short_run(name, rounds, between):
    process = Process()
    for _ in range(rounds):
        train(process, 1)
        for _ in range(between):
            process.launch(MATMUL, MATMUL_NS)
        process.optimize(f"Optimizer.step#{name}.step", kernel("update", grid=(320, 1, 1)))
    assert steps_in(process).durations_ns == (2200 * US + between * MS,) * (rounds - 1)


def test_a_few_updates_that_all_differ_are_no_round():
    process = Process()
    for rows in range(1, 7):
        process.launch(MATMUL, MATMUL_NS)
        process.optimize(what=kernel("update", grid=(rows, 1, 1)))
    assert steps_in(process).durations_ns == (1100 * US,) * 5


@pytest.mark.parametrize("rounds", [1, 2, 3])
def test_the_profilers_step_holds_both_optimizers_of_a_short_trace(rounds):
    process = Process()
    for number in range(rounds):
        with process.range(f"ProfilerStep#{number}"):
            process.launch(imported("model"), 80 * MS)
            process.optimize("Optimizer.step#Main.step", imported("update"))
            process.optimize("Optimizer.step#Average.step", imported("average"))
            process.synchronize()
    assert steps_in(process).durations_ns == pytest.approx((80.2 * MS,) * rounds, rel=0.001)


def layered(between, *, around=None, head=None, passes=4, layers=6):
    """Graphs that run the same kernels share a number in an import."""
    process = Process()
    for number in range(passes):
        with process.range(around.format(number) if around else "all", ends=bool(around)):
            for layer in range(layers):
                process.replay(1, (imported("layer"), 799 * US))
                for what in [head] if head and layer == layers - 1 else between:
                    process.launch(what, 199 * US)
    return process


@pytest.mark.parametrize("between", ["flash_attn_fwd", "mixer"])
@pytest.mark.parametrize(("around", "pattern"), [("execute", "execute"), ("forward {}", "forward *")])
def test_an_imported_models_pieces_make_one_step_with_the_range_around_them(between, around, pattern):
    steps = steps_in(layered([imported(between)], around=around))
    assert (steps.origin, steps.count, steps.median_ns) == (f"the range '{pattern}'", 4, 6 * MS)


def test_without_a_range_the_last_piece_is_the_one_that_no_attention_follows():
    attention = [imported("paged_attention")]
    assert steps_in(layered(attention, head=imported("sample"))).durations_ns == (6 * MS,) * 3
    assert steps_in(layered(attention)) is None


def test_replays_whose_results_are_read_are_steps_though_a_range_holds_many():
    process = layered([imported("sample"), imported("Memcpy DtoH", "memcpy")], around="request")
    assert (steps_in(process).origin, steps_in(process).median_ns) == ("a graph's replay", 1200 * US)


@pytest.mark.parametrize(
    "lengths",
    [np.random.default_rng(0).permutation(40) + 40, range(20, 60), range(60, 20, -1)],
    ids=["shuffled", "growing", "longest first"],
)
def test_steps_of_varying_length_are_no_warm_up(lengths):
    process = Process()
    for length in lengths:
        process.launch(kernel(f"gemm_for_{length}", "library"), int(length) * MS)
        process.optimize()
    assert (steps_in(process).warm_up, steps_in(process).count) == (1, 39)


def waiting(outer, inner=None):
    process = Process()
    for number in range(6):
        with process.range(outer.format(number)):
            with process.range(inner if inner and number in (2, 3, 4, 5) else outer.format(number)):
                process.pause(50 * MS)
            process.launch(imported("model"), 50 * MS)
            process.synchronize()
    return process


def test_the_first_step_includes_its_wait_before_the_runs_first_launch():
    steps = steps_in(waiting("ProfilerStep#{}"))
    assert (steps.count, steps.mean_ns, steps.idle_ns) == pytest.approx((6, 100 * MS, 50 * MS), rel=0.001)


@pytest.mark.parametrize(
    ("outer", "inner", "ending"),
    [
        ("ProfilerStep#{}", None, "between model and model."),
        ("iteration {}", None, "with the host in 'iteration *'."),
        ("iteration {}", "load", "with the host in 'load'."),
    ],
)
def test_gaps_in_every_step_are_not_blamed_on_one(outer, inner, ending):
    finding, unknown = analyze(trace_of(waiting(outer, inner))).findings
    assert unknown.rule == "unknown-cost"
    assert finding.evidence.endswith(ending)


def losing(start_ns, end_ns, pid=None):
    """Thirty steps of 5.1 ms, of which 3 ms are idle."""
    process = Process()
    for _ in range(30):
        process.pause(3 * MS)
        train(process, 1)
    process.launches = [each for each in process.launches if not start_ns <= each[0] <= end_ns]
    return trace_of(process, has_gaps=True, gaps=[Gap(start_ns, end_ns, "the disk was full", pid)])


@pytest.mark.parametrize(("gap", "count"), [((0, 4 * MS), 28), ((55 * MS, 75 * MS), 23)], ids=["warm-up", "middle"])
def test_steps_and_findings_are_of_the_steps_that_lack_no_launches(gap, count):
    analysis = analyze(trace := losing(*gap))
    steps = analysis.steps
    assert (steps.count, steps.mean_ns, steps.idle_ns) == pytest.approx((count, 5.1 * MS, 3 * MS), rel=0.01)
    (finding,) = analysis.findings
    assert (finding.at_stake_ns, analysis.span_ns) == pytest.approx((count * 3 * MS, count * 5.1 * MS), rel=0.01)
    assert max(each.longest_ns for each in idleness_of(trace, steps.window_ns).gaps) < 3.1 * MS


def test_with_too_few_whole_steps_idle_time_is_unknown():
    analysis = analyze(losing(15 * MS, 145 * MS))
    assert (analysis.steps.idle_ns, analysis.findings) == (None, ())
    assert any("Launches are missing from the steps" in note for note in analysis.notes)


def surveyed(steps, which, slow=()):
    """Steps of 2.1 ms, in which a survey costs 30 ms. It begins just before the previous step's mark ends."""
    process, surveys = Process(), []
    for number in range(steps):
        start = process.now - US
        process.pause(30 * MS * (number in which) + 100 * MS * (number in slow))
        train(process, 1).synchronize() if number in which else train(process, 1)
        surveys += [Survey(start, process.now - start, process.pid)] * (number in which)
    return trace_of(process, surveys=surveys)


@pytest.mark.parametrize("which", [(2,), (2, 3), (4, 5), (7,)])
def test_surveyed_steps_are_left_out_of_a_short_run_and_are_no_warm_up(which):
    analysis = analyze(surveyed(8, which, slow=(0, 1)))
    steps = analysis.steps
    assert (steps.warm_up, steps.count) == (2, 6 - len(which))
    assert (steps.mean_ns, analysis.span_ns) == pytest.approx((2.1 * MS, steps.count * 2.1 * MS), rel=0.01)
    assert f"Surveyed steps are slower on the host, and are excluded: {len(which)}." in analysis.notes
    assert steps.idle_ns < 20 * US
    assert not any("missing" in note for note in analysis.notes)


def test_steps_that_are_all_surveyed_are_counted():
    steps, notes = steps_of(surveyed(8, range(8)))
    assert (steps.count, notes) == (7, ("Surveying slows the host in 7 of the 7 steps counted.",))


def test_steps_that_are_slow_for_long_are_no_warm_up():
    process = Process()
    for number in range(90):
        process.pause(900 * MS if number < 2 else 30 * MS if number < 30 and number != 6 else 0)
        train(process, 1)
    assert (steps_in(process).warm_up, steps_in(process).count) == (2, 88)
