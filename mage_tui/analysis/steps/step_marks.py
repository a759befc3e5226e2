"""Where one process's steps begin and end: at ranges of the user, an optimizer, a graph or XLA, or at repeats."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mage_tui.analysis.launches.arrays import OPEN, RANGE, Array
from mage_tui.analysis.launches.intervals import covered
from mage_tui.analysis.launches.named_ranges import REPLAY, families, matching
from mage_tui.analysis.names.xla_names import module_of
from mage_tui.analysis.steps.repeats import ATTENTION, loop_cuts
from mage_tui.analysis.trace.window import Columns, Trace, by_variant
from mage_tui.records import Kernel

OPTIMIZER = "Optimizer.step#"
PROFILER_STEP = "ProfilerStep#"

MOST_LAUNCHES_OF_AN_OP = 4
LONGEST_CYCLE = 256
FEWEST_FOR_A_VOTE = 16
"""Among fewer marks, the misses that `_cycle_ends` forgives would hide a whole round."""


class Marks(NamedTuple):
    origin: str
    steps: Array
    """RANGE, in order."""
    has_lead_in: bool = False
    """The first has no mark at its beginning, so it holds all that the process did before."""
    has_gpu_times: bool = False
    """Otherwise the host's."""
    round_size: int | None = None
    """The optimizer steps or replays in a step, where it is made of those."""


class Launched:
    """One process's launches in the order of launching. Those whose order is unknown are in no step."""

    def __init__(self, launches: Columns) -> None:
        self.launches = launches.where(launches.order != 0)
        self.by_order = np.argsort(self.launches.order, kind="stable")
        self._orders = self.launches.order[self.by_order]

    def bounds(self, ranges: Array) -> tuple[Array, Array]:
        """Each range's slice of `by_order`."""
        firsts = np.searchsorted(self._orders, ranges["begin_order"], side="right")
        return firsts, np.maximum(np.searchsorted(self._orders, ranges["end_order"]), firsts)

    def sums(self, values: Array, ranges: Array) -> Array:
        """Over each range, of a whole number for each of `launches`."""
        running = np.concatenate(([0], np.cumsum(values[self.by_order], dtype=np.int64)))
        firsts, stops = self.bounds(ranges)
        sums: Array = running[stops] - running[firsts]
        return sums


def marks_of(trace: Trace, pid: int, launched: Launched, step: str | None) -> Marks | None:
    """Returns the process's steps, by the first kind of mark that it has."""
    if step is not None:
        named = _outermost(trace, pid, step)
        return Marks(f"the range '{step}'", named) if len(named) else None
    updates, replays = _outermost(trace, pid, f"{OPTIMIZER}*"), _outermost(trace, pid, f"{REPLAY}*")
    if windows := trace.windows.get(pid):
        # One that began in a pause lacks its launches, and would pass for another optimizer's.
        updates = updates[covered(updates["begin"], updates["begin"] + 1, windows.host_pauses) == 0]
    real = ~launched.launches.tuning
    replays = replays[launched.sums(real, replays) > 0]
    is_torch_trace = any(clock.is_torch_profiler for clock in trace.clocks)
    # A live run misses what is launched under the program's own profiler.
    profiled = _outermost(trace, pid, f"{PROFILER_STEP}*") if is_torch_trace else replays[:0]
    by_profiler = Marks("torch.profiler's step", profiled) if len(profiled) else None
    if len(updates) > 1:
        # A captured optimizer runs eagerly a few times first, and from then on only inside the graph.
        later = replays[replays["begin"] >= updates["end"][-1]]
        if len(later) < 2 or launched.sums(real, later).sum() <= launched.sums(real, _between(updates)[1:]).sum():
            marks = _optimizer_marks(trace, launched, updates)
            # A few updates hardly show which of them take turns, and the profiler was told.
            is_shared = len(profiled) > 1 and 2 * len(profiled) <= len(updates) < FEWEST_FOR_A_VOTE
            return by_profiler if by_profiler and (is_shared or len(marks.steps) < 2) else marks
    if len(replays) > 1 and len(profiled) < 2:
        return _replay_marks(trace, launched, replays, any(clock.is_imported for clock in trace.clocks)) or by_profiler
    return by_profiler or _xla_marks(trace, pid, launched)


def repeat_marks(trace: Trace, pid: int, launched: Launched) -> Marks | None:
    """Returns the steps that the launches alone show, unless an optimizer or graphs will mark them, or fail to."""
    if len(_outermost(trace, pid, f"{OPTIMIZER}*")) or len(_outermost(trace, pid, f"{REPLAY}*")) > 1:
        return None
    own = launched.launches
    launches = own.at(launched.by_order[~own.tuning[launched.by_order]])
    cuts = loop_cuts(trace, launches)
    if cuts is None:
        return None
    # When a launch was made is not recorded, so these have the GPU's times.
    ends = np.zeros(len(cuts), RANGE)
    ends["pid"], ends["end_order"] = pid, np.append(launches.order, launches.order[-1] + 1)[cuts]
    ends["end"] = np.maximum.accumulate(launches.end)[cuts - 1]
    ends["end"][0] = launches.start[cuts[0]]
    # Kernels are loaded in the first round, which shows in it unless it is a single launch.
    ends = ends[int(cuts[1] - cuts[0] > 1) :]
    return Marks("the repeating launches", _between(ends), True, has_gpu_times=True)


