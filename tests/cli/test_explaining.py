"""Findings, predictions and windows, from the command line."""

import pytest
from driving import PROGRAMS, TESTS, kernel

MISTAKES = TESTS.parent / "recordings/three_mistakes.py"
PLANTED = {"f32-matmul", "pageable-copy", "strided"}


def report(cli, *arguments):
    return cli.report(*arguments)


def rules(found):
    return [each["rule"] for each in found["findings"]]


def test_the_recorded_mistakes_are_the_findings_and_tuned_kernels_get_none(cli):
    assert set(rules(report(cli, "three_mistakes"))[:3]) == PLANTED
    assert rules(report(cli, "three_mistakes", "--range", "encode")) == ["strided"]
    assert "pageable-copy" in rules(report(cli, "three_mistakes", "--range", "upload"))
    assert rules(report(cli, "triton_kernels")) == []
    text = cli("report", "three_mistakes", "--analyze", "--step", "batch", "--sort", "winback").stdout
    assert text.splitlines()[3].startswith("normalize")
    assert all(words in text for words in ("RIDGE POINT", "132 SMs", "by the range 'batch'", "x_ptr", "pin_memory"))


def test_a_recorded_step_has_its_ops_forward_and_backward(cli):
    steps = report(cli, "transformer")["steps"]
    assert (steps["count"], steps["warm_up"]) == (98, 1)  # The other one of the 100 is surveyed.
    assert {each["name"]: each["calls"] for each in steps["kernels"]}["gelu_backward<bf16>"] == 6
    backward = report(cli, "transformer", "--range", "backward")
    assert "gelu<bf16>" not in [each["name"] for each in backward["kernels"]]
    gelu = kernel(backward, "gelu_backward<bf16>")
    assert (gelu["calls"], gelu["bytes"]) == (600, 3 * 32 * 1024 * 4096 * 2)
    assert [gelu["op"][key] for key in ("backward", "module", "file")] == ["GeluBackward0", "GELU", "transformer.py"]


def test_a_window_counts_only_whole_steps(cli):
    steps = report(cli, "transformer")["steps"]
    middle_s, step_s = (steps["window"]["from_us"] + steps["window"]["to_us"]) / 2e6, steps["median_us"] / 1e6
    assert report(cli, "transformer", "--from", middle_s, "--to", middle_s + 0.9 * step_s)["steps"] is None
    some = report(cli, "transformer", "--from", middle_s, "--to", middle_s + 6.5 * step_s)["steps"]
    assert (some["origin"], some["median_us"]) == ("the optimizer's step", pytest.approx(steps["median_us"], rel=0.05))


def test_the_kernels_of_one_op_are_marked_even_in_the_surveyed_step(cli):
    found = report(cli, "transformer", "--range", "backward")
    (gradient,) = [each for each in found["kernels"] if each["name"].startswith("layer_norm_grad_input")]
    assert "whole op" in gradient["roof_note"]
    assert not any("attention_backward" in each["evidence"] for each in found["findings"])
    steps = report(cli, "transformer")["steps"]
    end_s = steps["window"]["from_us"] / 1e6
    surveyed = ["--from", end_s - 0.9 * steps["median_us"] / 1e6, "--to", end_s]
    lines = cli("report", "transformer", *surveyed, "--columns", "roof").stdout.splitlines()
    shares = {line.split()[0]: line.split()[-1] for line in lines if line}
    assert [shares[name].startswith("~") for name in (gradient["name"], "gelu<bf16>")] == [True, False]


def test_an_interpreter_run_predicts_for_a_card(cli):
    cli.environment["CUDA_VISIBLE_DEVICES"] = ""
    summary = cli("run", "--gpu", "h100", "--analyze", MISTAKES).stderr
    assert "prediction for H100" in summary
    assert "RIDGE POINT" in summary
    assert [line.split()[0] for line in summary.splitlines() if " memory " in line] == ["add_and_gate", "normalize"]
    for card, bytes_per_s in (("h100", 3350e9), ("l4", 300e9)):
        gate = kernel(report(cli, "last", "--gpu", card), "add_and_gate")
        assert (gate["bytes"], gate["roof_share"], gate["win_back_us"]) == (3 * 4096, None, None)
        assert gate["best_us"] == pytest.approx(3 * 4096 / bytes_per_s * 1e6, abs=1e-3)
    assert kernel(report(cli, "last"), "add_and_gate")["best_us"] is None
    assert "prediction for L4" in cli("open", "last", "--gpu", "l4").stdout


def test_communication_stands_apart_by_rank(standin):
    standin("run", PROGRAMS / "ranks.py")
    found = report(standin, "last")
    assert [(each["rank"], each["slowest"]) for each in found["communication"]] == [(0, False), (1, True)]
    # The first few collectives may count as start-up.
    for each, collective_us in zip(found["communication"], (3000, 500), strict=True):
        assert each["exposed_us"] == each["communication_us"] > 20 * collective_us
    assert [each["win_back_us"] for each in found["kernels"] if each["kind"] == "communication"] == [None]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["report", "transformer", "--gpu", "h1000"], "h100-pcie"),
        (["report", "transformer", "--gpu", ""], "h100-pcie"),
        (["run", "--gpu", "cpu", "never.py"], "h100-pcie"),
        (["run", "--detach", "--analyze", "never.py"], "--detach shows nothing"),
        (["run", "--ops", "--no-survey", "never.py"], "Choose one"),
        (["run", "--items-per-step", "0", "never.py"], "not in the range"),
        (["report", "transformer", "--from", "3", "--to", "2"], "later than"),
        (["report", "transformer", "--from", "nan"], "seconds"),
        (["open", "transformer", "--to", "-1"], "seconds"),
        (["open", "transformer", "--range", ""], "'forward'"),
        (["report", "transformer", "--sort", "speed"], "winback"),
        (["report", "transformer", "--format", "csv", "--analyze"], "JSON"),
    ],
)
def test_bad_options_get_one_line(cli, arguments, complaint):
    result = cli(*arguments, status=2)
    (line,) = result.stderr.splitlines()
    assert (result.stdout, complaint in line) == ("", True)


def test_planted_mistakes_are_found_on_a_card_and_gone_when_fixed(real_gpu):
    real_gpu("run", MISTAKES, "--steps", "100")
    assert set(rules(real_gpu.report())[:3]) == PLANTED
    real_gpu("run", MISTAKES, "--steps", "100", "--fixed")
    assert rules(real_gpu.report()) == []


def test_each_planted_problem_leads_its_range_on_a_card(real_gpu):
    real_gpu("run", "--ops", PROGRAMS / "planted.py")
    for rule in ("starved", "idle-gaps", "fusable", "spills", "small-grid", "recompiling", *PLANTED):
        assert rules(report(real_gpu, "last", "--range", rule))[0] == rule
    assert rules(report(real_gpu, "last", "--range", "well tuned")) == []


def test_layers_that_are_spelled_out_get_the_op_that_replaces_them(real_gpu):
    real_gpu("run", "--ops", PROGRAMS / "spelled_out.py")
    for layer in ("attention", "layernorm", "rmsnorm", "softmax", "gelu", "rope"):
        findings = report(real_gpu, "last", "--range", layer)["findings"]
        op = "flash_attention" if layer == "attention" else layer
        assert any(f"mage_tui.{op} instead" in each["message"] for each in findings), (layer, findings)
