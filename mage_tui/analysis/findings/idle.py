"""Time in which the GPU waits for the host: many short gaps, or long ones. Each gap counts for one rule only."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mage_tui import text
from mage_tui.analysis.findings.scope import Scope, is_first_of_its_kernel
from mage_tui.analysis.launches.arrays import Array
from mage_tui.analysis.launches.intervals import covered
from mage_tui.analysis.launches.named_ranges import families, matching
from mage_tui.analysis.steps.find_steps import preparing, process_name
from mage_tui.analysis.steps.step_marks import PROFILER_STEP
from mage_tui.analysis.trace.window import Columns
from mage_tui.snapshot import Finding

QUEUED_GAP_NS = 1_000
"""What is left between kernels that were all queued in time."""
LEAST_GAP_NS = 3_000
"""On an H100, nine in ten gaps between queued kernels are under 2.3 µs."""
LONG_GAP_NS = 1_000_000
LEAST_STARVED_SHARE = 0.1
LEAST_STARVED_GAPS = 50
LEAST_LONG_SHARE = 0.05
LEAST_IDLE_NS = 5_000_000
GAPS_SAMPLED = 15
ENDING_SHARE = 0.02
"""Without steps, a pause before this last part of the work is the program checking or saving its results."""


class Gaps(NamedTuple):
    """`before` and `after` are positions in `launches`."""

    pids: list[int]
    launches: Columns
    before: Array
    after: Array
    time_ns: Array

    def where(self, wanted: Array) -> "Gaps":
        return self._replace(before=self.before[wanted], after=self.after[wanted], time_ns=self.time_ns[wanted])

    def window_ns(self, gap: int) -> tuple[int, int]:
        return int(self.launches.end[self.before[gap]]), int(self.launches.start[self.after[gap]])


class Idleness(NamedTuple):
    findings: list[Finding]
    starved: Array
    """The positions in the trace of the launches that a finding says were kept waiting by the CPU."""
    reported_ns: dict[int, int]
    """By pid."""


def idleness(scope: Scope) -> Idleness:
    """Analyses idle time. If several processes have their own GPUs, the worst one is reported."""
    found = Idleness([], np.empty(0, np.intp), {})
    if not scope.has_true_clock or scope.trace.has_gaps or not scope.span_ns:
        return found
    crews = [_gaps(scope, pids, devices) for pids, devices in scope.crews]
    for rule, is_long in ((_starved, False), (_long_gaps, True)):
        parts = [gaps.where((gaps.time_ns >= LONG_GAP_NS) == is_long) for gaps in crews]
        worst = max(parts, key=lambda gaps: int(gaps.time_ns.sum()))
        for finding in rule(scope, worst):
            found.findings.append(finding)
            for pid in worst.pids:
                found.reported_ns[pid] = found.reported_ns.get(pid, 0) + (finding.at_stake_ns or 0)
            if not is_long:
                found = found._replace(starved=np.concatenate([gaps.launches.position[gaps.after] for gaps in parts]))
    return found


def _gaps(scope: Scope, pids: list[int], devices: list[int]) -> Gaps:
    """Returns the idle gaps that the host causes, excluding one-off work."""
    launches = scope.everything.where(np.isin(scope.everything.device, devices))
    before, after = launches.gaps(LEAST_GAP_NS)
    starts, ends = launches.end[before], launches.start[after]
    in_one_graph = (launches.order[before] == launches.order[after]) & (launches.order[after] != 0)
    is_excused = (
        (in_one_graph & (launches.pid[before] == launches.pid[after]))
        | launches.tuning[before]
        | launches.tuning[after]
        | (covered(starts, ends, preparing(scope.trace, pids[0] if len(pids) == 1 else None)) > 0)
        | is_first_of_its_kernel(launches)[after]
    )
    if scope.steps is None:
        done = np.cumsum(launches.duration)
        is_excused |= (after >= (1 - ENDING_SHARE) * len(launches)) & (done[after - 1] >= (1 - ENDING_SHARE) * done[-1])
    time_ns = covered(starts, ends, scope.spans)
    return Gaps(pids, launches, before, after, time_ns).where(~is_excused & (time_ns >= LEAST_GAP_NS))


def _starved(scope: Scope, gaps: Gaps) -> Iterator[Finding]:
    idle_ns, count = int(gaps.time_ns.sum()), len(gaps.time_ns)
    saving_ns = idle_ns - count * QUEUED_GAP_NS
    if count < LEAST_STARVED_GAPS or saving_ns < max(LEAST_STARVED_SHARE * scope.span_ns, LEAST_IDLE_NS):
        return
    launches = gaps.launches
    waits = np.bincount(launches.kernel[gaps.after], gaps.time_ns)
    evidence = (
        f"{_subject(scope, gaps)} waits {text.duration(idle_ns)} ({scope.share_of_time(idle_ns)}) in "
        f"{text.count(count)} short gaps, typically {text.duration(float(np.median(gaps.time_ns)))} before a launch "
        f"that runs for {text.duration(float(np.median(launches.duration[gaps.after])))}. "
        f"{text.percent(waits.max() / idle_ns, 0)} of the wait is for {scope.trace.kernels[int(waits.argmax())].name}."
    )
    advice = (
        'Launch less often: capture the loop in a CUDA graph (torch.compile(mode="reduce-overhead") or '
        "torch.cuda.graph), fuse the small kernels, or raise the batch size."
    )
    read_back_ns = int(gaps.time_ns[_follows_read_back(scope, gaps)].sum())
    if read_back_ns >= 0.3 * idle_ns:
        evidence += f" {text.percent(read_back_ns / idle_ns, 0)} follows a copy to the host, which drains the queue."
        advice = f"First move .item(), .cpu() and branches on a tensor's value out of the loop. {advice}"
    if scope.has_ops:
        advice = f"Recording ops adds host overhead, so first check a run without it. {advice}"
    # The forty gaps that lie closest together show the pattern.
    begins = launches.start[gaps.after]
    first = int((begins[40:] - begins[:-40]).argmin())
    window_ns = (gaps.window_ns(first)[0], gaps.window_ns(first + 40)[1])
    yield Finding("starved", "Launch-bound: GPU waits for CPU", evidence, advice, saving_ns, window_ns=window_ns)


def _long_gaps(scope: Scope, gaps: Gaps) -> Iterator[Finding]:
    idle_ns, count = int(gaps.time_ns.sum()), len(gaps.time_ns)
    if idle_ns < max(LEAST_LONG_SHARE * scope.span_ns, LEAST_IDLE_NS):
        return
    launches = gaps.launches
    pairs = launches.kernel[gaps.before].astype(np.int64) << 32 | launches.kernel[gaps.after]
    place_of = np.unique(pairs, return_inverse=True)[1]
    times = np.bincount(place_of, gaps.time_ns)
    places = [gaps.where(place_of == each) for each in np.argsort(-times)[:2] if times[each] >= 0.25 * times.max()]
    some = "one gap" if count == 1 else f"{text.count(count)} gaps of up to {text.duration(int(gaps.time_ns.max()))}"
    sentences = [
        f"{_subject(scope, gaps)} is idle for {text.duration(idle_ns)} ({scope.share_of_time(idle_ns)}) in {some}."
    ]
    for place in places:
        part = "It" if len(times) == 1 else text.percent(place.time_ns.sum() / idle_ns, 0)
        open_range = _open_range(scope, place)
        sentences.append(
            f"{part} lies between {scope.name_at(launches, place.before[0])} and "
            f"{scope.name_at(launches, place.after[0])}{f', with the host in {open_range!r}' if open_range else ''}."
        )
    start_ns, end_ns = places[0].window_ns(_typical(places[0]))
    margin_ns = (end_ns - start_ns) // 2
    yield Finding(
        "idle-gaps",
        "Long idle gaps",
        " ".join(sentences),
        _gap_advice(scope, places[0]),
        idle_ns,
        window_ns=(start_ns - margin_ns, end_ns + margin_ns),
    )


def _gap_advice(scope: Scope, gaps: Gaps) -> str:
    open_range = _open_range(scope, gaps)
    if open_range and "DataLoader" in open_range:
        return "The batch is not ready: raise the DataLoader's num_workers, and set pin_memory and persistent_workers."
    if _follows_read_back(scope, gaps)[0]:
        return (
            "The host blocks on reading a result back. Synchronise less often, or queue the next GPU work before "
            "handling the result."
        )
    if open_range:
        return f"Shorten the host's work in {open_range!r}, or move it to another thread or process."
    return (
        "Shorten the host's work at that point, or move it to another thread or process. To find it, mark suspects "
        "with torch.cuda.nvtx.range, or run py-spy."
    )


def _subject(scope: Scope, gaps: Gaps) -> str:
    return f"The GPU of {process_name(scope.trace, gaps.pids[0])}" if len(scope.crews) > 1 else "The GPU"


def _typical(gaps: Gaps) -> int:
    """The gap of such a length that half of the time is in longer ones."""
    by_length = np.argsort(gaps.time_ns, kind="stable")
    return int(by_length[np.searchsorted(np.cumsum(gaps.time_ns[by_length]), gaps.time_ns.sum() / 2)])


def _follows_read_back(scope: Scope, gaps: Gaps) -> Array:
    to_host = [
        number for number, kernel in scope.trace.kernels.items() if kernel.kind == "memcpy" and "DtoH" in kernel.name
    ]
    return np.isin(gaps.launches.kernel[gaps.before], to_host)


def _open_range(scope: Scope, gaps: Gaps) -> str | None:
    """Returns the range that was open on the host for most of the gaps' time: the innermost at each gap.

    With the queue empty, the host's time and the GPU's agree. The profiler's step is always open, and so tells nothing.
    """
    names, ranges = scope.trace.range_names, scope.trace.ranges
    ranges = ranges[np.isin(ranges["pid"], gaps.pids) & ~np.isin(ranges["name"], matching(names, f"{PROFILER_STEP}*"))]
    # Each gap that is picked stands for an equal share of the time.
    elapsed = np.cumsum(gaps.time_ns)
    picked = np.searchsorted(elapsed, (np.arange(GAPS_SAMPLED) + 0.5) * elapsed[-1] / GAPS_SAMPLED)
    begins, ends, votes = ranges["begin"].copy(), ranges["end"].copy(), Counter[int]()
    for gap, weight in Counter(picked.tolist()).items():
        start_ns, end_ns = gaps.window_ns(gap)
        around = ranges[np.minimum(ends, end_ns) - np.maximum(begins, start_ns) >= (end_ns - start_ns) / 2]
        around = around[around["pid"] == gaps.launches.pid[gaps.after[gap]]]
        if len(around):
            votes[int(around["name"][(around["end"] - around["begin"]).argmin()])] += weight
    shares = {pattern: sum(votes[each] for each in own) for pattern, own in families(names, votes).items()}
    return next((pattern for pattern, share in shares.items() if 2 * share > GAPS_SAMPLED), None)
