"""Secrets in what earlier versions stored, in other profilers' files, in scans and in labels."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from driving import TESTS
from importers.traces import event, launch, write_trace
from share.made import command

from mage_tui.analysis.diff.previous import previous_run
from mage_tui.records import Provenance, SessionInfo
from mage_tui.snapshot import HistoryEntry
from mage_tui.store.history import labels
from mage_tui.store.live.live_folder import LiveFolder
from mage_tui.store.live.output_log import OutputLog, keep_secrets
from mage_tui.store.read.reader import SessionReader

WORD = "hunter2"


def planted(tmp_path, name, script):
    path = Path(shutil.copy(TESTS / "store/formats" / name, tmp_path))
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script.replace("§", WORD))
    return path


@pytest.mark.parametrize("name", ["1.mage", "2.mage"])
def test_a_session_stored_before_masking_is_masked_in_all_that_is_made_from_it(tmp_path, monkeypatch, name):
    path = planted(
        tmp_path,
        name,
        """
        UPDATE session SET command = 'env ANTHROPIC_KEY=§ python a.py';
        UPDATE kernels SET source_text = source_text || ' # §';
        UPDATE variants SET constexprs = '[["KEY","§"]]';
        INSERT INTO notes (text) VALUES ('Sent password=§'), ('Sent password=§2');
        DELETE FROM output;
        INSERT INTO output VALUES (0, CAST('a hun' AS BLOB)), (5, CAST('ter2 b' AS BLOB)), (11, CAST(' c' AS BLOB));
        DROP TABLE IF EXISTS output_times; CREATE TABLE output_times (length INTEGER PRIMARY KEY, time_ns INTEGER);
        INSERT INTO output_times VALUES (5, 10), (11, 20), (13, 30);
        """,
    )
    before = path.read_bytes()
    for arguments in (["copy.mage"], ["window.mage", "--from", "0"], ["trace.json"]):
        command(tmp_path, "export", path, "--output", *arguments)
    for output in ("page.html", "report.md", "report.json"):
        command(tmp_path, "report", path, "--output", output)
    for made in (each for each in tmp_path.iterdir() if each.is_file() and each != path):
        assert (b"HIDDEN" in made.read_bytes(), WORD.encode() in made.read_bytes()) == (True, False), made
    for each in (path, tmp_path / "copy.mage"):
        with SessionReader(each) as session:
            assert session.output().data == b"a HIDDEN b c"
            assert session.source.bulk.output_times() == [(10, 2), (20, 10), (30, 12)]
    assert path.read_bytes() == before
    (tmp_path / "home/sessions").mkdir(parents=True, exist_ok=True)
    shutil.copy(path, tmp_path / "home/sessions")
    monkeypatch.setenv("COLUMNS", "200")
    assert "KEY=HIDDEN" in command(tmp_path, "list")


@pytest.mark.parametrize(("kind", "field"), [("verdict", "$.notes[0]"), ("scan", "$.kernels[0].signature")])
def test_a_result_stored_before_masking_is_masked_in_its_reports(tmp_path, kind, field):
    script = f"UPDATE {kind} SET document = json_set(document, '{field}', 'f(api_key=\"§\")')"
    report = command(tmp_path, "report", planted(tmp_path, f"{kind}-1.mage", script), "--format", "json")
    assert ("HIDDEN" in report, WORD in report) == (True, False)


def test_a_scan_hides_a_secret_in_the_source(cli):
    cli.write("a.py", f"import triton\n@triton.jit\ndef k(x, password='{WORD}'): pass\nk[(1,)](0, password='{WORD}')")
    (kernel,) = json.loads(cli("scan", "--format", "json").stdout)["kernels"]
    assert "password='HIDDEN'" in kernel["signature"]
    (stored,) = cli.sessions()
    assert WORD.encode() not in stored.read_bytes()


def test_an_import_its_name_and_its_annotation_are_masked(cli):
    events = [event("user_annotation", f"fetch api_key={WORD}", 1, 50), *launch("k", 10, 5)]
    cli("import", write_trace(cli.folder / "trace.json", events), "--name", f"token={WORD}")
    (stored,) = cli.sessions()
    labels.annotate(stored, f"ran with --password {WORD}")
    with SessionReader(stored) as session:
        assert (session.info().name, session.info().annotation) == ("token=HIDDEN", "ran with --password HIDDEN")
        assert [each.name for each in session.range_names()] == ["fetch api_key=HIDDEN"]
    assert WORD.encode() not in stored.read_bytes()


@pytest.mark.parametrize("password", ["triton", "finished", "library", "cupti", "fp32", "exact"])
def test_a_password_that_is_one_of_our_own_terms_changes_no_figure(tmp_path, password):
    def figures(script):
        with SessionReader(planted(tmp_path, "2.mage", script)) as session:
            return [(row.kind, row.calls, row.total_ns, row.best_ns, row.bound) for row in session.snapshot().rows]

    assert figures(f"UPDATE session SET command = 'a --db-pass {password}'") == figures("")


def test_half_a_secret_on_either_side_of_a_gap_in_the_log_is_not_stored(tmp_path):
    folder = LiveFolder(tmp_path)
    keep_secrets(folder, [WORD])
    (tmp_path / "output.0").write_bytes(b"hunter2 a hunt")
    (tmp_path / "output.100").write_bytes(b"ter2\r\nb\r\n")
    assert list(OutputLog(folder).pieces(last=True)) == [(0, b"HIDDEN a "), (105, b"b\r\n")]


@pytest.mark.parametrize(("argv", "is_rerun"), [((), False), (("/bin/a", "--token", "HIDDEN"), True)])
def test_runs_without_fingerprints_are_reruns_only_if_nothing_was_hidden(argv, is_rerun):
    old, new = (
        SessionInfo(str(time), "a --token HIDDEN", time, status="finished", calls=1, provenance=Provenance(argv, "/a"))
        for time in (1, 2)
    )
    assert (previous_run(new, [HistoryEntry(old, "old.mage")]) is not None) == is_rerun
