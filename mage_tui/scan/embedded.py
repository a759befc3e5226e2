"""Source that is the text of a string."""

from collections.abc import Sequence
from dataclasses import dataclass

from mage_tui.scan.source_files import SourceFile

_COMPARED = 24
_MOST_LINES_AHEAD = 20


@dataclass(frozen=True)
class Embedded:
    file: SourceFile
    text: str
    file_lines: Sequence[int]
    """For each line of `text`."""


def lines_of_string(file: SourceFile, first: int, last: int, text: str) -> list[int]:
    """Escapes and joined literals make a string's lines differ from the file's, so each is looked for."""
    written = file.lines(first, last).split("\n")
    found, row, column = [], 0, 0
    for line in text.split("\n"):
        if start := _plain_start(line):
            for ahead in range(row, min(row + _MOST_LINES_AHEAD, len(written))):
                place = written[ahead].find(start, column if ahead == row else 0)
                if place >= 0:
                    row, column = ahead, place + len(start)
                    break
        found.append(first + row)
        if written[row][column:].strip() == line.strip()[len(start) :].strip() and row + 1 < len(written):
            row, column = row + 1, 0
    return found


def _plain_start(line: str) -> str:
    """Up to the first character that may have been written as an escape."""
    start = line.strip()[:_COMPARED]
    for sign in "\\\"'\t{}":
        start = start[:1] + start[1:].partition(sign)[0]
    return start
