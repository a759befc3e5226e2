"""Runs of passes, told apart by the lines that they come from."""

import pytest
from tracing import MATMUL, MS, US, Process, findings_of, kernel, repeating

from mage_tui.analysis.findings.idioms import idiom_of
from mage_tui.records import Op


def called(name, line, ns=100 * US, file="model.py", backward=None):
    full_name = f"void at::native::vectorized_elementwise_kernel<4, at::native::{name}Functor<float> >(int)"
    return kernel(full_name, "library", op=Op(f"aten.{name}", file=file, line=line, backward=backward)), ns


NORM = [called("pow", 10), called("mean", 10, 50 * US), called("rsqrt", 11, US), called("mul", 12, 150 * US)]
NAMELESS = [called("sin", 30), called("cos", 30), called("exp", 31)]


def test_one_run_is_split_between_the_stretches_that_it_comes_from():
    norm, other = findings_of(repeating((MATMUL, MS), called("add", 50), *NORM, *NAMELESS))
    assert norm.evidence.startswith("At model.py:10-12, 76 memory-bound launches")
    assert (norm.title, norm.at_stake_ns) == ("Looks like an RMS norm, unfused", 19 * 251 * US)
    assert "mage_tui.rmsnorm" in norm.advice
    assert other.evidence.startswith("At model.py:30-31, 57 memory-bound launches")
    assert (other.title, other.at_stake_ns) == ("Memory-bound kernels that could fuse", 19 * 200 * US)
    assert "--ops" not in other.advice


def test_the_same_lines_of_two_files_are_two_stretches():
    elsewhere = [called(name, 11, file="other.py") for name in ("sin", "cos", "exp")]
    findings = findings_of(repeating((MATMUL, MS), *NORM, *elsewhere))
    assert [each.evidence.split(",")[0] for each in findings] == ["At model.py:10-12", "At other.py:11"]


def test_stretches_too_small_to_matter_alone_are_one_finding():
    layers = [[called(name, line, 20 * US) for name in ("sin", "cos", "exp")] for line in range(10, 100, 10)]
    (finding,) = findings_of(repeating(*(each for layer in layers for each in [(MATMUL, MS // 2), *layer])))
    # The first layer, whose kernels are new, is start-up.
    assert finding.at_stake_ns == (20 * 9 - 1) * 40 * US
    assert "It begins at model.py:" in finding.evidence


def test_a_memset_and_a_clone_do_not_break_a_run():
    clone = kernel("Memcpy DtoD (Device -> Device)", "memcpy", op=Op("aten.pow", file="model.py", line=10))
    memset = kernel("Memset", "memset")
    (finding,) = findings_of(repeating((MATMUL, MS), NORM[0], (memset, US), NORM[1], (clone, 100 * US), *NORM[2:]))
    assert "95 memory-bound launches, in 19 sequences" in finding.evidence


def test_backward_ops_do_not_name_a_layer():
    backward = [called(name, 10, backward="Backward0") for name in ("pow", "mean", "rsqrt")]
    (finding,) = findings_of(repeating((MATMUL, MS), *backward))
    assert finding.title == "Memory-bound kernels that could fuse"


@pytest.mark.parametrize(
    ("ops", "name"),
    [
        ("pow mean add rsqrt mul_", "an RMS norm"),
        ("pow mean rsqrt mul sub cat add", "an RMS norm"),
        ("mean sub pow add sqrt div", "a layer norm"),
        ("bmm mul masked_fill _softmax", "attention"),
        ("mul neg cat add", "a rotary embedding"),
        ("mean mul add", None),
        ("cat mul add", None),
    ],
)
def test_a_layer_is_known_by_all_of_its_ops(ops, name):
    idiom = idiom_of([f"aten.{op}" for op in ops.split()])
    assert (idiom and idiom.name) == name


def other(name, line):
    return kernel(f"{name}_kernel", "library", op=Op(f"aten.{name}", file="model.py", line=line)), MS


def test_attention_has_its_products_and_its_softmax_at_stake_too():
    passes = [called("mul", 10), called("clone", 11), called("masked_fill", 11)]
    (finding,) = findings_of(repeating(other("mm", 5), other("bmm", 9), *passes, other("_softmax", 12)))
    # Start-up ends as the first softmax begins.
    assert (finding.title, finding.at_stake_ns) == ("Looks like attention, unfused", 19 * 2300 * US + MS)


@pytest.mark.parametrize(
    ("softmax", "advice"), [("_softmax", "Call F.scaled_dot_product_attention"), ("_safe_softmax", "fell back")]
)
def test_the_projections_of_a_module_called_on_one_line_are_not_at_stake(softmax, advice):
    passes = [called(name, 10) for name in ("mul", "clone", "masked_fill")]
    (finding,) = findings_of(repeating(other("addmm", 10), other("bmm", 10), *passes, other(softmax, 10)))
    assert finding.at_stake_ns == 19 * 2300 * US + MS
    assert advice in finding.advice


def test_a_loop_on_one_line_is_not_taken_for_one_kernel():
    def saving_ns(line):
        passes = [called(name, line) for _ in range(40) for name in ("lerp", "mul", "sqrt", "div")]
        return findings_of(repeating((MATMUL, MS), *passes))[0].at_stake_ns

    assert saving_ns(line=10) == saving_ns(line=None)


def test_a_starved_card_may_be_the_fault_of_recording_the_ops():
    def advice(what):
        process = Process()
        for _ in range(2000):
            process.launch(what, 2 * US, host_ns=30 * US)
        return findings_of(process)[0].advice

    assert "Recording ops" in advice(called("add", 1)[0])
    assert "Recording ops" not in advice(kernel("tiny"))
