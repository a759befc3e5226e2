"""Reads the marks that collector.c puts among a buffer's records.

A mark's top two bits are its type. An op's has 30 bits that number the call, then 32 for the op, or only zeros at
its end. A range's has 18 bits for its name, 12 for its serial, and the low 32 of its moment in microseconds. A
window's edge has its number.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mage_tui.analysis.launches.arrays import Array
from mage_tui.analysis.launches.range_edges import RANGE_EDGE
from mage_tui.recorder.frames import MARK_RECORD, OP_AT_REQUEST_RECORD, RECORD

EDGE, OP, BEGIN, END = range(4)
LOW_HALF = 0xFFFFFFFF


class Parted(NamedTuple):
    records: bytes
    """The kernels, copies and memsets."""
    op_calls: Array | None
    """For each of those, the bits of the op's mark that it was launched under, or 0."""
    range_marks: bytes = b""
    edge_marks: Array = np.zeros(0, RECORD)


def part(data: bytes) -> Parted:
    """Separates a buffer's marks from its launches. `compress` and `take` are far quicker on records than indexing."""
    records = np.frombuffer(data, RECORD)
    is_mark = records["kind"] >= MARK_RECORD
    marks = records.compress(is_mark)
    if not len(marks):
        return Parted(data, None)
    if marks["kind"].max() == MARK_RECORD and marks["bytes"].min() >= BEGIN << 62:
        return Parted(records.compress(~is_mark).tobytes(), None, marks.tobytes())
    at_request = marks["bytes"][marks["kind"] == OP_AT_REQUEST_RECORD]
    records = records.compress(records["kind"] != OP_AT_REQUEST_RECORD)
    correlations = records["correlation"]
    records = records.take(np.argsort((correlations - correlations[:1]).view(np.int32), kind="stable"))
    is_mark = records["kind"] == MARK_RECORD
    bits = records["bytes"].view(np.int64)
    types = np.where(is_mark, bits >> 62 & 3, 0)
    states = np.append(at_request.astype(np.int64).sum(), bits[types == OP] & ((1 << 62) - 1))
    op_calls = states[np.cumsum(types == OP)[~is_mark]]
    range_marks = records.compress(types > OP).tobytes()
    edge_marks = records.compress(is_mark & (types == EDGE))
    return Parted(records.compress(~is_mark).tobytes(), op_calls if op_calls.any() else None, range_marks, edge_marks)


def names_of(range_marks: bytes) -> list[int]:
    """Lists the collector's name id of each mark."""
    return [bits >> 44 & 0x3FFFF for bits in np.frombuffer(range_marks, RECORD)["bytes"].tolist()]


def edges_of(buffers: Sequence[tuple[bytes, int]]) -> Array:
    """RANGE_EDGE without names, and with CUPTI's 32 bits for orders. Takes range marks, and when each lot came back."""
    marks = np.frombuffer(b"".join(data for data, _ in buffers), RECORD)
    counts = [len(data) // RECORD.itemsize for data, _ in buffers]
    bits, completed_us = marks["bytes"].view(np.int64), np.repeat([moment // 1000 for _, moment in buffers], counts)
    edges = np.zeros(len(marks), RANGE_EDGE)
    edges["time"] = (completed_us - ((completed_us - bits) & LOW_HALF)) * 1000
    edges["order"], edges["ends"] = marks["correlation"], bits >> 62 & 3 == END
    edges["serial"] = bits >> 32 & 0xFFF
    return edges


class Orders:
    """Widens one process's correlation ids, which wrap round after 2**32 calls."""

    def __init__(self) -> None:
        self._latest: int | None = None

    def widen(self, correlations: Array) -> Array:
        if not len(correlations):
            return correlations.astype(np.int64)
        # From 2**32 up, so that none is 0, which stands for unknown.
        near = int(correlations[0]) + (1 << 32) if self._latest is None else self._latest
        orders: Array = near + (correlations.astype(np.int64) - near).astype(np.int32).astype(np.int64)
        self._latest = int(orders[-1])
        return orders
