"""In another profiler's file, too, each moment of a stream counts once."""

from importers.traces import event, launch, snapshot_of, totals_of, write_trace


def test_a_kernel_is_not_charged_for_waiting(tmp_path):
    events = []
    for pair in range(10):
        events += launch("lead", 200 * pair, 140, api="cudaGraphLaunch") + launch("follow", 200 * pair + 2, 139)
    assert totals_of(write_trace(tmp_path / "t.json", events)) == {"lead": (10, 1_400_000), "follow": (10, 10_000)}


def test_a_duration_that_swallows_later_kernels_is_set_aside(tmp_path):
    events = [each for number in range(60) if number != 5 for each in launch("work", 101 * number, 100)]
    trace = write_trace(tmp_path / "t.json", events + launch("attend", 505, 2_000_000))
    assert totals_of(trace) == {"work": (59, 5_900_000), "attend": (1, 101_000)}
    snapshot = snapshot_of(trace)
    (note,) = snapshot.notes
    assert note.startswith("A launch of attend was reported to outlast dozens of later kernels")
    assert snapshot.session.elapsed_ns < 7_000_000


def test_a_copy_that_the_host_makes_takes_nothing_from_the_kernels_beside_it(tmp_path):
    events = [each for number in range(60) for each in launch("work", 101 * number, 100)]
    copy = event("gpu_memcpy", "Memcpy HtoH (Pinned -> Pageable)", 0, 9000, pid=0, tid=7, device=0, stream=7, bytes=8)
    totals = totals_of(write_trace(tmp_path / "t.json", [copy, *events]))
    assert sorted(totals.values()) == [(1, 9_000_000), (60, 6_000_000)]
