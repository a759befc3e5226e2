"""Gives each idle gap a cause and a line.

Most gaps are far shorter than the time between two samples of the host. So gaps are put in sets that have the same
reason, and each set's time is shared among the samples that fell in any of its gaps.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mage_tui import text
from mage_tui.analysis.findings.op_times import OpTime, op_times, totals
from mage_tui.analysis.findings.scope import HOST_PACED_NS, Scope, is_first_of_its_kernel
from mage_tui.analysis.launches.arrays import Array, grouped, run_starts, union
from mage_tui.analysis.launches.intervals import covered, time_in
from mage_tui.analysis.launches.named_ranges import REPLAY, matching
from mage_tui.analysis.sampling.windows import pauses_of
from mage_tui.analysis.steps.find_steps import preparing
from mage_tui.analysis.trace.host_samples import Samples, user_line
from mage_tui.analysis.trace.window import by_variant
from mage_tui.records import Kernel, Op, clocks
from mage_tui.records.host import HostPlace, Phase
from mage_tui.records.sampling import GRAPH_NODE_OVERHEAD_NS, LAUNCH_OVERHEAD_NS, QUEUED_GAP_NS
from mage_tui.snapshot.step import IdleCause, IdleTime

LEAST_GAP_NS, LONG_GAP_NS = HOST_PACED_NS
SURVEY_OVERHEAD_NS = 25_000
"""What a survey adds on the host to a launch."""
ENDING_SHARE = 0.02
"""Without steps, a pause before this last part of the work is the program checking or saving its results."""
MOST_SETS, MOST_LISTED = 2_000, 30
SAMPLED_GAP_NS = 20_000_000
"""A gap so long has a sample of its own."""
COPY_OPS = ("aten.copy_", "aten._to_copy", "aten._local_scalar_dense")

QUEUED, SHORT, AFTER_COPY, AFTER_WAIT, DATA, COMPILING, MEDIUM, LONG = range(8)
"""Sets of gaps. Long ones have a set for each kernel that they wait for, from LONG on."""
_WITHOUT_SAMPLES: dict[int, IdleCause] = {SHORT: "launch", DATA: "data", COMPILING: "compile"}


class Part(NamedTuple):
    """Idle time of one cause and place."""

    cause: IdleCause
    time_ns: float
    lasting_ns: float
    """Without what happens only once, such as loading a kernel."""
    gaps: Array
    """The set that it is a share of, as positions in `Idle`'s arrays."""
    times: float = 0.0
    """How many synchronisations or long gaps."""
    phase: Phase = "other"
    line: str | None = None
    op: str | None = None
    stack: tuple[str, ...] = ()


def _makes_the_host_wait(kernel: Kernel) -> bool:
    return kernel.kind == "memcpy" and ("DtoH" in kernel.name or "HtoD (Pageable" in kernel.name)


