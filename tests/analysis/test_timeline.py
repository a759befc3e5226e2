from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tracing import MATMUL, MS, UPDATE, US, Process, kernel, repeating, trace_of

from mage_tui.analysis.launches.arrays import union
from mage_tui.analysis.launches.intervals import covered, without
from mage_tui.analysis.timeline.build_lanes import MOST_STREAMS, Label, bars_of, timeline_of

seeded = settings(derandomize=True, deadline=None, database=None)
stretches = st.lists(st.tuples(st.integers(0, 200), st.integers(0, 40)), max_size=25).map(sorted)


def arrays(some):
    starts = np.array([start for start, _ in some], np.int64)
    return starts, starts + np.array([ns for _, ns in some], np.int64)


def moments(starts, ends):
    return {moment for start, end in zip(starts, ends, strict=True) for moment in range(start, end)}


def lanes_of(*processes, span=None, columns=100, **fields):
    return {lane.label: lane.bars for lane in timeline_of(trace_of(*processes, **fields), span, columns, (0, 1)).lanes}


@seeded
@given(stretches, stretches)
def test_interval_arithmetic_agrees_with_sets(some, others):
    first, second = union(*arrays(some)), union(*arrays(others))
    assert moments(*without(first, second)) == moments(*first) - moments(*second)
    expected = [len(set(range(start, start + ns)) & moments(*second)) for start, ns in some]
    assert covered(*arrays(some), second).tolist() == expected


@seeded
@given(stretches, st.integers(0, 100), st.integers(1, 20), st.integers(1, 30))
def test_bars_agree_with_counting_each_nanosecond(some, left, width, columns):
    edges, names = left + width * np.arange(columns + 1), np.arange(len(some)) % 3
    bars = bars_of(*arrays(some), names, edges, lambda number: Label(str(number)))
    drawn = [range(start, start + max(ns, 1)) for start, ns in some]
    on_top = {moment: str(name) for each, name in zip(drawn[::-1], names[::-1], strict=True) for moment in each}

    assert all(before.last < after.first for before, after in pairwise(bars))
    in_bars = {column: bar for bar in bars for column in range(bar.first, bar.last + 1)}
    for column in range(columns):
        seen = [on_top[moment] for moment in range(edges[column], edges[column + 1]) if moment in on_top]
        assert (column in in_bars) == bool(seen)
        assert not seen or seen.count(in_bars[column].name) == max(map(seen.count, seen))
    for bar in bars:
        time = set(range(edges[bar.first], edges[bar.last + 1]))
        assert bar.filled == pytest.approx(len(time & set(on_top)) / len(time))
        assert bar.count == sum(bool(time & set(each)) for each in drawn)


def test_from_hours_to_microseconds():
    process = repeating((UPDATE, 9 * US), times=1000)
    process.pause(3 * 3600 * 10**9)
    process.launch(MATMUL, 2 * US)

    whole = lanes_of(process)
    assert [(bar.first, bar.name, bar.count) for bar in whole["stream 7"]] == [
        (0, "update", 1000),
        (99, MATMUL[0].name, 1),
    ]
    assert [(bar.first, bar.last) for bar in whole["idle"]] == [(0, 99)]

    close = lanes_of(process, span=(5 * US, 25 * US), columns=20)
    assert [(bar.first, bar.last, bar.start_ns, bar.end_ns, bar.count, bar.filled) for bar in close["stream 7"]] == [
        (0, 8, 5 * US, 14 * US, 1, 1),
        (10, 18, 15 * US, 24 * US, 1, 1),
    ]
    assert [bar.first for bar in close["idle"]] == [9, 19]
    (within,) = lanes_of(process, span=(6 * US, 6 * US + 3))["stream 7"]
    assert (within.first, within.last, within.start_ns, within.row_key) == (0, 99, 5 * US, "kernel 1")


def test_busy_time_is_the_union_of_streams():
    process = Process()
    process.launch(UPDATE, 2 * MS, stream=1, host_ns=US)
    process.launch(MATMUL, 3 * MS, stream=2, host_ns=0)
    process.pause(MS)
    process.launch(UPDATE, MS // 2, stream=1, host_ns=0, tuning=True)
    timeline = timeline_of(trace_of(process), None, 45, (0, 1))
    assert timeline.busy_share == pytest.approx(3.5 / 4.5)
    assert [lane.label for lane in timeline.lanes] == ["stream 2", "stream 1", "idle"]
    assert [bar.name for bar in timeline.lanes[1].bars] == ["update", "tuning: update"]
    assert [(bar.first, bar.last) for bar in timeline.lanes[2].bars] == [(30, 39)]


def test_ranges_lie_where_their_kernels_ran():
    process = Process()
    process.launch(UPDATE, 50 * MS)
    with process.range("step", ends=False):
        with process.range("load"):
            process.now += 10 * MS
        for name in ("forward", "backward"):
            with process.range(name):
                process.launch(MATMUL, 25 * MS)
    lanes = lanes_of(process)
    placed = {
        label: [(bar.name, round(bar.start_ns / MS), round(bar.end_ns / MS)) for bar in lanes[label]]
        for label in ("ranges", "ranges 2", "host ranges")
    }
    assert placed == {
        "ranges": [("step", 50, 100)],
        "ranges 2": [("forward", 50, 75), ("backward", 75, 100)],
        "host ranges": [("load", 0, 10)],
    }


def test_many_streams_are_capped_and_cards_and_ranks_are_named():
    first, second = Process(1, card=0), Process(2, card=1)
    for stream in range(20):
        first.launch(UPDATE, (stream + 1) * MS, stream=stream)
    second.launch(UPDATE, 50 * MS)
    timeline = timeline_of(trace_of(first, second, ranks={1: 0, 2: 1}), None, 80, (0, 1))
    labels = [lane.label for lane in timeline.lanes]
    assert labels[:2] == ["GPU 1 rank 1 stream 7", "GPU 0 rank 0 stream 19"]
    assert labels[MOST_STREAMS:] == ["GPU 0 idle", "GPU 1 idle"]
    assert "of 21 streams" in timeline.note


def test_claims_no_idleness_that_it_cannot_see():
    by_events = timeline_of(trace_of(repeating((kernel("add", clock="events"), US))), None, 80, (0, 1))
    assert ([lane.what for lane in by_events.lanes], by_events.busy_share) == (["stream"], None)
    assert {bar.name for bar in lanes_of(repeating((UPDATE, US)), has_gaps=True)["idle"]} == {"no launches"}
    assert timeline_of(trace_of(Process()), None, 80, (0, 1)).lanes == ()
