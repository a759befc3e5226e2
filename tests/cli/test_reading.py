"""`list`, `report` and `open`, on the bundled recordings and on files that are not right."""

import csv
import io
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from driving import kernel

from mage_tui.store.history.history import BUNDLED_FOLDER

RECORDINGS = ("triton_kernels", "transformer", "compiled_model", "three_mistakes")


def test_the_recordings_are_always_listed(cli):
    for listing in (cli("list").stdout, cli().stdout):
        assert all(name in listing for name in RECORDINGS)
    assert "no session yet" in cli("report", "last", status=2).stderr


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording_is_whole_and_tells_nothing_of_its_machine(cli, name):
    report = cli.report(name)
    session = report["session"]
    assert [session[key] for key in ("status", "exit_code", "clock", "dropped")] == ["finished", 0, "cupti", 0]
    assert (report["schema"], report["notes"]) == (1, [])
    assert sum(each["share"] for each in report["kernels"] if each["cost_source"]) > 0.99
    assert sum(each["share"] for each in report["kernels"]) == pytest.approx(1)
    for each in report["kernels"]:
        if each["kind"] in ("triton", "inductor"):
            assert "/" not in each["source"]["file"]
            assert all(variant["arguments"] for variant in each["variants"])
    data = (BUNDLED_FOLDER / f"{name}.mage").read_bytes()
    assert len(data) < 1 << 20
    assert not any(mark in data for mark in (b"/tmp/", b"/home/", b"/root/", b"/opt/", b"GPU-"))


def test_the_three_formats_agree(cli):
    matmul = kernel(cli.report("triton_kernels"), "matmul")
    assert (matmul["cost_source"], matmul["bound"]) == ("exact", "compute")
    rows = csv.DictReader(io.StringIO(cli("report", "triton_kernels", "--format", "csv").stdout))
    (row,) = [row for row in rows if row["name"] == "matmul"]
    assert (int(row["calls"]), float(row["total_us"])) == (matmul["calls"], matmul["total_us"])
    table = cli("open", "triton_kernels", "--columns", "calls,regs").stdout
    (line,) = [line for line in table.splitlines() if line.startswith("matmul")]
    assert line.split() == ["matmul", f"{matmul['calls']:,}", str(matmul["variants"][0]["registers"])]


def test_a_name_means_its_newest_session(cli):
    for status in (1, 2):
        cli("run", "--name", "mine", cli.write("s.py", f"raise SystemExit({status})"), status=status)
    newest = cli.report("mine")["session"]
    assert newest["exit_code"] == 2
    assert cli.report(newest["id"])["session"] == newest


def test_an_ascii_stream_gets_ascii(cli):
    cli.environment["PYTHONIOENCODING"] = "ascii"
    assert " us" in cli("report", "triton_kernels").stdout


def edit(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda path: path.write_bytes(b""), "not a mage-tui session"),
        (lambda path: path.write_text("name,calls\n" * 50), "not a mage-tui session"),
        (lambda path: edit(path, "PRAGMA application_id = 7"), "not a mage-tui session"),
        (lambda path: edit(path, "PRAGMA user_version = 99"), "newer mage-tui"),
        (lambda path: path.write_bytes(path.read_bytes()[:50_000]), "cut off"),
        (lambda path: path.write_bytes(path.read_bytes()[:100].ljust(path.stat().st_size, b"x")), "damaged"),
        (lambda path: edit(path, "DELETE FROM session"), "damaged"),
        (lambda path: edit(path, "DELETE FROM kernels"), "damaged"),
        (lambda path: edit(path, "UPDATE variants SET grid = '[1'"), "damaged"),
        (lambda path: edit(path, "UPDATE totals SET histogram = x'00'"), "damaged"),
        (lambda path: edit(path, "UPDATE totals SET trend_step_ns = 0"), "damaged"),
        (lambda path: edit(path, "UPDATE totals SET calls = 'many'"), "damaged"),
    ],
)
def test_a_bad_file_gets_one_line_and_stays_untouched(cli, spoil, complaint):
    path = cli.folder / "bad.mage"
    shutil.copy(BUNDLED_FOLDER / "triton_kernels.mage", path)
    spoil(path)
    before = path.read_bytes()
    (line,) = cli("report", "bad.mage", status=2).stderr.splitlines()
    assert complaint in line
    assert (path.read_bytes(), list(cli.folder.iterdir())) == (before, [path])


def test_a_bad_file_in_the_history_does_not_hide_the_rest(cli):
    cli("run", "--name", "good", cli.write("s.py", ""))
    (cli.sessions()[0].parent / "bad.mage").write_text("junk")
    listing = cli("list").stdout
    assert "good" in listing
    assert "bad" in listing
    assert cli.report("good")["session"]["status"] == "finished"


@pytest.mark.parametrize(
    "arguments",
    [
        ["open", "nothing"],
        ["report", "./nothing"],
        ["report", "/"],
        ["open", "~nobody-at-all/x"],
        ["report", "transformer", "--format", "xml"],
        ["s.py"],
    ],
)
def test_an_unknown_session_format_or_command(cli, arguments):
    result = cli(*arguments, status=2)
    assert (result.stdout, len(result.stderr.splitlines())) == ("", 1)


def test_help_loads_nothing_heavy():
    result = subprocess.run([sys.executable, "-Ximporttime", "-m", "mage_tui", "run", "--help"], capture_output=True)
    assert b"--no-tui" in result.stdout
    assert not any(name in result.stderr for name in (b" numpy", b" textual", b" sqlite_utils", b" torch"))
