import os
import shutil
import time

import pytest
from history.sessions import add_run
from terminal import Terminal

from mage_tui.errors import MageError
from mage_tui.store.history import history, index, removal

RUNNING = {"status": "running", "exit_code": None, "host": "another"}


def remove(*references):
    for each in removal.removals_for(map(str, references)):
        removal.remove(each)


def test_nothing_goes_unasked(cli, home):
    path = add_run(home, 1, annotation="the good one")
    refused = cli("rm", "last", status=2, stdin="y\n")
    assert path.stem in refused.stdout
    assert "# the good one" in refused.stdout
    assert "--yes" in refused.stderr
    assert "Would delete 1 session" in cli("rm", "last", "--dry-run", "--yes").stdout
    cli("prune", "--keep", "0", "--all", status=2, stdin="y\n")
    assert path.exists()
    assert "Deleted 1 session" in cli("rm", "--yes", "last", path.stem).stdout
    assert not path.exists()


@pytest.mark.parametrize(("answer", "stays"), [("\n", True), ("y\n", False)])
def test_it_asks_on_a_terminal(cli, home, answer, stays):
    path = add_run(home, 1)
    with Terminal(cli, "rm", "last") as terminal:
        terminal.expect(path.stem, "Delete 1 session", "[y/N]")
        terminal.type(answer)
        assert terminal.finish()[0] == 0
    assert path.exists() == stays


def test_one_refusal_stops_all(cli, home):
    old, running = add_run(home, 2), add_run(home, 0, **RUNNING)
    assert "mage-tui stop" in cli("rm", "--yes", old.stem, running.stem, status=2).stderr
    assert cli.sessions() == [old, running]


def test_what_is_refused(home, tmp_path, monkeypatch):
    bundled = shutil.copytree(history.BUNDLED_FOLDER, tmp_path / "bundled")
    monkeypatch.setattr(history, "BUNDLED_FOLDER", bundled)
    (tmp_path / "notes.mage").write_text("mine")
    (tmp_path / "link.mage").symlink_to(add_run(home, 1))
    for reference, reason in [
        ("transformer", "bundled"),
        (bundled / "transformer.mage", "bundled"),
        (tmp_path / "notes.mage", "not a mage-tui session"),
        (tmp_path / "link.mage", "is a link"),
        (home / "sessions", "is a folder"),
        (tmp_path / "missing.mage", "no session"),
    ]:
        with pytest.raises(MageError, match=reason):
            remove(reference)


def test_a_damaged_session_can_go_by_its_id(home):
    (path := add_run(home, 1)).write_bytes(b"cut")
    remove(path.stem)
    assert not path.exists()


def test_a_session_kept_elsewhere_goes_only_by_its_path(cli, home):
    first, second = cli.folder / "first.mage", cli.folder / "second.mage"
    link = add_run(home, 2, at=first)
    add_run(home, 1, at=second)
    assert "Only removed from the history" in cli("rm", "-y", link.stem).stdout
    cli("rm", "-y", "second.mage")
    assert (first.exists(), second.exists(), os.listdir(home / "sessions")) == (True, False, [])


def test_a_file_that_became_another_session_meanwhile_stays(home, tmp_path):
    add_run(home, 2, at=tmp_path / "run.mage")
    (asked,) = removal.removals_for([str(tmp_path / "run.mage")])
    add_run(home, 1, at=tmp_path / "run.mage")
    with pytest.raises(MageError, match="has changed"):
        removal.remove(asked)
    assert (tmp_path / "run.mage").exists()


def test_only_the_reports_that_a_back_end_put_in_the_history_go(home, tmp_path):
    other = add_run(home, 3)

    def reports(path):
        theirs = [tmp_path / "imported.nsys-rep", tmp_path / f"{path.stem}.ncu-rep", other.with_suffix(".nsys-rep")]
        return [path.with_suffix(".nsys-rep"), *theirs, path.with_suffix(".txt"), other]

    path = add_run(home, 1, made=lambda path: {"backend": "nsys", "native_files": tuple(map(str, reports(path)))})
    for report in reports(path):
        report.touch()
    assert f"Goes: {reports(path)[0]}" in removal.removals_for([path.stem])[0].fates
    remove(path.stem)
    assert [report for report in reports(path) if not report.exists()] == reports(path)[:1]


def test_a_report_beside_a_file_outside_the_history_stays(home, tmp_path):
    (report := tmp_path / "run.nsys-rep").touch()
    add_run(home, 1, at=tmp_path / "run.mage", made={"backend": "nsys", "native_files": (str(report),)})
    remove(tmp_path / "run.mage")
    assert [path.name for path in tmp_path.glob("run.*")] == ["run.nsys-rep"]


def test_prune_spares_what_the_user_cared_for(cli, home):
    kept = [add_run(home, 1), add_run(home, 50, **RUNNING), add_run(home, 45, elapsed_ns=20 * 86_400 * 10**9)]
    spared = [add_run(home, 41, name="base"), add_run(home, 42, annotation="!"), add_run(home, 43, at=home / "out")]
    (damaged := add_run(home, 60)).write_bytes(b"from a newer version")
    os.utime(damaged, (1, 1))
    add_run(home, 40)
    assert "stored elsewhere: 3" in cli("prune", "--older-than", "30d", "--yes").stdout
    assert set(cli.sessions()) == {*kept, *spared, damaged}
    cli("prune", "--older-than", "4w", "--all", "--yes")
    assert set(cli.sessions()) == {*kept, damaged}
    assert (home / "out").exists()


def test_prune_by_count_and_by_both(home):
    paths = [str(add_run(home, days)) for days in (1, 2, 3, 4)]

    def pruned(**limits):
        return [each.entry.path for each in removal.pruning(history.entries(), **limits).removals]

    assert pruned(keep=1) == paths[1:]
    assert pruned(keep=1, ended_before=time.time() - 2.5 * 86_400) == paths[2:]
    assert pruned(keep=3, ended_before=time.time()) == paths[3:]


@pytest.mark.parametrize("options", [[], ["--older-than", "3m"], ["--older-than", "30"], ["--keep", "-1"]])
def test_prune_needs_a_clear_limit(cli, home, options):
    path = add_run(home, 400)
    assert "--" in cli("prune", "--yes", *options, status=2).stderr
    assert path.exists()


def test_the_index_forgets_a_deleted_session(cli, home, monkeypatch):
    monkeypatch.setattr(index, "FEWEST_INDEXED", 1)
    monkeypatch.setattr(index, "SETTLED_NS", 0)
    add_run(home, 1, annotation="private words")
    history.entries()
    assert "private words" in (home / "history.json").read_text()
    cli("rm", "-y", "last")
    assert "private words" not in (home / "history.json").read_text()
