"""What an answer may hold, for a tool's output schema. No field is required, since the unknown is left out."""

from collections.abc import Mapping

from mage_tui.mcp.answers import Fields

Shape = Mapping[str, type]
"""The type of each of an answer's own fields."""

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}


def paged(name: str) -> Shape:
    """The fields that `with_page` adds."""
    return {name: list, f"total_{name}": int, "next_offset": int}


def as_costed(*names: str) -> Shape:
    """The names that `session_answers.costed` may give these metrics."""
    return {name + suffix: float for name in names for suffix in ("", "_at_most", "_estimate")}


def schema_of(shape: Shape) -> Fields:
    return {"type": "object", "properties": {name: {"type": _JSON_TYPES[kind]} for name, kind in shape.items()}}
