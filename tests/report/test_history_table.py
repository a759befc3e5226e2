from dataclasses import replace

import pytest

from mage_tui import text
from mage_tui.records import SessionInfo
from mage_tui.report.history_table import render_history
from mage_tui.snapshot import HistoryEntry

RUN = SessionInfo("k3f9", "python train.py", 1.7e9, "baseline", "failed", 1, "cupti", 65 * 10**9, 0, 1200, 2 * 10**9)
ENTRY = HistoryEntry(RUN, "k3f9.mage", gpu="NVIDIA H100 80GB HBM3")


def cells(line):
    return [cell.strip() for cell in line.split("  ") if cell]


def test_a_session_is_one_line():
    header, line = map(cells, render_history([ENTRY], 120).splitlines())
    assert dict(zip(header, line, strict=True)) == {
        "ID": "k3f9",
        "NAME": "baseline",
        "STARTED": text.moment(RUN.started_at),
        "STATE": "failed (1)",
        "ELAPSED": "1:05",
        "CALLS": "1,200",
        "GPU TIME": "2.00 s",
        "GPU": "H100 80GB HBM3",
        "COMMAND": "python train.py",
    }


@pytest.mark.parametrize("width", [60, 80, 120])
def test_a_narrow_list_keeps_the_id_and_name_whole(width):
    entry = replace(ENTRY, session=replace(RUN, name="a-rather-long-name", command="python " + "x" * 200))
    lines = render_history([entry], width).splitlines()
    assert max(map(len, lines)) <= width
    assert cells(lines[1])[:2] == ["k3f9", "a-rather-long-name"]


def test_bundled_and_unreadable_sessions_are_marked():
    broken = HistoryEntry(SessionInfo("bad", "", 0), "bad.mage", error="Not a session\x1b file.")
    lines = render_history([replace(ENTRY, bundled=True), broken], 120).splitlines()
    assert cells(lines[1])[2] == "bundled"
    assert cells(lines[2])[3:] == ["unreadable", *"-----"]
    assert lines[-1] == r"bad: Not a session\x1b file."


def test_the_interpreter_has_no_gpu_time():
    interpreted = replace(ENTRY, session=replace(RUN, clock="interpreter"))
    assert cells(render_history([ENTRY, interpreted], 120).splitlines()[2])[6] == "-"


def test_an_empty_history_says_how_to_start():
    assert "mage-tui run" in render_history([], 80)
