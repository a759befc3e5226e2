"""Gathers the single launches of a state, for findings, steps and the timeline."""

import numpy as np

from mage_tui.analysis.launches.intervals import length, recorded_ns
from mage_tui.analysis.trace.window import Trace
from mage_tui.records import Compilation, Tuning
from mage_tui.records.host import HostPlace, HostSamples, Survey
from mage_tui.records.memory import MemorySample, MemorySnapshot
from mage_tui.snapshot import Query
from mage_tui.store.read.build_snapshot import gpus_of
from mage_tui.store.read.selection import Selection
from mage_tui.store.read.state import AnEvent, State

MOST_TRACED = 1_000_000


def trace(state: State, query: Query, most: int = MOST_TRACED) -> tuple[Trace, bool]:
    """About the latest `most` launches that the query counts, and whether earlier ones were left out."""
    selection = Selection.of(state, query)
    launches, is_cut = selection.gather(selection.chunks(), most)
    first_ns, notes = state.header.first_stored_ns, selection.notes()
    if is_cut and len(launches):
        first_ns = int(launches["start"][0])
        notes = [f"Only the latest {len(launches):,} launches, from {first_ns / 1e9:.3f} s on, are analysed."]
    starts, ends = spans = selection.spans(launches, first_ns)
    if state.windows and selection.ranges is None and not state.header.is_live:
        # A window's last step ends with the window, and a run may have only a few steps in windows.
        closes = [own.start_ns[1:][own.is_recording & (own.start_ns[:-1] < ends[-1])] for own in state.windows.values()]
        ends[-1] = max(ends[-1], min(np.concatenate(closes).max(initial=0), selection.sampled_span_ns()[1]))
    start_ns, end_ns = (int(starts[0]), int(ends[-1])) if len(starts) else (0, 0)
    is_whole = not is_cut and state.header.info.parent is None and query == Query(pid=query.pid)

    def events(kind: type[AnEvent]) -> list[AnEvent]:
        own = state.events_of(kind, query.pid)
        return own if is_whole else [each for each in own if start_ns - each.duration_ns <= each.start_ns <= end_ns]

    return Trace(
        launches=launches,
        variants=state.variants,
        spans=spans,
        ranges=state.ranges.of_process(query.pid),
        range_names=state.ranges.names,
        gpus=gpus_of(state, (start_ns, end_ns)),
        tunings=events(Tuning),
        compilations=events(Compilation),
        ranks=state.ranks,
        has_gaps=bool(selection.gaps) or recorded_ns(state.recorded, spans) != length(spans),
        gaps=selection.gaps,
        notes=notes,
        is_cut=selection.cut_edges(first_ns),
        surveys=events(Survey),
        host_places=state.events_of(HostPlace, query.pid),
        host_samples=events(HostSamples),
        memory_samples=events(MemorySample),
        memory_snapshots=events(MemorySnapshot),
        items_per_step=made.items_per_step if (made := state.header.info.provenance) else None,
        windows={pid: own for pid, own in state.windows.items() if query.pid in (None, pid)},
        sampled_span_ns=selection.sampled_span_ns(with_dropped=True),
        in_ranges=selection.ranges is not None,
    ), is_cut
