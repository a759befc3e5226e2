"""`mage-tui diff`, and the lines at the end of a run."""

import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from diff.runs import SESSION, SOFTMAX, library, loop, save, triton
from driving import wait_for
from tracing import Process

from mage_tui.api.diff import diff, find_previous
from mage_tui.api.sessions import open_session
from mage_tui.cli import summary
from mage_tui.errors import MageError
from mage_tui.launch.run_again import run_again
from mage_tui.records import Provenance
from mage_tui.snapshot import Query

MATMUL, ADD = library("matmul"), library("add")
LAUNCHING = """
    import pathlib
    from standin import cuda

    cuda.init()
    for _ in range(50):
        cuda.launch("matmul", int(pathlib.Path("time").read_text()))
        cuda.launch("add", 100_000)
"""


@pytest.fixture
def history(cli, monkeypatch):
    monkeypatch.setenv("MAGE_TUI_HOME", cli.environment["MAGE_TUI_HOME"])
    return Path(cli.environment["MAGE_TUI_HOME"]) / "sessions"


@pytest.fixture
def pair(history):
    edited = triton("softmax", source=SOFTMAX.replace("tl.exp(", "tl.exp2("), registers=64)
    save(history / "1.mage", loop(20, (triton("softmax", source=SOFTMAX), 100), (MATMUL, 90), steps=True))
    save(history / "2.mage", loop(30, (edited, 120), (MATMUL, 90), steps=True), started_at=2000)


def test_the_three_formats_and_the_gate(cli, pair):
    failed = cli("diff", "1", "2", "--fail-above", "5%", status=1)
    assert "Slower: step time 203 µs → 223 µs, +9.9%" in failed.stdout
    assert "\nGPU time per step 200 µs → 220 µs, +10.0%" in failed.stdout
    assert "source +1 -1 lines · registers 32 → 64" in failed.stdout
    assert "above the limit of 5%" in failed.stderr

    markdown = cli("diff", "2", "--format", "markdown", "--fail-above", "15").stdout
    assert "| `softmax` | slower | +10.0% | 100 µs → 120 µs |" in markdown
    assert "\n+    weights = tl.exp2(" in markdown
    assert "Gate passed" in markdown

    found = json.loads(cli("diff", "--format", "json", "--fail-above", "15", "--per-kernel", status=1).stdout)
    assert (found["old"]["id"], found["new"]["steps"], found["gate"]["outcome"]) == ("1", 29, "failed")
    assert (found["basis"], found["total"]["change"]) == ("step", 0.1)
    assert found["kernels"][0]["changes"] == [{"what": "registers", "old": "32", "new": "64"}]


def test_it_prints_on_an_ascii_stream(cli, pair):
    cli.environment["PYTHONIOENCODING"] = "ascii"
    assert "200 us > 220 us" in cli("diff").stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["1"], "no earlier run of `python train.py` in /work"),
        (["1", "2", "3"], "two sessions at most"),
        (["--fail-above", "nan"], "takes a percentage"),
        (["--range", "missing", "--fail-above", "5"], "In the new run"),
        (["--from", "50", "--fail-above", "5"], "Neither run has any launches in the selected part"),
    ],
)
def test_what_cannot_be_compared_exits_with_2(cli, pair, arguments, words):
    assert words in cli("diff", *arguments, status=2).stderr


def test_a_window_or_a_range_applies_to_both(tmp_path):
    def phases(first_us, second_us):
        process = loop(100, (MATMUL, first_us))
        process.pause(10**9)
        with process.range("decode"):
            return loop(100, (ADD, second_us), process=process)

    old, new = save(tmp_path / "old.mage", phases(100, 50)), save(tmp_path / "new.mage", phases(50, 100))
    queries = Query(window_ns=(0, 10**8)), Query(range="decode"), Query()
    assert [diff(old, new, each).total.change for each in queries] == [-0.5, 1, 0]


def test_a_run_too_long_to_read_still_counts_whole(tmp_path):
    def long_run(path, early_us):
        process = loop(100, (library("early"), early_us))
        first = process.launches[-1][0] + 10**6
        process.launches += [(first + 200 * at, 100, MATMUL, 7, False, at + 101) for at in range(140_000)]
        return save(path, process)

    found = diff(long_run(tmp_path / "old.mage", 140), long_run(tmp_path / "new.mage", 280), most=1000)
    assert (found.total.change, found.kernels[0].name, found.new.calls) == (0.5, "early", 140_100)


