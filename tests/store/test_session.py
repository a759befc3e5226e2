import sqlite3
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import sqlite_utils

from mage_tui.analysis.launches.arrays import LAUNCH
from mage_tui.api.sessions import OpenSession
from mage_tui.records import Argument, Cost, Device, GpuProcess, GpuSample, Kernel, SessionInfo, Source, Variant
from mage_tui.snapshot import Query
from mage_tui.store.read.reader import SessionReader
from mage_tui.store.read.selection import CUT_WINDOW
from mage_tui.store.write.publishing import publish
from mage_tui.store.write.writer import SessionWriter

SECOND = 10**9
ADD = Kernel("add", "add", "triton", "cupti", Source("/src/a.py", 3, "def add(): ..."))
GEMM = Kernel("gemm", "void gemm<1>('); DROP TABLE kernels; --", "library", "cupti")
SMALL = Variant(
    0, (1, 1, 1), (128, 1, 1), 16, 0, Cost(10, 40, "declared"), 4, 3, 0, (("B", "8"),), (Argument("x", "fp32", (8,)),)
)
LARGE = replace(SMALL, grid=(9, 1, 1), cost=Cost(100, 400, "estimate"), arguments=(Argument("x", "fp32", (80,)),))


class Bench:
    def __init__(self, folder, **options):
        self.live, self.path = folder / "live.db", folder / "run.mage"
        self.writer = SessionWriter(self.live, SessionInfo("id", "python a.py", time.time()), **options)
        self.writer.put_device(Device(0, name="card", used=True))

    def launch(self, kernel, variant, *times, tuning=False, stream=7):
        variant_id = self.writer.add_variant(kernel, variant)
        self.writer.add_launches(np.array([(*each, variant_id, stream, 1, tuning) for each in times], LAUNCH))
        self.writer.commit()

    def publish(self, status="finished", **fields):
        self.writer.update(status=status, **fields)
        self.writer.commit()
        publish(self.live, self.path)

    def open(self, status="finished", **fields):
        self.publish(status, **fields)
        return SessionReader(self.path)


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def test_records_come_back_as_they_went_in(bench):
    bench.launch(ADD, SMALL, (5000, 1500))
    bench.launch(GEMM, Variant(), (2000, 250), tuning=True)
    sample = GpuSample(1, 0.5, throttle_reasons=("power cap",), processes=(GpuProcess(4, None, 5, False),))
    bench.writer.add_sample(0, sample)
    session = bench.open()
    (metric,) = session.metrics()
    assert (metric.kernel_name, metric.start_us, metric.duration_us, metric.stream) == ("add", 5, 1.5, 7)
    assert (metric.variant, metric.source) == (SMALL, ADD.source)
    assert [each.full_name for each in session.metrics(autotune=True)] == [GEMM.full_name, "add"]
    assert session.snapshot().gpus[0].samples == (sample,)
    summary = sqlite_utils.Database(bench.path).query("SELECT name, calls, total_us FROM kernel_summary")
    assert [tuple(row.values()) for row in summary] == [("add", 1, 1.5), ("gemm", 0, 0)]


def test_rows_by_name_variant_and_kind(bench):
    bench.launch(ADD, SMALL, (0, 100), (200, 100), (400, 100))
    bench.launch(ADD, LARGE, (600, 500))
    bench.launch(ADD, replace(SMALL, warps=8), (1200, 9999), tuning=True)
    bench.launch(GEMM, Variant(0), (1000, 200), stream=8)
    session = bench.open()
    add, gemm = session.snapshot().rows
    assert (add.calls, add.autotune_calls, add.total_ns, add.median_ns, add.share, gemm.share) == (
        4,
        1,
        800,
        100,
        0.8,
        0.2,
    )
    assert (add.grid, add.mixed, add.variant_count) == ((9, 1, 1), {"grid", "median_ns"}, 2)
    assert (add.cost.flops, add.cost.bytes, add.cost.source) == (32.5, 130, "estimate")
    assert session.detail(Query(), add.key).durations == ((100, 3), (500, 1))
    labels = [row.label for row in session.snapshot(Query("variant")).rows]
    assert labels == ["fp32[80] warps=4", "fp32[8] warps=4", "", "fp32[8] warps=8"]
    assert [(row.name, row.calls) for row in session.snapshot(Query("kind")).rows] == [("triton", 4), ("library", 1)]


