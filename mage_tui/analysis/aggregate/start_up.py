"""Finds where a job's start-up ends: loading, compiling and tuning, in which the GPU does little of the job's work."""

import numpy as np

from mage_tui.analysis.launches.arrays import Array

MOST_WORK_SHARE = 0.25
"""Of the GPU time outside tuning, that may be done during start-up."""
LEAST_DELAY_SHARE = 0.02
"""Of the rest of the run. A start that loses less time than this is not worth leaving out."""


def start_up_end_ns(launches: Array, total_ns: int, first_ns: int, last_ns: int) -> int:
    """The moment at which the job was furthest behind its own mean pace, or `first_ns` if it had no slow start.

    `launches` are the first ones, by start, of a run whose launches outside tuning take `total_ns` in all. A long
    delay hides the shorter ones after it, such as a slow first step after compiling, so the search is repeated.
    """
    work_ns = np.where(launches["tuning"], 0, launches["duration"])
    done_ns = np.cumsum(work_ns) - work_ns
    done_ns = done_ns[: np.searchsorted(done_ns, MOST_WORK_SHARE * total_ns)]
    starts, before_ns = launches["start"][: len(done_ns)], 0
    while len(starts) and first_ns < last_ns:
        delays = (starts - first_ns) / (last_ns - first_ns) - (done_ns - before_ns) / (total_ns - before_ns)
        latest = int(np.argmax(delays))
        if delays[latest] < LEAST_DELAY_SHARE:
            break
        first_ns, before_ns = int(starts[latest]), int(done_ns[latest])
        starts, done_ns = starts[latest:], done_ns[latest:]
    return first_ns
