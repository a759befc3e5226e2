"""The timeline's lane of what the host was doing."""

from tracing import MATMUL, MS, Process, trace_of

from mage_tui.analysis.timeline.build_lanes import timeline_of
from mage_tui.records.host import HostPlace, HostSamples

PLACES = [
    HostPlace(1, 0, "data", file="/lib/loader.py", line=9, user_file="/work/train.py", user_line=41, pid=1),
    HostPlace(2, 0, phase="backward", user_file="/work/train.py", user_line=44, pid=1),
    HostPlace(3, 0, op="aten.nonzero", pid=1),
    HostPlace(4, 0, file="/lib/tool.py", line=3, pid=1),
    HostPlace(5, 0, "data", user_file="/work/train.py", user_line=41, stack=("another",), pid=1),
    HostPlace(1, 0, "save", pid=2),
]


def samples(places_by_ms, pid=1):
    return HostSamples(0, 200 * MS, tuple(1000 * ms for ms in places_by_ms), tuple(places_by_ms.values()), pid)


def host_lanes(*batches, pids=(1,)):
    """A column is a millisecond, and the first process is the busiest."""
    processes = [Process(pid) for pid in pids]
    for number, process in enumerate(processes, 1):
        process.launch(MATMUL, 200 * MS // number, host_ns=0)
    lanes = timeline_of(
        trace_of(*processes, host_places=PLACES, host_samples=batches), (0, 200 * MS), 200, (0, 1)
    ).lanes
    return {
        lane.label: [(bar.name, bar.start_ns // MS, bar.end_ns // MS) for bar in lane.bars]
        for lane in lanes
        if lane.what == "host"
    }


def test_bars_change_halfway_between_samples_that_read_differently():
    assert host_lanes(samples({10: 1, 20: 5, 30: 1, 40: 2, 50: 2}), samples({60: 3, 70: 4, 80: 4})) == {
        "host": [
            ("waiting for data at train.py:41", 10, 35),
            ("backward at train.py:44", 35, 55),
            ("aten.nonzero", 55, 65),
            ("Python at tool.py:3", 65, 80),
        ]
    }


def test_time_far_from_any_sample_of_a_known_place_is_blank():
    assert host_lanes(samples({10: 3, 80: 99, 150: 3, 160: 3})) == {
        "host": [("aten.nonzero", 10, 35), ("aten.nonzero", 125, 160)]
    }


def test_the_lane_is_that_of_the_busiest_process():
    batches = samples({10: 1, 20: 1}), samples({30: 1, 40: 1}, pid=2)
    assert host_lanes(*batches, pids=(2, 1)) == {"pid 2 host": [("saving", 30, 40)]}


def test_without_samples_there_is_no_lane():
    assert host_lanes() == {}
