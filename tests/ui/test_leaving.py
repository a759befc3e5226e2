"""What the terminal is left with."""

import warnings
from types import SimpleNamespace

from ui.fakes import ENTRIES

from mage_tui.snapshot import Query
from mage_tui.ui.compare_workflow import CompareWorkflow


def test_a_comparison_that_the_app_leaves_before_prints_no_warning():
    leaving = SimpleNamespace(screen=None, run_worker=lambda *_, **__: None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        CompareWorkflow(leaving, SimpleNamespace(compare=print), None).compare(*ENTRIES[:2], Query())
    assert not caught
