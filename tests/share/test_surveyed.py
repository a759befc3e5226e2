"""Every report, export and diff of a made-up training run, of which two steps were surveyed."""

import csv
import io
import json
from dataclasses import replace

import pytest
from share.made import MS, Made, command, json_report
from tracing import OPTIMIZER

from mage_tui import open_session
from mage_tui.launch.environment import environment_for
from mage_tui.launch.options import Options
from mage_tui.launch.program import resolve
from mage_tui.records import Argument, Compilation, Cost, Op, Provenance
from mage_tui.records.host import HostPlace, HostSamples, Survey
from mage_tui.records.memory import Holder, MemorySample, MemorySnapshot

GIB, PID, STEPS, STEP_NS = 2**30, 10, 24, 20 * MS
PLACE = {"file": "/opt/PRIVATE_LIBRARY.py", "line": 7, "user_file": "/PRIVATE DIR/PRIVATE_MAIN.py", "user_line": 41}
LAYERS = {"net.blocks.0.up": 1, "net.blocks.1.up": 1, "jit(step)/<b>head</b>/out": 4}
"""With the milliseconds of each one's product."""
HEAD = list(LAYERS)[-1]


def product(layer, rows):
    cost = Cost(rows * 4e11, rows * 1e6, "formula", flops_by_type=(("bf16 tensor", rows * 4e11),))
    arguments, cost = (Argument("self", "bf16", (rows, 8)),), replace(cost, matmul_flops=cost.flops)
    return Op("aten.mm", arguments, cost=cost, layer=layer, phase="forward", **PLACE)


def write_run(path, *, surveyed=(4, 5), head_ms=4, growth=GIB):
    """Each step waits for data for half its time, and keeps `growth` bytes, until the memory runs out."""
    update = Op("aten._fused_adam_", phase="optimizer", **PLACE)
    ops = [("gemm", product(layer, rows), head_ms if layer == HEAD else rows) for layer, rows in LAYERS.items()]
    with Made(path, provenance=Provenance(items_per_step=100)) as made:
        add = made.writer.add_event
        add(HostPlace(1, 0, "data", "input", stack=("PRIVATE_FUNCTION (PRIVATE_MAIN.py:41)",), pid=PID, **PLACE))
        add(Compilation("f", 0, 1, "torch.compile", key=(("defined at", "/PRIVATE_MAIN.py:3"),), pid=PID))
        for step in range(STEPS):
            start_ns = now_ns = step * STEP_NS
            for number, (name, op, ms) in enumerate([*ops, ("adam", update, 2)]):
                variant = made.kernel(name, "library", op=op if step in surveyed else None)
                made.launch(variant, [(now_ns, ms * MS)], first_order=10 * step + 2 * number + 1)
                made.writer.count_op_calls(op, 0, int(step in surveyed))
                now_ns += ms * MS
            made.range(OPTIMIZER, (start_ns + MS, start_ns + 2 * MS), (10 * step + 6, 10 * step + 8))
            add(HostSamples(start_ns, STEP_NS, tuple(range(0, 20_000, 2_000)), (1,) * 10, PID))
            held = 10 * GIB + step * growth
            add(MemorySample(now_ns, 0, held, held + GIB, held, held + GIB, 36 * GIB, step + 1, pid=PID))
            if step in surveyed:
                add(Survey(start_ns, 2 * MS, PID))
        holder = Holder(23 * GIB, 23, kept_in="PRIVATE_LIST", kept_file=PLACE["user_file"], kept_line=43, **PLACE)
        add(MemorySnapshot(now_ns, 0, "out of memory", held, held + GIB, (holder,), 3 * GIB, GIB, pid=PID))
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("surveyed") / "run.mage")


