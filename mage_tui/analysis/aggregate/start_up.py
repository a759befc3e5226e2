"""Finds where a job's start-up ends: loading, compiling and tuning, in which the GPU does little of the job's work."""

from collections.abc import Iterable

import numpy as np

from mage_tui.analysis.aggregate.busy import busy_ns
from mage_tui.analysis.launches.arrays import ORDERED_LAUNCH, Array, Chunk, LoadChunk, by_start, concatenated
from mage_tui.records import StartUp

MOST_WORK_SHARE = 0.25
"""Of the GPU time outside tuning, that may be done during start-up."""
LEAST_DELAY_SHARE = 0.02
"""Of the rest of the run. A start that loses less time than this is not worth leaving out."""
MOST_LAUNCHES = 250_000


def find_start_up(
    chunks: Iterable[Chunk], load: LoadChunk, devices: Array, total_ns: int, span_ns: tuple[int, int], pid: int | None
) -> StartUp:
    """`span_ns` runs from the first launch to the last moment counted. Only the busy time is limited to `pid`."""
    launches = _first_launches(chunks, load, total_ns)
    end_ns = start_up_end_ns(launches, total_ns, *span_ns)
    launches = launches[: np.searchsorted(launches["start"], end_ns)]
    own = launches if pid is None else launches[launches["pid"] == pid]
    return StartUp(end_ns, busy_ns(own, devices, span_ns[0], end_ns))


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


def _first_launches(chunks: Iterable[Chunk], load: LoadChunk, total_ns: int) -> Array:
    """Returns the earliest launches, sorted by start: enough to cover any start-up."""
    parts, work_ns = [np.empty(0, ORDERED_LAUNCH)], 0
    for chunk in sorted(chunks, key=lambda each: each.first_start_ns):
        if sum(map(len, parts)) >= MOST_LAUNCHES or work_ns > 1.2 * MOST_WORK_SHARE * total_ns:
            # Chunks overlap in time, and an interval with only some of its launches would look idle.
            read = concatenated(parts)
            return by_start(read[read["start"] <= chunk.first_start_ns])
        if (launches := load(chunk)) is not None:
            parts.append(launches)
            work_ns += int(launches["duration"].sum(where=~launches["tuning"]))
    return by_start(concatenated(parts))
