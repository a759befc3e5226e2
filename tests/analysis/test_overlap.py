"""Each moment of a stream counts once."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mage_tui.analysis.launches.arrays import NO_STREAM, ORDERED_LAUNCH, by_start, union
from mage_tui.analysis.launches.overlap import NOT_QUEUED, Streams, with_followers


def launches_of(spans, stream=7, pid=1):
    return np.array([(start, end - start, 1, stream, pid, False, 0) for start, end in spans], ORDERED_LAUNCH)


def counted(*batches, devices=0):
    streams, spans = Streams(), []
    for batch in map(by_start, batches):
        launches = streams.count(batch, np.zeros(len(batch), int) + devices).launches
        spans += zip(launches["start"].tolist(), (launches["start"] + launches["duration"]).tolist(), strict=True)
    return spans


def test_a_kernel_counts_from_the_end_of_the_one_ahead():
    chain = [(0, 140), (2, 141), (3, 282), (143, 283)]
    expected = [(0, 140), (140, 141), (141, 282), (282, 283)]
    assert counted(launches_of(chain)) == expected
    assert counted(*(launches_of([each]) for each in chain)) == expected


def test_other_streams_processes_and_gpus_count_in_full():
    first, whole = launches_of([(0, 100)]), [(0, 100), (10, 110)]
    for other in (launches_of([(10, 110)], stream=8), launches_of([(10, 110)], pid=2)):
        assert counted(np.concatenate([first, other])) == counted(first, other) == whole
    assert counted(launches_of(whole), devices=np.array([0, 1])) == whole
    assert counted(launches_of(whole), devices=np.array([NOT_QUEUED, 0])) == whole
    assert counted(launches_of(whole, stream=NO_STREAM)) == whole


def test_a_kernel_that_did_not_wait_keeps_its_duration():
    assert counted(launches_of([(0, 100), (10, 15), (20, 30), (90, 101)])) == [(0, 85), (85, 90), (90, 100), (100, 101)]


def test_an_older_batch_fits_between_the_launches_of_a_newer_one():
    newer, older = [(0, 10), (50, 60)], [(5, 30), (30, 55)]
    assert counted(launches_of(newer), launches_of(older)) == [*newer, (10, 30), (30, 50)]


def test_a_duration_that_swallows_dozens_is_cut_wherever_the_batches_end():
    spans = [(10 * number, 10 * number + 9) for number in range(100)]
    launches = launches_of([*spans[:40], (400, 10**6), *spans[41:]])
    for split in (5, 41, 42, 50, 99):
        batches = with_followers([launches[:split], launches[split:]])
        assert sorted(counted(*batches)) == [*spans[:40], (400, 410), *spans[41:]]


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 60)), min_size=1, max_size=20))
def test_the_counted_spans_cover_the_raw_ones_exactly_once(pairs):
    raw = np.array([(start, start + duration) for start, duration in pairs])
    starts, ends = np.array(counted(launches_of(raw))).T
    assert (ends >= starts).all()
    assert (starts[1:] >= ends[:-1]).all()
    assert (ends - starts).sum() == -np.subtract(*union(*raw.T)).sum()
