import pytest

from mage_tui.analysis.diff.conditions import cautions
from mage_tui.analysis.diff.run_summary import Profile
from mage_tui.records import SessionInfo


@pytest.mark.parametrize(("clock", "is_blamed"), [("cupti", True), ("trace", False), ("nsys", False)])
def test_the_time_between_imported_files_is_not_blamed_on_another_profiler(clock, is_blamed):
    run = Profile(SessionInfo("id", "command", 1.0, status="finished", clock=clock), [], has_gaps=True)
    assert any("own profiler" in each.message for each in cautions(run, run)) == is_blamed
