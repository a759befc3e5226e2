import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest

from mage_tui.analysis.launches.arrays import LAUNCH
from mage_tui.records import Kernel, SessionInfo, Variant
from mage_tui.snapshot import Query
from mage_tui.store.format import totals_table
from mage_tui.store.read.reader import SessionReader
from mage_tui.store.write.publishing import publish
from mage_tui.store.write.writer import SessionWriter

KERNELS = 30
BY_VARIANT = Query("variant")


@pytest.fixture
def writers(tmp_path, monkeypatch):
    monkeypatch.setattr(totals_table, "HURRIED_BYTES", 8000)
    pair = [SessionWriter(tmp_path / name, SessionInfo("id", "command", time.time())) for name in ("hurried", "whole")]
    for writer in pair:
        for number in range(KERNELS):
            writer.add_variant(Kernel(f"k{number}", f"k{number}", "triton", "cupti"), Variant())
    return pair


def add_round(writers, number, calls):
    """The last kernel runs only in tuning until round 20."""
    launches = np.zeros(KERNELS * calls, LAUNCH)
    launches["variant"] = np.arange(len(launches)) % KERNELS + 1
    launches["start"] = number * 10**8 + np.arange(len(launches)) * 10**4
    launches["duration"] = np.random.default_rng(number).integers(1000, 9000, len(launches))
    launches["tuning"] = (launches["variant"] == KERNELS) & (number < 20)
    for writer, hurried in zip(writers, (True, False), strict=True):
        writer.add_launches(launches.copy())
        writer.commit(hurried=hurried)


def histogram_shares(session):
    _, details = session.snapshot_with_details(BY_VARIANT)
    return [sum(count for _, count in each.durations) / each.row.calls for each in details if each.row.calls]


def test_figures_stay_exact_while_histograms_trail_a_little(writers, tmp_path):
    add_round(writers, 0, 100)
    with SessionReader(tmp_path / "hurried") as hurried, SessionReader(tmp_path / "whole") as whole:
        shares = []
        for number in range(1, 30):
            add_round(writers, number, 3)
            assert hurried.snapshot(BY_VARIANT).rows == whole.snapshot(BY_VARIANT).rows
            shares += histogram_shares(hurried)
        assert 0.9 <= min(shares) < 0.95
        writers[0].commit()
        assert hurried.snapshot_with_details()[1] == whole.snapshot_with_details()[1]


def test_histograms_catch_up_when_nothing_runs(writers, tmp_path):
    add_round(writers, 0, 100)
    add_round(writers, 1, 3)
    with SessionReader(tmp_path / "hurried") as hurried:
        assert min(histogram_shares(hurried)) < 1
        for _ in range(KERNELS):
            writers[0].commit(hurried=True)
        assert set(histogram_shares(hurried)) == {1}


def test_a_published_copy_has_the_figures_in_its_ordinary_tables(writers, tmp_path):
    add_round(writers, 0, 100)
    add_round(writers, 1, 3)
    publish(tmp_path / "hurried", tmp_path / "copy")

    def summary(name):
        with closing(sqlite3.connect(tmp_path / name)) as database:
            tables = database.execute("SELECT name FROM sqlite_master").fetchall()
            figures = database.execute("SELECT calls, median_ns, min_ns, trend FROM totals ORDER BY variant_id")
            return tables, figures.fetchall(), database.execute("SELECT * FROM kernel_summary").fetchall()

    assert summary("copy") == summary("whole") != summary("hurried")
