"""`mage_tui.open_session`, and the docs' examples as they are written."""

import json
import re
import subprocess
import sys

import pytest
from driving import TESTS
from share.made import MS, Made, json_report

import mage_tui
from mage_tui.store.history.history import BUNDLED_FOLDER

DOCS = TESTS.parent / "docs"


@pytest.fixture(autouse=True)
def empty_history(tmp_path, monkeypatch):
    monkeypatch.setenv("MAGE_TUI_HOME", str(tmp_path / "home"))


def blocks(page, heading, language):
    section = (DOCS / page).read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    return re.findall(f"```{language}\n(.*?)```", section, re.DOTALL)


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, mage_tui; print([m for m in sys.modules if m.startswith(('mage_tui.', 'numpy', 'sqlite3'))])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_it_gives_what_the_report_gives(tmp_path):
    with mage_tui.open_session("transformer") as whole:
        assert whole.to_dict() == json_report(tmp_path, "transformer")
        part = whole.window(from_s=10).window(range="Optimizer.step*")
        expected = json_report(tmp_path, "transformer", "--from", "10", "--range", "Optimizer.step*")
        assert [(row.name, row.calls) for row in part.kernels()] == [
            (k["name"], k["calls"]) for k in expected["kernels"]
        ]
        assert len(part.get_metrics()) == sum(each["calls"] for each in expected["kernels"]) > 0
        assert [each.rule for each in part.findings()] == [each["rule"] for each in expected["findings"]]
        assert whole.steps().count == whole.to_dict()["steps"]["count"]
        assert part.export(tmp_path / "part.mage", source=False).launches == len(part.get_metrics())
    with pytest.raises(mage_tui.MageError, match="closed"):
        part.kernels()


def test_launches_are_those_that_a_profile_would_give():
    with (
        mage_tui.open_session("triton_kernels") as session,
        mage_tui.api.sessions.open_session("triton_kernels") as file,
    ):
        assert session.get_metrics(autotune=True) == file.metrics(autotune=True)
        assert sum(1 for _ in session.launches()) == session.info.calls
        assert session.kernel("matmul").variants[0].kernel.source.text.startswith("def matmul")
        assert "Tuning trials" in session.notes()[0]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda _: mage_tui.open_session("nothing"), "no session"),
        (lambda session: session.kernel("nothing"), "no kernel"),
        (lambda session: session.kernel("twin"), "2 kernels"),
        (lambda session: session.kernels("size"), "grouped"),
        (lambda session: session.report("pdf"), "no format"),
        (lambda session: session.export("a.json", "pdf"), "no format"),
        (lambda session: session.window(from_s=float("nan")), "seconds"),
        (lambda session: session.window(from_s=2).window(to_s=1), "later"),
        (lambda session: session.window(range="nothing"), "no range"),
        (lambda session: session.steps("nothing"), "no range"),
        (lambda session: session.window(rank=3), "No process"),
    ],
)
def test_mistakes_are_named(tmp_path, mistake, message):
    with Made(tmp_path / "run.mage") as made:
        for kind in ("triton", "library"):
            made.launch(made.kernel("twin", kind), [(0, MS)])
    with mage_tui.open_session(made.path) as session:
        assert {session.kernel(row).row.kind for row in session.kernels()} == {"triton", "library"}
        with pytest.raises(mage_tui.MageError, match=message):
            mistake(session)


def test_the_docs_example_runs(capsys):
    (example,) = blocks("guides/python.md", "Reading a session", "python")
    exec(example, {})
    printed = capsys.readouterr().out
    assert "normalize 300" in printed
    assert "Strided access" in printed


def test_the_docs_queries_run_and_agree_with_the_report(cli):
    def query(line):
        printed = subprocess.check_output(line, shell=True, cwd=cli.folder, env=cli.environment, text=True)
        return json.loads(printed)

    (cli.folder / "run.mage").write_bytes((BUNDLED_FOLDER / "triton_kernels.mage").read_bytes())
    expected = {each["name"]: each for each in json_report(cli.folder, "run.mage")["kernels"]}
    tails, tuning, heat = map(query, blocks("reference/reports.md", "SQL", "sh"))

    for row in tails:
        (variant,) = [
            each
            for each in expected[row["name"]]["variants"]
            if each["calls"] == row["calls"] and round(each["median_us"], 1) == row["median_us"]
        ]
        assert row["p99_over_median"] == pytest.approx(variant["p99_us"] / variant["median_us"], abs=0.01)
    assert len(tails) == 5

    trials = [trial for each in expected["matmul"]["tunings"] for trial in each["trials"]]
    assert sorted(row["config"] for row in tuning) == sorted(trial["config"] for trial in trials)
    assert sum(row["won"] for row in tuning) == len(expected["matmul"]["tunings"]) > 0

    with mage_tui.open_session(cli.folder / "run.mage") as session:
        busy = [each for each in session.snapshot().gpus[0].samples if each.utilization > 0.1]
    assert sum(row["samples"] for row in heat) == len(busy)
    (capped,) = [row for row in heat if row["throttled_by"] == '["power cap"]']
    clocks = [each.sm_clock_mhz for each in busy if each.throttle_reasons == ("power cap",)]
    assert capped["sm_mhz"] == pytest.approx(sum(clocks) / len(clocks), abs=0.5)
