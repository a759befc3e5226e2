"""Findings, steps and ranks, and choosing what is counted."""

import threading
from dataclasses import replace

import pytest
from ui.explained import ANALYSIS, ExplainedView

from mage_tui.errors import MageError
from mage_tui.snapshot import Analysis, Query, RangeName
from mage_tui.ui.session.background_read import rest_after
from mage_tui.ui.session.poller import period_for
from mage_tui.ui.session.query_scope import report_flags, with_patterns


async def test_findings_are_ranked_and_explain_the_chosen_one(start):
    async with start(ExplainedView().end()) as user:
        await user.sees("1 Long idle gaps")
        assert user.line_with("1 Long idle gaps").split()[4:7] == ["≤43.0", "ms", "24%"]
        assert user.line_with("3 Another process").split()[-3:-1] == ["-", "-"]
        await user.reads(ANALYSIS.findings[0].evidence, ANALYSIS.findings[0].advice, ANALYSIS.notes[0])
        await user.press("5", "j")
        await user.reads(ANALYSIS.findings[1].evidence)
        await user.press("n")
        await user.sees("· The first 2 steps")


async def test_a_finding_leads_to_its_kernel_whatever_the_grouping(start):
    view = ExplainedView().end()
    async with start(view) as user:
        await user.press("5", "j", "enter")
        await user.sees("x_ptr uses 12% of each sector")
        await user.press("escape")
        await user.sees_cursor_on("transpose_scale")
        await user.press("v")
        await user.sees("by variant")
        await user.press("enter")
        await user.sees("x_ptr uses 12% of each sector")
        assert view.analysis_queries == [Query()]


@pytest.mark.parametrize(("keys", "readout"), [(["enter"], "▸ nothing"), (["j", "T"], "▸ transpose_scale  1.30 ms")])
async def test_a_finding_leads_to_its_place_in_the_timeline(start, keys, readout):
    view = ExplainedView().end()
    async with start(view) as user:
        await user.press("5", *keys)
        await user.sees(readout)
        first_ns, last_ns = ANALYSIS.findings[len(keys) - 1].window_ns
        assert 0 < first_ns - view.spans[-1][0] == view.spans[-1][1] - last_ns < last_ns - first_ns


async def test_without_findings_it_claims_no_more_than_that(start):
    view = ExplainedView().end()
    view.analysed = Analysis(span_ns=2 * 10**9, notes=("One step only.",))
    async with start(view) as user:
        await user.reads("No findings in the 2.00 s analysed", "only common problems", "One step only.")
        assert user.style_of("No findings").color == user.style_of("python train.py").color
        await user.press("6")
        await user.sees("No steps were found")
        await user.press("W", "7")
        await user.sees("No communication")
        assert view.queries == [Query()]


async def test_a_live_run_is_analysed_only_while_the_overview_shows_and_once_more_at_its_end(start):
    view = ExplainedView()
    async with start(view, poll_interval_s=0.1) as user:
        await user.press("5")
        await user.until(lambda: len(view.analysis_queries) >= 2)
        for leave, come_back in (("T", "escape"), ("p", "p")):
            await user.press(leave)
            await user.waits_for_polls(view)
            reads = len(view.analysis_queries)
            await user.waits_for_polls(view, 6)
            assert len(view.analysis_queries) == reads
            await user.press(come_back)
        view.analysed = replace(ANALYSIS, findings=ANALYSIS.findings[1:])
        view.end()
        await user.sees("finished", "1 Strided access")


def test_dear_reads_come_less_often():
    assert (rest_after(2.0, 1.0), rest_after(0.01, 1.0)) == (64.0, 1.0)
    cheap, middling, dear, too_dear = (period_for(0.25, read_s, 0.01) for read_s in (0.001, 0.02, 0.1, 1.0))
    assert 0.25 == cheap < middling < dear < 0.5
    assert too_dear == 2.0
    sooner, as_ever = (period_for(0.25, read_s, 0.001, is_winding_down=True) for read_s in (0.001, 0.1))
    assert (sooner, as_ever) == (0.0625, dear)


async def test_a_slow_analysis_holds_nothing_up_and_the_old_one_is_not_shown(start):
    view, release = ExplainedView().end(), threading.Event()
    async with start(view) as user:
        await user.sees("Long idle gaps")
        view.analysis = lambda query: (release.wait(), Analysis(span_ns=10**6))[-1]
        try:
            await user.press("R")
            await user.sees("forward")
            await user.press("enter")
            await user.sees("in forward", "Reading the launches")
            assert "Long idle gaps" not in user.screen
        finally:
            release.set()
        await user.sees("No findings in the 1.00 ms")


