"""A trace as lanes: ranges, streams, idle time and what the host did."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from mage_tui import text
from mage_tui.analysis.aggregate.grouping import row_key
from mage_tui.analysis.launches.arrays import NO_DEVICE, NO_STREAM, OPEN, Array, run_starts
from mage_tui.analysis.launches.intervals import clipped, covered, length, spread, without
from mage_tui.analysis.launches.named_ranges import on_gpu
from mage_tui.analysis.trace.host_samples import Samples
from mage_tui.analysis.trace.window import Columns, Trace, distinct, has_true_clock
from mage_tui.records import Kind
from mage_tui.snapshot import Bar, Lane, Timeline

MOST_STREAMS = 12
MOST_DEPTHS = 4
MOST_HOST_DEPTHS = 2


def timeline_of(trace: Trace, span_ns: tuple[int, int] | None, columns: int, extent_ns: tuple[int, int]) -> Timeline:
    """`span_ns` is the time to draw; None is all of the trace.

    Lanes, and the true ends of ranges and gaps, come from the whole trace, so it should reach beyond `span_ns`.
    """
    if span_ns is None:
        span_ns = (int(trace.spans[0][0]), int(trace.spans[1][-1])) if len(trace.spans[0]) else extent_ns
    columns = max(columns, 1)
    start_ns, end_ns = span_ns[0], max(span_ns[1], span_ns[0] + columns)
    edges = np.array([start_ns + (end_ns - start_ns) * column // columns for column in range(columns + 1)])
    if not all(clock.has_timeline for clock in trace.clocks):
        return Timeline(start_ns, end_ns, extent_ns, note="ncu replays each kernel alone, and records no timeline.")
    launches = Columns.of(trace)
    streams = _streams(trace, launches)
    shown, notes = streams[:MOST_STREAMS], []
    if len(streams) > len(shown):
        notes.append(f"The {len(shown)} busiest of {text.count(len(streams))} streams are shown.")
    names = _Names(trace, launches)
    lanes = [
        *_range_lanes(trace, int(launches.pid[shown[0][0]]) if shown else None, edges, names, notes),
        *_stream_lanes(trace, launches, shown, edges, names),
        *_pause_lanes(trace, [int(launches.pid[each[0]]) for each in shown] or trace.windows, edges, names),
    ]
    busy_share = None
    if not shown:
        notes.append(f"Nothing {'was recorded' if trace.windows else 'ran'} in this interval.")
    elif not has_true_clock(trace, launches):
        notes.append("This clock cannot tell when the GPU was idle.")
    else:
        devices = {int(launches.device[stream[0]]) for stream in shown}
        idle_lanes, busy_share = _idle_lanes(trace, launches, devices, edges, names)
        lanes += [*idle_lanes, *_host_lane(trace, int(launches.pid[shown[0][0]]), edges, names)]
        if trace.has_gaps:
            notes.append("Not all launches were recorded, so the GPU may have been busy where none is shown.")
    return Timeline(start_ns, end_ns, extent_ns, tuple(lanes), busy_share, " ".join(notes) or None)


class _Names:
    """A lane names its GPU and its process only where there are several."""

    def __init__(self, trace: Trace, launches: Columns) -> None:
        self.devices = distinct(launches.device)
        self._indexes = {gpu.device.id: gpu.device.index for gpu in trace.gpus if gpu.device.index is not None}
        self._ranks = trace.ranks
        self._has_processes = len(launches.pids) > 1

    def lane(self, what: str, device: int = NO_DEVICE, pid: int | None = None) -> str:
        parts = []
        if device != NO_DEVICE and len(self.devices) > 1:
            parts.append(f"GPU {self._indexes.get(device, device)}")
        if pid is not None and self._has_processes:
            parts.append(f"rank {self._ranks[pid]}" if pid in self._ranks else f"pid {pid}")
        return " ".join([*parts, what])


def _streams(trace: Trace, launches: Columns) -> list[Array]:
    """The positions of each stream's launches, busiest stream first."""
    if not len(launches):
        return []
    keys = [launches.device, launches.pid, trace.launches["stream"].copy()]
    keys = [key for key in keys if key.min() != key.max()]
    if not keys:
        return [launches.position]
    by_stream = np.lexsort(keys)
    firsts = np.unique(np.concatenate([run_starts(key[by_stream]) for key in keys]))
    times = np.add.reduceat(launches.duration[by_stream], firsts)
    streams = np.split(by_stream, firsts[1:])
    return [streams[each] for each in np.argsort(-times, kind="stable")]


