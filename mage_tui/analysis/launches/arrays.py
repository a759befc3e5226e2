"""Launches in bulk, and what can be said of when they ran."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Item = TypeVar("Item")
Key = TypeVar("Key")

LAUNCH = np.dtype(
    [("start", "<i8"), ("duration", "<i8"), ("variant", "<u4"), ("stream", "<u4"), ("pid", "<u4"), ("tuning", "?")]
)
ORDERED_LAUNCH = np.dtype([*LAUNCH.descr, ("order", "<i8")])
"""`order` rises with the moment of launching, across the threads of one process. A graph's kernels share one.
It is 0 where it is unknown."""
RANGE = np.dtype(
    [("name", "<u4"), ("pid", "<u4"), ("begin_order", "<i8"), ("end_order", "<i8"), ("begin", "<i8"), ("end", "<i8")]
)
"""A named interval of host time. It holds its process's launches whose order lies between its own two."""
OPEN = 1 << 62
"""The `end` and `end_order` of a range that has not ended."""
NO_STREAM = 0xFFFFFFFF
NO_DEVICE = -1


class Chunk(NamedTuple):
    """A batch of stored launches, which is loaded only when it is needed. Chunks may overlap in time."""

    id: int
    first_start_ns: int
    last_end_ns: int
    size: int
    """How many launches it had when it was listed. A live session's last chunk grows."""
    member: int = 0
    """In a folder, the session that it belongs to."""


LoadChunk = Callable[[Chunk], Array | None]
"""Gives ORDERED_LAUNCH, or None if a live session's cap has dropped the chunk since it was listed."""


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def with_order(launches: Array) -> Array:
    if launches.dtype == ORDERED_LAUNCH:
        return launches
    ordered = np.zeros(len(launches), ORDERED_LAUNCH)
    ordered[list(LAUNCH.names or ())] = launches
    return ordered


def concatenated(parts: Sequence[Array]) -> Array:
    """Joins record arrays of one dtype. NumPy would copy them field by field, several times slower."""
    plain = np.dtype((np.void, parts[0].itemsize))
    return np.concatenate([part.view(plain) for part in parts]).view(parts[0].dtype)


def taken(records: Array, positions: Array) -> Array:
    """Selects records by position, as plain bytes, for which NumPy releases the GIL."""
    return records.view((np.void, records.itemsize)).take(positions).view(records.dtype)


def by_start(launches: Array) -> Array:
    starts = launches["start"].copy()
    return taken(launches, np.argsort(starts, kind="stable")) if (starts[1:] < starts[:-1]).any() else launches


def run_starts(ordered: Array) -> Array:
    """Where each run of equal values begins."""
    return np.flatnonzero(np.concatenate(([True], ordered[1:] != ordered[:-1]))[: len(ordered)])


def union(starts: Array, ends: Array) -> tuple[Array, Array]:
    """The same time, covered by ordered intervals that do not overlap."""
    if (starts[1:] < starts[:-1]).any():
        order = np.argsort(starts, kind="stable")
        starts, ends = starts[order], ends[order]
    reach = np.maximum.accumulate(ends)
    opens = np.concatenate(([True], starts[1:] > reach[:-1]))[: len(starts)]
    return starts[opens], reach[np.roll(opens, -1)]
