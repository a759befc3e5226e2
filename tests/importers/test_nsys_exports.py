import shutil
import sqlite3
from contextlib import closing

import pytest
from importers.traces import NSYS, rows_of, snapshot_of, totals_of

from mage_tui.errors import MageError

KERNELS, COPIES, FILLS = (f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "MEMCPY", "MEMSET"))


@pytest.fixture
def changed(tmp_path):
    def change(script):
        path = shutil.copyfile(NSYS, tmp_path / "what? #1.db")
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(script)
        return path

    return change


@pytest.mark.parametrize(
    "script",
    [
        "DROP TABLE IF EXISTS TARGET_INFO_GPU",
        "DROP TABLE CUPTI_ACTIVITY_KIND_RUNTIME",
        f"ALTER TABLE {KERNELS} DROP COLUMN graphNodeId",
        f"ALTER TABLE {KERNELS} DROP COLUMN gridX",
    ],
)
def test_what_other_versions_lack_leaves_the_times_as_they_are(changed, script):
    assert totals_of(changed(script)) == totals_of(NSYS)


def test_nothing_is_written_to_it_or_beside_it(changed, tmp_path):
    path = changed("")
    snapshot_of(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], NSYS.read_bytes())


def test_a_kernel_that_never_ended_is_counted_as_dropped(changed):
    snapshot = snapshot_of(changed(f"UPDATE {KERNELS} SET start = 0, end = 0 WHERE rowid = 1"))
    assert (snapshot.session.calls, snapshot.session.dropped) == (snapshot_of(NSYS).session.calls - 1, 1)


def test_an_nvtx_range_holds_the_launches_made_in_it(changed):
    first_call = f"""SELECT c.start - 1 AS start, c.end + 1 AS end, 59 AS eventType, globalTid, 'first' AS text
        FROM CUPTI_ACTIVITY_KIND_RUNTIME c JOIN {KERNELS} k USING (correlationId) ORDER BY c.start LIMIT 1"""
    rows = rows_of(
        changed(f"DROP TABLE IF EXISTS NVTX_EVENTS; CREATE TABLE NVTX_EVENTS AS {first_call}"), range="first"
    )
    assert {name: row.calls for name, row in rows.items()} == {"scale_add": 1}


@pytest.mark.parametrize(
    ("settings", "rank"),
    [(['PMIX_RANK="3"'], 3), (["SLURM_PROCID=2", "SLURM_NTASKS=4"], 2), (["SLURM_PROCID=0", "LOCAL_RANK=1"], None)],
)
def test_a_process_has_the_rank_that_its_launcher_left_in_the_environment(cli, changed, settings, rank):
    rows = ", ".join(f"('PROCESS_0:ENVIRONMENT_VARIABLE', '{each}')" for each in settings)
    table = "CREATE TABLE IF NOT EXISTS META_DATA_CAPTURE (name, value)"
    report = cli.report(changed(f"{table}; INSERT INTO META_DATA_CAPTURE (name, value) VALUES {rows}"))
    assert [each["rank"] for each in report["processes"]] == [rank]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (f"DROP TABLE {KERNELS}; DROP TABLE {COPIES}; DROP TABLE {FILLS}", "CuptiUseRawGpuTimestamps=false"),
        (f"ALTER TABLE {KERNELS} RENAME COLUMN end TO stop", "lacks the column `end`"),
        (f"UPDATE {KERNELS} SET start = 'soon'", "is damaged"),
        ("DROP TABLE StringIds", "nor an export of nsys"),
    ],
)
def test_an_export_that_cannot_be_used_says_why(changed, script, words):
    with pytest.raises(MageError, match=words):
        snapshot_of(changed(script))
