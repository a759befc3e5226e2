"""Gives the kernels of a JAX program their ops and named scopes, from the ranges that XLA puts around its thunks.

A thunk that launches by itself holds its launches. Most are only recorded into a CUDA graph, so their ranges hold
nothing. Names do not tie those to kernels: equal fusions share one kernel, and a library's have their own names. So
the graph's kernels are aligned with the thunks, which are in the same order.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

import numpy as np

from mage_tui.analysis.launches.arrays import OPEN, Array, run_starts
from mage_tui.analysis.names.xla_names import Module, Thunk, module_of, scopes_of, thunk_of
from mage_tui.records import Kernel, Op, OpShare, Variants

MOST_PAIRS = 40_000_000
"""Of kernels and thunks, in one alignment."""
RUNS_TRIED = 3
NONE = -1


def has_xla_ranges(names: Iterable[str] | Mapping[int, str]) -> bool:
    return any(name.startswith("XlaModule:") for name in (names.values() if isinstance(names, Mapping) else names))


def xla_ops(
    launches: Array, ranges: Array, names: Mapping[int, str], variants: Variants
) -> dict[int, tuple[OpShare, ...]]:
    """Returns `likely_ops` by variant, from a late run of each compiled function among the launches."""
    modules = {key: module for key, name in names.items() if (module := module_of(name))}
    thunks = {key: thunk for key, name in names.items() if (thunk := thunk_of(name))}
    ranges = ranges[ranges["end_order"] != OPEN]
    times: defaultdict[int, Counter[Op]] = defaultdict(Counter)
    calls: defaultdict[int, Counter[Op]] = defaultdict(Counter)
    all_runs = ranges[np.isin(ranges["name"], list(modules))]
    for pid in np.unique(all_runs["pid"]).tolist():
        own = launches[launches["pid"] == pid]
        own = own[np.lexsort((own["start"], own["order"]))]
        orders = np.ascontiguousarray(own["order"])
        marked = ranges[np.isin(ranges["name"], list(thunks)) & (ranges["pid"] == pid)]
        thunk_ranges = _ThunkRanges(marked)
        for key in np.unique(all_runs["name"][all_runs["pid"] == pid]).tolist():
            runs = all_runs[(all_runs["name"] == key) & (all_runs["pid"] == pid)]
            firsts, stops = np.searchsorted(orders, runs["begin_order"]), np.searchsorted(orders, runs["end_order"])
            seen = np.flatnonzero(stops > firsts)
            if not len(seen):
                continue
            # The launches of the very latest may not all have come.
            best = max(seen[::-1][:RUNS_TRIED], key=lambda each: stops[each] - firsts[each])
            held = own[firsts[best] : stops[best]]
            recorded = thunk_ranges.recorded(runs)
            ops = _ops_of([thunks[name] for name in recorded], modules[key])
            for position, thunk in _owners(held, thunk_ranges.inside(runs[best]), recorded, thunks, variants):
                op = ops.get(thunk) or _op_of(thunk, modules[key])
                variant = int(held["variant"][position])
                times[variant][op] += len(seen) * max(int(held["duration"][position]), 1)
                calls[variant][op] += len(seen)
    return {variant: _shares(times[variant], calls[variant]) for variant in times}


def _shares(times: Counter[Op], calls: Counter[Op]) -> tuple[OpShare, ...]:
    total_ns, count = times.total(), calls.total()
    return tuple(OpShare(op, ns / total_ns, *[calls[op] / count] * 3) for op, ns in times.most_common())


def _ops_of(thunks: list[Thunk], module: Module) -> dict[Thunk, Op]:
    """XLA loses the names of some fusions. Those get what the named thunks before and after them have in common."""
    ops = [_op_of(thunk, module) for thunk in thunks]
    for before, after in pairwise([at for at, op in enumerate(ops) if op.layer or op.phase]):
        first, last = ops[before], ops[after]
        pairs = zip((first.layer or "").split("."), (last.layer or "").split("."), strict=False)
        layer = ".".join(name for name, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)) or None
        for at in range(before + 1, after):
            if not thunks[at].path:
                ops[at] = replace(ops[at], layer=layer, phase=first.phase if first.phase == last.phase else None)
    return dict(zip(thunks, ops, strict=True))


def _op_of(thunk: Thunk, module: Module) -> Op:
    is_whole = not module.prefix or thunk.path.startswith(module.prefix)
    layer, primitive, phase = scopes_of(thunk.path if is_whole else f"{module.prefix}/{thunk.path}")
    return Op(primitive or _stem(thunk.hlo_op), layer=layer, phase=phase)


def _stem(name: str) -> str:
    return re.sub(r"([._]\d+)+$", "", name)


class _ThunkRanges:
    def __init__(self, ranges: Array) -> None:
        self._ranges = ranges[np.argsort(ranges["begin_order"], kind="stable")]
        self._begins = np.ascontiguousarray(self._ranges["begin_order"])

    def inside(self, run: np.void) -> Array:
        first, stop = np.searchsorted(self._begins, (run["begin_order"], run["end_order"]))
        return self._ranges[first:stop]

    def recorded(self, runs: Array) -> list[int]:
        """Returns a function's thunks in order. A graph is recorded in an early run, and again if its buffers move."""
        tried = (*runs[:RUNS_TRIED], *runs[-RUNS_TRIED:])
        found: list[list[int]] = [list(dict.fromkeys(self.inside(run)["name"].tolist())) for run in tried]
        return max(found, key=len)


