"""As much of a terminal as logs and progress bars need. It keeps text and styles; no escape passes through it."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from rich.cells import cell_len
from rich.color import Color
from rich.style import Style

from mage_tui.ui.draw.spans import Span, cut, width_of

SCROLLBACK_LINES = 5000
BACKLOG_BYTES = 256 * 1024
"""Of more than this at once, only the end is read."""
LINE_CELLS = 2000
LINE_SPANS = 256
_ESCAPE_CHARACTERS = 4096

_TOKEN = re.compile(
    r"(?P<text>[^\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]{1,2000})"
    r"|(?P<newline>\r?\n)"
    r"|\x1b\[(?P<parameters>[0-?]{0,128})[ -/]{0,8}(?P<command>[@-~])"
    r"|(?P<unfinished>\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x1b\n]*\x1b?|[ -/]*)\Z)"
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?"
    r"|(?P<control>\x1b[ -/]*[0-~]|.)",
    re.DOTALL,
)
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


@dataclass(frozen=True, slots=True)
class Transcript:
    lines: tuple[tuple[Span, ...], ...] = ()
    """Not wrapped, so that they can be shown at any width."""
    first: int = 0
    """How many lines have left the scrollback."""


class Terminal:
    def __init__(self) -> None:
        self.rows = 24
        self._lines: list[tuple[Span, ...]] = [()]
        self._first = self._row = self._column = self._page = 0
        self._saved = (0, 0)
        self._style = PLAIN
        self._unfinished = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def transcript(self) -> Transcript:
        return Transcript(tuple(self._lines if self._lines[-1] else self._lines[:-1]), self._first)

    def feed(self, data: bytes, after_gap: bool = False) -> None:
        if after_gap or len(data) > BACKLOG_BYTES:
            data = data[-BACKLOG_BYTES:]
            # The cut may fall inside a character or an escape; the start of a line does not.
            boundary = re.search(rb"[\r\n]+", data[:_ESCAPE_CHARACTERS])
            data = data[boundary.end() :] if boundary else data
            self._mark_gap()
        characters, self._unfinished = self._unfinished + self._decoder.decode(data), ""
        for token in _TOKEN.finditer(characters):
            if token.lastgroup == "text":
                self._write(token[0])
            elif token.lastgroup == "newline":
                self._go(self._row + 1, 0)
            elif token.lastgroup == "command":
                self._command(token["command"], token["parameters"])
            elif token.lastgroup == "control":
                self._control(token[0])
            elif token.lastgroup == "unfinished":
                # Of an endless string, the opening is enough to go on skipping it.
                held = token[0]
                self._unfinished = held if len(held) <= _ESCAPE_CHARACTERS else held[:2] + held[-1]
        self._trim()

    def _mark_gap(self) -> None:
        self._decoder.reset()
        self._style, self._unfinished = PLAIN, ""
        self._new_page()
        self._lines[self._row] = (("… output left out here …", "muted"),)
        self._go(self._row + 1, 0)
        self._page = self._row

    def _new_page(self) -> None:
        self._go(len(self._lines) - (not self._lines[-1]), 0)
        self._page = self._row

    def _trim(self) -> None:
        if (excess := len(self._lines) - SCROLLBACK_LINES) > 0:
            del self._lines[:excess]
            self._first += excess
            self._row, self._page = max(0, self._row - excess), max(0, self._page - excess)

    def _go(self, row: int, column: int) -> None:
        self._row, self._column = max(self._page, row), max(0, min(column, LINE_CELLS))
        self._lines.extend([()] * (self._row + 1 - len(self._lines)))

    def _write(self, text: str) -> None:
        cells = cell_len(text)
        line = self._lines[self._row]
        if (self._column and self._column + cells > LINE_CELLS) or len(line) > LINE_SPANS:
            self._go(self._row + 1, 0)
            line = self._lines[self._row]
        start, length = self._column, width_of(line)
        head = list(line) if start >= length else cut(line, 0, start)
        if start > length:
            head.append((" " * (start - length), PLAIN))
        if head and head[-1][1] == self._style:
            # Bounded, because characters of no width never fill a line.
            text = head.pop()[0][-4 * LINE_CELLS :] + text
        tail = cut(line, start + cells, length) if start + cells < length else ()
        self._lines[self._row] = (*head, (text, self._style), *tail)
        self._column += cells

    def _control(self, control: str) -> None:
        match control:
            case "\r":
                self._column = 0
            case "\b":
                self._go(self._row, self._column - 1)
            case "\t":
                self._go(self._row, self._column // 8 * 8 + 8)
            case "\x1bM":
                self._go(self._row - 1, self._column)
            case "\x1b7":
                self._saved = (self._first + self._row, self._column)
            case "\x1b8":
                self._go(self._saved[0] - self._first, self._saved[1])

    def _command(self, command: str, parameters: str) -> None:
        if parameters.startswith(("?", "<", "=", ">")):
            return
        if command == "m":
            self._style = apply_sgr(self._style, parameters)
            return
        first, second, *_ = *numbers(parameters), 0
        steps = max(1, first)
        match command:
            case "A" | "F":
                self._go(self._row - steps, self._column if command == "A" else 0)
            case "B" | "E":
                last = max(len(self._lines), self._page + self.rows) - 1
                self._go(min(last, self._row + steps), self._column if command == "B" else 0)
            case "C" | "D":
                self._go(self._row, self._column + (steps if command == "C" else -steps))
            case "G":
                self._go(self._row, steps - 1)
            case "H" | "f":
                self._go(max(self._page, len(self._lines) - self.rows) + min(steps, self.rows) - 1, second - 1)
            case "K":
                self._erase_in_line(first)
            case "J" if first == 0:
                self._erase_in_line(0)
                del self._lines[self._row + 1 :]
            case "J" if first == 2:
                self._new_page()
            case "s" | "u":
                self._control("\x1b7" if command == "s" else "\x1b8")

    def _erase_in_line(self, mode: int) -> None:
        line = self._lines[self._row]
        if mode == 1:
            self._lines[self._row] = ((" " * (self._column + 1), PLAIN), *cut(line, self._column + 1, 2 * LINE_CELLS))
        else:
            self._lines[self._row] = tuple(cut(line, 0, self._column)) if mode == 0 else ()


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
