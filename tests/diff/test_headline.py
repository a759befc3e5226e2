from dataclasses import replace

from diff.runs import compared, library, loop

from mage_tui.report.diff.diff_words import headline


def test_the_interpreters_times_are_not_called_gpu_time():
    run = loop(12, (library("matmul", clock="interpreter"), 300))
    found = compared(run, run)
    side = replace(found.new, session=replace(found.new.session, clock="interpreter"))
    assert "CPU time under Triton's interpreter" in headline(replace(found, old=side, new=side))
