"""Files of earlier formats open whole, and stay as they are. formats/1.mage was recorded on an H100."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from driving import kernel

from mage_tui.snapshot import Query
from mage_tui.store.read.reader import SessionReader


def test_format_1_opens_whole(cli):
    path = Path(shutil.copy(Path(__file__).with_name("formats") / "1.mage", cli.folder))
    before = path.read_bytes()
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        calls = dict(database.execute("SELECT full_name, calls FROM kernel_summary"))
    report = json.loads(cli("report", path, "--format", "json").stdout)
    assert {each["full_name"]: each["calls"] for each in report["kernels"]} == calls
    assert (kernel(report, "matmul")["cost_source"], kernel(report, "matmul")["bound"]) == ("declared", "compute")
    assert "H100" in cli("report", path, "--analyze", "--from", "1").stdout
    with SessionReader(path) as session:
        metrics = session.metrics()
        assert len(metrics) == sum(calls.values())
        assert session.range_names() == session.listings(metrics[-1].variant) == ()
        assert session.timeline(Query(), None, 80).lanes
        assert session.snapshot().gpus[0].samples
    assert path.read_bytes() == before


def test_an_older_format_has_its_raw_spans_counted_again(cli):
    """The sample is of tests/programs/dependent_launch.py, in a graph, on an H200."""
    path = Path(shutil.copy(Path(__file__).with_name("samples") / "dependent_launch.mage", cli.folder))
    before = path.read_bytes()
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)
        assert database.execute("SELECT mean_us FROM kernel_summary WHERE name = 'touch'").fetchone()[0] > 100
    cli("export", path, "--output", "copy.mage")
    for report in (cli.report(path), cli.report(path, "--from", "0"), cli.report("copy.mage")):
        sweep, touch = kernel(report, "sweep"), kernel(report, "touch")
        assert (sweep["calls"], touch["calls"]) == (401, 401)
        assert (sweep["median_us"], touch["median_us"]) == (pytest.approx(134, abs=2), pytest.approx(1, abs=0.5))
        assert touch["overlap"]["raw_span_us"] == pytest.approx(53_400, rel=0.01)
        assert report["processes"][0]["total_us"] == pytest.approx(sum(row["total_us"] for row in report["kernels"]))
    assert path.read_bytes() == before
