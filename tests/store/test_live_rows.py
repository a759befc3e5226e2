"""A live run's rows are worked out as they are read, and must be those of the same session once it has ended."""

import shutil
import sqlite3
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from mage_tui.analysis.launches.arrays import LAUNCH
from mage_tui.records import Cost, Device, Kernel, SessionInfo, Variant
from mage_tui.snapshot import Query
from mage_tui.store.history.history import BUNDLED_FOLDER
from mage_tui.store.read.reader import SessionReader
from mage_tui.store.write.writer import SessionWriter

GROUPS = ("name", "variant", "kind")


def copy_as(source, target, status):
    shutil.copyfile(source, target)
    with closing(sqlite3.connect(target, isolation_level=None)) as database:
        database.execute("UPDATE session SET status = ?, heartbeat_at = ?, elapsed_ns = 0", [status, time.time()])
    return SessionReader(target)


@pytest.mark.parametrize("name", ["transformer", "triton_kernels", "compiled_model"])
def test_rows_and_details_are_the_same_live_and_ended(name, tmp_path):
    source = BUNDLED_FOLDER / f"{name}.mage"
    with copy_as(source, tmp_path / "a", "running") as live, copy_as(source, tmp_path / "b", "finished") as ended:
        queries = [Query(group, recent_s) for group in GROUPS for recent_s in (None, 0.05)] + [Query(gpu="a100")]
        for query in queries:
            snapshot, rows = live.snapshot(query), ended.snapshot(query).rows
            assert snapshot.session.status == "running"
            assert rows
            assert snapshot.rows == rows
            assert hash(snapshot.rows[0]) == hash(rows[0])
            assert replace(snapshot.rows[0], calls=7) == replace(rows[0], calls=7) != rows[0]
            assert live.detail(query, rows[0].key) == ended.detail(query, rows[0].key)


def test_a_row_keeps_its_moment_while_later_ones_learn_of_costs_variants_and_namesakes(tmp_path):
    writer = SessionWriter(tmp_path / "live.db", SessionInfo("id", "command", time.time()))
    writer.put_device(Device(0, used=True))

    def launch(full_name, grid, duration_ns):
        variant_id = writer.add_variant(Kernel("k", full_name, "triton", "cupti"), Variant(0, (grid, 1, 1)))
        writer.add_launches(np.array([(duration_ns * 10, duration_ns, variant_id, 7, 1, False)], LAUNCH))
        writer.commit()
        return variant_id

    first = launch("k<1>", 1, 100)
    with SessionReader(tmp_path / "live.db") as session:
        (early,) = session.snapshot().rows
        writer.set_cost(first, Cost(None, 50, "exact"))
        writer.commit()
        (costed,) = session.snapshot().rows
        launch("k<2>", 1, 10)
        named, _ = session.snapshot().rows
        launch("k<1>", 2, 300)
        late, _ = session.snapshot().rows
    figures = [(row.median_ns, row.grid[0], row.label, row.bytes_per_s) for row in (early, costed, named, late)]
    assert figures == [(100, 1, "", None), (100, 1, "", 5e8), (100, 1, "#1", 5e8), (200, 2, "#1", None)]