def test_a_cost_known_for_only_some_calls_is_unknown(bench):
    bench.launch(ADD, SMALL, (0, 100), (200, 100))
    bench.launch(ADD, Variant(cost=Cost(note="Replayed.")), (400, 100))
    (row,) = bench.open().snapshot().rows
    assert (row.cost.flops, row.cost.source) == (None, None)
    assert "1 of its 3 calls" in row.cost.note


def test_busy_share_counts_overlap_once_and_windows_count_the_recent(bench):
    bench.launch(ADD, SMALL, (10 * SECOND, 2 * SECOND), (19 * SECOND, SECOND))
    bench.launch(GEMM, Variant(0), (11 * SECOND, 2 * SECOND))
    assert bench.open().snapshot().busy_share == pytest.approx(0.4)
    session = bench.open(elapsed_ns=30 * SECOND)
    assert session.snapshot().busy_share == pytest.approx(0.2)
    recent = session.snapshot(Query(recent_s=5))
    assert [(row.name, row.calls) for row in recent.rows] == [("add", 1)]
    assert recent.busy_share == pytest.approx(0.2)


def test_a_live_run_that_has_gone_quiet_has_no_recent_rows(bench):
    bench.launch(ADD, SMALL, (0, SECOND))
    recent = bench.open("running", elapsed_ns=60 * SECOND).snapshot(Query(recent_s=5))
    assert (recent.rows, recent.busy_share) == ((), 0)


def test_totals_stay_exact_when_raw_launches_are_cut(tmp_path):
    bench = Bench(tmp_path, kept_launches=250)
    for batch in range(10):
        bench.launch(ADD, SMALL, *((batch * SECOND + 10 * index, 7) for index in range(100)))
    session = bench.open()
    (row,) = session.snapshot().rows
    assert (row.calls, row.total_ns, sum(row.trend)) == (1000, 7000, 7000)
    assert [metric.start_us // 1e6 for metric in session.metrics()] == [8] * 100 + [9] * 100
    assert session.snapshot(Query(recent_s=5)).notes == (CUT_WINDOW,)
    assert session.snapshot(Query(recent_s=1.5)).notes == ()


def test_another_host_follows_the_published_file_and_its_heartbeat(bench):
    bench.launch(ADD, SMALL, (0, 100))
    session = bench.open("running", host="elsewhere")
    assert (session.info().status, OpenSession(session.source).can_control()) == ("running", False)
    bench.launch(ADD, LARGE, (200, 100))
    bench.publish("running")
    assert session.snapshot().rows[0].calls == 2
    with closing(sqlite3.connect(bench.path, isolation_level=None)) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == ("delete",)
        database.execute("UPDATE session SET heartbeat_at = heartbeat_at - 600")
    assert session.info().status == "lost"


def test_a_held_session_keeps_its_figures_in_every_view(bench):
    bench.launch(ADD, SMALL, (0, 100))
    session = bench.open("running", host="elsewhere")
    (row,) = session.snapshot().rows
    session.hold(True)
    bench.launch(ADD, SMALL, (200, 100))
    bench.publish("finished")
    for query in (Query(), Query("variant"), Query(recent_s=5)):
        snapshot = session.snapshot(query)
        assert (snapshot.rows[0].calls, snapshot.session.status) == (1, "finished")
    assert session.detail(Query(), row.key).row.calls == 1
    session.hold(False)
    assert session.snapshot().rows[0].calls == 2


def test_small_commits_share_chunks_and_lose_no_launch(bench):
    starts = [1000 * (batch + 100 * index) for batch in range(100) for index in range(100)]
    for first in range(0, len(starts), 100):
        bench.launch(ADD, SMALL, *((start, 7) for start in starts[first : first + 100]))
    session = bench.open()
    assert [metric.start_us * 1000 for metric in session.metrics()] == sorted(starts)
    assert session.snapshot(Query(window_ns=(0, 50_000))).rows[0].calls == 50
    assert sqlite_utils.Database(bench.path)["launch_chunks"].count == 3


def test_samples_of_a_long_run_span_all_of_it(bench):
    for number in range(1000):
        bench.writer.add_sample(0, GpuSample(number))
    assert [each.time_ns for each in bench.open("running").snapshot().gpus[0].samples] == list(range(760, 1000))
    assert [each.time_ns for each in bench.open().snapshot().gpus[0].samples] == list(range(4, 1000, 5))
