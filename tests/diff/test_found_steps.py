"""Steps that a comparison has to find for itself, and steps that surveys take out."""

import pytest
from diff.runs import library, loop, profile, training
from tracing import MS, US, Process

from mage_tui.analysis.diff.compare_runs import compare
from mage_tui.analysis.diff.gate import judge
from mage_tui.errors import MageError
from mage_tui.records import Gap
from mage_tui.records.host import Survey


def model(size):
    return [(library(f"layer_{each}"), 9 * US) for each in range(size)]


def eager(host_us, size=60):
    process = Process()
    for what, ns in model(size) * 30:
        process.launch(what, ns, host_ns=host_us * US)
    return profile(process)


def graphed(rounds_in_a_graph=1):
    process = Process()
    for _ in range(30):
        process.replay(1, *model(60) * rounds_in_a_graph)
    return profile(process)


@pytest.mark.parametrize(("new", "new_us"), [(graphed, 600), (lambda: eager(20), 1200)], ids=["graph", "faster host"])
def test_a_models_loop_is_compared_by_its_rounds(new, new_us):
    found = compare(eager(50), new())
    assert (found.by, found.step_time.verdict) == ("step", "faster")
    assert (found.step_time.old_ns, found.step_time.new_ns) == pytest.approx((3000 * US, new_us * US), rel=0.01)
    assert judge(compare(new(), eager(50)), 0.05).outcome == "failed"


def test_a_loop_of_a_few_kernels_has_steps_when_they_are_asked_for():
    old, new = eager(50, size=3), eager(100, size=3)
    assert compare(old, new).basis == "call"
    found = compare(old, new, by="step").step_time
    assert (found.old_ns, found.new_ns) == pytest.approx((150 * US, 300 * US), rel=0.01)


def test_a_graph_of_many_rounds_is_not_taken_for_one():
    assert compare(eager(50), graphed(4)).basis == "call"
    with pytest.raises(MageError, match="the old run has none"):
        compare(eager(50), graphed(4), by="step")


def test_a_change_in_calls_too_small_to_print_is_not_listed():
    def run(steps):
        process = training(steps)
        process.launches += [
            (start, 1, library("log"), 8, False, order) for start, *_, order in process.launches[20:22]
        ]
        return profile(process)

    assert [each.changes for each in compare(run(100), run(102)).kernels] == [()] * 3


def test_surveyed_steps_are_not_missing_launches():
    process = Process()
    for _ in range(20):
        process.pause(0)
        loop(1, (library("matmul"), 9990), steps=True, process=process)
    gaps = (Gap(1 * MS, 8 * MS, "the disk was full"),)
    new = profile(process, surveys=[Survey(101 * MS, 78 * MS, 1)], gaps=gaps, has_gaps=True)
    assert new.steps.count == 19 - 8
    assert judge(compare(profile(process), new), 0.05).outcome == "passed"
