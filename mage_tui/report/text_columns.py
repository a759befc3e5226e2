"""Plain-text columns, measured in terminal cells."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from mage_tui import text

_GAP = "  "


@dataclass(frozen=True, slots=True)
class Column:
    title: str
    cells: Sequence[str]
    right_aligned: bool = False

    @property
    def width(self) -> int:
        return max(map(cell_width, (self.title, *self.cells)))

    def clipped(self, width: int) -> "Column":
        return replace(self, cells=[clip(cell, width) for cell in self.cells])


def cell_width(line: str) -> int:
    return len(line) if line.isascii() else sum(map(_character_width, line))


def clip(line: str, width: int) -> str:
    """Cuts out the middle, since generated names and paths differ at their ends."""
    if cell_width(line) <= width:
        return line
    tail = _fitting(reversed(line), (width - 1) // 3)[::-1]
    return f"{_fitting(line, width - 1 - cell_width(tail))}…{tail}"


def room_beside(columns: Iterable[Column], width: int) -> int:
    """The cells that are left for one more column."""
    return width - sum(column.width + len(_GAP) for column in columns)


def tabulate(columns: Sequence[Column]) -> list[str]:
    padded = []
    for column in columns:
        width = column.width
        cells = ((cell, " " * (width - cell_width(cell))) for cell in (column.title, *column.cells))
        padded.append([padding + cell if column.right_aligned else cell + padding for cell, padding in cells])
    return [_GAP.join(line).rstrip() for line in zip(*padded, strict=True)]


def wrap(sentence: str, width: int) -> list[str]:
    """Breaks only at spaces, so that paths and commands can still be copied."""
    return fill(text.printable(sentence).split(" "), " ", width)


def fill(pieces: Iterable[str], separator: str, width: int) -> list[str]:
    lines: list[str] = []
    for piece in pieces:
        if lines and cell_width(joined := lines[-1] + separator + piece) <= width:
            lines[-1] = joined
        else:
            lines.append(piece)
    return lines


def _character_width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1


def _fitting(characters: Iterable[str], width: int) -> str:
    kept = []
    for character in characters:
        width -= _character_width(character)
        if width < 0:
            break
        kept.append(character)
    return "".join(kept)
