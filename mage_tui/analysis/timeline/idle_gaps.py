"""The intervals in which a GPU ran nothing, and what lies on either side of them."""

from dataclasses import replace

import numpy as np

from mage_tui.analysis.launches.arrays import NO_DEVICE, Array
from mage_tui.analysis.launches.intervals import clipped, covered, length, missing_time, without
from mage_tui.analysis.launches.named_ranges import on_gpu
from mage_tui.analysis.sampling.windows import pauses_of
from mage_tui.analysis.steps.find_steps import is_missing_from, preparing
from mage_tui.analysis.trace.window import Columns, Trace, distinct, has_true_clock
from mage_tui.errors import MageError
from mage_tui.snapshot.idle_time import IdleGap, Idleness

MOST_LISTED = 200
MOST_RANGES = 3


def idleness_of(trace: Trace, window_ns: tuple[int, int], *, singly: bool = False) -> Idleness:
    """The trace must have every launch that reaches into the window."""
    everything = Columns.of(trace)
    if not len(everything):
        raise MageError("Nothing ran in this interval, so there are no gaps between launches.")
    if not has_true_clock(trace, everything):
        clocks = ", ".join(sorted({kernel.clock for kernel in trace.kernels.values()}))
        raise MageError(f"This session's clock ({clocks}) cannot tell when the GPU was idle.")
    devices, warnings = distinct(everything.device), []
    if trace.windows:
        warnings.append("The run was sampled, so only its recorded windows are covered.")
    if is_missing_from(trace, clipped(trace.spans, *window_ns)):
        recorded = without(trace.spans, missing_time(trace.gaps))
        if trace.gaps and length(clipped(recorded, *window_ns)):
            trace = replace(trace, spans=recorded)
            warnings.append("Intervals with missing launches are excluded.")
        else:
            warnings.append("Some launches are missing, so the GPU may have been busy in these gaps.")
    found = [_of_device(trace, everything.where(everything.device == device), window_ns) for device in devices]
    if not (span_ns := sum(ns for _, ns in found)):
        first_s, last_s = everything.start[0] / 1e9, everything.end.max() / 1e9
        raise MageError(f"Nothing ran in this interval. The launches lie between {first_s:.6f} and {last_s:.6f} s.")
    gaps = np.concatenate([each for each, _ in found], axis=1)
    listed, notes = _ranked(trace, gaps, singly)
    return Idleness(len(devices), span_ns, int(gaps[-1].sum()), listed, (*trace.notes, *notes, *warnings))


def _of_device(trace: Trace, launches: Columns, window_ns: tuple[int, int]) -> tuple[Array, int]:
    """Rows of GPU, kernel before, kernel after, start, end and length; and the time that was looked at."""
    before, after = launches.gaps()
    starts, ends = np.clip(launches.end[before], *window_ns), np.clip(launches.start[after], *window_ns)
    recorded = trace.recorded(launches.pids)
    lengths = covered(starts, ends, recorded) * (covered(starts, ends, pauses_of(trace.windows, launches.pids)) == 0)
    gaps = np.array([launches.device[after], launches.kernel[before], launches.kernel[after], starts, ends, lengths])
    first, last = np.clip(launches.start[:1], *window_ns), np.clip(launches.end.max(keepdims=True), *window_ns)
    return gaps[:, lengths > 0].astype(np.int64), int(covered(first, last, recorded)[0])


def _ranked(trace: Trace, gaps: Array, singly: bool) -> tuple[tuple[IdleGap, ...], list[str]]:
    devices, befores, afters, starts, ends, lengths = gaps
    if not len(lengths):
        return (), []
    pairs = (devices - NO_DEVICE) << 48 | befores << 24 | afters
    groups = np.arange(len(lengths)) if singly else np.unique(pairs, return_inverse=True)[1]
    counts, totals = np.bincount(groups), np.bincount(groups, lengths)
    prepared = np.bincount(groups, np.minimum(covered(starts, ends, preparing(trace)), lengths))
    longests = np.lexsort((lengths, groups))[np.cumsum(counts) - 1]
    kernels, ranges = trace.kernels, on_gpu(trace.launches, trace.ranges)[:2]
    indexes = {gpu.device.id: gpu.device.index for gpu in trace.gpus if gpu.device.index is not None}
    listed = []
    for group in np.argsort(-totals, kind="stable")[:MOST_LISTED]:
        device, before, after, start, end, length_ns = gaps[:, longests[group]].tolist()
        gpu = None if device == NO_DEVICE else indexes.get(device, device)
        figures = int(counts[group]), int(totals[group]), int(prepared[group]), length_ns, start
        listed.append(
            IdleGap(gpu, kernels[before].name, kernels[after].name, *figures, _around(trace, ranges, start, end))
        )
    cut = [f"Only the first {MOST_LISTED} of {len(counts):,} are listed."] * (len(counts) > MOST_LISTED)
    return tuple(listed), cut


def _around(trace: Trace, ranges: tuple[Array, Array], start_ns: int, end_ns: int) -> tuple[str, ...]:
    starts, ends = ranges
    covering = np.flatnonzero(2 * (np.minimum(ends, end_ns) - np.maximum(starts, start_ns)) > end_ns - start_ns)
    innermost = covering[np.argsort(ends[covering] - starts[covering], kind="stable")]
    names = dict.fromkeys(trace.range_names.get(name, "?") for name in trace.ranges["name"][innermost].tolist())
    return tuple(names)[:MOST_RANGES]