def test_names_stay_text(cli, history):
    hostile = "a|b`<img src=x>[bold]\x1b[31m@user"
    for name, us, source in (("1", 10, "x"), ("2", 20, "```\n</details>\x1b[2J")):
        save(history / f"{name}.mage", loop(9, (triton(hostile, source=source), us)), command=hostile)
    table, markdown = cli("diff", "1", "2").stdout, cli("diff", "1", "2", "--format", "markdown").stdout
    assert "\x1b" not in table + markdown
    assert "| `a`\\|``b`<img src=x>[bold]\\x1b[31m@user`` | slower |" in markdown
    assert "<code>a|b`&lt;img" in markdown
    assert "````diff" in markdown


def test_the_previous_run_is_the_latest_sound_one_of_the_same_command_and_folder(history):
    run, now = loop(3, (MATMUL, 10)), replace(SESSION, started_at=9000, provenance=Provenance(folder="/work"))
    save(history / "0.mage", run, status="failed", exit_code=1, started_at=900)
    assert find_previous(now).stem == "0"
    save(history / "1.mage", run, started_at=1000)
    save(history / "2.mage", run, started_at=1100, status="killed", exit_code=130)
    others = [
        {"command": "python train.py --big"},
        {"folder": "/elsewhere"},
        {"parent": "2"},
        {"status": "failed"},
        {"clock": "ncu"},
        {"started_at": 9001},
        {"started_at": 9000 - 1e-6},
    ]
    for number, fields in enumerate(others, 3):
        save(history / f"{number}.mage", run, **{"started_at": 2000, **fields})
    save(history / "empty.mage", Process(), started_at=3000)
    (history / "junk.mage").write_text("junk")
    assert find_previous(now).stem == "2"
    with pytest.raises(MageError, match="does not record the folder"):
        diff(None, "transformer")


def test_the_end_of_a_run_compares_it_with_the_one_before(standin):
    script, time = standin.write("train.py", LAUNCHING), standin.folder / "time"
    time.write_text("100000")
    assert "previous run" not in standin("run", script).stderr
    time.write_text("60000")
    summary = standin("run", script).stderr
    assert "Against the previous run: faster, -20.0% (10.0 ms → 8.00 ms for the same work). matmul -40.0%." in summary


def test_a_slow_comparison_gives_way_to_its_command(history, pair, monkeypatch):
    def endless(*_, **__):
        wait_for(lambda: finished, "the test's end")
        raise MageError("too late")

    finished = []
    monkeypatch.setattr("mage_tui.api.diff.diff", endless)
    monkeypatch.setattr(summary, "MOST_WAIT_S", 1)
    with open_session("2") as session:
        lines = summary.since_previous(session.info(), session.path, "2", Query(), 80)
    finished.append(True)
    assert lines == "Compare it with the previous run: `mage-tui diff 2`."


@pytest.mark.parametrize(
    "words",
    [
        ["a script.py", "-x"],
        ["-m", "this"],
        ["--", "python3", "-u", "a script.py"],
        ["--", "./tool", "a b"],
        ["--", "tool"],
    ],
)
def test_a_rerun_has_the_same_command(cli, history, words):
    cli.write("a script.py", "")
    shutil.copy(shutil.which("true"), cli.folder / "tool")
    # The rerun's own PATH lacks it.
    cli.environment["PATH"] += f"{os.pathsep}{cli.folder}"
    cli("run", *words)
    with open_session("last") as session:
        first = session.info()
    with open_session(run_again(first)) as session:
        wait_for(lambda: session.info().status != "running", "its end")
        again = session.info()
    assert (again.command, again.status) == (first.command, "finished")
    assert (again.provenance.argv, again.provenance.folder) == (first.provenance.argv, first.provenance.folder)


def test_a_rerun_runs_what_was_shown_whatever_the_command_says(history, tmp_path):
    provenance = Provenance((sys.executable, "-c", "open('ran', 'w')"), str(tmp_path))
    with open_session(run_again(replace(SESSION, command="false", provenance=provenance))) as session:
        wait_for(lambda: session.info().status != "running", "its end")
    assert (tmp_path / "ran").exists()
