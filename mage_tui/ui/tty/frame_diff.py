"""What the terminal shows and what it should show, and the few bytes that turn the one into the other."""

import re
from functools import lru_cache
from typing import NamedTuple

from rich.cells import cell_len

_TOKEN = re.compile(r"\x1b\[([\d;]*)([Hm])|([^\x1b\n]+)|\x1b\][^\x1b]*\x1b\\|\x1b\[[^@-~]*[@-~]")
_FRAME = re.compile(r"\x1b\[\d+;\d+H")
_NARROW = re.compile("[ -~°µ·×–—…←-⇿∀-⋿─-◯⠀-⣿]*")
"""Every terminal gives each of these one cell."""
_SHOWN_ON_BLANKS = frozenset(("4", "7", "9", "21", "53"))
"""Underlines, reverse and so on."""
_JOINER = "\u200d"
_LONGEST_RETYPED = 3
"""Writing this many cells again takes no more bytes than moving the cursor."""


class Pen(NamedTuple):
    """As SGR parameters."""

    attributes: frozenset[str] = frozenset()
    foreground: str = "39"
    background: str = "49"


Row = tuple[list[str], list[Pen]]
"""The second cell of a wide character holds ""."""
_PLAIN = Pen()


def is_frame(data: str) -> bool:
    """Textual starts each frame with a move, and sends anything else by itself."""
    return _FRAME.match(data) is not None


@lru_cache(4096)
def _pen_of(parameters: str) -> Pen:
    """Textual gives a whole style each time, and resets it after the text."""
    attributes, foreground, background = set(), _PLAIN.foreground, _PLAIN.background
    for code in re.findall(r"[34]8;5;\d+|[34]8;2;\d+;\d+;\d+|\d+", parameters):
        number = int(code.partition(";")[0])
        if 30 <= number <= 39 or 90 <= number <= 97:
            foreground = code
        elif 40 <= number <= 49 or 100 <= number <= 107:
            background = code
        elif number:
            attributes.add(code)
    return Pen(frozenset(attributes), foreground, background)


@lru_cache(4096)
def _switch(old: Pen | None, new: Pen) -> str:
    codes = []
    if old is None or not old.attributes <= new.attributes:
        codes, old = ["0"], _PLAIN
    codes += sorted(new.attributes - old.attributes)
    codes += [color for color, before in zip(new[1:], old[1:], strict=True) if color != before]
    return f"\x1b[{';'.join(map(str, codes))}m" if codes else ""


def _looks_same(character: str, one: Pen | None, other: Pen) -> bool:
    if one is other or one is None or character != " ":
        return one == other
    return one.background == other.background and _SHOWN_ON_BLANKS.isdisjoint(one.attributes | other.attributes)


def _split(text: str) -> list[str]:
    if _NARROW.fullmatch(text):
        return list(text)
    clusters: list[str] = []
    for character in text:
        if clusters and (not cell_len(character) or clusters[-1].endswith(_JOINER)):
            clusters[-1] += character
        else:
            clusters.append(character)
    return [cell for cluster in clusters for cell in (cluster, "")[: cell_len(cluster)]]


class FrameDiff:
    """However many frames come before the terminal can take one, only the last is kept."""

    def __init__(self) -> None:
        self._width = 0
        self._wanted: list[Row] = []
        self._shown: list[Row | None] = []
        self._pen: Pen | None = None
        self._caret = ""
        """Where the frame left the hidden cursor. An input method opens its window there."""

    def reset(self, width: int, height: int) -> None:
        """For when the terminal may show anything, as after a change of size."""
        rows = [*self._wanted, *([([], [])] * height)][:height]
        self._wanted = [((text + [" "] * width)[:width], (pens + [_PLAIN] * width)[:width]) for text, pens in rows]
        self._width, self._shown, self._pen = width, [None] * height, None

    def take(self, frame: str) -> None:
        x = y = 0
        pen = _PLAIN
        for parameters, command, text in _TOKEN.findall(frame):
            if command == "m":
                pen = _pen_of(parameters)
            elif command == "H":
                y, x = (int(number) - 1 for number in parameters.split(";"))
            elif text and y < len(self._wanted) and x < self._width:
                cells, (characters, pens) = _split(text)[: self._width - x], self._wanted[y]
                stop = x + len(cells)
                characters[x:stop], pens[x:stop] = cells, [pen] * len(cells)
                x = stop
        self._caret = f"\x1b[{y + 1};{x + 1}H"

    def changes(self) -> str:
        """The caller must send all of them."""
        parts: list[str] = []
        for y, (wanted, shown) in enumerate(zip(self._wanted, self._shown, strict=True)):
            if wanted != shown:
                self._paint(y, wanted, shown, parts)
                self._shown[y] = wanted[0].copy(), wanted[1].copy()
        return "".join(parts) + self._caret if parts else ""

    def _paint(self, y: int, wanted: Row, shown: Row | None, parts: list[str]) -> None:
        characters, pens = wanted
        # Terminals disagree on the width of emoji and the like, so in a row with any, no cell is taken on trust.
        is_narrow = all(_NARROW.fullmatch("".join(row[0])) for row in (wanted, shown) if row)
        changed = list(range(self._width))
        if shown and is_narrow:
            changed = [
                x
                for x, new, pen, old, old_pen in zip(changed, characters, pens, *shown, strict=True)
                if new != old or (pen is not old_pen and not _looks_same(new, old_pen, pen))
            ]
        cursor = None
        for x in changed:
            if not (character := characters[x]):
                continue
            if cursor is None:
                parts.append(f"\x1b[{y + 1};{x + 1}H")
            elif x > cursor:
                between = range(cursor, x)
                retype = len(between) <= _LONGEST_RETYPED and all(
                    _looks_same(characters[at], self._pen, pens[at]) for at in between
                )
                parts.append("".join(characters[cursor:x]) if retype else f"\x1b[{len(between)}C")
            if pens[x] is not self._pen and not _looks_same(character, self._pen, pens[x]):
                parts.append(_switch(self._pen, pens[x]))
                self._pen = pens[x]
            parts.append(character)
            cursor = x + 1 if is_narrow or _NARROW.fullmatch(character) else None
