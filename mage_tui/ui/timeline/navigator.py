"""Where the timeline is: the span in view, the cursor and the mark, and every way to move them."""

from textual.message import Message

from mage_tui.snapshot import Bar, Lane, Query, Timeline
from mage_tui.ui.session.background_read import Answer
from mage_tui.ui.session.viewport import (
    LEAST_SPAN_NS,
    Seek,
    Span,
    Viewport,
    ViewportContent,
    bar_at,
    column_of,
    is_plain_gap,
    moment_of,
    placed,
    rounded,
    with_lane,
)
from mage_tui.ui.widgets.canvas import Pane


class Navigator(Pane):
    """It keeps the last timeline that was read until the one asked for arrives."""

    class Changed(Message):
        """The span or the cursor has moved."""

    def __init__(self, span_ns: Span | None, cursor_ns: int | None) -> None:
        super().__init__("timeline")
        self.span_ns = span_ns
        self.following = span_ns is None
        self.live = False
        self.mark_ns: int | None = None
        self._cursor_ns = cursor_ns
        self._seek: Seek | None = None
        self._answer: Answer[Viewport, ViewportContent] | None = None
        self.timeline: Timeline | None = None
        self._awaited = True
        self._has_moved = span_ns is not None
        self._lane_label: str | None = None

    @property
    def _columns(self) -> int:
        return self._answer.request.columns if self._answer else 1

    @property
    def _lane(self) -> Lane | None:
        lanes = self.timeline.lanes if self.timeline else ()
        return min(lanes, key=lambda lane: (lane.label != self._lane_label, lane.what != "stream"), default=None)

    @property
    def _column(self) -> int:
        if self.timeline is None or self._cursor_ns is None:
            return self._columns - 1 if self.following and self.live else self._columns // 2
        return max(0, min(self._columns - 1, column_of(self.timeline, self._columns, self._cursor_ns)))

    @property
    def under_cursor(self) -> Bar | None:
        return bar_at(self._lane, self._column) if self._lane else None

    def room_for_columns(self) -> int:
        raise NotImplementedError

    def viewport(self, query: Query) -> Viewport | None:
        if (columns := self.room_for_columns()) < 8:
            return None
        return Viewport(query, columns, self.span_ns, self.following and self.span_ns is not None, self._seek)

    def update(self, answer: Answer[Viewport, ViewportContent] | None, query: Query) -> None:
        self._awaited = answer is None or answer.request != self.viewport(query)
        self._answer = answer if answer and answer.request.query == query else None
        content = self._answer.result if self._answer else None
        self.timeline = with_lane(content.timeline, self._lane) if content else None
        if answer and answer.result and self._seek and not self._awaited:
            found, timeline = answer.result.found, answer.result.timeline
            self._seek, self.span_ns = None, (timeline.start_ns, timeline.end_ns)
            if found is None:
                self.notify("Nothing further in that direction.", timeout=2)
            else:
                # Its first column may be a neighbour's.
                length_ns = min(found.end_ns - found.start_ns, (timeline.end_ns - timeline.start_ns) // 2)
                self._cursor_ns = found.start_ns + length_ns // 2
            self.post_message(self.Changed())
        self.redraw()

    def on_resize(self) -> None:
        self.post_message(self.Changed())

    def _span_now(self, timeline: Timeline) -> Span:
        """Keys that come faster than the reads build on each other."""
        if self.span_ns is None:
            return timeline.start_ns, timeline.end_ns
        length_ns = self.span_ns[1] - self.span_ns[0]
        return placed(timeline.extent_ns[1], length_ns, timeline.extent_ns) if self.following else self.span_ns

    def _cursor_now(self, timeline: Timeline) -> int:
        return moment_of(timeline, self._columns, self._column + 0.5) if self._cursor_ns is None else self._cursor_ns

    def _go(self, span_ns: Span | None, cursor_ns: int | None, *, following: bool = False) -> None:
        self.span_ns, self._cursor_ns, self.following, self._seek = span_ns, cursor_ns, following, None
        self._has_moved = True
        self.post_message(self.Changed())
        self.redraw()

    def _point_at(self, timeline: Timeline, cursor_ns: int) -> None:
        start_ns, end_ns = self._span_now(timeline)
        if start_ns <= cursor_ns < end_ns:
            # The whole of an ended run holds still, and need not be read again as a span.
            self._go(None if self.span_ns is None and not self.live else (start_ns, end_ns), cursor_ns)
            return
        span_ns = placed(cursor_ns - (end_ns - start_ns) // 2, end_ns - start_ns, timeline.extent_ns)
        self._go(span_ns, max(span_ns[0], min(cursor_ns, span_ns[1] - 1)))

    def step(self, columns: int) -> None:
        if timeline := self.timeline:
            start_ns, end_ns = self._span_now(timeline)
            column = (self._cursor_now(timeline) - start_ns) * self._columns // max(1, end_ns - start_ns) + columns
            self._point_at(timeline, start_ns + round((column + 0.5) * (end_ns - start_ns) / self._columns))

    def pan(self, share: float) -> None:
        if timeline := self.timeline:
            start_ns, end_ns = self._span_now(timeline)
            span_ns = placed(start_ns + round(share * (end_ns - start_ns)), end_ns - start_ns, timeline.extent_ns)
            self._go(span_ns, self._cursor_now(timeline) + span_ns[0] - start_ns)

    def scale(self, factor: float, column: int | None = None) -> None:
        """The moment at the column, or under the cursor, keeps its place."""
        if (timeline := self.timeline) is None:
            return
        start_ns, end_ns = self._span_now(timeline)
        pivot_ns = self._cursor_now(timeline)
        if column is not None:
            pivot_ns = start_ns + round((column + 0.5) * (end_ns - start_ns) / self._columns)
        length_ns = max(LEAST_SPAN_NS, round((end_ns - start_ns) * factor))
        following = self.following and self.live and column is None
        if factor > 1 and length_ns >= timeline.extent_ns[1] - timeline.extent_ns[0]:
            self._go(None, None if following else pivot_ns, following=following)
            return
        before_ns = (pivot_ns - start_ns) * length_ns // max(1, end_ns - start_ns)
        span_ns = placed(pivot_ns - before_ns, length_ns, timeline.extent_ns)
        self._go(span_ns, None if following else pivot_ns, following=following)

    def open_on(self, span_ns: Span) -> None:
        """Shows this span, or on a live run as much of its end, unless the user has moved already."""
        if not self._has_moved:
            self._go(span_ns, None, following=self.live)

    def show_all(self) -> None:
        self.mark_ns = None
        self._go(None, None, following=True)

    def to_edge(self, direction: int) -> None:
        if (timeline := self.timeline) is None:
            return
        if direction > 0 and self.live:
            self._go(self.span_ns, None, following=True)
        else:
            first_ns, last_ns = timeline.extent_ns if self.span_ns else (timeline.start_ns, timeline.end_ns)
            self._point_at(timeline, last_ns - 1 if direction > 0 else first_ns)

    def jump(self, direction: int, *, to_gap: bool = False) -> None:
        timeline, lane, column = self.timeline, self._lane, self._column
        if timeline is None or lane is None or self._seek:
            return
        if to_gap:
            # Where there are several GPUs, a label starts with its own.
            gpu_label, idle = lane.label.split()[:2], [other for other in timeline.lanes if other.what == "idle"]
            if (lane := max(idle, key=lambda other: other.label.split()[:2] == gpu_label, default=None)) is None:
                self.notify("No idle time is known here.", timeout=2)
                return
        self._lane_label = lane.label
        bars = [bar for bar in lane.bars[::direction] if (bar.first > column if direction > 0 else bar.last < column)]
        if bars := [bar for bar in bars if not to_gap or is_plain_gap(bar)]:
            first_ns, last_ns = (moment_of(timeline, self._columns, at + 0.5) for at in (bars[0].first, bars[0].last))
            self._point_at(timeline, max(first_ns, min(last_ns, (bars[0].start_ns + bars[0].end_ns) // 2)))
            return
        here, cursor_ns = bar_at(lane, column), self._cursor_now(timeline)
        edge_ns = timeline.end_ns - 1 if direction > 0 else min(timeline.start_ns, here.start_ns if here else cursor_ns)
        self._go(self._span_now(timeline), cursor_ns)
        self._seek = Seek(lane.label, edge_ns, direction, to_gap)

    def toggle_mark(self) -> None:
        if timeline := self.timeline:
            self.mark_ns = self._cursor_now(timeline) if self.mark_ns is None else None
            self._point_at(timeline, self._cursor_now(timeline))

    def selection(self) -> Span | None:
        """From the mark to the cursor, or else all that is in view."""
        if (timeline := self.timeline) is None or timeline.end_ns <= timeline.start_ns:
            return None
        span_ns, cell_ns = (timeline.start_ns, timeline.end_ns), (timeline.end_ns - timeline.start_ns) // self._columns
        if self.mark_ns is not None:
            first_ns, last_ns = sorted((self.mark_ns, self._cursor_now(timeline)))
            span_ns = max(0, first_ns - cell_ns // 2), last_ns + cell_ns // 2 + 1
        return rounded(span_ns, cell_ns // 2)

    def action_move(self, lines: int) -> None:
        if self.timeline and (lane := self._lane):
            lanes = self.timeline.lanes
            self._lane_label = lanes[max(0, min(lanes.index(lane) + lines, len(lanes) - 1))].label
            self.post_message(self.Changed())
            self.redraw()
