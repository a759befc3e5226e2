"""GPU busy: without the start-up, and where launches are missing."""

import sqlite3
from contextlib import closing

import msgspec
import pytest
from windows.sample_sessions import MS, report, write_session

from mage_tui.records import Gap
from mage_tui.snapshot import Query, Steady
from mage_tui.store.format.gaps import MOST_GAPS, with_gap
from mage_tui.store.history.history import BUNDLED_FOLDER
from mage_tui.store.read.reader import SessionReader
from mage_tui.store.read.replay_source import Replay

SLOW_START = [0, 3000, 3010, *range(8000, 9000, 10)]
"""With kernels of 9 ms: weights are loaded, a compiler runs twice, and the GPU is then 90% busy."""
STEADY = Steady(8000 * MS, pytest.approx(900 / 999))


def snapshot_of(path, **query):
    with SessionReader(path) as session:
        return session.snapshot(Query(**query))


def with_gaps(path, *gaps):
    dropped, listed = sum(gap.launches or 0 for gap in gaps), msgspec.json.encode(gaps).decode()
    write_session(path, range(0, 2000, 2), gaps=listed, dropped=dropped)
    return path


def test_the_steady_share_leaves_the_start_up_out(cli):
    write_session(path := cli.folder / "run.mage", SLOW_START, duration_ms=9)
    assert snapshot_of(path).steady == snapshot_of(path, pid=7).steady == snapshot_of(cli.folder).steady == STEADY
    assert snapshot_of(path, window_ns=(0, 9000 * MS)).steady is None
    found = report(cli, path)["session"]
    assert (found["busy_share"], found["steady_from_us"]) == (pytest.approx(927 / 8999), 8e6)
    assert found["steady_busy_share"] == STEADY.busy_share
    for form in ("table", "markdown"):
        assert "GPU busy 90.1% after 8.00 s" in cli("report", path, "--format", form).stdout
    with Replay(path) as replay:
        replay.move_to(8499 * MS)
        assert replay.snapshot().steady == Steady(8000 * MS, pytest.approx(450 / 499))


def test_it_outlasts_the_cap_on_single_launches(tmp_path):
    write_session(path := tmp_path / "a/run.mage", SLOW_START, duration_ms=9, kept=100)
    with SessionReader(path) as session:
        assert len(session.metrics()) < len(SLOW_START)
        assert session.snapshot().steady == STEADY


@pytest.mark.parametrize("period", [2, 200])
def test_a_job_that_idles_all_along_reads_so(tmp_path, period):
    starts = [start for start in range(4000) if start % period < period // 2]
    write_session(path := tmp_path / "a/run.mage", starts)
    snapshot = snapshot_of(path)
    assert (snapshot.steady, snapshot.busy_share) == (None, pytest.approx(0.5, abs=0.02))


@pytest.mark.parametrize(("name", "with_start_up"), [("transformer", 0.51), ("compiled_model", 0.22)])
def test_it_agrees_with_the_idle_time_of_real_steps(name, with_start_up):
    with SessionReader(BUNDLED_FOLDER / f"{name}.mage") as session:
        snapshot, steps = session.snapshot(), session.analysis().steps
    assert snapshot.busy_share == pytest.approx(with_start_up, abs=0.01)
    assert snapshot.steady.busy_share == pytest.approx(1 - steps.idle_ns / steps.mean_ns, abs=0.01)


def test_a_gap_is_told_and_hides_the_busy_share_only_where_it_lies(cli):
    path = with_gaps(cli.folder / "run.mage", Gap(500 * MS, 700 * MS, "another profiler had CUPTI", 7))
    found = report(cli, path)
    assert found["notes"] == ["Launches may be missing from 0.500 s to 0.700 s (pid 7): another profiler had CUPTI."]
    assert found["session"]["busy_share"] is found["session"]["steady_busy_share"] is None
    assert [(gap["start_us"], gap["end_us"], gap["launches"]) for gap in found["session"]["gaps"]] == [(5e5, 7e5, None)]
    later = report(cli, path, "--from", "1")
    assert (later["notes"], later["session"]["gaps"]) == ([], [])
    assert later["session"]["busy_share"] == pytest.approx(0.5, abs=0.01)


def test_a_few_missing_launches_leave_a_lower_bound(cli):
    path = with_gaps(cli.folder / "run.mage", Gap(500 * MS, 501 * MS, "it had no times", 7, 1))
    assert "GPU busy ≥50.0%" in cli("report", path).stdout


@pytest.mark.parametrize(("end_ns", "is_shown"), [(2005 * MS, True), (2100 * MS, False), (None, False)])
def test_a_job_that_was_killed_keeps_a_lower_bound_if_its_gap_is_brief(cli, end_ns, is_shown):
    path = with_gaps(cli.folder / "run.mage", Gap(1999 * MS, end_ns, "the process was killed", 7))
    printed = cli("report", path).stdout
    assert ("GPU busy" in printed) == ("GPU busy ≥50.0%" in printed) == is_shown


def test_gaps_move_with_the_clock_of_a_window_and_of_a_folder(cli):
    gaps = Gap(100 * MS, 200 * MS, "early", 7, 3), Gap(1500 * MS, None, "late", 7, 5)
    path = with_gaps(cli.folder / "job/1.mage", *gaps)
    cli("capture", path, "--from", "1", "--output", "window.mage")
    window = snapshot_of(cli.folder / "window.mage").session
    assert (window.dropped, window.gaps) == (5, (Gap(500 * MS, None, "late", 7, 5),))
    write_session(cli.folder / "job/0.mage", [0], at=999.0, card="b")
    both = snapshot_of(cli.folder / "job").gaps
    assert [(gap.start_ns // MS, gap.end_ns // MS, gap.pid) for gap in both] == [(1100, 1200, 5e6), (2500, 2999, 5e6)]


def test_launches_dropped_at_an_unknown_time_touch_every_window(tmp_path):
    write_session(path := tmp_path / "a/run.mage", range(0, 2000, 2))
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE session SET dropped = 4")
    (gap,) = snapshot_of(path, window_ns=(900 * MS, 950 * MS)).gaps
    assert (gap.start_ns, gap.end_ns, gap.launches) == (0, None, 4)


def test_many_gaps_are_merged_and_none_is_forgotten():
    gaps = ()
    for number in range(2 * MOST_GAPS):
        gaps = with_gap(
            with_gap(gaps, Gap(10 * number, None, "full", 7)), Gap(10 * number, 10 * number + 1, "full", 7, 2)
        )
    assert (len(gaps), sum(gap.launches for gap in gaps)) == (MOST_GAPS, 4 * MOST_GAPS)
    assert all(any(gap.touches(moment, moment) for gap in gaps) for moment in range(0, 20 * MOST_GAPS, 10))
