"""What the recorder keeps of each thread stays bounded in a job of many hours."""

import tracemalloc

from mage_tui.recorder.thread_log import MOST_THREADS, Buffer, Requests, latest_log

TENTH = 10**8


def test_silent_threads_are_forgotten_but_not_a_busy_one_or_one_that_tuned():
    logs = {}
    busy, tuner = latest_log(logs, 1), latest_log(logs, 2)
    tuner.mark_tuning(5, True)
    for thread in range(10, 2 * MOST_THREADS):
        latest_log(logs, thread)
        assert latest_log(logs, 1) is busy
    assert (len(logs), logs[2]) == (MOST_THREADS, tuner)


def test_requests_of_hours_and_of_many_threads_take_little_room_and_recent_ones_are_known():
    requests = Requests()
    tracemalloc.start()
    for tenth in range(50_000):
        requests.add(1, tenth * TENTH)
        requests.add(100 + tenth, tenth * TENTH + 1)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 2e6
    (span,) = requests.spans(1, [Buffer(45_000 * TENTH, 49_999 * TENTH, b"", 0)])
    assert (span["until"], span["closed"]) == (45_001 * TENTH, True)
