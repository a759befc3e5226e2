from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tracing import (
    MATMUL,
    MS,
    UPDATE,
    US,
    Process,
    findings_of,
    kernel,
    moving,
    repeating,
    rules_of,
    trace_of,
)

from mage_tui.analysis.findings.analyze import analyze
from mage_tui.analysis.timeline.build_lanes import timeline_of
from mage_tui.records import Cost, GpuProcess, GpuSample
from mage_tui.store.read.reader import SessionReader

SECOND = 1000 * MS
TINY = kernel("tiny", grid=(1, 1, 1))
READ_BACK = kernel("Memcpy DtoH (Device -> Pageable)", "memcpy", cost=Cost(None, 4.0, "exact"))
UPLOAD = kernel("Memcpy HtoD (Pageable -> Device)", "memcpy", cost=Cost(None, 1e7, "exact"))
PINNED = kernel("Memcpy HtoD (Pinned -> Device)", "memcpy", cost=Cost(None, 1e7, "exact"))
ALL_REDUCE = kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL", "communication", grid=(16, 1, 1))
ADD, MUL, GELU = (
    kernel(
        f"void at::native::vectorized_elementwise_kernel<4, at::native::{name}<float> >(int)",
        "library",
        cost=moving(0.9, MS),
    )
    for name in ("CUDAFunctor_add", "MulFunctor", "GeluFunctor")
)


def training(each_step, steps=20, process=None):
    process = process or Process()
    for _ in range(steps):
        each_step(process)
        process.launch(MATMUL, 5 * MS)
        process.optimize()
    return process


def starve(process, launches=400, kernels=(TINY,)):
    process.synchronize()
    for number in range(launches):
        process.launch(kernels[number % len(kernels)], 2 * US, host_ns=15 * US)


