"""Records as table rows, and back. Lists become JSON text, and a nested record's fields take its name as a prefix."""

import functools
import sqlite3
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from mage_tui.masking import masked
from mage_tui.records import Compilation, Cost, Device, GpuSample, Kernel, Op, SessionInfo, Tuning, Unfinished, Variant

Stored = Compilation | Device | GpuSample | Kernel | Op | SessionInfo | Tuning | Variant
Record = TypeVar("Record", bound=Stored)

_NESTED: dict[type, str] = {Kernel: "source", Variant: "cost", Op: "cost"}
_JSON_COLUMNS = {
    *("grid", "block", "constexprs", "arguments", "cost_flops_by_type", "cost_strided", "key", "trials"),
    *("compute_capability", "measured_roofs", "throttle_reasons", "processes", "provenance", "counters", "gaps"),
}


def to_row(record: Stored) -> dict[str, Any]:
    row: dict[str, Any] = masked(msgspec.to_builtins(record))
    if nested := _NESTED.get(type(record)):
        row |= {f"{nested}_{name}": value for name, value in (row.pop(nested) or {}).items()}
    # An op has a table of its own.
    row.pop("op", None)
    # Its cost is shared out as it is read.
    row.pop("cost_is_shared", None)
    for name, value in row.items():
        if name in _JSON_COLUMNS and value is not None:
            row[name] = msgspec.json.encode(value).decode()
        elif isinstance(value, str):
            # File names and arguments that are not UTF-8 arrive with surrogates, which SQLite refuses.
            row[name] = value.encode(errors="backslashreplace").decode()
    return row


def insert_rows(connection: sqlite3.Connection, table: str, rows: list[dict[str, Any]]) -> None:
    """sqlite-utils inspects every value, which would hold up the recorder as a program brings thousands of kernels."""
    columns = dict.fromkeys(name for row in rows for name in row)
    names, places = ", ".join(f'"{name}"' for name in columns), ", ".join("?" * len(columns))
    verb = {"notes": "INSERT OR IGNORE", "ranks": "REPLACE"}.get(table, "INSERT")
    values = [tuple((columns | row).values()) for row in rows]
    connection.executemany(f"{verb} INTO {table} ({names}) VALUES ({places})", values)


def values_then_keys(by_id: Mapping[int, Any]) -> list[tuple[Any, int]]:
    """For `SET … = ? WHERE id = ?`. Python 3.12 before 3.12.4 warns of numbered parameters."""
    return [(value, key) for key, value in by_id.items()]


def cost_columns(cost: Cost) -> dict[str, Any]:
    return {name: value for name, value in to_row(Variant(cost=cost)).items() if name.startswith("cost_")}


def unfinished_of(session_row: sqlite3.Row | dict[str, Any], pid: int | None) -> tuple[Unfinished, ...]:
    listed = msgspec.json.decode(dict(session_row).get("unfinished") or "[]", type=list[Unfinished])
    return tuple(each for each in listed if pid in (None, each.pid))


def from_row(row: sqlite3.Row | dict[str, Any], kind: type[Record]) -> Record:
    names, nested = tuple(row.keys()), _NESTED.get(kind)
    # Looking a column up by its name is a search, and a program may give a dict.
    fields = dict(zip(names, row, strict=True)) if isinstance(row, sqlite3.Row) else dict(row)
    encoded, inner_names = _layout(names, nested)
    for name in encoded:
        if fields[name] is not None:
            fields[name] = msgspec.json.decode(fields[name])
    inner = {own: fields[name] for own, name in inner_names}
    if nested and any(value is not None for value in inner.values()):
        fields[nested] = inner
    return msgspec.convert(fields, kind, strict=False)


@functools.lru_cache(maxsize=64)
def _layout(names: tuple[str, ...], nested: str | None) -> tuple[list[str], list[tuple[str, str]]]:
    """The columns that hold JSON, and the nested record's fields with their columns."""
    inner = [(name.removeprefix(f"{nested}_"), name) for name in names if nested and name.startswith(f"{nested}_")]
    return [name for name in names if name in _JSON_COLUMNS], inner
