"""Keeps answers small: rounding, clipping, leaving out the unknown, and pages."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from mage_tui.errors import MageError

ROOM = 4500
"""Characters of JSON in an answer that names no limit. A list of kernels takes about 2.4 to a token."""
MOST_ROOM = 60_000
LONGEST_NAME = 160
LONGEST_NOTE = 500
MOST_NOTES = 8

Fields = dict[str, Any]
Item = TypeVar("Item")
Shape = Mapping[str, type]
"""The type of each of an answer's fields, for a tool's output schema. None is required: the unknown is left out."""

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}


def encoded(answer: object) -> str:
    return json.dumps(_tidied(answer), ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def _tidied(value: object) -> object:
    if isinstance(value, dict):
        tidy = {_tidied(key): _tidied(each) for key, each in value.items()}
        return {key: each for key, each in tidy.items() if each not in (None, [], {})}
    if isinstance(value, list | tuple):
        return list(map(_tidied, value))
    if isinstance(value, str):
        # A file's name may hold bytes that are no UTF-8.
        return value.encode(errors="backslashreplace").decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def rounded(value: float | None, scale: float = 1) -> float | None:
    """Rounds to four significant digits, in units of `scale`, keeping all digits before the point."""
    if value is None or not math.isfinite(value):
        return None
    value /= scale
    short = round(value) if abs(value) >= 1000 else float(f"{value:.4g}")
    return int(short) if short == int(short) and abs(short) < 2**53 else float(short)


def microseconds(ns: float | None) -> float | None:
    return rounded(ns, 1000)


def clipped(text: str | None, most: int = LONGEST_NAME) -> str | None:
    """Shortens text in the middle: a compiler puts its error first, and a traceback last."""
    if text is None or len(text) <= most:
        return text
    kept = (most - 30) // 2
    return f"{text[:kept]}[… {len(text) - 2 * kept} characters …]{text[-kept:]}"


def without_carets(traceback: str) -> str:
    return re.sub(r"(?m)^ +[~^]+\n", "", traceback)


def first_few(texts: Iterable[str | None], most: int = MOST_NOTES, longest: int = LONGEST_NOTE) -> list[str | None]:
    listed = [clipped(each, longest) for each in dict.fromkeys(texts) if each]
    return listed if len(listed) <= most + 1 else [*listed[:most], f"… and {len(listed) - most} more"]


def with_page(
    answer: Fields,
    name: str,
    items: Sequence[Item],
    describe: Callable[[Item], object],
    offset: int = 0,
    limit: int | None = None,
) -> Fields:
    """Adds the items from `offset` on under `name`: `limit` of them, or as many as fit, and at least one."""
    if offset and offset >= len(items):
        raise MageError(f"The offset {offset} is past the end: there are {len(items)}, counted from 0.")
    room = (ROOM if limit is None else MOST_ROOM) - len(encoded(answer))
    page: list[object] = []
    for item in items[offset : None if limit is None else offset + limit]:
        described = describe(item)
        room -= len(encoded(described)) + 1
        if room < 0 and page:
            break
        page.append(described)
    end = offset + len(page)
    return answer | {name: page, f"total_{name}": len(items), "next_offset": end if end < len(items) else None}


def paged(name: str) -> Shape:
    """The fields that `with_page` adds."""
    return {name: list, f"total_{name}": int, "next_offset": int}


def as_costed(*names: str) -> Shape:
    """The names that `session_answers.costed` may give these metrics."""
    return {name + suffix: float for name in names for suffix in ("", "_at_most", "_estimate")}


def schema_of(shape: Shape) -> Fields:
    return {"type": "object", "properties": {name: {"type": _JSON_TYPES[kind]} for name, kind in shape.items()}}
