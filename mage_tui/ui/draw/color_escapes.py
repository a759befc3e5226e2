"""Reads a program's colour escapes into styles."""

from collections.abc import Iterator
from functools import lru_cache

from rich.color import Color
from rich.style import Style

PLAIN = Style()
_ATTRIBUTES = {
    1: Style(bold=True),
    2: Style(dim=True),
    3: Style(italic=True),
    4: Style(underline=True),
    7: Style(reverse=True),
    9: Style(strike=True),
    22: Style(bold=False, dim=False),
    23: Style(italic=False),
    24: Style(underline=False),
    27: Style(reverse=False),
    29: Style(strike=False),
}


def numbers(parameters: str, separator: str = ";") -> list[int]:
    """An absent or unreadable parameter is 0, which every sequence takes for its default."""
    return [int(part[:6]) if part.isdigit() else 0 for part in parameters.split(separator)]


@lru_cache(4096)
def apply_sgr(style: Style, parameters: str) -> Style:
    codes = iter(_flatten(parameters))
    for code in codes:
        if code == 0:
            style = PLAIN
        elif code in _ATTRIBUTES:
            style += _ATTRIBUTES[code]
        elif code in (39, 49):
            color, bgcolor = (None, style.bgcolor) if code == 39 else (style.color, None)
            style = style.without_color + Style(color=color, bgcolor=bgcolor)
        elif code in (38, 48, 58):
            if (color := _extended(codes)) and code != 58:
                style += Style(color=color) if code == 38 else Style(bgcolor=color)
        elif code // 10 in (3, 4, 9, 10) and code % 10 < 8:
            color = Color.from_ansi(code % 10 + 8 * (code >= 90))
            style += Style(color=color) if code // 10 in (3, 9) else Style(bgcolor=color)
    return style


def _flatten(parameters: str) -> Iterator[int]:
    """Also takes the form with colons, as in 38:2::r:g:b and 4:3."""
    for group in parameters.split(";"):
        parts = numbers(group, ":")
        if parts[0] in (38, 48, 58):
            yield from parts[:2] + parts[2:][-3:]
        else:
            yield 24 if parts == [4, 0] else parts[0]


def _extended(codes: Iterator[int]) -> Color | None:
    mode = next(codes, 0)
    if mode == 5:
        return Color.from_ansi(min(255, next(codes, 0)))
    if mode == 2:
        return Color.from_rgb(*(min(255, next(codes, 0)) for _ in range(3)))
    return None
