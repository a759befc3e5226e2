"""Names the ranges at a timeline's cursor."""

from mage_tui import text
from mage_tui.snapshot import Bar, Lane, Timeline
from mage_tui.ui.draw.spans import Line
from mage_tui.ui.session.viewport import Span, bar_at, moment_of
from mage_tui.ui.timeline.lanes import is_one


def ranges_at(timeline: Timeline, columns: int, column: int, chosen: Lane | None) -> Line:
    """It says "in" only of one range that spans what the cursor is on, and "near" of those too small to tell."""
    cell_ns = moment_of(timeline, columns, column), moment_of(timeline, columns, column + 1)
    middle_ns = sum(cell_ns) // 2
    line: Line = []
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