def _stream_lanes(trace: Trace, launches: Columns, streams: list[Array], edges: Array, names: _Names) -> Iterator[Lane]:
    def label(number: int) -> Label:
        kernel_id, is_tuning = divmod(number, 2)
        kernel = trace.kernels[kernel_id]
        return Label(f"tuning: {kernel.name}" if is_tuning else kernel.name, kernel.kind, row_key(kernel_id))

    numbers = launches.kernel * 2 + launches.tuning
    for own in streams:
        first = trace.launches[own[0]]
        what = "launches" if first["stream"] == NO_STREAM else f"stream {first['stream']}"
        bars = bars_of(launches.start[own], launches.end[own], numbers[own], edges, label)
        yield Lane(names.lane(what, int(launches.device[own[0]]), int(first["pid"])), "stream", bars)


def _idle_lanes(
    trace: Trace, launches: Columns, devices: set[int], edges: Array, names: _Names
) -> tuple[list[Lane], float | None]:
    """Builds the idle lanes, and returns them with the busy share of the time drawn, averaged over the GPUs."""
    word = "no launches" if trace.has_gaps else "idle"
    lanes, shares = [], []
    for device in names.devices:
        own = launches.where(launches.device == device)
        recorded = trace.recorded(own.pids)
        if length(chosen := clipped(recorded, edges[0], edges[-1])):
            shares.append(int(covered(*chosen, own.busy).sum()) / length(chosen))
        if device in devices:
            starts, ends = without(recorded, own.busy)
            bars = bars_of(starts, ends, np.zeros(len(starts), np.intp), edges, lambda _: Label(word))
            lanes.append(Lane(names.lane("idle", device), "idle", bars))
    return lanes, sum(shares) / len(shares) if shares else None


def _pause_lanes(trace: Trace, pids: Iterable[int], edges: Array, names: _Names) -> Iterator[Lane]:
    for pid in (each for each in dict.fromkeys(pids) if each in trace.windows):
        windows = trace.windows[pid]
        starts, ends = clipped(windows.pauses, min(windows.start_ns[0], edges[0]), max(windows.start_ns[-1], edges[-1]))
        bars = bars_of(starts, ends, np.zeros(len(starts), np.intp), edges, lambda _: Label("not recorded"))
        yield Lane(names.lane("not recorded", pid=pid), "pauses", bars)


def _host_lane(trace: Trace, pid: int, edges: Array, names: _Names) -> Iterator[Lane]:
    samples = Samples.of(trace, pid)
    if not len(samples.times):
        return
    starts, ends, numbers, words = samples.stretches()
    bars = bars_of(starts, ends, numbers, edges, lambda number: Label(words[number]))
    yield Lane(names.lane("host", pid=pid), "host", bars, on_host=True)


def _range_lanes(trace: Trace, busiest: int | None, edges: Array, names: _Names, notes: list[str]) -> Iterator[Lane]:
    """Ranges that launched nothing are on the host's time, which may be far ahead, so they have lanes of their own."""
    pids = distinct(trace.ranges["pid"])
    if not pids:
        return
    pid = next((each for each in pids if each == busiest), pids[0])
    if len(pids) > 1:
        notes.append("Ranges are shown for one process.")
    ranges = trace.ranges[trace.ranges["pid"] == pid]
    starts, ends, counts = on_gpu(trace.launches, ranges)
    is_on_host = (counts == 0) & (covered(starts, np.maximum(ends, starts + 1), trace.spans) > 0)
    ends = np.where(ends == OPEN, trace.spans[1].max(initial=0), ends)
    for on_host, wanted, most in ((False, counts > 0, MOST_DEPTHS), (True, is_on_host, MOST_HOST_DEPTHS)):
        word = "host ranges" if on_host else "ranges"
        members = np.flatnonzero(wanted)
        depths = _depths(ranges["begin"][members], ranges["end"][members])
        levels = distinct(depths)
        if len(levels) > most:
            notes.append(f"The outer {most} of {text.count(len(levels))} '{word}' lanes are shown.")
        for number, level in enumerate(levels[:most], 1):
            own = members[depths == level]
            own = own[np.argsort(starts[own], kind="stable")]
            bars = bars_of(
                starts[own], ends[own], ranges["name"][own], edges, lambda name: Label(trace.range_names.get(name, "?"))
            )
            yield Lane(names.lane(word if number == 1 else f"{word} {number}", pid=pid), "ranges", bars, on_host)


