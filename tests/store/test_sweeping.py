"""What becomes of the folder of a recorder that was killed with its whole job."""

import os
import shutil
import time

import pytest

from mage_tui.errors import MageError
from mage_tui.recorder.saving import Publisher
from mage_tui.records import SessionInfo
from mage_tui.store.history.salvage import salvage, sweep
from mage_tui.store.live.live_folder import PREFIX, LiveFolder, RunRecord
from mage_tui.store.read.reader import SessionReader
from mage_tui.store.write.publishing import publish
from mage_tui.store.write.writer import SessionWriter
from mage_tui.system.pids import KnownProcess


def left_behind(parent, target, session_id="first", days_ago=0):
    folder = LiveFolder(parent / f"{PREFIX}{session_id}")
    folder.path.mkdir()
    folder.put(RunRecord(session_id, str(target), KnownProcess(1, -1, "an earlier boot", "")))
    writer = SessionWriter(folder.database, SessionInfo(session_id, "command", 1.0))
    writer.commit()
    writer.close()
    publish(folder.database, target)
    os.utime(folder.database, (time.time() - days_ago * 86_400,) * 2)
    return folder


@pytest.mark.parametrize(("days_ago", "stays"), [(6, True), (8, False)])
def test_that_of_a_deleted_session_goes_after_a_week(tmp_path, days_ago, stays):
    folder = left_behind(tmp_path, tmp_path / "run.mage", days_ago=days_ago)
    (tmp_path / "run.mage").unlink()
    sweep(tmp_path)
    assert (folder.path.exists(), (tmp_path / "run.mage").exists()) == (stays, False)


def test_that_of_an_overwritten_session_goes_and_leaves_the_new_one_alone(tmp_path):
    left_behind(tmp_path, tmp_path / "run.mage", days_ago=8)
    left_behind(tmp_path, tmp_path / "run.mage", "second")
    sweep(tmp_path)
    assert os.listdir(tmp_path) == ["run.mage"]
    with SessionReader(tmp_path / "run.mage") as session:
        assert (session.info().id, session.info().status) == ("second", "lost")


def test_the_only_copy_of_a_run_stays(tmp_path):
    (tmp_path / "mount").mkdir()
    unmounted = left_behind(tmp_path, tmp_path / "mount/run.mage", days_ago=8)
    shutil.rmtree(tmp_path / "mount")
    unpublished = left_behind(tmp_path, tmp_path / "run.mage", "second", days_ago=8)
    unpublished.unpublished.touch()
    left_behind(tmp_path, tmp_path / "run.mage", "third")
    sweep(tmp_path)
    assert unmounted.database.exists()
    assert unpublished.database.exists()


@pytest.mark.parametrize("who", ["the recorder", "the supervisor"])
def test_a_session_that_found_its_place_gone_is_put_there_once_it_is_back(tmp_path, who):
    target = tmp_path / "results/run.mage"
    target.parent.mkdir()
    folder = left_behind(tmp_path, target, days_ago=8)
    shutil.rmtree(target.parent)
    if who == "the recorder":
        assert not Publisher(folder, target).publish_now()
    else:
        with pytest.raises(MageError, match="is kept in"):
            salvage(folder)
    target.parent.mkdir()
    sweep(tmp_path)
    with SessionReader(target) as session:
        assert session.info().id == "first"
