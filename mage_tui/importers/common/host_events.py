"""Makes of a trace's CPU events what a live run samples: where the host was, and what the allocator held."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from mage_tui.analysis.launches.arrays import Array
from mage_tui.analysis.steps.step_marks import OPTIMIZER, PROFILER_STEP
from mage_tui.importers.common.host_calls import Host
from mage_tui.importers.common.nesting import NO_SPANS, NONE, by_thread, groups, or_else
from mage_tui.importers.common.parsed_profile import READS_BACK, Capture
from mage_tui.importers.common.places import PHASES, Places, is_inside
from mage_tui.records.host import Activity, HostPlace, HostSamples
from mage_tui.records.memory import MemorySample

SHORTEST_PERIOD_US = 20
MOST_SAMPLES = 50_000
"""Of a process in one file."""
SAMPLES_AN_EVENT = 1000
MOST_MEMORY_SAMPLES = 240
"""Besides those at the ends of steps."""
_ACTIVITIES: tuple[Activity | None, ...] = (None, "compile", "sync", "data")
"""What events other than frames show. None leaves it to the stack."""


def host_samples(
    capture: Capture, host: Host, places: Places, span_ns: tuple[int, int]
) -> Iterator[HostPlace | HostSamples]:
    """Samples each process at even intervals. Its places are numbered from 0."""
    begin_ns, end_ns = span_ns
    period_us = max(SHORTEST_PERIOD_US, (end_ns - begin_ns) // 1000 // MOST_SAMPLES + 1)
    times = np.arange(begin_ns, end_ns, period_us * 1000)
    names = [op.name for op in capture.ops]
    distinct_names, name_of_op = np.unique([*names, ""], return_inverse=True)
    waits, pids = by_thread(capture.waits), np.array([pid for pid, _ in capture.threads], np.int64)
    counts = host.op_counts(len(pids))
    for threads in groups(pids, counts > 0):
        # Autograd's threads only work while the main thread waits for them.
        callers = [each for each in threads.tolist() if not _only_differentiates(host, places, each)]
        main = max(callers or threads.tolist(), key=lambda each: counts[each])
        stacks = places.stacks.at(main, times)
        phases, ops = places.phases_at(main, times, stacks), host.ops_at(main, times)
        is_waiting = is_inside(waits, main, times)
        for helper in [each for each in threads.tolist() if each != main and each in places.nodes]:
            works = is_inside(places.nodes, helper, times)
            phases[works] = places.phases_at(helper, times[works], places.stacks.at(helper, times[works]))
            ops[works], is_waiting[works] = host.ops_at(helper, times[works]), is_inside(waits, helper, times[works])
        ops = or_else(name_of_op, ops, NONE)
        is_waiting |= np.isin(ops, np.flatnonzero(np.isin(distinct_names, READS_BACK)))
        signs = (is_inside(places.compiling, main, times), is_waiting, places.is_loading(main, times))
        keys = np.stack([stacks, phases, ops, np.select(signs, (1, 2, 3))], axis=1)
        found, firsts, numbers = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        pid = int(pids[main])
        for number, (stack_number, phase, op, activity) in enumerate(found.tolist()):
            stack = places.stacks.all[stack_number]
            yield HostPlace(
                number,
                int(times[firsts[number]]),
                _ACTIVITIES[activity] or cast(Activity, stack.reading.activity),
                PHASES[phase - 1] if phase else "other",
                *(stack.reading.file, stack.reading.line, stack.reading.user_file, stack.reading.user_line),
                op=None if op == NONE else _op_name(str(distinct_names[op])),
                stack=stack.shown,
                pid=pid,
            )
        for first in range(0, len(times), SAMPLES_AN_EVENT):
            own = numbers.ravel()[first : first + SAMPLES_AN_EVENT].tolist()
            offsets = tuple(range(0, len(own) * period_us, period_us))
            yield HostSamples(int(times[first]), len(own) * period_us * 1000, offsets, tuple(own), pid)


def _only_differentiates(host: Host, places: Places, thread: int) -> bool:
    return bool((places.nodes.get(thread, NO_SPANS).innermost(host.op_begins(thread)) != NONE).mean() > 0.99)


def _op_name(recorded: str) -> str:
    return recorded.rpartition(": ")[2].replace("::", ".", 1)


def memory_samples(capture: Capture) -> Iterator[MemorySample]:
    """Yields the allocator's totals at the end of each step, and at some moments between."""
    if not len(capture.allocations):
        return
    times, threads, gpus, allocated, reserved = (
        capture.allocations.column(name) for name in ("time", "thread", "gpu", "allocated", "reserved")
    )
    pids = np.array([pid for pid, _ in capture.threads], np.int64)
    step_ends = _step_ends(capture, OPTIMIZER, pids) or _step_ends(capture, PROFILER_STEP, pids)
    for own in groups(pids[threads] << 16 | gpus):
        own = own[np.argsort(times[own], kind="stable")]
        pid, gpu = int(pids[threads[own[0]]]), int(gpus[own[0]])
        totals = (allocated[own], reserved[own], *(np.maximum.accumulate(each[own]) for each in (allocated, reserved)))
        spread = np.unique(np.linspace(0, len(own) - 1, MOST_MEMORY_SAMPLES).astype(np.intp)).tolist()
        moments: list[tuple[int, int, int | None]] = [(int(times[own[at]]), at, None) for at in spread]
        ends = step_ends.get(pid, times[:0])
        latest = np.searchsorted(times[own], ends, "right") - 1
        moments += [(int(ends[step]), at, step + 1) for step, at in enumerate(latest.tolist()) if at != NONE]
        capacity = capture.cards[gpu].memory_bytes if gpu in capture.cards else None
        for time_ns, at, step in sorted(moments, key=lambda each: each[0]):
            now_allocated, now_reserved, peak_allocated, peak_reserved = (int(each[at]) for each in totals)
            yield MemorySample(
                time_ns, gpu, now_allocated, now_reserved, peak_allocated, peak_reserved, capacity, step, pid=pid
            )


def _step_ends(capture: Capture, prefix: str, pids: Array) -> dict[int, Array]:
    """Returns the ends of the outermost such ranges, by process."""
    marks = by_thread(capture.ranges, np.array([name.startswith(prefix) for name in capture.range_names], bool))
    return {int(pids[thread]): spans.ends[spans.parents == NONE] for thread, spans in marks.items()}