def _depths(begins: Array, ends: Array) -> Array:
    """How many others are open when each begins."""
    ends = np.maximum(ends, begins + 1)
    outer_first = np.lexsort((-ends, begins))
    depths = np.empty(len(begins), np.intp)
    depths[outer_first] = np.arange(len(begins)) - np.searchsorted(np.sort(ends), begins[outer_first], side="right")
    return depths


class Label(NamedTuple):
    name: str
    kind: Kind | None = None
    row_key: str | None = None


def bars_of(starts: Array, ends: Array, names: Array, edges: Array, label: Callable[[int], Label]) -> tuple[Bar, ...]:
    """Fits any number of named intervals into a lane's columns.

    `starts` are in order, `names` are numbers for `label`, and `edges` are the moments that bound the columns.
    An interval that is wider than a column has a bar of its own. Narrower ones of one name share a bar.
    """
    # What takes no time must still show.
    drawn_ends = np.maximum(ends, starts + 1)
    seen = np.flatnonzero((drawn_ends > edges[0]) & (starts < edges[-1]))
    if not len(seen):
        return ()
    starts, ends, drawn_ends, names = starts[seen], ends[seen], drawn_ends[seen], names[seen]
    items, columns, times = _pieces(starts, drawn_ends, edges)
    shown, firsts, lasts, longest = _leaders(items, columns, times, names)

    is_narrow = (ends - starts)[longest] < edges[1] - edges[0]
    joins = (np.diff(shown) == 1) & (np.diff(names[longest]) == 0)
    joins &= (np.diff(longest) == 0) | (is_narrow[1:] & is_narrow[:-1])
    opens, closes = np.flatnonzero(np.append(True, ~joins)), np.flatnonzero(np.append(~joins, True))
    firsts, lasts = np.where(is_narrow, firsts, longest)[opens], np.where(is_narrow, lasts, longest)[closes]
    left, right = edges[shown[opens]], edges[shown[closes] + 1]
    counts = np.searchsorted(starts, right) - np.searchsorted(np.sort(drawn_ends, kind="stable"), left, side="right")
    filled = np.add.reduceat(np.bincount(columns, times)[shown], opens) / (right - left)
    fields = (shown[opens], shown[closes], names[firsts], starts[firsts], ends[lasts], counts, filled)
    bars = []
    for first, last, name, start_ns, end_ns, count, share in zip(*(each.tolist() for each in fields), strict=True):
        words, kind, row_key = label(name)
        bars.append(Bar(first, last, words, start_ns, end_ns, count, share, kind, row_key))
    return tuple(bars)


def _pieces(starts: Array, ends: Array, edges: Array) -> tuple[Array, Array, Array]:
    """Cuts the intervals at the edges: each piece's interval, column and time. Of two, the earlier is on top."""
    ends = np.minimum(ends, edges[-1])
    starts = np.maximum(starts, np.concatenate((edges[:1], np.maximum.accumulate(ends)[:-1])))
    firsts = np.searchsorted(edges, starts, side="right") - 1
    items, columns = spread(firsts, np.where(ends > starts, np.searchsorted(edges, ends) - firsts, 0))
    return items, columns, np.minimum(ends[items], edges[columns + 1]) - np.maximum(starts[items], edges[columns])


def _leaders(items: Array, columns: Array, times: Array, names: Array) -> tuple[Array, Array, Array, Array]:
    """The columns that hold anything; and of the name that fills most of each, its first, last and longest interval."""
    keys = columns * (int(names.max()) + 1) + names[items]
    by_key = np.argsort(keys, kind="stable")
    groups = run_starts(keys[by_key])
    sizes = np.diff(groups, append=len(keys))
    winners = _greatest(np.add.reduceat(times[by_key], groups), run_starts(columns[by_key[groups]]))
    owners, places = spread(groups[winners], sizes[winners])
    pieces, begins = by_key[places], run_starts(owners)
    firsts, lasts = pieces[begins], pieces[begins + sizes[winners] - 1]
    return columns[firsts], items[firsts], items[lasts], items[pieces[_greatest(times[pieces], begins)]]


def _greatest(values: Array, groups: Array) -> Array:
    """The position of the first greatest value in each group; `groups` are the positions at which they begin."""
    peaks = np.repeat(np.maximum.reduceat(values, groups), np.diff(groups, append=len(values)))
    at_peak = np.flatnonzero(values == peaks)
    return at_peak[np.searchsorted(at_peak, groups)]