async def test_a_failed_analysis_is_shown(start):
    def fail(query):
        raise MageError("No range is named [b]nope.")

    view = ExplainedView().end()
    view.analysis = fail
    async with start(view) as user:
        await user.sees("No analysis", "No range is named [b]nope.", "matmul_kernel")


async def test_an_unknown_range_is_shown_and_can_be_cleared(start):
    async with start(ExplainedView().end(), query=Query(range="nope")) as user:
        await user.sees("No range is named 'nope'.", "--range nope")
        await user.press("x")
        await user.sees("matmul_kernel", "whole run")
        assert "nope" not in user.screen


async def test_rows_do_not_outlive_their_query(start):
    view = ExplainedView().end()
    async with start(view) as user:
        await user.press("R")
        await user.sees("forward")
        view.ranges = ()
        await user.press("enter")
        await user.sees("Nothing to show", "No analysis")
        assert "matmul_kernel" not in user.screen


async def test_steps_show_in_their_pane_and_the_bar(start):
    async with start(ExplainedView().end(), size=(160, 44)) as user:
        await user.sees("GPU busy 75%", "idle 25%", "step 10.2 ms")
        await user.press("6")
        await user.sees("median 10.0 ms  mean 10.2 ms  idle 2.55 ms (25%)", "18 steps after 2 of warm-up", "14.2 ms")
        assert user.line_with("40.50").split("elementwise<add>")[1].split()[:4] == ["40.50", "240", "µs", "2.4%"]
        await user.click("40.50", times=2)
        await user.sees("latency bound")


async def test_one_key_counts_only_the_steady_steps_and_one_clears_that(start):
    view = ExplainedView()
    async with start(view) as user:
        await user.press("w", "W")
        await user.sees("180 ms  report --from 1.02 --to 1.2  x clear", "in the window")
        await user.until(lambda: view.analysis_queries[-1] == Query(window_ns=ANALYSIS.steps.window_ns))
        await user.press("x")
        await user.sees("whole run")
        assert "--from" not in user.screen


async def test_ranks(start):
    async with start(ExplainedView().end()) as user:
        await user.sees("7 ranks")
        await user.press("7")
        await user.reads("1 slowest 131 ms 12.0 ms 3.00 ms 25.0%", "no compute overlaps")


async def test_the_slowest_rank_is_named_while_its_row_is_out_of_view(start):
    view = ExplainedView().end()
    ranks = tuple(replace(ANALYSIS.ranks[at == 14], pid=4100 + at, rank=at) for at in range(16))
    view.analysed = replace(ANALYSIS, ranks=ranks)
    async with start(view) as user:
        await user.press("7")
        await user.sees("rank 14 is slowest · 16 in all · P count one")
        assert "14 slowest" not in user.screen


async def test_the_picker_offers_numbered_ranges_together_and_sets_the_step(start):
    view = ExplainedView().end()
    async with start(view) as user:
        view.ranges = ()
        await user.press("R")
        await user.sees("No ranges were recorded")
        view.ranges = (RangeName("step 1", 1), RangeName("step 2", 3))
        await user.press("enter", "s", "escape", "R")
        await user.reads("▸step * 4")
        await user.press("s")
        await user.sees("report --step 'step *'")
        await user.until(lambda: view.analysis_queries[-1] == Query(step="step *"))


def test_a_pattern_counts_all_that_it_matches():
    names = [RangeName("a1b", 1), RangeName("a22b", 2), RangeName("a-b", 4), RangeName("a", 8)]
    assert with_patterns(names) == [RangeName("a*b", 7), *names]


@pytest.mark.parametrize(
    ("query", "flags"),
    [
        (Query(window_ns=(1_000_000_001, 20 * 10**9), gpu="h100"), "--from 1.000000001 --to 20 --gpu h100"),
        (Query(window_ns=(10**9, 1 << 62), range="a b"), "--from 1 --range 'a b'"),
        (Query(window_ns=(-(1 << 62), 10**8)), "--to 0.1"),
    ],
)
def test_flags(query, flags):
    assert report_flags(query) == flags


async def test_a_live_run_is_analysed_again_only_once_the_keys_pause(start, monkeypatch):
    monkeypatch.setattr("mage_tui.ui.session.background_read._KEY_PAUSE_S", 1000)
    view = ExplainedView()
    async with start(view, poll_interval_s=0.02) as user:
        await user.press("5")
        await user.sees("Long idle gaps")
        await user.waits_for_polls(view, 12)
        assert len(view.analysis_queries) == 1