def load(process, name="enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
    with process.range("step"), process.range(name):
        process.pause(4 * MS)


def test_starved_by_the_cpu():
    (finding,) = findings_of(training(starve))
    assert finding.rule == "starved"
    assert finding.at_stake_ns == pytest.approx(19 * 400 * 12 * US, rel=0.01)
    assert "13.0 µs" in finding.evidence
    assert "tiny" in finding.evidence
    assert ".item()" not in finding.advice


def test_starved_by_reading_results_back():
    process = Process()
    for _ in range(500):
        process.launch(UPDATE, 50 * US)
        process.launch(READ_BACK, 2 * US)
        process.pause(40 * US)
    (finding,) = findings_of(process)
    assert (finding.rule, ".item()" in finding.advice) == ("sync", True)


@pytest.mark.parametrize(("items", "kernel_us", "is_loop"), [(40, 5, True), (3, 5, False), (40, 100, False)])
def test_a_loop_that_reads_each_result_back_is_saved_whole(items, kernel_us, is_loop):
    def each_item(process):
        for _ in range(items):
            process.launch(TINY, kernel_us * US, host_ns=30 * US)
            process.launch(UPDATE, kernel_us * US, host_ns=30 * US)
            process.launch(READ_BACK, 2 * US)
            process.synchronize()
            process.pause(200 * US)

    analysis = analyze(trace_of(training(each_item)))
    (finding,) = [each for each in analysis.findings if each.rule == "sync"]
    assert ("about 40 rounds" in finding.evidence) == is_loop
    if is_loop:
        assert finding.at_stake_ns == pytest.approx(19 * 39 * 267 * US, rel=0.02)


def test_tiny_kernels_that_were_queued_in_time_or_replayed_do_not_starve():
    queued = training(lambda process: [process.launch(TINY, 2 * US) for _ in range(400)])
    assert rules_of(queued) == []
    assert rules_of(training(lambda process: process.replay(1, *[(TINY, 2 * US)] * 400, gap_ns=6 * US))) == []


def test_long_gaps_name_what_surrounds_them():
    (other,) = findings_of(training(lambda process: load(process, "augment")))
    assert f"between update and {MATMUL[0].name}, with the host in 'augment'" in other.evidence
    (finding,) = findings_of(training(load))
    assert (finding.rule, finding.title) == ("idle-gaps", "GPU waits for data")
    assert finding.at_stake_ns == pytest.approx(19 * 4 * MS, rel=0.01)
    assert "num_workers" in finding.advice
    assert finding.window_ns[1] - finding.window_ns[0] == pytest.approx(8 * MS, rel=0.01)


def test_no_idle_time_counts_twice():
    analysis = analyze(trace_of(training(lambda process: (load(process), starve(process)))))
    assert {finding.rule for finding in analysis.findings} == {"starved", "idle-gaps"}
    idle_ns = analysis.steps.idle_ns * analysis.steps.count
    assert 0.9 * idle_ns < sum(finding.at_stake_ns for finding in analysis.findings) <= idle_ns


@pytest.mark.parametrize("steps", ["optimizer", "loop", None])
def test_start_up_compiling_and_the_ending_get_no_advice(steps):
    process = Process()
    for _ in range(200):
        process.launch(UPLOAD, MS)
        process.launch(ADD, 10 * US)
        process.pause(10 * MS)
    process.launch(READ_BACK, US)
    process.pause(3 * SECOND)
    for step in range(100):
        process.launch(MATMUL, 5 * MS)
        if step == 50:
            process.compile("update", SECOND)
        if steps == "optimizer":
            process.optimize()
    process.pause(2 * SECOND)
    process.launch(READ_BACK, US)
    analysis = analyze(trace_of(process), step=None if steps else "no such range")
    assert analysis.findings == ()
    words = {"optimizer": "99 steps after 1 of warm-up", "loop": "of warm-up", None: "as start-up"}[steps]
    assert any(words in note for note in analysis.notes)


def test_a_librarys_long_tuning_is_start_up():
    process = Process()
    for _ in range(20):
        process.launch(kernel("gemm_trial", "library", cost=MATMUL[1].cost), 10 * MS)
        process.pause(100 * MS)
    for _ in range(80):
        process.launch(MATMUL, 10 * MS)
    analysis = analyze(trace_of(process))
    assert analysis.findings == ()
    assert "Findings exclude the first 2.20 s as start-up." in analysis.notes


def test_a_few_steps_do_not_hide_the_work_that_follows_them():
    process = training(lambda _: None, steps=4)
    for _ in range(100):
        process.launch(kernel("slow", cost=moving(0.1, MS)), MS)
    analysis = analyze(trace_of(process))
    assert (analysis.steps.count, [finding.kernel for finding in analysis.findings]) == (3, ["slow"])


def test_idleness_is_not_judged_where_it_cannot_be_seen():
    assert rules_of(training(load), has_gaps=True) == []
    process = Process()
    for _ in range(200):
        process.launch(kernel("add", clock="events"), MS)
        process.pause(4 * MS)
    assert rules_of(process) == []


def test_a_model_split_over_cards_is_not_starved():
    process = Process()
    for _ in range(20):
        for card in (0, 1):
            process.launch((MATMUL[0], replace(MATMUL[1], device=card)), 5 * MS)
    assert rules_of(process) == []


def test_fusable_runs_are_known_by_name():
    # The first round, in which every kernel is new, is start-up.
    (finding,) = findings_of(repeating((MATMUL, MS), (MUL, 100 * US), (ADD, 150 * US), (GELU, 100 * US)))
    assert (finding.rule, finding.kernel, finding.at_stake_ns) == ("fusable", "add<float>", 19 * 250 * US)
    assert "mul<float>, add<float>, gelu<float>" in finding.evidence


def test_small_kernels_of_ones_own_are_fusable_by_their_costs():
    def chain(ns):
        return repeating(*((kernel(name, cost=moving(0.7, ns)), ns) for name in "abc"))

    assert rules_of(chain(6 * US)) == ["fusable"]
    assert rules_of(chain(100 * US)) == []


def test_an_optimizers_passes_are_fusable():
    passes = [(kernel(f"foreach_{name}", "library"), 50 * US) for name in ("mul", "lerp", "sqrt") for _ in range(12)]
    (finding,) = findings_of(repeating((MATMUL, MS), *passes))
    assert ("fused=True" in finding.advice, finding.at_stake_ns) == (True, 19 * 24 * 50 * US)


def test_lone_kernels_benchmarks_and_other_streams_are_not_fusable():
    assert rules_of(repeating((MATMUL, MS), (ADD, MS), (GELU, MS))) == []
    assert rules_of(repeating(*[(ADD, MS)] * 30, *[(MUL, MS)] * 30, *[(GELU, MS)] * 30, times=3)) == []
    process = Process()
    for _ in range(20):
        for stream, what in enumerate((ADD, MUL, GELU)):
            process.launch(what, MS, stream=stream)
            process.launch(MATMUL, MS, stream=stream)
    assert rules_of(process) == []


def test_tiny_kernels_that_starve_the_gpu_are_one_finding():
    assert rules_of(training(lambda process: starve(process, kernels=(ADD, MUL, GELU)))) == ["starved"]


def test_pageable_copies():
    (finding,) = findings_of(training(lambda process: process.launch(UPLOAD, MS)))
    assert (finding.rule, finding.at_stake_ns) == ("pageable-copy", pytest.approx(19 * MS))
    assert "10.0 GB/s" in finding.evidence
    assert rules_of(training(lambda process: process.launch(PINNED, MS))) == []
    assert rules_of(training(lambda process: process.launch(READ_BACK, MS))) == []


def test_pinned_copies_that_take_much_of_the_time():
    (finding,) = findings_of(training(lambda process: process.launch(PINNED, 4 * MS)))
    assert (finding.rule, finding.at_stake_ns) == ("exposed-copy", pytest.approx(19 * 4 * MS))
    assert "second stream" in finding.advice
    (finding,) = findings_of(training(lambda process: process.launch(PINNED, 50 * MS)))
    assert "second stream" not in finding.advice


def test_pinned_copies_beside_kernels_or_all_at_once_get_no_advice():
    assert rules_of(training(lambda process: process.launch(PINNED, 4 * MS, stream=9))) == []
    assert rules_of(repeating(*[(MATMUL, MS)] * 50, *[(PINNED, 4 * MS)] * 50, times=2)) == []


def test_weights_loaded_in_mid_run_get_no_advice():
    assert rules_of(repeating(*[(MATMUL, MS)] * 50, *[(UPLOAD, MS)] * 50, times=2)) == []


def preparing(prepare, times):
    process = Process()
    for number in range(times):
        prepare(process, number)
        process.launch(UPDATE, MS)
    return training(lambda _: None, process=process)


def test_recompiling_names_the_argument():
    def compile_for_length(process, number):
        process.compile("update", SECOND, [("BLOCK", "128"), ("LENGTH", str(100 + number)), ("EVEN", str(number % 2))])

    analysis = analyze(trace_of(preparing(compile_for_length, 8)))
    (finding,) = analysis.findings
    assert (finding.rule, finding.row_key, finding.at_stake_ns) == ("recompiling", "kernel 1", 7 * SECOND)
    assert "LENGTH takes 8 values (100, 101, " in finding.evidence
    assert "EVEN" not in finding.evidence + finding.advice
    assert finding.at_stake_ns < analysis.span_ns
    assert rules_of(preparing(compile_for_length, 4)) == []


def test_an_autotuners_configurations_and_cheap_compiles_are_not_recompiling():
    assert (
        rules_of(preparing(lambda process, n: process.compile("update", SECOND, [("B", str(n))], tuning=True), 9)) == []
    )
    assert rules_of(preparing(lambda process, n: process.compile("update", US, [("B", str(n))], cached=True), 9)) == []


def test_torch_compile_gives_its_own_reason():
    def compile_again(process, number):
        reason = f"0/{number - 1}: step == {number - 1}" if number else None
        process.compile("forward", SECOND, [("defined at", "a.py:3")], compiler="torch.compile", reason=reason)

    def compile_another(process, number):
        process.compile("forward", SECOND, [("defined at", f"a.py:{number}")], compiler="torch.compile", reason="size")

    (finding,) = findings_of(preparing(compile_again, 5))
    assert (finding.rule, finding.kernel, "step == 3" in finding.evidence) == ("recompiling", "forward", True)
    assert rules_of(preparing(compile_again, 2)) == []
    assert rules_of(preparing(compile_another, 5)) == []


def test_retuning_names_the_argument():
    def tune(process, number):
        process.tune("update", SECOND, [("M", str(number)), ("N", "4096")], winner="BLOCK=64")

    (finding,) = findings_of(preparing(tune, 6))
    assert (finding.rule, finding.at_stake_ns) == ("retuning", 5 * SECOND)
    assert finding.advice.startswith("Take M out")
    assert "One configuration won" in finding.evidence
    assert rules_of(preparing(tune, 3)) == []


def sampled(load=1.0, **reading):
    return [GpuSample(time_ns, load, **reading) for time_ns in range(10 * MS, 100 * MS, 10 * MS)]


@pytest.mark.parametrize(
    ("clock_mhz", "reasons", "load", "fires"),
    [
        (1500, ("thermal",), 1, True),
        (990, ("power cap",), 1, True),
        (1470, ("power cap",), 1, False),
        (1900, ("thermal",), 1, False),
        (990, (), 1, False),
        (345, ("power cap",), 0, False),
    ],
)
def test_throttling(clock_mhz, reasons, load, fires):
    samples = sampled(load, sm_clock_mhz=clock_mhz, throttle_reasons=reasons)
    found = [(each.rule, each.at_stake_ns) for each in findings_of(repeating((MATMUL, 5 * MS)), samples=samples)]
    assert found == [("throttling", pytest.approx(100 * MS * (1 - clock_mhz / 1980)))] * fires


@pytest.mark.parametrize(
    ("process", "fires"),
    [
        (GpuProcess(99, "python", 2**33, False), True),
        (GpuProcess(99, None, 2**33, None), False),
        (GpuProcess(99, "python", 2**33, True), False),
        (GpuProcess(99, "Xorg", 2**30, False), False),
        (GpuProcess(99, "viewer", 2**22, False), False),
    ],
)
def test_another_process_on_the_card(process, fires):
    found = findings_of(repeating((MATMUL, 5 * MS)), samples=sampled(processes=(process,)))
    assert [(each.rule, "99 (python)" in each.evidence) for each in found] == [("shared-card", True)] * fires


def test_another_process_that_only_holds_memory_gets_no_advice():
    stranger = (GpuProcess(99, "python", 2**33, False),)
    assert rules_of(training(load), samples=sampled(0.56, processes=stranger)) == ["idle-gaps"]
    assert rules_of(training(load), samples=sampled(1.0, processes=stranger)) == ["idle-gaps", "shared-card"]


def ranks(compute_ms, transfer_ms, *, overlapped=False, pause_ms=(0, 0, 0)):
    """Each collective ends, for all, `transfer_ms` after the last rank has reached it."""
    processes = [Process(100 + rank, rank) for rank in range(len(compute_ms))]
    last_ms = max(map(sum, zip(compute_ms, pause_ms, strict=True)))
    for process, own_ms, paused_ms in zip(processes, compute_ms, pause_ms, strict=True):
        for _ in range(20):
            process.pause(paused_ms * MS)
            process.launch(MATMUL, own_ms * MS)
            wait_ms = last_ms - own_ms - paused_ms
            process.launch(ALL_REDUCE, (wait_ms + transfer_ms) * MS, stream=9 if overlapped else 7)
    return analyze(trace_of(*processes, ranks={process.pid: process.card for process in processes}))


def test_the_slowest_rank_is_the_one_that_waits_least():
    analysis = ranks((10, 15, 10), 1)
    assert [(rank.rank, rank.slowest) for rank in analysis.ranks] == [(0, False), (1, True), (2, False)]
    assert (analysis.ranks[0].compute_ns, analysis.ranks[0].exposed_ns) == pytest.approx((190 * MS, 120 * MS), rel=0.06)
    (finding,) = analysis.findings
    assert (finding.rule, finding.title) == ("straggler", "Straggler: the others wait for rank 1")
    assert finding.at_stake_ns == pytest.approx(100 * MS, rel=0.06)


def test_a_rank_whose_host_is_late_is_one_finding():
    analysis = ranks((10, 10, 10), 1, pause_ms=(0, 0, 5))
    (finding,) = analysis.findings
    assert (finding.rule, "rank 2" in finding.evidence, analysis.ranks[2].slowest) == ("idle-gaps", True, True)


def test_exposed_communication():
    analysis = ranks((10, 10, 10), 5)
    assert not any(rank.slowest for rank in analysis.ranks)
    (finding,) = analysis.findings
    assert (finding.rule, finding.at_stake_ns) == ("exposed-communication", pytest.approx(100 * MS, rel=0.06))

    hidden = ranks((10, 10, 10), 5, overlapped=True)
    assert hidden.findings == ()
    # Each step has the collective of the one before beside it.
    assert [(rank.communication_ns, rank.exposed_ns) for rank in hidden.ranks] == [(19 * 5 * MS, 0)] * 3


def test_three_planted_problems_come_first_in_order_of_their_stakes():
    def step(process):
        load(process)
        process.launch(UPLOAD, 2 * MS)
        process.launch(kernel("ampere_sgemm_128x64_nn", "library"), 9 * MS)

    assert rules_of(training(step)) == ["f32-matmul", "idle-gaps", "pageable-copy"]


@pytest.mark.parametrize("name", ["transformer", "compiled_model", "triton_kernels"])
def test_real_sessions_that_keep_an_h100_busy_are_not_called_idle_or_throttled(name):
    with SessionReader(Path(__file__).parents[2] / f"recordings/{name}.mage") as session:
        analysis = session.analysis()
    assert analysis.span_ns > SECOND
    assert not {"starved", "idle-gaps", "throttling", "pageable-copy"} & {each.rule for each in analysis.findings}


ACTIONS = [
    *(
        lambda process, ns, what=what: process.launch(what, ns, stream=ns % 2, tuning=ns % 7 == 1)
        for what in (MATMUL, TINY, ADD, MUL, UPLOAD, ALL_REDUCE, kernel("slow", cost=moving(0.1, MS)))
    ),
    lambda process, ns: process.pause(ns),
    lambda process, ns: process.optimize(),
    lambda process, ns: process.replay(ns % 3, (GELU, ns)),
    lambda process, ns: process.compile("slow", ns, [("N", str(ns))]),
    lambda process, ns: load(process),
]


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    st.lists(st.tuples(st.integers(0, 1), st.sampled_from(ACTIONS), st.integers(0, 9 * MS)), max_size=12),
    st.integers(1, 8),
    st.none() | st.tuples(st.integers(0, 50 * MS), st.integers(0, 200 * MS)).map(sorted),
    st.sampled_from([None, "step", "*"]),
)
def test_any_program_gives_figures_that_fit_together(actions, times, window, step):
    processes = [Process(1, 0), Process(2, 1)]
    for which, action, ns in actions * times:
        action(processes[which], ns)
    trace = trace_of(*processes, window=window)
    analysis = analyze(trace, step=step)
    stakes = [finding.at_stake_ns or 0 for finding in analysis.findings]
    assert stakes == sorted(stakes, reverse=True)
    assert all(0 <= stake <= analysis.span_ns for stake in stakes)
    if analysis.steps:
        assert 0 <= analysis.steps.idle_ns <= analysis.steps.mean_ns
    assert all(0 < bar.filled <= 1 for lane in timeline_of(trace, None, 40, (0, 1)).lanes for bar in lane.bars)
