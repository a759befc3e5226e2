"""Rows whose fields are computed when they are read. A live screen reads a few dozen among thousands."""

from dataclasses import fields
from operator import attrgetter
from typing import Any

from mage_tui.snapshot import Row

_NAMES = tuple(field.name for field in fields(Row))
_values = attrgetter(*_NAMES)


class _LazyField:
    """Stands in for a field until the row's own dictionary has it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, row: "LazyRow", _: type) -> Any:
        known = row.__dict__
        if self._name in known["_fixed"]:
            return known["_fixed"][self._name]
        known.update(known["_table"].fields_with(self._name, known["key"]))
        return known[self._name]


class LazyRow(Row):
    """A row that computes its fields on demand, through `_table`. `_fixed` has those that no launch can change."""

    def __eq__(self, other: object) -> bool:
        return _values(self) == _values(other) if isinstance(other, Row) else NotImplemented

    __hash__ = Row.__hash__


def lazy_row(known: dict[str, Any]) -> Row:
    """`known` has `_table`, `_fixed` and `key`, and any fields that are known already."""
    row = object.__new__(LazyRow)
    object.__setattr__(row, "__dict__", known)
    return row


for _name in _NAMES:
    setattr(LazyRow, _name, _LazyField(_name))
