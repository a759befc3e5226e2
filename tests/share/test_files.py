"""What `export` and `report --output` do to files."""

import csv
import errno
import io
import os
import resource
import signal
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from driving import wait_for
from share.made import HOSTILE, Made, command
from windows.sample_sessions import write_session

from mage_tui.analysis.launches.arrays import LAUNCH
from mage_tui.api.output_files import whole_file
from mage_tui.errors import MageError

WRITERS = [("export", "out.json"), ("export", "out.json.gz"), ("export", "out.mage"), ("report", "out.html")]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "home" not in path.parts}


@pytest.mark.parametrize(("name", "output"), WRITERS)
def test_a_file_is_private_and_only_force_overwrites_it(tmp_path, run_file, name, output):
    (tmp_path / output).write_text("mine")
    with pytest.raises(MageError, match="--force"):
        command(tmp_path, name, run_file, "--output", output)
    assert (tmp_path / output).read_text() == "mine"
    command(tmp_path, name, run_file, "--output", output, "--force")
    assert (tmp_path / output).stat().st_size > 10_000
    assert (tmp_path / output).stat().st_mode & 0o777 == 0o600
    assert contents(tmp_path).keys() == {run_file, tmp_path / output}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("export run.mage --output run.mage --force", "being read"),
        ("export run.mage --output link.json --force", "being read"),
        ("export run.mage --output hard.json --force", "being read"),
        ("export listed --output run.mage --force", "being read"),
        ("report listed --output run.mage --force", "being read"),
        ("export job --output job/0.mage --force", "being read"),
        ("export job --output job/all.mage", "being read"),
        ("export run.mage --output job --format session --force", "not a regular file"),
        ("export run.mage --output missing/a.json", "No such file"),
        ("export run.mage --output a.txt", "Cannot tell"),
        ("export run.mage --output a.html", "`report`"),
        ("export run.mage --output a.mage.gz", "compressed"),
        ("export run.mage --output a.mage --format perfetto", "mistaken for a session"),
        ("export run.mage --output a.json --from 500", "no launches"),
        ("export run.mage --output a.mage --from 500", "no launches"),
        ("export run.mage --output a.json --range nothing", "no range"),
        ("export run.mage --output a.json --rank 4", "No process"),
        ("report run.mage --output a.json --limit 3", "--limit goes with"),
        ("report run.mage --force", "goes with --output"),
        ("report run.mage --format html --sort nothing", "no column"),
    ],
)
def test_a_refusal_changes_nothing(tmp_path, run_file, arguments, message):
    (tmp_path / "link.json").symlink_to(run_file)
    (tmp_path / "hard.json").hardlink_to(run_file)
    write_session(tmp_path / "job/0.mage", [1])
    with closing(sqlite3.connect(run_file, isolation_level=None)) as database:
        database.execute("UPDATE session SET id = 'listed'")
    (tmp_path / "home/sessions").mkdir(parents=True)
    (tmp_path / "home/sessions/listed.mage").symlink_to(run_file)
    before = contents(tmp_path)
    with pytest.raises(MageError, match=message):
        command(tmp_path, *arguments.split())
    assert contents(tmp_path) == before


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_that_appears_meanwhile_is_kept(tmp_path, monkeypatch, has_links):
    def refuse(*_):
        raise OSError(errno.EPERM, "no links here")

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    with whole_file(tmp_path / "free", [], force=False) as temporary:
        temporary.write_text("ours")
    with pytest.raises(MageError, match="exists"), whole_file(tmp_path / "taken", [], force=False):
        (tmp_path / "taken").write_text("theirs")
    assert contents(tmp_path) == {tmp_path / "free": b"ours", tmp_path / "taken": b"theirs"}


@pytest.mark.parametrize(("name", "output"), WRITERS)
def test_a_full_disk_leaves_the_old_file(cli, run_file, name, output):
    (cli.folder / output).write_text("old")
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))  # noqa: E731
    cli.environment["PYTHONDONTWRITEBYTECODE"] = "1"
    started = cli.start(name, run_file, "--output", output, "--force", preexec_fn=limit)
    assert f"Cannot write {output}" in started.communicate(timeout=60)[1]
    assert (started.returncode, contents(cli.folder)) == (2, {cli.folder / output: b"old"})


def test_a_signal_leaves_no_half_file(cli, tmp_path):
    with Made(tmp_path / "long.mage") as made:
        launches = np.zeros(2_000_000, LAUNCH)
        launches["start"], launches["variant"] = np.arange(len(launches)), made.kernel("k")
        made.writer.add_launches(launches)
    started = cli.start("export", made.path, "--output", "trace.json.gz")
    wait_for(lambda: any(each.stat().st_size for each in cli.folder.iterdir()), "the first bytes")
    started.send_signal(signal.SIGTERM)
    started.communicate(timeout=60)
    assert (started.returncode, contents(cli.folder)) == (-signal.SIGINT, {})


def test_a_damaged_session_leaves_no_trace(export, run_file, tmp_path):
    with closing(sqlite3.connect(run_file, isolation_level=None)) as database:
        database.execute("UPDATE launch_chunks SET data = x'00'")
    with pytest.raises(MageError, match="damaged"):
        export(run_file, "--output", "trace.json")
    assert contents(tmp_path).keys() == {run_file}


def test_no_cell_of_the_csv_is_a_formula(report, tmp_path):
    names = [*HOSTILE, "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", 'a",=1', "a\n=1"]
    with Made(tmp_path / "run.mage") as made:
        for number, name in enumerate(names):
            made.launch(made.kernel(name, constexprs=((name, name),)), [(number * 1000, 10)])
    _, *rows = csv.reader(io.StringIO(report("run.mage", "--format", "csv", "--group", "variant")))
    assert len(rows) == len(names)
    assert [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@"))] == []
