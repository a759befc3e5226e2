"""Which launches a range holds, and where they ran on the GPU.

The host may run far ahead of the GPU, so a range's own times say little. The order of launching is exact.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from mage_tui.analysis.launches.arrays import Array, grouped

REPLAY = "CUDAGraph.replay#"


def matching(names: Mapping[int, str], pattern: str) -> list[int]:
    """The ids of the names that `pattern` means. An exact name wins; otherwise `*` stands for any text."""
    exact = [name_id for name_id, name in names.items() if name == pattern]
    if exact or "*" not in pattern:
        return exact
    pieces = pattern.split("*")
    return [name_id for name_id, name in names.items() if _fits(name, pieces)]


def families(names: Mapping[int, str], ids: Iterable[int]) -> dict[str, list[int]]:
    """Groups the ids whose names differ only in their numbers, under a pattern that `matching` takes."""
    found = grouped(ids, lambda name_id: re.sub(r"\d+", "*", names.get(name_id, "?")))
    return {pattern if len(own) > 1 else names.get(own[0], "?"): own for pattern, own in found.items()}


def inside(launches: Array, ranges: Array) -> Array:
    """Whether each launch was made within any of the ranges."""
    held = np.zeros(len(launches), bool)
    for own_launches, own_ranges in _by_process(launches, ranges):
        begins, ends = ranges["begin_order"][own_ranges], ranges["end_order"][own_ranges]
        by_begin = np.argsort(begins, kind="stable")
        reach = np.concatenate(([0], np.maximum.accumulate(ends[by_begin])))
        orders = launches["order"][own_launches]
        held[own_launches] = orders < reach[np.searchsorted(begins[by_begin], orders)]
    return held


def on_gpu(launches: Array, ranges: Array) -> tuple[Array, Array, Array]:
    """For each range: the start of its first launch, the end of its last, and their number.

    A range that holds no launches keeps its times on the host, so its end may be OPEN.
    """
    starts, ends, counts = ranges["begin"].copy(), ranges["end"].copy(), np.zeros(len(ranges), np.int64)
    for own_launches, own_ranges in _by_process(launches, ranges):
        own_launches = own_launches[np.argsort(launches["order"][own_launches], kind="stable")]
        orders = launches["order"][own_launches]
        firsts = np.searchsorted(orders, ranges["begin_order"][own_ranges], side="right")
        stops = np.searchsorted(orders, ranges["end_order"][own_ranges])
        holding = stops > firsts
        if not holding.any():
            continue
        own_ranges, firsts, stops = own_ranges[holding], firsts[holding], stops[holding]
        launch_starts = launches["start"][own_launches]
        counts[own_ranges] = stops - firsts
        starts[own_ranges] = _least(launch_starts, firsts, stops)
        ends[own_ranges] = -_least(-launch_starts - launches["duration"][own_launches], firsts, stops)
    return starts, ends, counts


def _fits(name: str, pieces: list[str]) -> bool:
    """Matches a name against a wildcard pattern. A regular expression could take hours on many stars."""
    position, stop = len(pieces[0]), len(name) - len(pieces[-1])
    if position > stop or not name.startswith(pieces[0]) or not name.endswith(pieces[-1]):
        return False
    for piece in pieces[1:-1]:
        found = name.find(piece, position, stop)
        if found < 0:
            return False
        position = found + len(piece)
    return True


def _by_process(launches: Array, ranges: Array) -> Iterator[tuple[Array, Array]]:
    """The positions of each process's launches whose order is known, and of its ranges."""
    pids, ordered = np.ascontiguousarray(launches["pid"]), launches["order"] != 0
    for pid in np.unique(ranges["pid"]):
        yield np.flatnonzero((pids == pid) & ordered), np.flatnonzero(ranges["pid"] == pid)


def _least(values: Array, firsts: Array, stops: Array) -> Array:
    """The least of each `values[first:stop]`, at a cost that does not grow with how deeply those nest.

    Each slice is covered by two intervals of 2**level pieces, a piece being the values between neighbouring bounds.
    """
    is_bound = np.zeros(len(values) + 1, bool)
    is_bound[firsts] = is_bound[stops] = True
    piece_at = np.cumsum(is_bound) - 1
    table = np.minimum.reduceat(values, np.flatnonzero(is_bound[:-1]))
    firsts, stops = piece_at[firsts], piece_at[stops]
    levels = np.frexp(stops - firsts)[1] - 1
    least = np.empty(len(firsts), values.dtype)
    for level in range(levels.max() + 1):
        chosen, length = levels == level, 1 << level
        least[chosen] = np.minimum(table[firsts[chosen]], table[stops[chosen] - length])
        table = np.minimum(table[:-length], table[length:])
    return least
