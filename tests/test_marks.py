"""A bound or an estimate has the same mark wherever it is shown."""

from dataclasses import replace

import pytest

from mage_tui.analysis.roofline.placement import place
from mage_tui.devices.peaks import prediction_for
from mage_tui.mcp.session_answers import row_metrics
from mage_tui.records import Cost, Kernel, Variant
from mage_tui.report.columns import COLUMNS
from mage_tui.snapshot import Row
from mage_tui.ui.session.kernel_cells import SCREEN_COLUMNS

COST = Cost(1e12, 1e6, "exact")
EXACT = Row(
    "k", "k", "k", "triton", "cupti", 1, 10**8, 1.0, cost=COST, best_ns=5e7, roof_share=0.5, win_back_ns=5 * 10**7
)
UNTYPED = place(Kernel("k", "k", "triton", "cupti"), Variant(cost=COST), 1e8, prediction_for("h100").roofs)
NAMES = ("flops", "intensity", "best", "roof", "winback")
SUFFIXES = {" ": "", "≤": "_at_most", "≥": "_at_least", "~": "_estimate"}


def marks_of(cells):
    return "".join(first if (first := cell.strip()[0]) in "≤≥~" else " " for cell in cells)


@pytest.mark.parametrize(
    ("row", "marks"),
    [
        (EXACT, "     "),
        (replace(EXACT, cost=replace(COST, source="upper_bound")), "≤~≤≤≥"),
        (replace(EXACT, cost=replace(COST, is_shared=True)), "~~~~~"),
        (replace(EXACT, cost=Cost(), best_ns=None, roof_share=None), "    ≥"),
        (replace(EXACT, roof_note=" ".join(UNTYPED.notes)), "  ≤≤≥"),
    ],
    ids=["exact", "upper bound", "share of an op", "only some calls", "unknown operand types"],
)
def test_the_screen_the_reports_and_mcp_agree(row, marks):
    assert marks_of(COLUMNS[name].cell(row) for name in NAMES) == marks
    assert marks_of("".join(words for words, _ in SCREEN_COLUMNS[name].cell(row, 16)) for name in NAMES) == marks
    assert {f"roof_share{SUFFIXES[marks[3]]}", f"win_back_us{SUFFIXES[marks[4]]}"} <= row_metrics(row).keys()
