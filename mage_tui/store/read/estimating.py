"""Turns what a query counts of a sampled session into estimates."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mage_tui.analysis.aggregate.totals import TotalsByVariant
from mage_tui.analysis.launches.arrays import Array, Chunk
from mage_tui.analysis.launches.intervals import Intervals, clipped, length, without
from mage_tui.analysis.sampling.estimates import EstimatedTotals, Weighed
from mage_tui.analysis.sampling.overhead import Paces, overhead_in_steps
from mage_tui.analysis.sampling.window_sums import WINDOW_SUM, window_sums
from mage_tui.analysis.sampling.windows import has_pauses
from mage_tui.snapshot import Process
from mage_tui.snapshot.sampling import Overhead, Sampling
from mage_tui.store.read.selection import Selection

MEASURES = ("steps", "allocations", "time")


class ChunkSums:
    """Keeps each chunk's sums by window, so that a live run's launches are read once."""

    def __init__(self) -> None:
        self._known: dict[tuple[Chunk, int], Array] = {}

    def of(self, selection: Selection) -> Array:
        """Returns WINDOW_SUM for a selection that has no ranges."""
        state, known, parts = selection.state, {}, [np.empty(0, WINDOW_SUM)]
        moments = np.sort([edge.start_ns for own in state.windows.values() for edge in own.edges])
        for chunk in selection.chunks():
            if chunk.first_start_ns < selection.start_ns or chunk.last_end_ns > selection.end_ns:
                parts.append(window_sums(selection.gather([chunk])[0], state.windows))
                continue
            # An edge may be stored after the launches that follow it.
            key = chunk, int(np.searchsorted(moments, chunk.last_end_ns, "right"))
            if key in self._known:
                known[key] = self._known[key]
            elif (launches := state.bulk.launches(chunk)) is not None:
                known[key] = window_sums(launches, state.windows)
        self._known = known
        sums: Array = np.concatenate([*parts, *known.values()])
        return sums if selection.pid is None else sums[sums["pid"] == selection.pid]


class Estimate(NamedTuple):
    selection: Selection
    span_ns: tuple[int, int]
    weighed: Weighed
    lost_weight: float
    """Of the launches that the cap has dropped, and the totals still count."""

    @classmethod
    def of(cls, selection: Selection, counted: Array | ChunkSums) -> "Estimate | None":
        """`counted` are the selection's launches, unless its totals are the stored ones. None if nothing was missed."""
        state, is_whole = selection.state, isinstance(counted, ChunkSums)
        span_ns, cut_ns = selection.sampled_span_ns(with_dropped=is_whole), state.header.launches_cut_ns
        windows = {pid: own for pid, own in state.windows.items() if selection.pid in (None, pid)}
        if not has_pauses(windows, span_ns):
            return None
        sums = counted.of(selection) if isinstance(counted, ChunkSums) else window_sums(counted, windows)
        weighed = Weighed(windows, sums, span_ns, state.has_graphs, selection.ranges is not None)
        return cls(selection, span_ns, weighed, 1.0 if cut_ns is None else weighed.mean_weight_until(cut_ns))

    def totals(self, recorded: TotalsByVariant, origin_ns: int, step_ns: int) -> EstimatedTotals:
        return EstimatedTotals(recorded, self.weighed, (origin_ns, step_ns), self.lost_weight)

    def process(self, recorded: Process) -> Process:
        if recorded.pid not in self.weighed.windows:
            return recorded
        sums, is_own = self.weighed.sums, self.weighed.sums["pid"] == recorded.pid
        calls, total_ns = (
            round(self.weighed.scaled(name)[is_own].sum() + max(whole - sums[name][is_own].sum(), 0) * self.lost_weight)
            for name, whole in (("calls", recorded.calls), ("total_ns", recorded.total_ns))
        )
        return Process(recorded.pid, recorded.rank, calls, total_ns, is_sampled=True)

    def busy_share(self, busy_ns: Mapping[int, int], recorded: TotalsByVariant, spans: Intervals) -> float | None:
        """Scales each GPU's recorded busy time as its launches are, over the time that the windows stand for."""
        state, weighed = self.selection.state, self.weighed
        if state.recorded or not busy_ns or not len(weighed.sums):
            return None
        is_ranged = self.selection.ranges is not None
        if not is_ranged:
            last_ns, end_ns = state.header.last_end_ns or 0, int(spans[1][-1])
            progress_ns = max(own.last_progress_ns for own in weighed.windows.values())
            spans = clipped(spans, state.header.first_stored_ns, max(last_ns, progress_ns))
            # All of the last pause's progress was made by then. Where there was none, its time stands for nothing.
            end_ns = self.span_ns[1] if progress_ns > last_ns else min(end_ns, last_ns)
            weighed = weighed.within((int(spans[0][0]), end_ns)) if len(spans[0]) else weighed
        # Nothing tells how long a range was open in the pauses, so ranges are judged by the windows alone.
        rates = weighed.sums["total_ns"].astype(float) if is_ranged else weighed.scaled("total_ns")
        for pid in np.unique(weighed.sums["pid"]).tolist():
            own = weighed.windows.get(pid)
            time_ns = length(without(spans, own.pauses if is_ranged else own.unknown) if own else spans)
            rates[weighed.sums["pid"] == pid] /= max(time_ns, 1)
        devices, shares = state.busy_devices, []
        for device, time_ns in busy_ns.items():
            summed_ns = int(recorded.sums[1, devices[recorded.ids] == device].sum())
            rate = float(rates[devices[weighed.sums["variant"]] == device].sum())
            shares.append(min(rate * min(time_ns / max(summed_ns, 1), 1), 1.0))
        return sum(shares) / len(shares)

    def overhead(self, span_ns: int) -> Overhead | None:
        """Chooses a measurement over the rest, and among processes the one that is slowed most."""
        weighed, known = self.weighed, list[Overhead | None]()
        for pid, own in weighed.windows.items():
            known.append(overhead_in_steps(own, Paces.of(own, *self.span_ns), weighed.step_gpu_ns(pid)))
            if span_ns > 0 and len(weighed.sums):
                known.append(Overhead(weighed.overhead_ns(pid) / span_ns, "estimated"))
        return max(filter(None, known), key=lambda each: (each.basis == "measured", each.share), default=None)

    def sampling(self, totals: EstimatedTotals) -> Sampling:
        weighed, (start_ns, end_ns) = self.weighed, self.span_ns
        # A helper that only started CUDA says nothing of the job.
        launching = {each.pid for each in self.selection.state.processes}
        pids = [pid for pid in weighed.windows if pid in launching] or list(weighed.windows)
        windows = [weighed.windows[pid] for pid in pids]
        parts = [(own, own.shares_within(start_ns, end_ns)) for own in windows]
        recorded_ns = sum(float(np.diff(own.host_ns) * shares @ own.is_recording) for own, shares in parts)
        whole_ns = sum(float(np.diff(own.host_ns) @ shares) for own, shares in parts)
        used = set(weighed.measures[(weighed.weights > 1) & (weighed.calls > 0)].tolist())
        firsts = [each for pid in pids if (each := weighed.unseen_start(pid))]
        lasts = [int(own.start_ns[-1]) for own in windows if own.ends_unseen]
        return Sampling(
            share=recorded_ns / whole_ns if whole_ns else 0.0,
            windows=sum(int((own.is_recording & (shares > 0)).sum()) for own, shares in parts),
            measures=tuple(name for measure, name in enumerate(MEASURES) if measure in used),
            intervals=totals.intervals_of_all(),
            unseen_until_ns=max((moment_ns for moment_ns, _ in firsts), default=None),
            unseen_steps=max((steps for _, steps in firsts), default=0),
            unseen_from_ns=min((each for each in lasts if each < end_ns), default=None),
        )