def test_json_has_the_step_idle_time_and_memory(run, tmp_path):
    found = json_report(tmp_path, run)
    steps, memory = found["steps"], found["memory"]
    phases = {each["name"]: each["gpu_us"] for each in steps["phases"] if each["gpu_us"]}
    assert phases == pytest.approx({"forward": 6000, "optimizer": 2000})
    assert (steps["matmul_flops"], steps["items_per_s"]) == pytest.approx((2.4e12, 5000))
    assert steps["mfu"] == pytest.approx(120 / 989, 0.01)
    assert (found["idle"][0]["cause"], found["idle"][0]["line"]) == ("data", "PRIVATE_MAIN.py:41")
    assert (memory["peak_allocated_bytes"], memory["peak_reserved_bytes"]) == (33 * GIB, 34 * GIB)
    assert memory["growth_bytes_per_step"] == pytest.approx(GIB)
    assert [(each["line"], each["bytes"]) for each in memory["holders"]] == [("PRIVATE_MAIN.py:41", 23 * GIB)]
    assert "PRIVATE_MAIN.py:41" in [each["line"] for each in found["findings"]]
    gemm = found["kernels"][0]
    assert (gemm["op"]["layer"], gemm["op"]["phase"], gemm["is_extended"]) == (HEAD, "forward", True)


def test_layers_have_their_time_and_rate_in_every_format(run, report, tmp_path):
    rows = json_report(tmp_path, run, "--group", "layer")["kernels"]
    expected = {name: ms * 1000 * STEPS for name, ms in (LAYERS | {"(optimizer)": 2}).items()}
    assert {each["name"]: each["total_us"] for each in rows} == pytest.approx(expected)
    assert [each["flops_per_s"] for each in rows if each["name"] in LAYERS] == pytest.approx([4e14] * 3)
    lines = csv.DictReader(io.StringIO(report(run, "--group", "layer", "--format", "csv")))
    assert {each["name"]: float(each["total_us"]) for each in lines} == pytest.approx(expected)
    table = report(run, "--group", "layer").split("\n\n")[1].splitlines()
    assert table[0].split()[:3] == ["LAYER", "SHARE", "CALLS"]
    assert table[1].split()[:4] == [HEAD, "~50.0%", "~24", "~96.0"]
    assert f"`{HEAD}`" in report(run, "--group", "layer", "--format", "markdown")
    page = report(run, "--group", "layer", "--format", "html")
    assert "&lt;b&gt;head" in page
    assert "<b>head" not in page
    with open_session(run) as session:
        assert session.window(to_s=0.02).tree("layer").total_ns == 8 * MS


@pytest.mark.parametrize("options", [[], ["--analyze"], ["--format", "markdown"], ["--format", "html"]])
def test_people_are_told_of_the_step_and_of_what_held_the_memory(run, report, options):
    words = " ".join(report(run, *options).replace("\\", "").split())
    for part in ("forward", "~30%", "~120 TFLOP/s", "~12%", "5,000", "waiting for data", "33.0 GiB of 36.0 GiB"):
        assert part in words
    assert "It was not fragmentation" in words
    assert "23.0 GiB from PRIVATE_MAIN.py:41" in words


def test_a_trace_has_surveys_memory_and_layers(run, export, tmp_path):
    export(run, "--output", "trace.json", "--anonymous")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [each["ts"] for each in events if each["name"].startswith("survey of")] == [80_000, 100_000]
    assert [each["args"]["allocated (GiB)"] for each in events if each["ph"] == "C"] == list(range(10, 34))
    assert {each["args"].get("layer") for each in events if each["name"] == "gemm"} == {None, *LAYERS}


@pytest.mark.parametrize(("option", "place"), [("--force", " at PRIVATE_MAIN.py:41"), ("--no-source", "")])
def test_a_trace_has_what_the_host_did_in_its_window(run, export, tmp_path, option, place):
    export(run, "--output", "trace.json", "--from", "0.1", "--to", "0.2", option)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    doing = [(each["name"], each["ts"], each["dur"]) for each in events if each.get("cat") == "python"]
    assert doing == [(f"waiting for data{place}", 100_000, 100_000)]


