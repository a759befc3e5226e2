import errno
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from driving import TESTS
from history.sessions import add_run

from mage_tui.errors import MageError
from mage_tui.store.history import history, labels
from mage_tui.store.read.reader import SessionReader


def all_but_the_session_row(path):
    with closing(sqlite3.connect(path)) as database:
        kept = [
            line for line in database.iterdump() if not line.startswith(("CREATE TABLE session", 'INSERT INTO "sess'))
        ]
        return kept, database.execute("PRAGMA user_version").fetchall()


@pytest.mark.parametrize("original", [TESTS / "store/formats/1.mage", history.BUNDLED_FOLDER / "three_mistakes.mage"])
def test_nothing_else_changes_in_a_file_of_any_format(tmp_path, original):
    path = shutil.copyfile(original, tmp_path / "old.mage")
    path.chmod(0o640)
    with SessionReader(path) as watching:
        before = watching.snapshot()
        labels.rename(path, " it's; [b]é ")
        labels.annotate(path, "BLOCK=128 \udcff")
        assert watching.snapshot() == before
    with SessionReader(path) as session:
        assert (session.info().name, session.info().annotation) == ("it's; [b]é", "BLOCK=128 \\udcff")
        assert session.snapshot().rows == before.rows
    assert all_but_the_session_row(path) == all_but_the_session_row(original)
    assert (path.stat().st_mode & 0o777, os.listdir(tmp_path)) == (0o640, ["old.mage"])


def test_a_session_kept_elsewhere_stays_there_and_is_found_by_its_new_name(home, tmp_path):
    link = add_run(home, 1, at=tmp_path / "run.mage", name="old")
    labels.rename(link, "new")
    assert (history.find("new"), link.is_symlink()) == (link, True)
    labels.rename(link, "")
    assert history.entries()[0].session.name is None


def test_a_name_cannot_take_the_place_of_an_id(home):
    old, new = add_run(home, 2), add_run(home, 1)
    labels.rename(new, old.stem)
    assert history.find(old.stem) == old


def test_refusals_and_a_full_disk_leave_the_file_as_it_was(home, monkeypatch):
    path, running = add_run(home, 1), add_run(home, 0, status="running", host="another")
    monkeypatch.setattr(history, "BUNDLED_FOLDER", home)
    bundled = shutil.copyfile(path, home / "example.mage")
    before = {each: each.read_bytes() for each in home.rglob("*.*")}

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    for file, name, reason in [
        (path, "last", "cannot be"),
        (path, "a/b", "slash"),
        (running, "x", "still running"),
        (bundled, "x", "bundled"),
        (path, "x", "No space"),
    ]:
        with pytest.raises(MageError, match=reason):
            labels.rename(file, name)
    assert {each: each.read_bytes() for each in home.rglob("*.*")} == before


def test_another_writer_s_change_is_not_undone(home, monkeypatch):
    path, newer = add_run(home, 2), add_run(home, 1, annotation="theirs")
    monkeypatch.setattr(os, "fsync", lambda _: newer.replace(path))
    with pytest.raises(MageError, match="meanwhile"):
        labels.annotate(path, "ours")
    assert history.read_entry(path).session.annotation == "theirs"
