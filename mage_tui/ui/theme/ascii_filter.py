"""Terminals that show only ASCII: telling them, and redrawing everything for them in one place."""

import os
import sys
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

from rich.cells import cell_len
from rich.segment import Segment
from textual.color import Color
from textual.filter import LineFilter

from mage_tui.ui.draw.charts import BRAILLE_BLANK, BRAILLE_DOTS

_STAND_INS = {
    glyph: stand_in
    for stand_in, glyphs in {
        "+": "╭╮╰╯┌┐└┘├┤┬┴┼†",
        "-": "─╸╺–—▔",
        "|": "│▏▎▍▕",
        "=": "━▅▆⇄",
        "#": "■┃█▉▊▋▌▇",
        "_": "▁",
        ".": "·▂",
        "/": "░",
        ":": "▃▄",
        "~": "…",
        "*": "●",
        "o": "○◇",
        "x": "×",
        " ": "°",
        "u": "µμ",
        "^": "▲↑",
        "v": "▼↓",
        ">": "▸→≥",
        "<": "←≤",
    }.items()
    for glyph in glyphs
}


def wants_ascii(environ: Mapping[str, str], encoding: str | None, utf8_mode: bool) -> bool:
    if forced := environ.get("MAGE_TUI_ASCII"):
        return forced != "0"
    term = environ.get("TERM", "")
    if term in ("linux", "dumb") or term.startswith("vt") or "utf" not in (encoding or "utf-8").lower():
        return True
    # In a C locale Python writes UTF-8 all the same, and may put C.UTF-8 in LC_CTYPE. It turns its UTF-8 mode on
    # as it does so, which tells that value from one that the user set.
    ctype = environ.get("LC_CTYPE")
    if utf8_mode and ctype in ("C.UTF-8", "C.utf8", "UTF-8"):
        ctype = None
    # No locale at all is the rule in containers, where the terminal nearly always can show Unicode.
    return (environ.get("LC_ALL") or ctype or environ.get("LANG")) in ("C", "POSIX")


def terminal_wants_ascii() -> bool:
    return wants_ascii(os.environ, getattr(sys.__stdout__, "encoding", None), bool(sys.flags.utf8_mode))


def _braille(bits: int) -> str:
    columns = [[row for row, dot in enumerate(column) if bits & dot] for column in BRAILLE_DOTS]
    rows = columns[0] + columns[1]
    if not rows:
        return " "
    if (depth := max(map(len, columns))) > 1:
        return ".:#"[depth - 2]
    return "'--_"[round(sum(rows) / len(rows))]


@lru_cache(4096)
def _stand_in(character: str) -> str:
    if character in _STAND_INS:
        return _STAND_INS[character]
    if 0 <= ord(character) - BRAILLE_BLANK <= 0xFF:
        return _braille(ord(character) - BRAILLE_BLANK)
    letter = unicodedata.normalize("NFKD", character)[0]
    return (letter if letter.isascii() else "?") * cell_len(character)


def to_ascii(text: str) -> str:
    """As wide as `text`, so that columns stay in line."""
    if text.isascii():
        return text
    plain, width = "".join(map(_stand_in, text)), cell_len(text)
    return plain[:width].ljust(width)


class AsciiFilter(LineFilter):
    """Every widget's lines pass through it, Textual's own too."""

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [Segment(to_ascii(text), style, control) for text, style, control in segments]
