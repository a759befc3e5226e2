"""Real profilers' files, whose answers were worked out without mage-tui."""

import json

import pytest
from driving import kernel
from importers.traces import NSYS, TRACE, public
from nsight.tools import DETAILS, MATMUL, RAW, SOFTMAX


def kernels_of(report):
    return [each for each in report["kernels"] if each["kind"] not in ("memcpy", "memset")]


def outline(kernels):
    total_ns = round(1000 * sum(each["total_us"] for each in kernels))
    return sum(each["calls"] for each in kernels), len({each["full_name"] for each in kernels}), total_ns


@pytest.mark.parametrize(
    ("path", "clock", "total_ns"),
    [(NSYS, "nsys", 1_072_693), (RAW, "ncu", 1_193_280), (DETAILS, "ncu", 1_193_290), (TRACE, "trace", 1_196_311)],
    ids=lambda each: getattr(each, "name", ""),
)
def test_one_program_under_each_profiler(cli, path, clock, total_ns):
    report = cli.report(path)
    assert report["session"]["clock"] == clock
    assert outline(kernels_of(report)) == (9, 3, total_ns)
    assert {each["name"] for each in kernels_of(report)} == {"scale_add", MATMUL, SOFTMAX}
    assert cli.sessions() == []


def test_recorded_shapes_give_costs_and_the_rest_stays_unknown(cli):
    report = cli.report(TRACE)
    matmul, own = kernel(report, MATMUL), kernel(report, "scale_add")
    assert (matmul["flops"], matmul["bytes"], matmul["bound"]) == (2 * 4096**3, 3 * 2 * 4096**2, "compute")
    assert (own["kind"], own["flops"], own["bytes"], own["cost_source"]) == ("triton", None, None, None)
    assert "no shapes" in own["cost_note"]
    found = [(each["rule"], each["kernel"]) for each in report["findings"]]
    assert found == [("below-roof", SOFTMAX), ("unknown-cost", "scale_add")]


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("h100_2gpu.nsys.sqlite", (3442, 41, 44_829_522)),
        ("h100_bert.json.gz", (60, 11, 307_197)),
        ("amd_vllm_graph_replay.json.gz", (425, 24, 10_674_517)),
        ("gtx1080_raw_old_with_stdout.txt", (3, 1, 8160)),
        ("gtx1080_raw_2026_de_DE.csv", (1, 1, 7520)),
    ],
)
def test_other_peoples_files(cli, name, answer):
    assert outline(kernels_of(cli.report(public(name)))) == answer


def test_two_processes_on_two_cards_stay_apart(cli):
    report = cli.report(public("h100_2gpu.nsys.sqlite"))
    assert (len(report["processes"]), len(report["gpus"])) == (2, 2)


def test_a_run_that_is_nearly_all_pinned_copies_is_told_so(cli):
    (finding,) = cli.report(public("h100_2gpu.nsys.sqlite"))["findings"]
    assert (finding["rule"], finding["kernel"]) == ("exposed-copy", "Memcpy HtoD (Pinned -> Device)")
    assert "summed over 2 GPUs" in finding["message"]


def test_graph_replays_without_their_kernels_do_not_vanish(cli):
    report = cli.report(public("rtx3060_graph.nsys.sqlite"))
    assert outline([kernel(report, "add_one")]) == (3, 1, 3840)
    assert kernel(report, "CUDA graph 1")["calls"] == 2
    assert "--cuda-graph-trace=node" in report["notes"][0]


def test_launches_without_a_grid_have_none(cli):
    variants = [
        each for found in kernels_of(cli.report(public("amd_vllm_graph_replay.json.gz"))) for each in found["variants"]
    ]
    assert sum(each["calls"] for each in variants if each["grid"] is None) == 421


def test_diff_takes_files_of_two_profilers_and_warns_of_their_cards(cli):
    found = json.loads(cli("diff", NSYS, TRACE, "--format", "json").stdout)
    assert [(each["old_calls"], each["new_calls"]) for each in kernels_of(found)] == [(3, 3)] * 3
    assert {"card", "back end"} <= {each["topic"] for each in found["warnings"]}
