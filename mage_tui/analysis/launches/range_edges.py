"""Makes ranges of their edges, which arrive in any order and may get lost."""

import numpy as np

from mage_tui.analysis.launches.arrays import OPEN, RANGE, Array

RANGE_EDGE = np.dtype(
    [("time", "<i8"), ("order", "<i8"), ("name", "<u4"), ("pid", "<u4"), ("serial", "<u2"), ("ends", "?")]
)
"""The two edges of a range have one serial. It is 0 on the end of a range that began before the recording."""


def pair_edges(edges: Array) -> tuple[Array, Array]:
    """The ranges that have ended, and the edges that have no partner."""
    edges = edges[np.lexsort((edges["order"], edges["serial"], edges["name"], edges["pid"]))]
    owners = _owners(edges)
    alike = (owners[1:] == owners[:-1]) & (edges["serial"][1:] == edges["serial"][:-1])
    begins = np.flatnonzero(alike & ~edges["ends"][:-1] & edges["ends"][1:])
    early = np.flatnonzero(edges["ends"] & (edges["serial"] == 0))
    firsts, lasts = np.append(begins, early), np.append(begins + 1, early)
    return _ranges(edges[firsts], edges[lasts]), np.delete(edges, np.append(firsts, lasts))


def still_open(unpaired: Array, ended: Array) -> Array:
    """The beginnings that no later range of their name follows. Any other has more likely lost its end."""
    begins = unpaired[~unpaired["ends"]]
    ended = ended[np.isin(ended["name"], begins["name"])]
    owners, kinds = np.unique(np.append(_owners(begins), _owners(ended)), return_inverse=True)
    latest = np.zeros(len(owners), np.int64)
    np.maximum.at(latest, kinds, np.append(begins["order"], ended["begin_order"]))
    found: Array = begins[begins["order"] == latest[kinds[: len(begins)]]]
    return found


def open_ranges(begins: Array) -> Array:
    return _ranges(begins, begins)


def _owners(named: Array) -> Array:
    owners: Array = named["pid"].astype(np.uint64) << np.uint64(32) | named["name"]
    return owners


def _ranges(first: Array, last: Array) -> Array:
    ranges = np.empty(len(first), RANGE)
    ranges["name"], ranges["pid"] = first["name"], first["pid"]
    for begin, end, field in (("begin", "end", "time"), ("begin_order", "end_order", "order")):
        ranges[begin] = np.where(first["ends"], 0, first[field])
        ranges[end] = np.where(last["ends"], last[field], OPEN)
    return ranges
