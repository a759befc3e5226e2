"""A bug of ours is not blamed on the user's file, and damage still is."""

import sqlite3
from contextlib import closing

import pytest
from windows.sample_sessions import write_session

from mage_tui.errors import MageError
from mage_tui.snapshot import Query
from mage_tui.store.history.history import BUNDLED_FOLDER
from mage_tui.store.read.reader import SessionReader

CALLS = {
    "mage_tui.analysis.findings.analyze.analyze": lambda session: session.analysis(),
    "mage_tui.analysis.timeline.build_lanes.timeline_of": lambda session: session.timeline(Query(), None, 80),
    "mage_tui.store.read.build_snapshot.Table": lambda session: session.snapshot(),
}


@pytest.mark.parametrize("broken", CALLS)
def test_a_bug_comes_through_as_it_is(tmp_path, monkeypatch, broken):
    write_session(tmp_path / "job/0.mage", range(0, 100, 2))
    monkeypatch.setattr(broken, lambda *_, **__: {}["a bug"])
    for path in (tmp_path / "job/0.mage", tmp_path / "job", BUNDLED_FOLDER / "transformer.mage"):
        with SessionReader(path) as session, pytest.raises(KeyError, match="a bug"):
            CALLS[broken](session)


@pytest.mark.parametrize(
    "damage",
    ["DELETE FROM variants", "UPDATE session SET first_launch_ns = 'soon'", "UPDATE launch_chunks SET data = 7"],
)
def test_damage_that_only_the_analysis_meets_is_called_damage(tmp_path, damage):
    write_session(path := tmp_path / "job/0.mage", range(0, 100, 2))
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(damage)
    with pytest.raises(MageError, match="is damaged"), SessionReader(path) as session:
        session.analysis()
