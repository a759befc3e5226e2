"""Finds and changes the lines that give a name a literal value, in Python, C++, WGSL and Rust."""

import ast
import re
from collections.abc import Iterator, Mapping

from mage_tui.verdicts import Value

_NAME = r"(?P<name>[A-Za-z_]\w*)"
_LITERAL = r"""(?P<value>-?\d[\d_]*(?:\.\d*)?(?:[eE][-+]?\d+)?|[Tt]rue|[Ff]alse|"[^"\n]*"|'[^'\n]*')"""
_SUFFIX = r"(?:[uUlLfih]{1,3}|[uif]\d+|usize)?"
_PYTHON = (rf"^{_NAME}[ \t]*(?::[^=\n]+)?=[ \t]*(?:tl\.constexpr\()?{_LITERAL}\)?[ \t]*(?:#.*)?$",)
_OTHERS = (
    rf"^[ \t]*#[ \t]*define[ \t]+{_NAME}[ \t]+\(?{_LITERAL}{_SUFFIX}\)?[ \t]*(?:/[/*].*)?$",
    rf"^(?:pub |static |inline )*(?:const|constexpr|override)[ \t]+(?:[\w:]+[ \t]+)*?{_NAME}[ \t]*(?::[^=\n]+)?"
    rf"=[ \t]*{_LITERAL}{_SUFFIX}[ \t]*;.*$",
)


def constants_in(text: str, *, is_python: bool) -> dict[str, Value]:
    """Only those outside any function."""
    found: dict[str, Value] = {}
    for match in _declarations(text, is_python):
        literal = match["value"]
        try:
            found[match["name"]] = ast.literal_eval(literal.title() if literal[0] in "tf" else literal)
        except (SyntaxError, ValueError):
            continue
    return found


def with_values(text: str, values: Mapping[str, Value], *, is_python: bool) -> tuple[str, list[str]]:
    """The whole text, and the lines that hold the values."""
    lines: list[str] = []
    for match in sorted(_declarations(text, is_python), key=lambda each: -each.start()):
        if (name := match["name"]) in values:
            before, after = text[match.start() : match.start("value")], text[match.end("value") : match.end()]
            lines.insert(0, f"{before}{literal_of(values[name], is_python=is_python)}{after}")
            text = f"{text[: match.start()]}{lines[0]}{text[match.end() :]}"
    return text, lines


def literal_of(value: Value, *, is_python: bool) -> str:
    if isinstance(value, bool) and not is_python:
        return str(value).lower()
    if isinstance(value, str):
        return '"' + value.encode("unicode_escape").decode().replace('"', '\\"') + '"'
    return repr(value)


def _declarations(text: str, is_python: bool) -> Iterator[re.Match[str]]:
    for pattern in _PYTHON if is_python else _OTHERS:
        yield from re.finditer(pattern, text, re.MULTILINE)
