from dataclasses import replace

from mage_tui.records import Roofs
from mage_tui.report.as_table import render_analysis
from mage_tui.snapshot import Analysis, Finding, Prediction, Rank, StepKernel, Steps

KERNELS = tuple(StepKernel(f"kernel {n}", f"kernel_{n}" * (n + 1), "triton", 2.5, 1e6 / (n + 1)) for n in range(10))
ANALYSIS = Analysis(
    findings=(
        Finding("strided", "Strided access", "It uses 12% of each sector.", "Take a tile.", 250_000_000, "a\x1b[2Jb"),
        Finding("shared-card", "Another process is on the GPU", "Process 99 " * 12, "Wait for it.", None),
    ),
    steps=Steps("the optimizer's step", 200, 3, (0, 10**9), 4.9e6, 5e6, 1e6, (), KERNELS),
    ranks=(Rank(100, 0, 10**9, 5 * 10**8, 10**8), Rank(101, 1, 10**9, 10**8, 0, True)),
    span_ns=10**9,
    notes=("Findings cover the 200 steps after 3 of warm-up.",),
)


def words(report):
    return [" ".join(line.split()) for line in report.splitlines()]


def test_card_steps_communication_and_findings_in_that_order(sample):
    lines = words(render_analysis(sample, ANALYSIS, width=120))
    expected = [
        "NVIDIA H100 80GB HBM3",
        "fp32 67.0 TFLOP/s 20 FLOP/B",
        "200 counted, after 3 of warm-up · median 4.90 ms · mean 5.00 ms · idle 1.00 ms per step (20.0%)",
        "kernel_0 2.5 1.00 ms 20.0%",
        "… 2 more, 211 µs per step",
        "1 101 1.00 s 100 ms 0 ns slowest",
        "1. Strided access: a\\x1b[2Jb · saves up to 250 ms (25%)",
        "Fix: Take a tile.",
        "2. Another process is on the GPU · potential saving unknown",
        ANALYSIS.notes[0],
    ]
    assert [line for line in lines if line in expected] == expected


def test_fits_a_narrow_terminal(sample):
    assert max(map(len, render_analysis(sample, ANALYSIS, width=60).splitlines())) <= 60


def test_says_plainly_that_there_are_none(sample):
    assert render_analysis(replace(sample, gpus=()), Analysis(), width=80) == "No findings."


def test_a_prediction_replaces_the_card_and_alike_cards_are_listed_once(sample):
    predicted = replace(sample, prediction=Prediction("L4", Roofs(3e11, (("fp32", 30e12),), "data sheet")))
    lines = words(render_analysis(predicted, Analysis(), width=80))
    assert (lines[0], lines[3]) == ("Predicted for L4", "fp32 30.0 TFLOP/s 100 FLOP/B")
    assert render_analysis(replace(sample, gpus=sample.gpus * 2), Analysis(), width=80).startswith("2 × NVIDIA H100")
