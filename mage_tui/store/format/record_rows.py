"""Records as table rows, and back. Lists become JSON text, and a nested record's fields take its name as a prefix."""

import functools
import sqlite3
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import msgspec

from mage_tui.masking import masked
from mage_tui.records import Cost, Kernel, Op, Variant
from mage_tui.store.format.database import Row
from mage_tui.store.format.schema import JSON_COLUMNS

Record = TypeVar("Record")

_NESTED: dict[type, str] = {Kernel: "source", Variant: "cost", Op: "cost"}


def to_row(record: object) -> Row:
    """Encodes a record, or a dictionary of fields, and masks the secrets in it."""
    # An op has a table of its own.
    record = replace(record, op=None, likely_ops=()) if isinstance(record, Variant) else record
    row: Row = masked(msgspec.to_builtins(record))
    if nested := _NESTED.get(type(record)):
        row |= {f"{nested}_{name}": value for name, value in (row.pop(nested) or {}).items()}
    if isinstance(record, Variant):
        del row["op"], row["likely_ops"]
    for name, value in row.items():
        if name in JSON_COLUMNS and value is not None:
            row[name] = msgspec.json.encode(value).decode()
        elif isinstance(value, str):
            # File names and arguments that are not UTF-8 arrive with surrogates, which SQLite refuses.
            row[name] = value.encode(errors="backslashreplace").decode()
    return row


def cost_columns(cost: Cost) -> Row:
    return {name: value for name, value in to_row(Variant(cost=cost)).items() if name.startswith("cost_")}


def from_row(row: sqlite3.Row | Mapping[str, Any], kind: type[Record]) -> Record:
    """Decodes a row. Columns that the record does not have are passed over."""
    names, nested = tuple(row.keys()), _NESTED.get(kind)
    # Looking a column up by its name is a search.
    fields = dict(zip(names, row, strict=True)) if isinstance(row, sqlite3.Row) else dict(row)
    encoded, inner_names = _layout(names, nested)
    for name in encoded:
        if fields[name] is not None:
            fields[name] = msgspec.json.decode(fields[name])
    inner = {own: fields[name] for own, name in inner_names}
    if nested and any(value is not None for value in inner.values()):
        fields[nested] = inner
    return msgspec.convert(fields, kind, strict=False, str_keys=True)


@functools.lru_cache(maxsize=64)
def _layout(names: tuple[str, ...], nested: str | None) -> tuple[list[str], list[tuple[str, str]]]:
    """The columns that hold JSON, and the nested record's fields with their columns."""
    inner = [(name.removeprefix(f"{nested}_"), name) for name in names if nested and name.startswith(f"{nested}_")]
    return [name for name in names if name in JSON_COLUMNS], inner
