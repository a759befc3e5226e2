"""Reads what a query counts in the order of time, in bounded memory. It implements EventStream."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from mage_tui.analysis.launches.arrays import NO_STREAM, OPEN, ORDERED_LAUNCH, Array, Chunk, by_start, concatenated
from mage_tui.analysis.launches.intervals import clipped
from mage_tui.analysis.launches.named_ranges import on_gpu
from mage_tui.analysis.trace.host_samples import Samples
from mage_tui.records import Device, Event, GpuSample, Unfinished, Variants
from mage_tui.records.host import HostPlace, HostSamples
from mage_tui.snapshot.event_stream import Interval, Launch
from mage_tui.store.read.selection import Selection

BATCH = 250_000
MOST_HELD_BACK = 1_000_000
"""Launches that wait for earlier ones of a later chunk. Past this, they go out of order."""
PAGE = 8192
OVERTAKEN = "Some launches are missing: the cap on stored launches removed them while they were being read."


class OrderedStream:
    def __init__(self, selection: Selection) -> None:
        state = self._state = selection.state
        self._selection, self._notes = selection, selection.notes()
        self.session = state.header.info
        self.variants: Variants = state.variants
        self.devices: Mapping[int, Device] = state.devices
        self.ranks: Mapping[int, int] = state.ranks
        self._chunks = sorted(selection.chunks(), key=lambda chunk: (chunk.first_start_ns, chunk.id))
        self.stored = sum(chunk.size for chunk in self._chunks)
        """How many launches there are to look through."""
        self.on_progress: Callable[[float], None] = lambda _: None
        self.earliest_ns = min([0, *(chunk.first_start_ns for chunk in state.chunks)])
        now_ns = max(self.session.elapsed_ns, state.header.last_end_ns or 0)
        self._span = max(selection.start_ns, self.earliest_ns), min(selection.end_ns, now_ns)
        self.unfinished: Sequence[Unfinished] = [
            each
            for each in state.header.unfinished
            if selection.pid in (None, each.pid) and self._span[0] <= each.since_ns <= selection.end_ns
        ]
        self._names, self._ranges = state.ranges.names, state.ranges.of_process(selection.pid)
        self._on_gpu = np.zeros((3, len(self._ranges)), np.int64)
        """For each range: the start of its first launch, the end of its last, and their number."""
        self._on_gpu[0], self._on_gpu[1] = OPEN, -OPEN
        self._used_devices: set[int | None] = set()
        self._ran = OPEN, -OPEN

    def launches(self) -> Iterator[Launch]:
        self._on_gpu[2] = 0
        for batch in self._batches():
            self._take_note(batch)
            for first in range(0, len(batch), PAGE):
                for start, duration, variant, stream, pid, tuning, _ in batch[first : first + PAGE].tolist():
                    yield start, duration, variant, None if stream == NO_STREAM else stream, pid, tuning

    def ranges(self) -> Iterator[Interval]:
        ranges, (starts, ends, counts), (first_ns, last_ns) = self._ranges, self._on_gpu, self._counted_span()
        reaches_out = (ranges["begin"] < first_ns) | (ranges["end"] > last_ns)
        yield from self._intervals(counts > 0, starts, ends, reaches_out, counts)
        is_inside = (ranges["begin"] <= last_ns) & (ranges["end"] >= first_ns)
        begins = np.maximum(ranges["begin"], first_ns)
        yield from self._intervals(is_inside, begins, np.clip(ranges["end"], begins, last_ns), reaches_out, None)

    def events(self) -> Sequence[Event]:
        first_ns, last_ns = self._counted_span()
        chosen = []
        for each in (event for events in self._state.events.values() for event in events):
            start_ns, end_ns = max(each.start_ns, self.earliest_ns), each.start_ns + each.duration_ns
            if self._selection.pid in (None, each.pid) and start_ns <= last_ns and end_ns >= first_ns:
                chosen.append(replace(each, start_ns=start_ns, duration_ns=end_ns - start_ns))
        return sorted(chosen, key=lambda each: (each.start_ns, -each.duration_ns))

    def python(self, *, with_lines: bool) -> Iterator[Interval]:
        places, batches = self._state.events_of(HostPlace), self._state.events_of(HostSamples, self._selection.pid)
        first_ns, last_ns = self._counted_span()
        for pid in sorted({each.pid for each in batches}):
            if len((samples := Samples.among(places, batches, pid)).times):
                starts, ends, numbers, words = samples.stretches(with_lines=with_lines)
                starts, ends = np.maximum(starts, first_ns), np.minimum(ends, last_ns)
                for at in np.flatnonzero(starts < ends):
                    yield Interval(words[numbers[at]], pid, int(starts[at]), int(ends[at]))

    def pauses(self) -> Iterator[Interval]:
        start_ns, end_ns = self._selection.sampled_span_ns()
        for pid, own in self._state.windows.items():
            starts, ends = clipped(own.pauses, max(start_ns, self._span[0]), min(end_ns, self._span[1]))
            if self._selection.pid in (None, pid):
                yield from (Interval("not recorded", pid, *each) for each in np.array([starts, ends]).T.tolist())

    def samples(self) -> Iterator[tuple[int, GpuSample]]:
        is_own = self._selection.pid is not None
        first_ns, last_ns = self._counted_span()
        for device in (
            key for key, each in self.devices.items() if (key in self._used_devices if is_own else each.used)
        ):
            numbers = self._state.sample_numbers(device, (first_ns, last_ns + 1))
            for first in range(0, len(numbers), PAGE):
                page = self._state.bulk.samples(device, numbers[first : first + PAGE])
                yield from ((device, sample) for sample in page if first_ns <= sample.time_ns <= last_ns)

    def notes(self) -> list[str]:
        return list(dict.fromkeys(self._notes))

    def _batches(self) -> Iterator[Array]:
        """Chunks overlap in time, so a launch is held back until no later chunk can have an earlier one."""
        held, read = np.empty(0, ORDERED_LAUNCH), 0
        group: list[Chunk] = []
        size = 0
        for chunk, following in zip(self._chunks, [*self._chunks[1:], None], strict=False):
            group.append(chunk)
            size += chunk.size
            if size < BATCH and following is not None:
                continue
            launches, is_cut = self._selection.gather(group[::-1])
            self._notes += [OVERTAKEN] * is_cut
            held = by_start(concatenated([held, launches]))
            ready = len(held) if following is None else int(np.searchsorted(held["start"], following.first_start_ns))
            ready = max(ready, len(held) - MOST_HELD_BACK)
            if ready:
                yield held[:ready]
            held, group, read, size = held[ready:].copy(), [], read + size, 0
            self.on_progress(read / max(self.stored, 1))

    def _take_note(self, batch: Array) -> None:
        self._used_devices.update(self.variants[key][2].device for key in np.unique(batch["variant"]).tolist())
        last_end_ns = int((batch["start"] + batch["duration"]).max())
        self._ran = min(self._ran[0], int(batch["start"][0])), max(self._ran[1], last_end_ns)
        ranges, orders = self._ranges, batch["order"]
        near = np.flatnonzero((ranges["begin_order"] < orders.max()) & (ranges["end_order"] > orders.min()))
        starts, ends, counts = on_gpu(batch, ranges[near])
        own, known = near[counts > 0], self._on_gpu
        known[0, own] = np.minimum(known[0, own], starts[counts > 0])
        known[1, own] = np.maximum(known[1, own], ends[counts > 0])
        known[2, own] += counts[counts > 0]

    def _counted_span(self) -> tuple[int, int]:
        """The window, and of it only the time from the first of the chosen ranges to their last launch."""
        chosen = self._selection.ranges
        if chosen is None:
            return self._span
        first_ns = min(int(chosen["begin"].min(initial=OPEN)), self._ran[0])
        last_ns = max(int(chosen["end"].max(initial=-OPEN)), self._ran[1])
        return max(self._span[0], first_ns), min(self._span[1], last_ns)

    def _intervals(
        self, wanted: Array, starts: Array, ends: Array, is_cut: Array, counts: Array | None
    ) -> Iterator[Interval]:
        ranges, chosen = self._ranges, np.flatnonzero(wanted)
        chosen = chosen[np.lexsort((ranges["begin_order"][chosen], -ends[chosen], starts[chosen]))]
        for first in range(0, len(chosen), PAGE):
            page = chosen[first : first + PAGE]
            names = [self._names.get(key, "?") for key in ranges["name"][page].tolist()]
            held = [None] * len(page) if counts is None else counts[page].tolist()
            columns = (each[page].tolist() for each in (ranges["pid"], starts, ends))
            yield from map(Interval, names, *columns, held, is_cut[page].tolist())
