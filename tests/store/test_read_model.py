"""A file, a folder and a replay give frozen states, and a snapshot depends on nothing but its state and query."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from driving import TESTS
from windows.sample_sessions import MS, write_session

from mage_tui.analysis.launches.arrays import LAUNCH
from mage_tui.api.export import export
from mage_tui.api.importing import import_files
from mage_tui.api.sessions import open_session
from mage_tui.cli.report import command as report_command
from mage_tui.errors import MageError
from mage_tui.records import Device, GpuSample, Kernel, RecordedInterval, SessionInfo, Variant
from mage_tui.snapshot import Query
from mage_tui.store.format import database, schema
from mage_tui.store.history import history
from mage_tui.store.read.build_snapshot import Cache, snapshot
from mage_tui.store.read.file_source import FileSource
from mage_tui.store.read.reader import SessionReader
from mage_tui.store.read.session_file import SessionFile
from mage_tui.store.write.writer import SessionWriter

FORMATS = TESTS / "store/formats"
QUERIES = [Query(), Query("variant"), Query(recent_s=0.5), Query(range="forward"), Query("kind", gpu="a100")]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("MAGE_TUI_HOME", str(tmp_path / "home"))


def test_a_state_keeps_its_moment_while_the_run_goes_on(tmp_path):
    writer = SessionWriter(tmp_path / "live.db", SessionInfo("id", "command", time.time()))
    writer.put_device(Device(0, used=True))

    def launch(name, start_ns):
        variant = writer.add_variant(Kernel(name, name, "triton", "cupti"), Variant(0))
        writer.add_launches(np.array([(start_ns, 100, variant, 7, 1, False)], LAUNCH))
        writer.add_sample(0, GpuSample(start_ns))
        writer.add_note(name)
        writer.commit()

    launch("first", 0)
    with closing(FileSource(tmp_path / "live.db")) as source:
        early, queries = source.state(), [Query(), Query(window_ns=(0, MS))]
        before = [snapshot(early, query)[0] for query in queries]
        assert source.state() is early
        launch("first", 1000)
        launch("second", 2000)
        assert [row.calls for row in snapshot(source.state(), Query())[0].rows] == [2, 1]
        assert [snapshot(early, query)[0] for query in queries] == before
        assert [(len(each.rows), len(each.gpus[0].samples), each.notes) for each in before] == [(1, 1, ("first",))] * 2


def test_the_cache_changes_no_snapshot():
    with closing(FileSource(history.BUNDLED_FOLDER / "transformer.mage")) as source:
        state, cache = source.state(), Cache()
        fresh = [snapshot(state, query)[0] for query in QUERIES]
        assert all(each.rows for each in fresh)
        assert [snapshot(state, query, cache)[0] for query in QUERIES * 2] == fresh * 2


def test_a_folder_of_one_session_and_its_copy_read_as_that_session(tmp_path):
    (tmp_path / "job").mkdir()
    path = tmp_path / "job/only.mage"
    shutil.copy(history.BUNDLED_FOLDER / "transformer.mage", path)

    def read(session):
        snapshots = [session.snapshot(query) for query in QUERIES]
        rows = [sorted(repr(replace(row, key="", label="", trend=())) for row in each.rows) for each in snapshots]
        shares = [(each.busy_share, each.steady, each.gpus) for each in snapshots]
        return rows, shares, session.analysis().steps.durations_ns, session.processes(), set(session.range_names())

    with SessionReader(path) as file, SessionReader(path.parent) as folder:
        export(folder, tmp_path / "copy.mage")
        with SessionReader(tmp_path / "copy.mage") as copy:
            assert read(file) == read(folder) == read(copy)


def test_time_that_was_not_recorded_is_not_idle(tmp_path):
    write_session(path := tmp_path / "a/run.mage", [*range(0, 100, 2), *range(900, 1000, 2)])
    with closing(database.connect(path)) as connection, connection:
        intervals = RecordedInterval(0, 100 * MS), RecordedInterval(900 * MS, 999 * MS)
        database.insert_rows(connection, "recorded", (each._asdict() for each in intervals))
    with SessionReader(path) as session:
        across, within = Query(window_ns=(50 * MS, 950 * MS)), Query(window_ns=(10 * MS, 90 * MS))
        shares = [session.snapshot(query).busy_share for query in (Query(), across, within)]
        assert shares == pytest.approx([100 / 199, 0.5, 0.5])
        assert [session.trace_and_totals(query)[0].has_gaps for query in (Query(), across, within)] == [
            True,
            True,
            False,
        ]


@pytest.mark.parametrize(
    ("change", "knows_the_whole", "gaps"),
    [
        ("SET has_gaps = 1", False, 1),
        ("SET has_gaps = 1, parent = 'run'", False, 0),
        ("SET left_out_ns = (elapsed_ns - first_launch_ns) / 100, parent = 'run'", True, 0),
    ],
)
def test_format_2_knew_that_time_was_left_out_but_not_which(tmp_path, change, knows_the_whole, gaps):
    shutil.copy(TESTS / "diff/samples/plain.mage", path := tmp_path / "old.mage")
    with SessionReader(path) as session:
        whole_share = session.snapshot().busy_share
        later = Query(window_ns=(session.now_ns() // 2, session.now_ns()))
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(f"UPDATE session {change}")
    with SessionReader(path) as session, SessionFile(path) as listed:
        assert session.snapshot().busy_share == (pytest.approx(min(1, whole_share / 0.99)) if knows_the_whole else None)
        assert session.snapshot(later).busy_share is None
        assert session.trace_and_totals(later)[0].has_gaps
        assert len(session.info().gaps) == len(listed.header().info.gaps) == gaps


def test_every_session_has_its_kind(tmp_path):
    imported = import_files([TESTS / "nsight/samples/mixed.ncu-details.csv"], tmp_path / "imported.mage")
    paths = [imported.path, *(FORMATS / f"{name}.mage" for name in ("1", "2", "3", "scan-1", "scan-2", "verdict-1"))]
    kinds = [history.read_entry(Path(path)).session.kind for path in paths]
    assert kinds == ["import", "run", "run", "run", "scan", "scan", "check"]


def test_every_way_to_make_a_session_gives_the_same_tables(tmp_path):
    def layout(connection):
        return sorted(tuple(row) for row in connection.execute("SELECT name, sql FROM sqlite_master"))

    schema.create(empty := database.connect(""))
    write_session(tmp_path / "job/0.mage", [0, 5])
    with open_session(tmp_path / "job") as folder, open_session(FORMATS / "1.mage") as old:
        export(old, tmp_path / "copy.mage")
        for path in (tmp_path / "job/0.mage", tmp_path / "copy.mage", folder.capture(Query()).path):
            with closing(sqlite3.connect(path)) as connection:
                assert layout(connection) == layout(empty)
        with old.source.file.connected() as upgraded:
            assert layout(upgraded) == layout(empty)


@pytest.mark.parametrize("name", ["2.mage", "3.mage", "verdict-1.mage"])
def test_a_report_opens_its_file_once(monkeypatch, name):
    opened, connect = [], database.connect_read_only
    monkeypatch.setattr(database, "connect_read_only", lambda path: opened.append(path) or connect(path))
    assert CliRunner().invoke(report_command, [str(FORMATS / name)], catch_exceptions=False).exit_code == 0
    assert opened == [FORMATS / name]


@pytest.mark.parametrize("table", ["totals", "launch_chunks", "range_chunks", "notes"])
def test_an_older_file_that_lacks_a_table_is_damaged(tmp_path, table):
    with closing(sqlite3.connect(shutil.copy(FORMATS / "2.mage", tmp_path))) as connection:
        connection.execute(f"DROP TABLE {table}")
    with pytest.raises(MageError, match=f"is damaged .*{table}"):
        SessionReader(tmp_path / "2.mage")


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM devices",
        "UPDATE variants SET device = 9",
        "INSERT INTO gpu_samples (device, number, time_ns) VALUES (0, 0, 'x')",
        "UPDATE session SET kind = 'check', status = 'failed'",
    ],
)
def test_a_folder_opens_without_a_member_that_cannot_count(tmp_path, damage):
    write_session(tmp_path / "job/0.mage", [0, 2, 4])
    write_session(tmp_path / "job/1.mage", [1], card="b")
    with closing(sqlite3.connect(tmp_path / "job/1.mage")) as connection, connection:
        connection.execute(damage)
    with SessionReader(tmp_path / "job") as session:
        found = session.snapshot()
    assert ([row.calls for row in found.rows], found.session.status, found.busy_share) == ([3], "finished", 0.6)
    assert "1.mage is" in found.notes[0]


@pytest.mark.parametrize("count", [0, 4])
def test_a_chunk_with_the_wrong_count_is_damage(tmp_path, count):
    write_session(path := tmp_path / "job/0.mage", [0, 2, 4])
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE launch_chunks SET count = ?", [count])
    with pytest.raises(MageError, match="is damaged"), SessionReader(path) as session:
        session.snapshot()


def test_a_column_that_an_older_file_gains_has_its_default(tmp_path):
    """The release that wrote the file must still read it."""
    with closing(database.connect(shutil.copy(FORMATS / "2.mage", tmp_path))) as connection:
        database.update_stored_row(connection, "variants", {"cost_is_shared": False, "counters": "{}"}, 1)
        assert [tuple(row) for row in connection.execute("SELECT DISTINCT cost_is_shared FROM variants")] == [(0,)]
        assert connection.execute("SELECT count(counters) FROM variants").fetchone()[0] == 1


@pytest.mark.parametrize("name", ["copy.mage", "trace.json"])
@pytest.mark.parametrize("way", ["whole", "window", "saved window"])
def test_an_anonymous_export_of_a_folder_hides_its_sessions_hosts_and_folders(tmp_path, name, way):
    for host in ("alpha", "beta"):
        made = json.dumps({"folder": f"/data/secret {host}'s project"})
        write_session(path := tmp_path / f"job/{host}.mage", [0, 2], card=host[0], host=f"{host}.lab", provenance=made)
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute("UPDATE session SET command = 'train --master=alpha'")
            connection.execute("INSERT INTO notes (text) VALUES (?)", [f"Loaded /data/secret {host}'s project/a.py."])
    window = Query(window_ns=(0, 9 * MS))
    with open_session(source := tmp_path / "job") as folder:
        source = Path(folder.capture(window).path) if way == "saved window" else source
    with open_session(source) as session:
        export(session, tmp_path / name, window if way == "window" else Query(), anonymous=True)
    written = (tmp_path / name).read_bytes()
    assert b"--master=HIDDEN" in written
    assert not any(word in written for word in (b"alpha", b"beta", b"project"))
