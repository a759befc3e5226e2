import gzip
import os

import pytest
from driving import wait_for
from importers.traces import NSYS, TRACE, event, launch, write_trace
from nsight.tools import DETAILS, RAW

WHOLE = TRACE.read_bytes()
PACKED = gzip.compress(WHOLE, mtime=0)
BAD_FILES = {
    "empty": (lambda: b"", "it is empty"),
    "text": (lambda: b"loss 0.25\n", "nor in a format that can be imported"),
    "other JSON": (lambda: b'{"schemaVersion": 1, "events": []}', "lacks `traceEvents`"),
    "zip": (lambda: b"PK\x03\x04" + bytes(100), "Unpack it first"),
    "cut in an event": (lambda: WHOLE[:30_001], "is cut off"),
    "cut after an event": (lambda: WHOLE[: WHOLE.rindex(b"},") + 1], "is cut off"),
    "cut gzip": (lambda: PACKED[:-100], "is cut off"),
    "wrong checksum": (lambda: PACKED[:-8] + bytes(8), "is damaged"),
    "a hole": (lambda: WHOLE.replace(b'"dur":', bytes(6), 1), "is damaged"),
    "deep": (lambda: b'{"traceEvents": [{"args": ' + b"[" * 10**5 + b"]" * 10**5 + b"}]}", "limit of 200 levels"),
    "bomb": (lambda: gzip.compress(b'{"traceEvents": [' + b'{"ph": "M"},' * 10**7, 1), "is cut off|past the limit"),
    "cut SQLite": (lambda: NSYS.read_bytes()[:100_000], "is cut off"),
}


@pytest.fixture
def watched(cli, tmp_path):
    """With a check that nothing is left behind."""
    (tmp_path / "scratch").mkdir()
    cli.environment["TMPDIR"] = str(tmp_path / "scratch")
    yield cli
    assert os.listdir(tmp_path / "scratch") == []


def test_an_import_joins_the_history_and_reports_as_the_file_does(watched):
    watched("import", TRACE, "--name", "before")
    kept = watched.report("before")
    assert kept["kernels"] == watched.report(TRACE)["kernels"]
    assert (kept["session"]["status"], kept["session"]["native_files"]) == ("finished", [str(TRACE)])
    assert watched.report("last")["session"]["id"] == kept["session"]["id"]


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_gets_one_line_and_leaves_no_session(watched, case):
    content, words = BAD_FILES[case]
    (watched.folder / "bad").write_bytes(content())
    (line,) = watched("import", TRACE, "bad", "--output", "out.mage", status=2).stderr.splitlines()
    assert any(each in line for each in words.split("|")), line
    assert (os.listdir(watched.folder), watched.sessions()) == (["bad"], [])


def test_a_trace_of_the_cpu_alone_says_what_to_turn_on(watched):
    write_trace(watched.folder / "cpu.json", [event("cpu_op", "aten::mm", 1, 2)])
    assert "ProfilerActivity.CUDA" in watched("import", "cpu.json", status=2).stderr


@pytest.mark.parametrize("other", [RAW, NSYS], ids=["ncu", "nsys"])
def test_different_profilers_are_not_mixed(watched, other):
    assert "Import each alone" in watched("import", TRACE, other, status=2).stderr
    assert watched.sessions() == []


def test_nothing_is_overwritten_unasked_and_an_input_never(watched):
    trace = write_trace(watched.folder / "trace.json", launch("add", 1, 2.5))
    before = trace.read_bytes()
    assert "is being imported" in watched("import", trace, "--output", "trace.json", "--force", status=2).stderr
    watched.write("out.mage", "mine")
    assert "--force" in watched("import", trace, "--output", "out.mage", status=2).stderr
    assert (trace.read_bytes(), (watched.folder / "out.mage").read_text()) == (before, "mine")
    watched("import", trace, "--output", "out.mage", "--force")
    assert watched.report("out.mage")["kernels"][0]["total_us"] == 2.5


def test_pinned_copies_that_leave_the_kernels_waiting_are_a_finding(watched):
    events = []
    for start_us in range(0, 20_000, 1000):
        name = "Memcpy HtoD (Pinned -> Device)"
        events += [event("gpu_memcpy", name, start_us, 900, pid=0, tid=7, device=0, stream=7, bytes=18 * 10**6)]
        events += launch("add", start_us + 895, 99)
    write_trace(watched.folder / "trace.json", events)
    shown = " ".join(watched("report", "trace.json", "--analyze").stdout.split())
    assert "Copies that no kernel overlaps" in shown
    assert "at 20.0 GB/s. For 100% of that time no kernel runs" in shown


def test_a_name_with_markup_or_escapes_stays_text(watched):
    write_trace(watched.folder / "trace.json", launch("[bold]k\x1b]0;title\x07", 1, 2.5))
    shown = watched("open", "trace.json").stdout
    assert "[bold]k" in shown
    assert "\x1b" not in shown


def test_an_ncu_import_is_listed_by_its_file(watched):
    watched("import", RAW)
    assert watched.report()["session"]["command"] == f"{RAW.name} (python3.12)"
    assert RAW.name in watched("list").stdout


def test_two_pages_of_one_ncu_report_count_once(watched):
    watched("import", RAW, DETAILS)
    report = watched.report()
    assert sum(each["calls"] for each in report["kernels"]) == 9
    assert f"{DETAILS.name} is left out: it is a copy of {RAW.name}." in report["notes"]


def test_a_details_page_that_is_cut_off_between_lines_is_suspected(watched):
    watched.write("cut.csv", "".join(DETAILS.read_text().splitlines(keepends=True)[:400]))
    assert any("may be cut off" in note for note in watched.report("cut.csv")["notes"])
    assert not any("may be cut off" in note for note in watched.report(DETAILS)["notes"])


def test_force_does_not_take_the_place_of_a_running_session(cli):
    run = cli.start("run", "--output", "live.mage", cli.write("waits.py", "input()"))
    wait_for(lambda: (cli.folder / "live.mage").exists() and (cli.folder / "live.mage").stat().st_size, "the session")
    for command in ("import", "export"):
        assert "still running" in cli(command, TRACE, "--output", "live.mage", "--force", status=2).stderr
    run.communicate("\n")
    assert cli.report("live.mage")["session"]["command"] == "python waits.py"
