import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mage_tui.analysis.aggregate.accumulator import Accumulator, summarize, summarize_lazily
from mage_tui.analysis.aggregate.busy import BusyTime
from mage_tui.analysis.aggregate.totals import TREND_SLICES, merge, trend_step_ns
from mage_tui.analysis.launches.arrays import LAUNCH
from mage_tui.costs.estimate import estimate_cost
from mage_tui.records import Argument

seeded = settings(derandomize=True, deadline=None, database=None)
launch = st.tuples(st.integers(0, 10**11), st.integers(0, 10**10), st.integers(1, 3), st.booleans())


def launches_of(rows):
    return np.array([(start, duration, variant, 0, 0, tuning) for start, duration, variant, tuning in rows], LAUNCH)


@seeded
@given(st.lists(st.lists(launch, min_size=1, max_size=30), min_size=1, max_size=4))
def test_totals_merged_from_batches_match_numpy(batches):
    parts = [summarize(launches_of(batch), 0, trend_step_ns(max(row[0] for row in batch))) for batch in batches]
    rows = [row for batch in batches for row in batch]
    for variant in {row[2] for row in rows}:
        totals = merge([part[variant] for part in parts if variant in part])
        real = [(start, duration) for start, duration, each, tuning in rows if each == variant and not tuning]
        trials = [duration for _, duration, each, tuning in rows if each == variant and tuning]
        durations = [duration for _, duration in real]
        assert (totals.calls, totals.total_ns) == (len(durations), sum(durations))
        assert (totals.autotune_calls, totals.autotune_ns) == (len(trials), sum(trials))
        assert (totals.min_ns, totals.max_ns) == (min(durations, default=None), max(durations, default=None))
        expected = tuple(np.quantile(durations, [0.5, 0.99])) if durations else (None, None)
        assert totals.median_and_p99_ns == pytest.approx(expected, rel=0.003)
        step = totals.trend_step_ns
        slices = [sum(duration for start, duration in real if start // step == each) for each in range(TREND_SLICES)]
        assert totals.trend.tolist() == slices


def figures(totals):
    times = (totals.calls, totals.total_ns, *totals.median_and_p99_ns, totals.min_ns, totals.max_ns)
    tuning = (totals.autotune_calls, totals.autotune_ns)
    return (*times, *tuning, totals.trend_step_ns, totals.trend.tobytes(), totals.histogram.tobytes())


@seeded
@given(st.lists(st.lists(launch, min_size=1, max_size=30), min_size=1, max_size=4))
def test_running_lazy_and_merged_totals_are_the_same(batches):
    accumulator, merged, step = Accumulator(), {}, 0
    for launches in map(launches_of, batches):
        step = max(step, trend_step_ns(int(launches["start"].max())))
        parts, counted = summarize(launches, 0, step), summarize_lazily(launches, 0, step)
        assert [figures(each) for each in counted.values()] == [figures(each) for each in parts.values()]
        sums = [[each.calls, each.total_ns, each.autotune_calls, each.autotune_ns] for each in parts.values()]
        assert counted.sums.T.tolist() == sums
        merged |= {key: merge([merged[key], part]) if key in merged else part for key, part in parts.items()}
        changed = accumulator.add(launches, 0, step)
        assert changed.tolist() == list(parts)
        frozen, metrics = accumulator.frozen(), accumulator.metrics(changed)
        assert [figures(frozen[key]) for key in parts] == [figures(merged[key]) for key in parts]
        called = metrics[metrics["calls"] > 0]
        stored = called[["variant_id", "calls", "total_ns", "median_ns", "p99_ns", "min_ns", "max_ns"]].tolist()
        assert stored == [(key, *figures(merged[key])[:6]) for key in parts if merged[key].calls]
        assert accumulator.histograms(changed).tobytes() == b"".join(merged[key].histogram.tobytes() for key in parts)


def test_quantiles_hold_their_bound_in_a_dense_distribution():
    durations = np.random.default_rng(0).lognormal(10, 1, 200_000).astype(int)
    totals = summarize(launches_of((0, duration, 1, False) for duration in durations.tolist()), 0, 1)[1]
    assert totals.median_and_p99_ns == pytest.approx(tuple(np.quantile(durations, [0.5, 0.99])), rel=0.003)
    assert len(totals.histogram) < 4000


@seeded
@given(st.lists(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 40)), min_size=1, max_size=8), max_size=8))
def test_busy_time_is_the_union_in_any_order(batches):
    busy, covered = BusyTime(), set()
    for batch in batches:
        busy.add(launches_of((start, length, 1, False) for start, length in batch), np.array([-1, 0]))
        covered.update(moment for start, length in batch for moment in range(start, start + length))
        assert busy.by_device == {0: len(covered)}


def test_busy_time_forgets_old_intervals_but_not_their_length():
    busy = BusyTime(memory=10)
    for batch in range(100):
        starts = np.arange(5) * 10 + batch * 100
        busy.add(launches_of((start, 3, 1, False) for start in starts), np.array([-1, 0]))
    assert busy.by_device == {0: 1500}


@pytest.mark.parametrize(
    ("tensors", "has_dot", "flops", "byte_count"),
    [
        ([("fp32", (1000,)), ("bf16", (10, 100)), ("u1", (7,))], False, 1000, 6007),
        ([("fp8e4nv", (8, 16)), ("fp8e4nv", (32, 16)), ("fp32", (8, 32))], True, 2 * 8 * 16 * 32, 128 + 512 + 1024),
        ([("fp16", (2, 8, 16))] * 4, True, None, 2048),
        ([("fp16", (8, 16))] * 3, True, None, 768),
        ([("mystery", (8,))], False, None, None),
        ([], False, None, None),
    ],
)
def test_estimates_leave_unknown_what_sizes_cannot_tell(tensors, has_dot, flops, byte_count):
    arguments = [Argument("x", dtype, shape) for dtype, shape in tensors] + [Argument("n", "i32", value="9")]
    cost = estimate_cost(arguments, has_dot=has_dot)
    assert (cost.flops, cost.bytes, cost.source) == (flops, byte_count, "estimate" if byte_count else None)
