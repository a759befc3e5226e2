"""The raw spans of the launches that count for less, because they overlapped others on their stream."""

import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import astuple

import numpy as np

from mage_tui.analysis.launches.arrays import Array
from mage_tui.records import Overlap
from mage_tui.store.format.schema import has_table


def add_overlaps(connection: sqlite3.Connection, raw: Array, counted: Array) -> None:
    """`raw` and `counted` are the same launches, as reported and as they count."""
    changed = np.flatnonzero((raw["duration"] != counted["duration"]) & ~raw["tuning"])
    variants, places, calls = np.unique(raw["variant"][changed], return_inverse=True, return_counts=True)
    sums = np.zeros((2, len(variants)), np.int64)
    for total, launches in zip(sums, (raw, counted), strict=True):
        np.add.at(total, places, launches["duration"][changed])
    added = ", ".join(f"{name} = {name} + excluded.{name}" for name in ("calls", "span_ns", "counted_ns"))
    connection.executemany(
        f"INSERT INTO overlaps VALUES (?, ?, ?, ?) ON CONFLICT (variant_id) DO UPDATE SET {added}",
        zip(variants.tolist(), calls.tolist(), *sums.tolist(), strict=True),
    )


def read_overlaps(connection: sqlite3.Connection) -> dict[int, Overlap]:
    """By variant."""
    rows = connection.execute("SELECT * FROM overlaps") if has_table(connection, "overlaps") else ()
    return {key: Overlap(*map(int, sums)) for key, *sums in rows}


def overlap_of(by_variant: Mapping[int, Overlap], variants: Iterable[int]) -> Overlap | None:
    found = [astuple(by_variant[key]) for key in variants if key in by_variant]
    return Overlap(*map(sum, zip(*found, strict=True))) if found else None
