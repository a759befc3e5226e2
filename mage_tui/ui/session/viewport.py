"""Which interval the timeline shows, and finding bars outside it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from mage_tui.snapshot import Bar, Lane, Query, SessionView, Timeline

Span = tuple[int, int]
LEAST_SPAN_NS = 500
_SEARCH_GROWTH = 16


@dataclass(frozen=True, slots=True)
class Seek:
    """The bar of a lane that comes after a moment, or before it."""

    lane: str
    moment_ns: int
    direction: int
    to_gap: bool = False


@dataclass(frozen=True, slots=True)
class Viewport:
    query: Query
    columns: int
    span_ns: Span | None = None
    """None is all that the query counts."""
    at_end: bool = False
    """Keep the span's length, but end it with the latest launch."""
    seek: Seek | None = None
    """Keep the span's length, but move it to that bar."""


@dataclass(frozen=True, slots=True)
class ViewportContent:
    timeline: Timeline
    found: Bar | None = None
    """What `Viewport.seek` found."""


def column_of(timeline: Timeline, columns: int, moment_ns: int) -> int:
    return (moment_ns - timeline.start_ns) * columns // max(1, timeline.end_ns - timeline.start_ns)


def moment_of(timeline: Timeline, columns: int, column: float) -> int:
    return timeline.start_ns + round(column * (timeline.end_ns - timeline.start_ns) / columns)


def bar_at(lane: Lane, column: int) -> Bar | None:
    return next((bar for bar in lane.bars if bar.first <= column <= bar.last), None)


def is_plain_gap(bar: Bar) -> bool:
    """Nearly every launch has a sliver of idle time before it, which is not worth a jump."""
    return bar.filled >= 0.5


def with_lane(timeline: Timeline, lane: Lane | None) -> Timeline:
    """A span in which nothing ran has no streams, and the cursor needs its lane to jump on from there."""
    if lane is None or any(other.what == "stream" for other in timeline.lanes):
        return timeline
    kept = () if any(other.label == lane.label for other in timeline.lanes) else (replace(lane, bars=()),)
    return replace(timeline, lanes=timeline.lanes + kept)


def placed(start_ns: int, length_ns: int, extent_ns: Span) -> Span:
    """A span of that length, moved as little as keeps it within the extent."""
    start_ns = max(extent_ns[0], min(start_ns, extent_ns[1] - length_ns))
    return start_ns, start_ns + length_ns


def rounded(span_ns: Span, resolution_ns: int) -> Span:
    """Outwards to round numbers, which are short to type."""
    unit = 10 ** (len(str(max(1, resolution_ns))) - 1)
    return span_ns[0] // unit * unit, -(-span_ns[1] // unit) * unit


def read_viewport(view: SessionView, viewport: Viewport) -> ViewportContent:
    def read(span_ns: Span | None) -> Timeline:
        return view.timeline(viewport.query, span_ns, viewport.columns)

    span_ns, found = viewport.span_ns, None
    if span_ns is not None and (viewport.at_end or viewport.seek):
        length_ns = span_ns[1] - span_ns[0]
        if viewport.seek is None:
            # An empty window, or a run that moves on between the two calls would be read twice over.
            extent_ns = view.timeline(Query(window_ns=(0, 1)), None, 1).extent_ns
            span_ns = placed(extent_ns[1], length_ns, extent_ns)
        else:
            extent_ns = view.timeline(viewport.query, (span_ns[0], span_ns[0] + 1), 1).extent_ns
            if found := _seek(read, viewport.seek, length_ns, extent_ns, viewport.columns):
                span_ns = placed(found.start_ns - length_ns // 2, length_ns, extent_ns)
    return ViewportContent(read(span_ns), found)


def _seek(read: Callable[[Span], Timeline], seek: Seek, length_ns: int, extent_ns: Span, columns: int) -> Bar | None:
    """Looks ever further until a bar shows, then closes in: from afar, a bar stands for many launches."""
    forward, origin_ns, reach_ns, closing_in = seek.direction > 0, seek.moment_ns, length_ns, False
    best = None
    while True:
        start_ns, end_ns = (origin_ns, origin_ns + reach_ns) if forward else (origin_ns - reach_ns, origin_ns)
        timeline = read((start_ns, end_ns))
        bars = [bar for lane in timeline.lanes if lane.label == seek.lane for bar in lane.bars]
        bars = [bar for bar in bars if (bar.start_ns - seek.moment_ns) * seek.direction > 0]
        if not bars:
            if closing_in or (end_ns >= extent_ns[1] if forward else start_ns <= extent_ns[0]):
                return best
            reach_ns *= _SEARCH_GROWTH
            continue
        if seek.to_gap and reach_ns <= length_ns:
            bars = [bar for bar in bars if is_plain_gap(bar)] or [max(bars, key=lambda bar: bar.filled)]
        best = bars[0 if forward else -1]
        if reach_ns <= length_ns:
            return best
        origin_ns = moment_of(timeline, columns, best.first if forward else best.last + 1) - seek.direction
        reach_ns, closing_in = max(length_ns, min(reach_ns // 2, 2 * reach_ns // columns)), True
