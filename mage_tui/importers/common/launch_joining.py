"""Ties a capture's launches to their calls, ops and ranges, a part at a time."""

import re
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from mage_tui.analysis.launches.arrays import OPEN, ORDERED_LAUNCH, Array, by_start, run_starts, union
from mage_tui.analysis.launches.named_ranges import REPLAY
from mage_tui.importers.common.host_calls import Behind, Host
from mage_tui.importers.common.host_events import host_samples, memory_samples
from mage_tui.importers.common.nesting import NONE, groups
from mage_tui.importers.common.parsed_profile import SPAN, Api, Capture, Numbered, Progress, Spool
from mage_tui.importers.common.places import NOWHERE, Places
from mage_tui.records import Event, clocks

LONGEST_NS = 1 << 46
"""Of one launch: about 20 hours."""
WILD_NS = 1_000_000_000
"""A launch that is this far out of its stream's order has a wrong time."""
MOST_USES = 100_000
INDEX_STEP = 1024
_TUNING = re.compile(r"(CachingAutotuner\.(benchmark_all_configs|coordinate_descent_tuning)|\w*Benchmarker\.benchmark)")
_REPLAYED = np.dtype([("time", "<i8"), ("thread", "<u4"), ("content", "<u8")])


class Use(NamedTuple):
    """What becomes a variant."""

    config: int
    api: int
    op: int
    backward: int
    place: int = NOWHERE
    is_overflow: bool = False


