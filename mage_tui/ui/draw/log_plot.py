"""A log-log plot: curves in braille dots, with marks and labels written over them."""

import math
from collections.abc import Callable, Iterable
from itertools import groupby

from rich.cells import cell_len

from mage_tui import text
from mage_tui.ui.draw.charts import BRAILLE_BLANK, BRAILLE_DOTS
from mage_tui.ui.draw.spans import Line

AXIS_WIDTH = 6
Cell = tuple[int, int]


def log_range(values: Iterable[float], margin: float, least: float) -> tuple[float, float]:
    """Exponents that take in all the values, with a margin, and span `least` decades or more."""
    exponents = [math.log10(value) for value in values]
    low, high = min(exponents) - margin, max(exponents) + margin
    return min(low, high - least), high


class LogPlot:
    def __init__(self, width: int, height: int, x_range: tuple[float, float], y_range: tuple[float, float]) -> None:
        """The size includes the axes."""
        self.columns, self.rows = width - AXIS_WIDTH, height - 1
        self._x_range, self._y_range = x_range, y_range
        self._dots: dict[Cell, tuple[int, str]] = {}
        self._written: dict[Cell, tuple[str, str]] = {}

    def _dot(self, x: float, y: float) -> tuple[int, int]:
        (left, right), (bottom, top) = self._x_range, self._y_range
        return (
            round((math.log10(x) - left) / (right - left) * (self.columns * 2 - 1)),
            round((top - math.log10(y)) / (top - bottom) * (self.rows * 4 - 1)),
        )

    def cell(self, x: float, y: float) -> Cell:
        across, down = self._dot(x, y)
        return across // 2, down // 4

    def curve(
        self, y_of: Callable[[float], float], style: str, start: float = 0.0, every: int = 1, *, stop: float = math.inf
    ) -> None:
        left, right = self._x_range
        for step in range(0, self.columns * 2, every):
            x = 10 ** (left + (right - left) * step / (self.columns * 2 - 1))
            if start <= x <= stop:
                across, down = self._dot(x, y_of(x))
                cell = across // 2, down // 4
                self._dots[cell] = self._dots.get(cell, (0, ""))[0] | BRAILLE_DOTS[across % 2][down % 4], style

    def write(self, cell: Cell, characters: str, style: str) -> None:
        for offset, character in enumerate(characters):
            self._written[cell[0] + offset, cell[1]] = character if cell_len(character) == 1 else "?", style

    def write_if_free(self, places: Iterable[Cell], label: str, style: str, hiding: int = 0) -> bool:
        """Write at the first of the places that covers no text, and no more than `hiding` cells of curve."""
        for column, row in places:
            if not (0 <= column <= self.columns - len(label) and 0 <= row < self.rows):
                continue
            cells = [(at, row) for at in range(column, column + len(label))]
            if self._written.keys().isdisjoint(cells) and sum(cell in self._dots for cell in cells) <= hiding:
                self.write((column, row), label, style)
                return True
        return False

    def _glyph(self, cell: Cell) -> tuple[str, str]:
        if cell in self._written:
            return self._written[cell]
        if cell in self._dots:
            return chr(BRAILLE_BLANK + self._dots[cell][0]), self._dots[cell][1]
        return " ", ""

    def lines(self) -> list[Line]:
        ticks = {self.cell(1, 10.0**power)[1]: text.power_of_ten(power) for power in _powers(self._y_range)}
        lines: list[Line] = []
        for row in range(self.rows):
            line: Line = [
                (f"{ticks.get(row, ''):>{AXIS_WIDTH - 1}}", "muted"),
                ("┤" if row in ticks else "│", "border"),
            ]
            glyphs = [self._glyph((column, row)) for column in range(self.columns)]
            line += [
                ("".join(glyph for glyph, _ in run), style) for style, run in groupby(glyphs, lambda item: item[1])
            ]
            lines.append(line)
        return [*lines, self._x_axis()]

    def _x_axis(self) -> Line:
        line: Line = [(" " * (AXIS_WIDTH - 1) + "╰", "border")]
        used = 0
        for power in _powers(self._x_range):
            label = text.power_of_ten(power)
            start = self.cell(10.0**power, 1)[0] - len(label) // 2
            if used + bool(used) <= start <= self.columns - len(label):
                line += [("─" * (start - used), "border"), (label, "muted")]
                used = start + len(label)
        return [*line, ("─" * (self.columns - used), "border")]


def _powers(exponents: tuple[float, float]) -> range:
    return range(math.ceil(exponents[0]), math.floor(exponents[1]) + 1)
