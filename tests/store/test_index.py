import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from mage_tui.store.history import history, index
from mage_tui.system import folders


def change(path, **fields):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(f"UPDATE session SET {', '.join(f'{name} = :{name}' for name in fields)}", fields)


@pytest.fixture
def sessions(tmp_path, monkeypatch):
    monkeypatch.setenv("MAGE_TUI_HOME", str(tmp_path))
    monkeypatch.setattr(index, "FEWEST_INDEXED", 2)
    monkeypatch.setattr(index, "SETTLED_NS", 0)
    folders.sessions_folder().mkdir()
    paths = [folders.sessions_folder() / f"{number}.mage" for number in range(4)]
    for number, path in enumerate(paths):
        shutil.copyfile(history.BUNDLED_FOLDER / "three_mistakes.mage", path)
        change(path, id=path.stem, started_at=number)
    change(paths[3], status="running", heartbeat_at=time.time())
    return paths


def test_only_what_may_have_changed_is_opened_again(sessions, tmp_path, monkeypatch):
    first, opened, location = history.entries(), [], history.SessionFile
    monkeypatch.setattr(history, "SessionFile", lambda path: opened.append(path) or location(path))
    assert history.entries() == first
    assert [path for path in opened if path in sessions] == [sessions[3]]
    assert (tmp_path / "history.json").stat().st_mode & 0o077 == 0

    sessions[0].unlink()
    sessions[2].write_bytes(b"something else")
    change(shutil.copyfile(sessions[1], tmp_path / "copy"), name="renamed")
    (tmp_path / "copy").replace(sessions[1])
    own = {each.session.id: (each.session.name, bool(each.error)) for each in history.entries() if not each.bundled}
    assert (sorted(own), own["1"], own["2"]) == (["1", "2", "3"], ("renamed", False), (None, True))


@pytest.mark.parametrize("damage", [b"", b"\xff[", b'["another layout", {}]', b'["", {"a": 1}]'])
def test_a_damaged_index_is_made_again(sessions, tmp_path, damage):
    first, saved = history.entries(), (tmp_path / "history.json").read_bytes()
    (tmp_path / "history.json").write_bytes(damage)
    assert history.entries() == first
    assert (tmp_path / "history.json").read_bytes() == saved
