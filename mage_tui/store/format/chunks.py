"""Bulk data as compressed columns: times become differences, and bytes of like weight are put side by side."""

import sqlite3
import zlib
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from mage_tui.analysis.launches.arrays import LAUNCH, ORDERED_LAUNCH, Array, Chunk
from mage_tui.analysis.launches.range_edges import RANGE_EDGE
from mage_tui.masking import masked
from mage_tui.records import Listing

MOST_LAUNCHES = 1 << 16
MOST_LISTING_BYTES = 64 << 20
_ORDER = np.dtype([("order", "<i8")])


def put_launches(connection: sqlite3.Connection, chunk_id: int, launches: Array) -> None:
    span = int(launches["start"].min()), int((launches["start"] + launches["duration"]).max())
    data = _pack(launches, LAUNCH, ["start"]), _pack(launches, _ORDER, ["order"])
    connection.execute("REPLACE INTO launch_chunks VALUES (?, ?, ?, ?, ?, ?)", [chunk_id, *span, len(launches), *data])


def listed(connection: sqlite3.Connection, known: Sequence[Chunk] = ()) -> list[Chunk]:
    """The chunks of launches, by id. Of those `known` from an earlier call, only the last can have changed."""
    (first_id,) = connection.execute("SELECT coalesce(min(id), 0) FROM launch_chunks").fetchone()
    select = "SELECT id, first_start_ns, last_end_ns, count FROM launch_chunks WHERE id >= ? ORDER BY id"
    news = connection.execute(select, [known[-1].id if known else first_id])
    return [each for each in known[:-1] if each.id >= first_id] + [Chunk(*map(int, row)) for row in news]


def stored(connection: sqlite3.Connection, chunk: Chunk) -> tuple[bytes, bytes | None] | None:
    """What `decode` takes, or None if the chunk has been dropped."""
    found = connection.execute("SELECT data, orders FROM launch_chunks WHERE id = ?", [chunk.id]).fetchone()
    return found and (found[0], found[1])


def decode(data: bytes, orders: bytes | None) -> Array:
    """ORDERED_LAUNCH."""
    planes = _planes(data, LAUNCH)
    order_planes = np.zeros((_ORDER.itemsize, planes.shape[1]), np.uint8) if orders is None else _planes(orders, _ORDER)
    return _records(np.concatenate([planes, order_planes]), ORDERED_LAUNCH, ["start", "order"])


def put_edges(connection: sqlite3.Connection, chunk_id: int, edges: Array) -> None:
    data = _pack(edges, RANGE_EDGE, ["time", "order"])
    connection.execute("REPLACE INTO range_chunks VALUES (?, ?, ?)", [chunk_id, len(edges), data])


def decode_edges(data: bytes) -> Array:
    return _records(_planes(data, RANGE_EDGE), RANGE_EDGE, ["time", "order"])


def encode_listings(listings: Sequence[Listing]) -> bytes:
    return zlib.compress(msgspec.json.encode(masked(msgspec.to_builtins(listings))), level=3)


def decode_listings(data: bytes) -> tuple[Listing, ...]:
    return msgspec.json.decode(_inflate(data, MOST_LISTING_BYTES), type=tuple[Listing, ...])


def _pack(records: Array, dtype: np.dtype[Any], rising: list[str]) -> bytes:
    planes = np.empty((dtype.itemsize, len(records)), np.uint8)
    for name, (kind, offset, *_) in (dtype.fields or {}).items():
        column = np.ascontiguousarray(np.diff(records[name], prepend=0) if name in rising else records[name], kind)
        planes[offset : offset + kind.itemsize] = column.view(np.uint8).reshape(-1, kind.itemsize).T
    return zlib.compress(planes.data, level=1)


def _planes(data: bytes, dtype: np.dtype[Any]) -> Array:
    return np.frombuffer(_inflate(data, MOST_LAUNCHES * dtype.itemsize), np.uint8).reshape(dtype.itemsize, -1)


def _records(planes: Array, dtype: np.dtype[Any], rising: list[str]) -> Array:
    records = planes.T.copy().view(dtype).ravel()
    for name in rising:
        records[name] = np.cumsum(records[name])
    return records


def _inflate(data: bytes, most_bytes: int) -> bytes:
    inflater = zlib.decompressobj()
    inflated = inflater.decompress(data, most_bytes + 1)
    if not inflater.eof:
        raise ValueError("a compressed chunk is incomplete")
    return inflated