def _xla_marks(trace: Trace, pid: int, launched: Launched) -> Marks | None:
    """A step ends with each run of the compiled function that takes most time, unless that is one op of many."""
    modules = {key: module for key, name in trace.range_names.items() if (module := module_of(name))}
    ranges = trace.ranges
    runs = ranges[np.isin(ranges["name"], list(modules)) & (ranges["pid"] == pid) & (ranges["end_order"] != OPEN)]
    if len(runs) < 2:
        return None
    own = launched.launches
    times = launched.sums(own.duration, runs)
    # A function that is compiled for each shape has one name and many ids.
    names, name_at = np.unique([modules[key].name for key in modules], return_inverse=True)
    functions = np.zeros(max(modules) + 1, np.intp)
    functions[list(modules)] = name_at
    main = np.bincount(functions[runs["name"]], times).argmax()
    is_main = (functions[runs["name"]] == main) & (times > 0)
    # With several GPUs, a thread for each runs the function at the same time.
    ends = _last_of_overlapping(runs[is_main])
    if len(ends) < 2:
        return None
    share = times[is_main].sum() / own.duration[own.order > runs["begin_order"][is_main].min()].sum()
    firsts, stops = launched.bounds(ends)
    is_step = share >= 0.9 or (share >= 0.25 and np.median(stops - firsts) > MOST_LAUNCHES_OF_AN_OP)
    return Marks(f"a run of {names[main]}", _between(ends), True) if is_step else None


def _last_of_overlapping(ranges: Array) -> Array:
    ranges = _unnested(ranges)
    last: Array = ranges[np.append(ranges["begin"][1:] >= ranges["end"][:-1], True)[: len(ranges)]]
    return last


def _outermost(trace: Trace, pid: int, pattern: str) -> Array:
    """Returns the outermost matching ranges that have ended. An optimizer that wraps another marks a step twice."""
    ranges = trace.ranges
    wanted = np.isin(ranges["name"], matching(trace.range_names, pattern)) & (ranges["pid"] == pid)
    return _unnested(ranges[wanted & (ranges["end_order"] != OPEN)])


def _unnested(ranges: Array) -> Array:
    ranges = ranges[np.lexsort((-ranges["end"], ranges["begin"]))]
    reach = np.concatenate(([-OPEN], np.maximum.accumulate(ranges["end"])))[:-1]
    outermost: Array = ranges[ranges["end"] > reach]
    return outermost


def _optimizer_marks(trace: Trace, launched: Launched, updates: Array) -> Marks:
    # With nothing launched between two optimizers, they finish the same step.
    firsts, stops = launched.bounds(updates)
    ends_step = np.append(firsts[1:] > stops[:-1], True)
    is_two_alike = ends_step.sum() == 2 and 2 * (ends_step.argmax() + 1) == len(updates)
    last_ones = updates[ends_step] if ends_step.sum() > 2 or is_two_alike else updates
    # Two optimizers of one class share a name, but their kernels' grids differ.
    shapes = by_variant(trace, lambda _, variant: hash(variant.grid or ()) % (1 << 31), np.int64)
    identities = launched.sums(shapes[launched.launches.variant], last_ones) + last_ones["name"]
    ends = last_ones[_optimizer_round_ends(last_ones["name"], identities)]
    # Not a mean: those outside the window have no launches between them, and so look like one long round.
    apart = np.diff(np.searchsorted(updates["begin"], ends["begin"]))
    each = int(np.quantile(apart, 0.5, method="lower")) if len(apart) else 1
    origin = "the optimizer's step" if each == 1 else f"a round of {each} optimizer steps"
    return Marks(origin, _between(ends), True, round_size=each)


