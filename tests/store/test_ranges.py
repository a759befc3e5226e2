"""Ranges over a long run: read as they come, and past their cap."""

import time

import numpy as np

from mage_tui.analysis.launches.arrays import ORDERED_LAUNCH
from mage_tui.analysis.launches.range_edges import RANGE_EDGE
from mage_tui.records import Kernel, SessionInfo, Variant
from mage_tui.snapshot import Query
from mage_tui.store.read.reader import SessionReader
from mage_tui.store.write.writer import SessionWriter


def calls(session, name):
    snapshot = session.snapshot(Query(range=name))
    return sum(row.calls for row in snapshot.rows), snapshot.notes


def test_a_range_round_the_whole_job_outlasts_the_cap_and_lost_ones_are_told(tmp_path):
    writer = SessionWriter(tmp_path / "live.db", SessionInfo("id", "command", time.time()), kept_ranges=2000)
    variant = writer.add_variant(Kernel("k", "k", "library", "cupti"), Variant())
    job, step = writer.range_id("job"), writer.range_id("step")
    writer.add_range_edges(np.array([(1, 1, job, 5, 1, False)], RANGE_EDGE))
    writer.commit()
    writer.connection.execute("PRAGMA wal_checkpoint")
    with SessionReader(tmp_path / "live.db") as watcher:
        for turn in range(50):
            edges, launches = [], []
            for number in range(100 * turn + 1, 100 * turn + 101):
                at, serial = 10 * number, number % 4095 + 1
                edges += [(at, at, step, 5, serial, False), (at + 2, at + 2, step, 5, serial, True)]
                launches += [(at + late, 1, variant, 7, 5, False, at + late) for late in (1, 3)]
            writer.add_range_edges(np.array(edges[::-1], RANGE_EDGE))
            writer.add_launches(np.array(launches, ORDERED_LAUNCH))
            writer.commit()
            assert calls(watcher, "step") == (100 * (turn + 1), ())
    writer.update(status="finished")
    writer.commit()
    with SessionReader(tmp_path / "live.db") as latecomer:
        assert calls(latecomer, "job") == (10_000, ())
        kept, (note,) = calls(latecomer, "step")
        assert 1000 < kept <= 2000
        assert f"Only {kept:,} of the 5,000 ranges" in note