class Joined:
    """`launches` has the number of a Use as its variant, and as its order the time of its call, or OPEN."""

    def __init__(self, capture: Capture, progress: Progress) -> None:
        self.launches = Spool(ORDERED_LAUNCH)
        self.parts: list[tuple[int, int, Array]] = []
        """Each is by start: its first position, its length, and the start of every INDEX_STEP-th launch."""
        self.uses: Numbered[Use] = Numbered()
        self.op_calls: Counter[int] = Counter()
        """By Use: the calls of its op in which it has the first kernel."""
        self.pids: set[int] = set()
        self.dropped = self.unordered = self.total_ns = 0
        self.first_ns, self.last_ns, self.first_call_ns = OPEN, -OPEN, OPEN
        self._capture = capture
        self._pid_of_thread = np.array([pid for pid, _ in capture.threads] or [0], np.uint32)
        self._is_kernel = np.array([each.what == "kernel" for each in capture.configs], bool)
        gpus: Numbered[Hashable] = Numbered()
        self._gpu_of_config = np.array([gpus[each.card] for each in capture.configs], np.uint32)
        self._replayed: list[Array] = []
        self._tuning = self._tuning_spans()
        host, self.places = Host(capture), Places(capture)
        self._is_counted = np.zeros(len(host.op_of_call), bool)
        for launches in capture.launches.parts():
            self._add(launches, host)
            progress((len(self.launches) + self.dropped) / len(capture.launches))
        self.events: list[Event] = list(memory_samples(capture))
        """With the capture's times and pids."""
        if len(self.launches) and clocks.traits(capture.clock).is_torch_profiler:
            self.events += host_samples(
                capture, host, self.places, (min(self.first_ns, self.first_call_ns), self.last_ns)
            )
        self._mark_replays()
        del self._capture, self._is_counted, self._replayed

    def _add(self, raw: Array, host: Host) -> None:
        # CUPTI gives zero times to work that had not ended.
        is_timed = (raw["duration"] >= 0) & (raw["duration"] < LONGEST_NS) & ((raw["start"] | raw["duration"]) != 0)
        is_timed[is_timed] = ~self._is_wild(raw[is_timed])
        self.dropped += len(raw) - int(is_timed.sum())
        if not len(raw := raw[is_timed]):
            return
        behind = host.behind(raw)
        launches = np.zeros(len(raw), ORDERED_LAUNCH)
        for name in ("start", "duration", "stream"):
            launches[name] = raw[name]
        caller = self._pid_of_thread[np.where(behind.is_known, behind.thread, 0)]
        launches["pid"] = np.where(raw["pid"] != 0, raw["pid"], caller)
        launches["order"] = np.where(behind.is_known, behind.time, OPEN)
        is_replayed = behind.api == Api.GRAPH
        # An op that replays a graph is not what its kernels do.
        behind.op_call[is_replayed] = behind.backward[is_replayed] = NONE
        launches["variant"] = self._uses_of(raw, behind, host)
        self._count_op_calls(launches["variant"], np.where(self._is_kernel[raw["config"]], behind.op_call, NONE))
        self._note_replays(raw[is_replayed], behind.time[is_replayed], behind.thread[is_replayed])
        for pid, (begins, ends) in self._tuning.items():
            inside = np.searchsorted(begins, launches["order"]) > np.searchsorted(ends, launches["order"])
            launches["tuning"] |= inside & (launches["pid"] == pid)

        launches = by_start(launches)
        self.parts.append((len(self.launches), len(launches), launches["start"][::INDEX_STEP].copy()))
        self.launches.add(launches)
        self.pids.update(np.unique(launches["pid"]).tolist())
        self.unordered += len(raw) - int(behind.is_known.sum())
        self.total_ns += int(raw["duration"].sum())
        self.first_ns = min(self.first_ns, int(launches["start"][0]))
        self.last_ns = max(self.last_ns, int((raw["start"] + raw["duration"]).max()))
        self.first_call_ns = min(self.first_call_ns, int(launches["order"].min()))

    def _is_wild(self, raw: Array) -> Array:
        """Whether each starts far from where its call puts it. A stream runs in order, so a pause never looks so."""
        is_wild = np.zeros(len(raw), bool)
        if len(raw) < 3 or np.diff(np.sort(raw["start"])).max() <= WILD_NS:
            return is_wild
        lanes = np.stack([raw["pid"], self._gpu_of_config[raw["config"]], raw["stream"]])
        order = np.lexsort((raw["key"], *lanes))
        order = order[raw["key"][order] >= 0]
        for own in np.split(order, np.flatnonzero(np.diff(lanes[:, order]).any(axis=0)) + 1):
            starts = raw["start"][own]
            is_wild[own] = _is_late(starts) | _is_late(-starts[::-1])[::-1]
        return is_wild

    def _uses_of(self, raw: Array, behind: Behind, host: Host) -> Array:
        ops, has_op = np.full(len(raw), NONE), behind.op_call != NONE
        ops[has_op] = host.op_of_call[behind.op_call[has_op]]
        places = np.full(len(raw), NOWHERE)
        for own in groups(behind.thread, behind.is_known & (behind.api != Api.GRAPH)):
            places[own] = self.places.at(int(behind.thread[own[0]]), behind.op_time[own])
        keys = np.stack([raw["config"], behind.api, ops, behind.backward, places], axis=1).astype(np.int32)
        _, firsts, inverse = np.unique(keys.view("V20").ravel(), return_index=True, return_inverse=True)
        numbers = np.empty(len(firsts), np.uint32)
        for position in np.argsort(firsts).tolist():
            use = Use(*keys[firsts[position]].tolist())
            if len(self.uses) >= MOST_USES and use not in self.uses:
                use = Use(use.config, use.api, NONE, NONE, is_overflow=True)
            numbers[position] = self.uses[use]
        return numbers[inverse]

    def _count_op_calls(self, uses: Array, op_calls: Array) -> None:
        calls, firsts = np.unique(op_calls, return_index=True)
        calls, firsts = calls[calls != NONE], firsts[calls != NONE]
        self.op_calls.update(uses[firsts[~self._is_counted[calls]]].tolist())
        self._is_counted[calls] = True

    def _note_replays(self, raw: Array, times: Array, threads: Array) -> None:
        """A graph is known by what it runs, since few files give its id."""
        replayed = np.empty(len(raw), _REPLAYED)
        mixed = (raw["graph"].astype(np.uint64) << np.uint64(32) | raw["config"]) + np.uint64(1)
        mixed *= np.uint64(0x9E3779B97F4A7C15)
        replayed["time"], replayed["thread"], replayed["content"] = times, threads, mixed ^ (mixed >> np.uint64(29))
        self._replayed.append(_by_call(replayed))

    def _mark_replays(self) -> None:
        """Adds the ranges that a live run has around graph replays, which step detection uses."""
        replays = _by_call(np.concatenate([np.empty(0, _REPLAYED), *self._replayed]))
        graphs: Numbered[int] = Numbered()
        spans = []
        for time, thread, content in replays.tolist():
            if (name := self._capture.range_number(f"{REPLAY}{graphs[content] + 1}")) is not None:
                spans.append((time - 1, time + 1, thread, name, 0))
        self._capture.ranges.add(np.array(spans, SPAN))

    def _tuning_spans(self) -> dict[int, tuple[Array, Array]]:
        """Returns the intervals in which torch.compile was autotuning, by process."""
        names = [number for name, number in self._capture.range_names.items() if _TUNING.match(name)]
        parts = [part[np.isin(part["what"], names)] for part in self._capture.ranges.parts()] if names else []
        spans = np.concatenate([np.empty(0, SPAN), *parts])
        spans = spans[spans["end"] != OPEN]
        pids = self._pid_of_thread[spans["thread"]]
        return {int(pids[own[0]]): union(spans["begin"][own], spans["end"][own]) for own in groups(pids)}


def _is_late(starts: Array) -> Array:
    """Whether each is far later than the two after it, and than the one before it."""
    is_late = np.zeros(len(starts), bool)
    is_late[:-2] = starts[:-2] - np.maximum(starts[1:-1], starts[2:]) > WILD_NS
    is_late[1:] &= np.diff(starts) > WILD_NS
    return is_late


def _by_call(replayed: Array) -> Array:
    if not len(replayed):
        return replayed
    replayed = replayed[np.lexsort((replayed["thread"], replayed["time"]))]
    firsts = run_starts(replayed[["time", "thread"]])
    calls: Array = replayed[firsts]
    calls["content"] = np.add.reduceat(replayed["content"], firsts)
    return calls