class Idle:
    """The gaps of processes that share GPUs, within the scope. `before` and `after` are positions in `launches`."""

    def __init__(self, scope: Scope, pids: list[int], devices: list[int]) -> None:
        self.scope, self.pids, self._trace = scope, pids, scope.trace
        launches = self.launches = scope.everything.where(np.isin(scope.everything.device, devices))
        before, after = launches.gaps()
        time_ns = covered(launches.end[before], launches.start[after], scope.spans)
        time_ns[covered(launches.end[before], launches.start[after], pauses_of(scope.trace.windows, pids)) > 0] = 0
        self.before, self.after, self.time_ns = before[time_ns > 0], after[time_ns > 0], time_ns[time_ns > 0]
        self.starts, self.ends = launches.end[self.before], launches.start[self.after]
        self._pid = max(pids, key=lambda pid: np.count_nonzero(launches.pid == pid))
        self._samples = Samples.of(scope.trace, self._pid)
        self.is_blocking = by_variant(scope.trace, lambda kernel, _: _makes_the_host_wait(kernel))[launches.variant]

    def window_ns(self, gaps: Array) -> tuple[int, int]:
        """Shows a typical long gap, or the forty short ones that lie closest together."""
        if self.time_ns[gaps].max() < LONG_GAP_NS:
            reach = min(40, len(gaps) - 1)
            first = int((self.ends[gaps[reach:]] - self.ends[gaps[: len(gaps) - reach]]).argmin())
            return int(self.starts[gaps[first]]), int(self.ends[gaps[first + reach]])
        by_length = gaps[np.argsort(self.time_ns[gaps], kind="stable")]
        elapsed = np.cumsum(self.time_ns[by_length])
        gap = by_length[np.searchsorted(elapsed, elapsed[-1] / 2)]
        margin_ns = (self.ends[gap] - self.starts[gap]) // 2
        return int(self.starts[gap] - margin_ns), int(self.ends[gap] + margin_ns)

    def listed(self) -> tuple[IdleTime, ...]:
        """Sums the parts up by cause, line and op. The smallest are added to their cause's entry without a line."""
        sums = totals(((part.cause, part.line, part.op), part.time_ns) for part in self.parts)
        shown = set(list(sums)[:MOST_LISTED])
        entries = []
        for (cause, line, op), parts in grouped(
            self.parts, lambda part: key if (key := (part.cause, part.line, part.op)) in shown else (key[0], None, None)
        ).items():
            top = max(parts, key=lambda part: part.time_ns)
            count = round(sum(part.times for part in parts)) or None
            stack = next(iter(totals((part.stack, part.time_ns) for part in parts))) if line else ()
            total_ns = round(sum(part.time_ns for part in parts))
            is_queued = 2 * sum(part.time_ns for part in parts if self._sets[part.gaps[0]] == QUEUED) > total_ns
            entries.append(IdleTime(cause, total_ns, line, op, count, stack, self.window_ns(top.gaps), is_queued))
        return tuple(sorted((each for each in entries if each.total_ns), key=lambda each: -each.total_ns))

    @cached_property
    def own_ns(self) -> Array:
        """Each gap's time, less our overhead."""
        return self.time_ns - self._overhead_ns

    @cached_property
    def parts(self) -> list[Part]:
        sets, own_ns = self._sets, self.own_ns
        by_set = np.argsort(sets, kind="stable")
        members = {int(sets[gaps[0]]): gaps for gaps in np.split(by_set, run_starts(sets[by_set]))[1:]}
        parts: list[Part] = []
        for rank, (number, gaps) in enumerate(sorted(members.items(), key=lambda item: -own_ns[item[1]].sum())):
            is_counted = number >= AFTER_WAIT
            time_ns, lasting_ns = float(own_ns[gaps].sum()), float(own_ns[gaps] @ self.lasts[gaps])
            whole = Part("unknown", time_ns, lasting_ns, gaps, len(gaps) * is_counted)
            ours_ns = float(self._overhead_ns[gaps].sum())
            for share, part in self._shares(number, whole) if rank < MOST_SETS else [(1.0, whole)]:
                parts.append(part._replace(time_ns=share * whole.time_ns, lasting_ns=share * whole.lasting_ns))
                if ours_ns:
                    parts.append(Part("profiler", share * ours_ns, 0.0, gaps, phase=part.phase))
        return parts

    @cached_property
    def _in_one_graph(self) -> Array:
        launches, before, after = self.launches, self.before, self.after
        is_alike: Array = (launches.order[before] == launches.order[after]) & (launches.order[after] != 0)
        is_alike &= launches.pid[before] == launches.pid[after]
        return is_alike

    @cached_property
    def _preparing_ns(self) -> Array:
        time_ns = covered(self.starts, self.ends, preparing(self._trace, self._pid if len(self.pids) == 1 else None))
        return np.where(self.launches.tuning[self.before] | self.launches.tuning[self.after], self.time_ns, time_ns)

    @cached_property
    def _sets(self) -> Array:
        launches, lengths = self.launches, self.ends - self.starts
        is_long = lengths >= LONG_GAP_NS
        sets = np.where(is_long, LONG + launches.kernel[self._awaited].astype(np.int64), SHORT)
        sets[is_long & (lengths < SAMPLED_GAP_NS) & bool(len(self._samples.times))] = MEDIUM
        sets[is_long & self._mostly_in("XlaModule:*", f"{REPLAY}*")] = SHORT
        reads_back = by_variant(self._trace, lambda kernel, _: "DtoH" in kernel.name)[launches.variant[self.after]]
        sets[~is_long & (self.is_blocking[self.before] | reads_back)] = AFTER_COPY
        is_queued = (lengths < LEAST_GAP_NS) | self._in_one_graph
        sets[is_queued] = QUEUED
        gaps, _ = self._waits
        sets[gaps[sets[gaps] == SHORT]] = AFTER_WAIT
        sets[~is_queued & self._mostly_in("*DataLoader*")] = DATA
        sets[~is_queued & (2 * self._preparing_ns > lengths)] = COMPILING
        return sets

    def _mostly_in(self, *patterns: str) -> Array:
        """Whether the host was in such a range for most of each gap."""
        ranges, names = (
            self._trace.ranges,
            [key for each in patterns for key in matching(self._trace.range_names, each)],
        )
        own = ranges[np.isin(ranges["name"], names) & np.isin(ranges["pid"], self.pids)]
        return 2 * covered(self.starts, self.ends, union(own["begin"], own["end"])) > self.ends - self.starts

    @cached_property
    def _awaited(self) -> Array:
        """The launch that each gap waits for. A memset before a kernel says nothing of whose it is."""
        is_memset = by_variant(self._trace, lambda kernel, _: kernel.kind == "memset")[self.launches.variant]
        others = np.append(np.flatnonzero(~is_memset), len(is_memset) - 1)
        return others[np.searchsorted(others[:-1], self.after)]

    @cached_property
    def _waits(self) -> tuple[Array, Array]:
        """The first gap after each sample in which the host waited for the GPU, and those samples."""
        times, at, places = self._samples
        waiting = np.flatnonzero(np.array([each.activity == "sync" for each in places], bool)[at])
        paced = np.flatnonzero((self.ends - self.starts >= LEAST_GAP_NS) & ~self._in_one_graph)
        following = np.searchsorted(self.ends[paced], times[waiting])
        is_followed = following < len(paced)
        return paced[following[is_followed]], waiting[is_followed]

    @cached_property
    def lasts(self) -> Array:
        """Whether each gap is one that a longer run would go on having."""
        launches, after = self.launches, self.after
        is_once: Array = (self._preparing_ns > 0) | is_first_of_its_kernel(launches)[after] | (self._sets == QUEUED)
        if self.scope.steps is None:
            done, end = np.cumsum(launches.duration), 1 - ENDING_SHARE
            is_once |= (after >= end * len(launches)) & (done[after - 1] >= end * done[-1])
        return ~is_once

    @cached_property
    def _overhead_ns(self) -> Array:
        """Our own part of each gap, by what recording is known to cost. Another profiler's cost is not known."""
        launches, after = self.launches, self.after
        is_ours = by_variant(self._trace, lambda kernel, _: not clocks.traits(kernel.clock).is_imported)
        if not self._trace.host_samples or not is_ours[launches.variant].all():
            return np.zeros(len(after))
        orders = np.sort(launches.order)
        nodes = np.searchsorted(orders, launches.order[after], "right") - np.searchsorted(orders, launches.order[after])
        is_replay = (nodes > 1) & (launches.order[after] != 0) & (len(self.pids) == 1)
        cost_ns = np.where(is_replay, nodes * GRAPH_NODE_OVERHEAD_NS, LAUNCH_OVERHEAD_NS)
        cost_ns[covered(self.starts, self.ends, time_in(self._trace.surveys)) > 0] += SURVEY_OVERHEAD_NS
        return np.where(self._sets == QUEUED, 0.0, np.clip(self.time_ns - QUEUED_GAP_NS, 0, cost_ns))

    @cached_property
    def _hits(self) -> dict[int, Counter[tuple[int, int]]]:
        """Counts the samples in each set by their place and, in a long gap, by the kernel that it waits for."""
        times, at, _ = self._samples
        gaps = np.searchsorted(self.starts, times, "right") - 1
        inside = np.flatnonzero((gaps >= 0) & (times <= self.ends[gaps]) & (self._sets[gaps] != AFTER_WAIT))
        waits, waiting = self._waits
        follows_wait = self._sets[waits] == AFTER_WAIT
        gaps, samples = np.append(gaps[inside], waits[follows_wait]), np.append(inside, waiting[follows_wait])
        kernels = np.where(self._sets[gaps] >= MEDIUM, self.launches.kernel[self._awaited[gaps]], 0)
        hits: defaultdict[int, Counter[tuple[int, int]]] = defaultdict(Counter)
        for number, place, kernel in zip(
            self._sets[gaps].tolist(), at[samples].tolist(), kernels.tolist(), strict=True
        ):
            hits[number][place, kernel] += 1
        return hits

    def _shares(self, number: int, whole: Part) -> Iterator[tuple[float, Part]]:
        """Splits a set. The parts have all their fields but the times."""
        if number == QUEUED:
            yield from self._by_ops(whole._replace(cause="launch"), has_lines=False)
        elif number == AFTER_COPY and (copies := self._blocking_copies):
            calls = sum(each.calls for each in copies)
            for each in copies:
                yield (
                    each.calls / calls,
                    _at_op(whole, each.op)._replace(cause="sync", op=each.op.name, times=each.calls),
                )
        elif hits := self._hits.get(number):
            if number == AFTER_COPY:
                whole = whole._replace(times=int(self.is_judged_copy.sum()))
            awaited, total = self.launches.kernel[self._awaited[whole.gaps]], hits.total()
            by_kernel = {kernel: whole.gaps[awaited == kernel] for kernel in {each for _, each in hits if each}}
            for (position, kernel), count in hits.items():
                part = whole._replace(gaps=by_kernel.get(kernel, whole.gaps), times=whole.times * count / total)
                yield count / total, self._at_place(part, number, self._samples.places[position])
        elif number == AFTER_COPY:
            yield 1.0, whole._replace(cause="sync", times=int(self.is_judged_copy.sum()))
        elif number == SHORT:
            yield from self._by_ops(whole._replace(cause="launch"), has_lines=True)
        else:
            cause = _WITHOUT_SAMPLES.get(number, "unknown")
            yield 1.0, whole._replace(cause=cause, phase="input" if cause == "data" else "other")

    @cached_property
    def is_judged_copy(self) -> Array:
        starts = self.launches.start
        is_judged: Array = self.is_blocking & (covered(starts, starts + 1, self.scope.spans) > 0)
        return is_judged

    @cached_property
    def _blocking_copies(self) -> list[OpTime]:
        """Empty unless the ops of most are known."""
        copies = op_times(self._trace, self.launches.where(self.is_judged_copy))
        return copies if 2 * sum(each.calls for each in copies) > self.is_judged_copy.sum() else []

    def _by_ops(self, whole: Part, *, has_lines: bool) -> Iterator[tuple[float, Part]]:
        """Shares gaps among the ops that end them."""
        time_ns = self.time_ns[whole.gaps]
        waits = op_times(self._trace, self.launches.at(self.after[whole.gaps]), time_ns)
        places = ((each.op.phase or "other", user_line(each.op) if has_lines else None, each.wait_ns) for each in waits)
        shares = totals(((phase, line), wait_ns / float(time_ns.sum())) for phase, line, wait_ns in places)
        yield from ((share, whole._replace(phase=phase, line=line)) for (phase, line), share in shares.items())
        yield max(1 - sum(shares.values()), 0.0), whole

    def _at_place(self, whole: Part, number: int, place: HostPlace) -> Part:
        part = whole._replace(phase=place.phase, line=user_line(place), stack=place.stack)
        if number in (DATA, COMPILING):
            return part._replace(cause=_WITHOUT_SAMPLES[number])
        if place.activity != "python":
            return part._replace(cause=place.activity)
        if number < MEDIUM:
            return part._replace(cause="launch" if number == SHORT else "sync")
        op = place.op or self._running_op(whole.gaps, place)
        return part._replace(cause="python") if op is None or op in COPY_OPS else part._replace(cause="slow op", op=op)

    def _running_op(self, gaps: Array, place: HostPlace) -> str | None:
        """The op that launched right after these gaps, if the host was at its line or in its backward pass."""
        awaited = self._awaited[gaps[self.time_ns[gaps].argmax()]]
        for op in (share.op for share in self._trace.variants[int(self.launches.variant[awaited])][2].op_shares):
            is_at_its_line = op.file is not None and (op.file, op.line) == (place.file, place.line)
            if place.phase == "backward" if op.phase in ("backward", "recompute") else is_at_its_line:
                return op.name
        return None


def _at_op(part: Part, op: Op) -> Part:
    line, inner = user_line(op), text.source_line(op.file, op.line)
    return part._replace(phase=op.phase or "other", line=line, stack=(f"{op.name} ({inner})",) if inner != line else ())


def idle_of(scope: Scope) -> list[Idle]:
    """One for each group of processes with GPUs of its own. Empty where idle time cannot be measured."""
    if not len(scope.launches) or not scope.has_true_clock or scope.trace.has_gaps or not scope.span_ns:
        return []
    return [each for each in (Idle(scope, *crew) for crew in scope.crews) if len(each.time_ns)]
