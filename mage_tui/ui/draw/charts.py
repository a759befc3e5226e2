"""Bars, meters and history graphs."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

from mage_tui.ui.draw.spans import Line, Span, fit

SCALE_WIDTH = 9
RAMP_STEPS = 6
BRAILLE_BLANK = 0x2800
BRAILLE_DOTS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))
"""The bit of each dot, by column and then from the top."""

_FILLED = [[sum(column[4 - level :]) for level in range(5)] for column in BRAILLE_DOTS]
_WIDEST_FINE_BIN = 0.03
_EIGHTHS = " ▁▂▃▄▅▆▇█"


def ramp(position: float) -> str:
    """Returns the style at a place between the theme's two graph colours."""
    return f"ramp{min(RAMP_STEPS - 1, max(0, int(position * RAMP_STEPS)))}"


def box(label: str, width: int, style: str) -> Line:
    """A solid box with its label in it. The last cell is not quite full, which parts it from the next."""
    inside = fit([(label, "")], width - 1)
    return [*((part, f"{style} reverse") for part, _ in inside), ("▉", style)]


def apportion(sizes: Sequence[float], cells: int, least: int = 0) -> list[int]:
    """Divides cells in proportion to the sizes. The largest pay for raising the smallest to `least`."""
    total = sum(sizes) or 1
    widths = [stop - start for start, stop in pairwise(round(each / total * cells) for each in (0, *accumulate(sizes)))]
    for at in range(len(widths)):
        while widths[at] < least < max(widths):
            widths[widths.index(max(widths))] -= 1
            widths[at] += 1
    return widths


def _level(share: float, most: float = 1.0) -> float:
    """Also turns a sensor's NaN into 0."""
    return min(most, max(0.0, share))


def _graded(cells: str, width: int) -> Line:
    edges = [width * step // RAMP_STEPS for step in range(RAMP_STEPS + 1)]
    return [(part, f"ramp{step}") for step, (a, b) in enumerate(pairwise(edges)) if (part := cells[a:b])]


def bar(share: float, width: int) -> Line:
    """Anything above nothing shows. In one colour, since a table of gradients is expensive to send to the terminal."""
    halves = max(share > 0, round(_level(share) * width * 2))
    cells = "━" * (halves // 2) + "╸" * (halves % 2)
    return [(cells, ramp(share)), ("·" * (width - len(cells)), "border")]


def meter(share: float | None, width: int) -> Line:
    filled = round(_level(share or 0.0) * width)
    return [*_graded("■" * filled, width), ("·" * (width - filled), "border")]


def gauge(share: float, width: int) -> Line:
    """A meter in one colour, for a table."""
    filled = round(_level(share) * width)
    return [("■" * filled, "graph_low"), ("·" * (width - filled), "border")]


def resample(values: Sequence[float | None], count: int) -> list[float | None]:
    """Stretch or squeeze to `count` values, each the mean of those that it covers."""
    result: list[float | None] = []
    for slot in range(count):
        start = slot * len(values) // count
        known = [v for v in values[start : max(start + 1, (slot + 1) * len(values) // count)] if v is not None]
        result.append(sum(known) / len(known) if known else None)
    return result


def area(shares: Sequence[float | None], width: int, height: int = 1) -> list[str]:
    """A filled braille graph of the last values, two to a cell, top row first. A zero is a baseline; None is a gap."""
    if width <= 0:
        return [""] * height
    levels = [0 if share is None else max(1, round(_level(share) * height * 4)) for share in shares[-2 * width :]]
    levels = [0] * (2 * width - len(levels)) + levels
    rows = []
    for floor in range(4 * (height - 1), -1, -4):
        dots = [min(4, max(0, level - floor)) for level in levels]
        cells = (_FILLED[0][left] | _FILLED[1][right] for left, right in zip(dots[::2], dots[1::2], strict=True))
        rows.append("".join(map(_braille, cells)))
    return rows


def trace(shares: Sequence[float | None], width: int) -> str:
    """One row, as a line: filled graphs in neighbouring rows would run together."""
    if width <= 0:
        return ""
    recent = [None] * (2 * width - len(shares)) + list(shares[-2 * width :])
    dots = [0 if s is None else BRAILLE_DOTS[at % 2][3 - int(4 * _level(s, 0.99))] for at, s in enumerate(recent)]
    return "".join(_braille(left | right) for left, right in zip(dots[::2], dots[1::2], strict=True))


def _braille(dots: int) -> str:
    return chr(BRAILLE_BLANK + dots) if dots else " "


def sparkline(values: Sequence[int], width: int) -> str:
    """Scaled to its own peak; blank where nothing ran. The top dots stay free, to part it from the row above."""
    slices = resample(values, 2 * width)
    peak = max((value or 0 for value in slices), default=0)
    return area([0.75 * value / peak if value else None for value in slices], width)[0]


def log_bins(durations: Sequence[tuple[float, int]], count: int) -> tuple[list[float], float, float]:
    """Rebin a fine histogram into bins of equal ratio. Also gives the durations at the two ends."""
    low, high = max(1.0, durations[0][0]), max(1.0, durations[-1][0])
    # A nearly constant kernel must look like one spike, not like noise blown up to the whole width.
    margin = math.sqrt(max(1.0, 1.5 * low / high))
    low, high = low / margin, high * margin
    per_log = count / math.log(high / low)
    places = [math.log(max(duration_ns, low) / low) * per_log for duration_ns, _ in durations]
    # Each fine bin is spread over its own width; as a point, it would beat against the new bins like a comb.
    reach = min([_WIDEST_FINE_BIN * per_log, *(b - a for a, b in pairwise(places) if b > a)]) / 2
    bins = [0.0] * count
    for place, (_, calls) in zip(places, durations, strict=True):
        start, stop = max(0.0, place - reach), min(count, place + reach)
        for slot in range(int(start), math.ceil(stop)):
            bins[slot] += calls * (min(stop, slot + 1) - max(start, slot)) / (stop - start)
    return bins, low, high


def log_slot(value: float, low: float, high: float, count: int) -> int:
    return min(count - 1, int(math.log(max(value, low) / low) / math.log(high / low) * count))


def with_scale(rows: list[Line], top: str) -> list[Line]:
    """Labels the top and the bottom of a chart that starts from zero."""
    scale = {len(rows) - 1: "0", 0: top}
    return [[(f"{scale.get(y, ''):>{SCALE_WIDTH - 1}} ", "muted"), *row] for y, row in enumerate(rows)]


def stacked_columns(columns: Sequence[Sequence[float]], fills: Sequence[Span], height: int, cells: int) -> list[Line]:
    """Each column has a share of the height for each fill. The first is solid and hides the others."""

    def cell(shares: Sequence[float], row: int) -> Span:
        if (eighths := min(8, math.ceil((shares[0] * height - row) * 8))) > 0:
            return _EIGHTHS[eighths] * cells, fills[0][1]
        behind = (fill for share, fill in zip(shares, fills, strict=True) if share * height - row >= 0.5)
        glyph, style = next(behind, (" ", ""))
        return glyph * cells, style

    return [[cell(shares, row) for shares in columns] for row in reversed(range(height))]


def histogram(bins: Sequence[float], height: int, bin_width: int) -> list[Line]:
    """A single outlier still shows."""
    peak = max(bins) or 1
    levels = [math.ceil(calls / peak * height * 8) if calls else 0 for calls in bins]
    return [
        [("".join(_EIGHTHS[min(8, max(0, level - 8 * row))] * bin_width for level in levels), ramp(row / height))]
        for row in reversed(range(height))
    ]
