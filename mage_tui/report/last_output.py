"""What a program said last, as plain text."""

import re

from mage_tui import text

TRACEBACK = "Traceback (most recent call last):"
MOST_TRACEBACK_LINES = 80
MOST_LINES_AFTER_FAILURE, MOST_LINES_AFTER_SUCCESS = 10, 5

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])")
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")


def plain_lines(output: bytes) -> list[str]:
    """Without colours, and with only the last state of a line that was drawn over."""
    decoded = _ESCAPE.sub("", output.decode(errors="replace"))
    return [line.rstrip("\r").rpartition("\r")[2].expandtabs() for line in decoded.rstrip().split("\n")]


def last_words(output: bytes, *, failed: bool) -> str:
    """The last traceback with those that led to it; failing that, the last lines, which often hold the result."""
    lines = plain_lines(output[-(1 << 18) :])
    starts = [number for number, line in enumerate(lines) if TRACEBACK in line]
    if starts:
        first = starts.pop()
        while starts and any(mark in line for line in lines[max(0, first - 2) : first] for mark in _CHAINED):
            first = starts.pop()
        lines = lines[first:] if failed else lines[first : _end_of_traceback(lines, first)]
        if len(lines) > MOST_TRACEBACK_LINES:
            half = MOST_TRACEBACK_LINES // 2
            lines = [*lines[:half], f"... {len(lines) - 2 * half} more lines ...", *lines[-half:]]
    else:
        lines = lines[-(MOST_LINES_AFTER_FAILURE if failed else MOST_LINES_AFTER_SUCCESS) :]
    return "\n".join(map(text.printable, lines))


def _end_of_traceback(lines: list[str], first: int) -> int:
    """A program that went on after its traceback printed more, which is not part of it."""
    last = max(number for number in range(first, len(lines)) if TRACEBACK in lines[number])
    return next((number + 1 for number in range(last + 1, len(lines)) if not lines[number].startswith(" ")), len(lines))