@pytest.mark.parametrize(
    "options",
    [
        ["--analyze"],
        ["--group", "line", "--format", "csv"],
        ["--group", "variant", "--format", "json"],
        ["--format", "markdown"],
        ["--format", "html"],
    ],
)
def test_no_source_leaves_no_place_in_a_report(run, report, options):
    assert "PRIVATE" in report(run, *options)
    assert "PRIVATE" not in report(run, *options, "--no-source")


@pytest.mark.parametrize("option", ["--no-source", "--anonymous"])
@pytest.mark.parametrize("target", [["a.mage"], ["a.mage", "--from", "0.2"], ["a.json"]], ids=" ".join)
def test_no_place_is_in_the_bytes_of_an_export(run, export, tmp_path, target, option):
    export(run, "--output", *target)
    assert b"PRIVATE" in (tmp_path / target[0]).read_bytes()
    export(run, "--output", *target, option, "--force")
    assert b"PRIVATE" not in (tmp_path / target[0]).read_bytes()
    if target[0] == "a.mage":
        found = json_report(tmp_path, "a.mage", "--group", "layer")
        assert found["kernels"][0]["name"] == HEAD
        assert (found["idle"][0]["cause"], found["memory"]["holders"][0]["bytes"]) == ("data", 23 * GIB)


def compared(folder, *arguments):
    return json.loads(command(folder, "diff", *arguments, "--format", "json"))


@pytest.mark.parametrize("group", ["name", "variant", "kind", "layer", "op", "line", "phase"])
def test_which_steps_were_surveyed_is_no_change(run, tmp_path, group):
    found = compared(tmp_path, run, write_run(tmp_path / "again.mage", surveyed=(9, 15, 16)), "--group", group)
    assert (found["total"]["change"], found["warnings"]) == (0, [])
    assert {(each["verdict"], each["effect"], len(each["changes"])) for each in found["kernels"]} == {("noise", 0, 0)}


def test_a_diff_finds_the_slower_layer_and_the_peak(run, tmp_path):
    slower = write_run(tmp_path / "slower.mage", head_ms=6, growth=0)
    found = compared(tmp_path, run, slower, "--group", "layer")
    head, *rest = found["kernels"]
    assert (head["name"], head["verdict"], head["is_extended"]) == (HEAD, "slower", True)
    assert (head["old_us"], head["new_us"], head["effect"]) == pytest.approx((4000, 6000, found["total"]["change"]))
    assert [each["verdict"] for each in rest] == ["noise"] * 3
    table = command(tmp_path, "diff", run, slower, "--group", "layer")
    assert "Peak memory 33.0 GiB → 10.0 GiB, -69.7%." in table
    assert "3 layers within noise" in table
    assert "~21 → ~21" in table


def test_layers_are_not_gone_from_a_run_that_was_not_surveyed(run, tmp_path):
    found = compared(tmp_path, run, write_run(tmp_path / "plain.mage", surveyed=()), "--group", "layer")
    assert {(each["name"], each["verdict"]) for each in found["kernels"]} == {("gemm", "noise"), ("adam", "noise")}
    assert found["group"] == "name"
    assert "The new run has no ops, so the rows are kernels and not layers." in str(found["warnings"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (Options(), (None, None)),
        (Options(ops=True), ("1", None)),
        (Options(survey=False, memory=True), ("0", "1")),
    ],
)
def test_options_reach_the_agent_whatever_was_inherited(monkeypatch, tmp_path, options, expected):
    names = "MAGE_TUI_OPS", "MAGE_TUI_MEMORY"
    for name in names:
        monkeypatch.setenv(name, "inherited")
    environment = environment_for(resolve("command", ["true"], None), tmp_path, tmp_path, "", options)
    assert tuple(map(environment.get, names)) == expected