def _owners(
    held: Array, inside: Array, recorded: list[int], thunks: Mapping[int, Thunk], variants: Variants
) -> Iterator[tuple[int, Thunk]]:
    """Yields the position of each launch of a run whose thunk is found, and that thunk."""
    orders = np.ascontiguousarray(held["order"])
    firsts, stops = np.searchsorted(orders, inside["begin_order"]), np.searchsorted(orders, inside["end_order"])
    innermost, holds = np.full(len(held), NONE), stops > firsts
    for name, first, stop in zip(*(each[holds].tolist() for each in (inside["name"], firsts, stops)), strict=True):
        innermost[first:stop] = name
    graphs: dict[tuple[int, bytes], list[range]] = defaultdict(list)
    starts = run_starts(orders).tolist()
    for first, stop in zip(starts, [*starts[1:], len(held)], strict=True):
        name = int(innermost[first])
        if stop - first > 1:
            graphs[name, held["variant"][first:stop].tobytes()].append(range(first, stop))
        elif name != NONE and not thunks[name].hlo_op.startswith("command_buffer"):
            yield first, thunks[name]
    launching = set(inside["name"][holds].tolist())
    in_graphs = [thunks[name] for name in recorded if name not in launching]
    # A loop launches one graph many times.
    nodes = [same for launched in graphs.values() for same in zip(*launched, strict=True)]
    kernels = [variants[int(held["variant"][same[0]])][1] for same in nodes]
    for same, thunk in zip(nodes, _aligned(kernels, in_graphs), strict=True):
        if thunk is not None:
            yield from ((position, thunk) for position in same)


def _aligned(kernels: Sequence[Kernel], thunks: Sequence[Thunk]) -> list[Thunk | None]:
    """Pairs kernels with thunks in order, so that most names agree. A library's other kernels join their neighbour."""
    found: list[Thunk | None] = [None] * len(kernels)
    if not kernels or not thunks or len(kernels) * len(thunks) > MOST_PAIRS:
        return found
    symbols = np.array([re.sub(r"\W", "_", thunk.hlo_op) for thunk in thunks])
    stems = np.array([_stem(each) for each in symbols.tolist()])
    is_call = ~np.isin(stems, [_stem(kernel.full_name) for kernel in kernels])
    is_copy = np.char.find(stems, "copy") >= 0
    scores = {}
    for kernel in set(kernels):
        is_alike = stems == _stem(kernel.full_name)
        if kernel.kind in ("memcpy", "memset"):
            scores[kernel] = (is_call & is_copy & (kernel.kind == "memcpy")).astype(np.uint16)
        elif is_alike.any():
            scores[kernel] = (2 * is_alike + (symbols == kernel.full_name)).astype(np.uint16)
        else:
            scores[kernel] = (is_call & ~is_copy).astype(np.uint16)
    best = np.zeros((len(kernels) + 1, len(thunks) + 1), np.uint16)
    for row, kernel in enumerate(kernels):
        best[row + 1, 1:] = np.maximum.accumulate(np.maximum(best[row, 1:], best[row, :-1] + scores[kernel]))
    row, column = len(kernels), len(thunks)
    calls = set()
    while row and column:
        if best[row, column] == best[row, column - 1]:
            column -= 1
        elif best[row, column] == best[row - 1, column]:
            row -= 1
        else:
            row, column = row - 1, column - 1
            found[row] = thunks[column]
            if is_call[column]:
                calls.add(thunks[column])
    for row in reversed(range(len(kernels) - 1)):
        if found[row] is None and kernels[row].kind == "memset" and found[row + 1] in calls:
            found[row] = found[row + 1]
    for row in range(1, len(kernels)):
        if found[row] is None and kernels[row].kind == "library" and found[row - 1] in calls:
            found[row] = found[row - 1]
    return found