def _replay_marks(trace: Trace, launched: Launched, replays: Array, is_imported: bool) -> Marks | None:
    """Returns None where the graphs are pieces of a model, and nothing shows which piece is its last."""
    afterwards = replays[:-1].copy()
    afterwards["begin_order"], afterwards["end_order"] = replays["end_order"][:-1] - 1, replays["begin_order"][1:] + 1

    def followed_by(is_wanted: Callable[[Kernel], object]) -> Array:
        wanted = by_variant(trace, lambda kernel, _: bool(is_wanted(kernel)))[launched.launches.variant]
        return launched.sums(wanted, afterwards) > 0

    # Inference engines cut a model at its attention, which runs eagerly between the pieces.
    is_piece = followed_by(lambda kernel: ATTENTION.search(kernel.full_name))
    has_pieces = len(replays) > 2 and is_piece.mean() > 0.5
    ends = replays[np.append(~is_piece, True)] if has_pieces and not is_piece.all() else _round_ends(trace, replays)
    if len(ends) < len(replays):
        each = round(len(replays) / len(ends))
        origin = "a graph's replay" if each == 1 else f"a round of {each} graph replays"
        return Marks(origin, _between(ends), True, round_size=each)
    # An import knows a graph only by what it runs, so a model's layers look alike. No result is read between those.
    may_be_layers = (
        is_imported
        and followed_by(lambda kernel: kernel.kind not in ("memcpy", "memset")).mean() > 0.5
        and followed_by(lambda kernel: kernel.kind == "memcpy" and "DtoH" in kernel.name).mean() < 0.5
    )
    if (has_pieces or may_be_layers) and (around := _ranges_around(trace, replays)):
        return around
    return None if has_pieces else Marks("a graph's replay", _between(replays), True, round_size=1)


def _round_ends(trace: Trace, replays: Array) -> Array:
    ends: Array = replays[_cycle_ends(replays["name"])]
    if len(ends) == len(replays):
        # A model cut into pieces replays them in the order of capture, with another set for each batch size.
        names, name_at = np.unique(replays["name"], return_inverse=True)
        digits = [trace.range_names[name].removeprefix(REPLAY) for name in names.tolist()]
        numbers = np.array([int(each) if each.isdecimal() and len(each) < 10 else 0 for each in digits])[name_at]
        goes_on = np.diff(numbers) == 1
        if goes_on.mean() >= 0.75 and not goes_on.all():
            ends = replays[np.append(~goes_on, True)]
    return ends


def _ranges_around(trace: Trace, replays: Array) -> Marks | None:
    """Returns the innermost ranges that share most of the replays out among them, the same number to each."""
    ranges = trace.ranges[(trace.ranges["pid"] == replays["pid"][0]) & (trace.ranges["end_order"] != OPEN)]

    def held(by: Array) -> Array:
        return np.searchsorted(replays["begin"], by["end"]) - np.searchsorted(replays["begin"], by["begin"])

    ranges, found = ranges[held(ranges) > 1], []
    for pattern, names in families(trace.range_names, np.unique(ranges["name"]).tolist()).items():
        own = _unnested(ranges[np.isin(ranges["name"], names)])
        counts = held(own)
        if len(own) > 1 and counts[counts == np.median(counts)].sum() > len(replays) / 2:
            found.append(Marks(f"the range '{pattern}'", own))
    return max(found, key=lambda marks: len(marks.steps), default=None)


def _between(marks: Array) -> Array:
    """From the end of each to the end of the next, after one that leads up to the first."""
    steps = marks.copy()
    # A launch with the very order of a mark's end is not inside that range, so it belongs to the next step.
    steps["begin_order"] = np.concatenate(([0], marks["end_order"][:-1] - 1))
    steps["begin"] = np.concatenate(([-OPEN], marks["end"][:-1]))
    return steps


def _cycle_ends(identities: Array) -> Array:
    """Returns the positions of the marks that close each round, where several take turns; otherwise all positions."""
    settled = identities[len(identities) // 4 :][-8 * LONGEST_CYCLE :]
    periods = range(1, min(max(len(settled) // 2, 1), LONGEST_CYCLE) + 1)
    misses = np.array([np.count_nonzero(settled[period:] != settled[:-period]) for period in periods])
    period = int(np.argmax(misses <= 2 * misses.min() + 2)) + 1
    if period == 1 or misses[period - 1] > 0.2 * (len(settled) - period):
        return np.arange(len(identities))
    members, counts = np.unique(settled[-period:], return_counts=True)
    if counts.min() > 1:
        return np.arange(period - 1, len(identities), period)
    closer = max(members[counts == 1], key=lambda member: int(np.argmax(identities == member)))
    ends = np.flatnonzero(identities == closer)
    # In its first round an optimizer also makes its state, and so looks like another.
    return np.concatenate((np.arange(ends[0] % period, ends[0], period), ends))


def _optimizer_round_ends(names: Array, identities: Array) -> Array:
    """Like `_cycle_ends`, but a few marks are enough if they repeat exactly, from the first round or the second."""
    count = len(names)
    if count < FEWEST_FOR_A_VOTE:
        periods = [each for each in range(1, count // 2 + 1) if _repeats(identities, each)]
        periods += [each for each in range(1, count // 3 + 1) if _repeats(identities[each:], each)]
        if (kinds := len(np.unique(names))) > 1:
            periods += [period for period in range(2, count) if _repeats(names, period)] + [count] * (kinds == count)
        if periods:
            return np.arange(min(periods) - 1, count, min(periods))
    return _cycle_ends(identities)


def _repeats(values: Array, period: int) -> bool:
    return bool((values[period:] == values[:-period]).all())
