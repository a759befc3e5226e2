"""A timeline's ruler and lanes, and the names of the ranges at its cursor."""

import math
import zlib

from mage_tui import text
from mage_tui.snapshot import Bar, Lane, Timeline
from mage_tui.ui.draw.charts import RAMP_STEPS, box
from mage_tui.ui.draw.spans import COMMUNICATION_MARK, Line, abridged, blank, cut, elide, fit, shorten, width_of
from mage_tui.ui.session.viewport import Span, bar_at, moment_of

_SOLID = 0.7
"""A bar that is filled this far is a box with its name in it. An emptier one is as tall as it is full."""
_HEIGHTS = "▁▂▃▄▅▆"
_LEAST_NAME = 4
_ROOM_FOR_BOTH_ENDS = 20
_TICK_UNITS = ((10**9, "s"), (10**6, "ms"), (10**3, "µs"), (1, "ns"))


def ruler(timeline: Timeline, columns: int) -> tuple[Line, Line]:
    """Labels and ticks. The first label is a moment of the session; in a short span, the rest count from it."""
    span_ns = max(1, timeline.end_ns - timeline.start_ns)
    rough_ns = max(1.0, span_ns * 13 / columns)
    power = 10 ** int(math.log10(rough_ns))
    step_ns = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough_ns)
    decimals = max(0, 10 - len(str(step_ns)))
    unit_ns, unit = next(pair for pair in _TICK_UNITS if step_ns >= pair[0])
    first_ns = -(-timeline.start_ns // step_ns) * step_ns
    labels, ticks = "", ["─"] * columns
    for moment_ns in range(first_ns, timeline.end_ns, step_ns):
        column = (moment_ns - timeline.start_ns) * columns // span_ns
        ticks[column] = "┬"
        label = f"{moment_ns / 1e9:.{decimals}f} s"
        if decimals > 2 and moment_ns != first_ns:
            label = f"+{(moment_ns - first_ns) // unit_ns} {unit}"
        if len(labels) + bool(labels) <= column <= columns - len(label):
            labels = labels.ljust(column) + label
    return fit([(labels, "muted")], columns), [("".join(ticks), "border")]


def overview(timeline: Timeline, columns: int) -> Line:
    """Where the span lies in the whole session."""
    first_ns, last_ns = timeline.extent_ns
    scale = columns / max(1, last_ns - first_ns)
    start = max(0, min(columns - 1, int((timeline.start_ns - first_ns) * scale)))
    stop = max(start + 1, min(columns, math.ceil((timeline.end_ns - first_ns) * scale)))
    return [("·" * start, "border"), ("━" * (stop - start), "accent"), ("·" * (columns - stop), "border")]


def lane_rows(timeline: Timeline, lane: Lane, columns: int, chosen_key: str | None) -> tuple[Line, Line]:
    """The bars, and a line of captions to go under them. Launches of the chosen row stand out."""
    bars: Line = []
    captions: Line = []
    used = captioned = 0
    for at, bar in enumerate(lane.bars):
        width = bar.last - bar.first + 1
        if lane.what == "stream":
            chosen = bar.row_key is not None and bar.row_key == chosen_key
            style = "foreground bold" if chosen else _bar_style(bar)
            drawn, caption = _launches(bar, width, style)
        elif lane.what == "pauses":
            drawn, caption = _pause(bar, width), ""
        elif lane.what == "host":
            drawn, caption = _host(bar, width), ""
        else:
            drawn, caption = _gap(bar, width) if lane.what == "idle" else _range(bar, width, timeline), ""
        bars += [blank(bar.first - used), *drawn]
        used = bar.last + 1
        room = (lane.bars[at + 1].first if at + 1 < len(lane.bars) else columns) - bar.first - 1
        if caption and room >= min(len(caption), 2 * _LEAST_NAME):
            words: Line = [(_short(caption, room), "muted")]
            captions += [blank(bar.first - captioned), *words]
            captioned = bar.first + width_of(words)
    return fit(cut(bars, 0, columns), columns), fit(captions, columns)


def is_one(bar: Bar) -> bool:
    """Whether it is one long launch or gap. Its count takes in the neighbours that share its end columns."""
    return bar.count == 1 or bar.count < bar.filled * (bar.last - bar.first + 1)


def overlay(line: Line, column: int, glyph: str, style: str) -> Line:
    return [*cut(line, 0, column), (glyph, style), *cut(line, column + 1, width_of(line))]


def with_cursor(line: Line, column: int, *, strong: bool) -> Line:
    """A strong cursor covers a bar, but no letter of its name. A weak one shows only where there is nothing."""
    under, style = (cut(line, column, column + 1) or [blank(1)])[0]
    if strong:
        return overlay(line, column, *((under, "accent bold") if under.isalnum() else ("│", "accent bold")))
    return line if under.strip() or "reverse" in str(style) else overlay(line, column, "│", "accent")


def _short(name: str, width: int) -> str:
    """In little room, the start of a name says more than both its ends."""
    if width >= _ROOM_FOR_BOTH_ENDS or len(name) <= width:
        return shorten(name, width)
    return "".join(part for part, _ in elide([(abridged(name), "")], width))


def _bar_style(bar: Bar) -> str:
    if bar.kind in ("communication", "memcpy", "memset"):
        return "transfer"
    return f"ramp{zlib.crc32(bar.name.encode(errors='replace')) % RAMP_STEPS}"


def _launches(bar: Bar, width: int, style: str) -> tuple[Line, str]:
    name = text.printable(bar.name)
    if bar.kind == "communication":
        name = f"{COMMUNICATION_MARK} {name}"
    if bar.filled < _SOLID:
        return [(_HEIGHTS[int(max(0.0, bar.filled) / _SOLID * len(_HEIGHTS))] * width, style)], name
    if width <= _LEAST_NAME:
        return [("█" * (width - 1) + "▉", style)], name
    caption = text.duration(bar.end_ns - bar.start_ns) if is_one(bar) else f"{text.count(bar.count)} launches"
    return box(_short(name, width - 1), width, style), caption if len(caption) < width else ""


def _host(bar: Bar, width: int) -> Line:
    """It is outlined, not solid, so that it is not taken for the GPU's work."""
    name: Line = [(_short(text.printable(bar.name), width - 1), "accent")] if width > _LEAST_NAME else []
    return [("│", "muted"), *name, ("─" * (width - 1 - width_of(name)), "muted")]


def _pause(bar: Bar, width: int) -> Line:
    label = f" {bar.name} "
    return [((label if len(label) + 2 <= width else "").center(width, "·"), "muted")]


def _gap(bar: Bar, width: int) -> Line:
    label = f" {text.duration(bar.end_ns - bar.start_ns)} "
    if not is_one(bar) or len(label) + 2 > width:
        glyph, style = (
            ("░", "warning") if bar.filled >= _SOLID else (":", "warning") if bar.filled >= 0.1 else ("·", "border")
        )
        return [(glyph * width, style)]
    return [(label.center(width, "░"), "warning")]


def _range(bar: Bar, width: int, timeline: Timeline) -> Line:
    if width < 2:
        return [("│", "muted")]
    name: Line = [(_short(text.printable(bar.name), width - 2), "good")] if width - 2 >= _LEAST_NAME - 1 else []
    rule = ("─" if is_one(bar) else "·") * (width - 2 - width_of(name))
    left, right = "←" if bar.start_ns < timeline.start_ns else "├", "→" if bar.end_ns > timeline.end_ns else "┤"
    return [(left, "muted"), *name, (rule + right, "muted")]


def ranges_at(timeline: Timeline, columns: int, column: int, chosen: Lane | None) -> Line:
    """It says "in" only of one range that spans what the cursor is on, and "near" of those too small to tell."""
    cell_ns = moment_of(timeline, columns, column), moment_of(timeline, columns, column + 1)
    middle_ns = sum(cell_ns) // 2
    hosts = [lane for lane in timeline.lanes if lane.what == "host"]
    doing = bar_at(hosts[0], column) if len(hosts) == 1 and hosts[0] is not chosen else None
    line: Line = [(" · host: ", "muted"), (text.printable(doing.name), "accent")] if doing else []
    for on_host in (False, True):
        pointed = bar_at(chosen, column) if chosen and chosen.on_host == on_host else None
        span_ns = (middle_ns, middle_ns)
        if pointed:
            span_ns = (pointed.start_ns, pointed.end_ns) if is_one(pointed) else cell_ns
        lanes = [lane for lane in timeline.lanes if lane.what == "ranges" and lane.on_host == on_host]
        # What lies under a range's own lane is inside it, and not around it.
        outer = next((lanes[:at] for at, lane in enumerate(lanes) if lane is chosen), lanes)
        bars = [bar for lane in outer if (bar := bar_at(lane, column))]
        around = [bar.name for bar in bars if _spans(bar, span_ns)]
        near = list(dict.fromkeys(bar.name for bar in bars if not _spans(bar, span_ns)))
        lead = " · host " if on_host else " · "
        for word, names in (("in ", " / ".join(around)), ("near ", ", ".join(near))):
            if names:
                line += [(lead + word, "muted"), (text.printable(names), "good")]
                lead = ", "
    return line


def _spans(bar: Bar, span_ns: Span) -> bool:
    return is_one(bar) and bar.start_ns <= span_ns[0] and span_ns[1] <= bar.end_ns
