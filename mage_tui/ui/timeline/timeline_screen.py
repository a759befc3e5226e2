"""The timeline, over the table of what is counted."""

from dataclasses import replace
from typing import ClassVar

from textual.binding import Binding, BindingType

from mage_tui.snapshot import Query, Steps
from mage_tui.ui.detail.detail_screen import DetailScreen
from mage_tui.ui.draw.pane_layout import Box, timeline_layout
from mage_tui.ui.session.kernel_table import KernelPane
from mage_tui.ui.session.polled_screen import WINDOW_BINDINGS, PolledScreen
from mage_tui.ui.session.poller import SessionPoller
from mage_tui.ui.session.viewport import LEAST_SPAN_NS, Span
from mage_tui.ui.timeline.timeline_pane import TimelinePane

_STEPS_AT_FIRST = 3
_STEADY_SHARE = 0.1


def steady_span(steps: Steps) -> Span:
    """Returns the latest few steps in a row that each took about the median time, or else the last few."""
    (start_ns, end_ns), durations = steps.window_ns, steps.durations_ns
    if len(durations) <= _STEPS_AT_FIRST:
        return steps.window_ns
    stop = len(durations)
    # Earlier steps can be placed only if none was left out between them.
    if steps.recorded is None and end_ns - start_ns - steps.count * steps.mean_ns < steps.median_ns / 2:
        is_steady = [abs(each - steps.median_ns) <= _STEADY_SHARE * steps.median_ns for each in durations]
        stops = range(stop, _STEPS_AT_FIRST - 1, -1)
        stop = next((each for each in stops if all(is_steady[each - _STEPS_AT_FIRST : each])), stop)
    end_ns -= sum(durations[stop:])
    return max(start_ns, end_ns - sum(durations[stop - _STEPS_AT_FIRST : stop])), end_ns


class TimelineScreen(PolledScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,T", "back", "Back", tooltip="Clear the mark, or go back", id="timeline.back"),
        Binding("plus,equals_sign", "scale(0.5)", "In", tooltip="Zoom in at the cursor", id="timeline.in"),
        Binding("minus", "scale(2)", "Out", tooltip="Zoom out", id="timeline.out"),
        Binding("right_square_bracket", "jump(1)", "Next", tooltip="Next bar of the lane", id="timeline.next"),
        Binding("left_square_bracket", "jump(-1)", "Previous bar of the lane", False, id="timeline.previous"),
        Binding("right_curly_bracket", "gap(1)", "Gap", tooltip="Next idle gap", id="timeline.next_gap"),
        Binding("left_curly_bracket", "gap(-1)", "Previous idle gap", False, id="timeline.previous_gap"),
        Binding("m", "mark", "Mark", tooltip="Mark one end of a window", id="timeline.mark"),
        Binding("w", "window", "Window", tooltip="Count only what is marked, or in view", id="timeline.window"),
        Binding("0", "all", "All", tooltip="Show the whole selection", id="timeline.all"),
        Binding("right,l", "step(1)", "Cursor to the right", False, id="timeline.right"),
        Binding("left,h", "step(-1)", "Cursor to the left", False, id="timeline.left"),
        Binding("L,shift+right", "pan(0.25)", "Pan", tooltip="Pan to the right", id="timeline.later"),
        Binding("H,shift+left", "pan(-0.25)", "Pan to the left", False, id="timeline.earlier"),
        Binding("g,home", "edge(-1)", "To the start", False, priority=True, id="timeline.start"),
        Binding("G,end", "edge(1)", "To the end, and follow a live run", False, priority=True, id="timeline.end"),
        Binding("enter", "details", "Details", tooltip="Details of the kernel", id="timeline.details"),
        *WINDOW_BINDINGS,
        Binding("p,space", "pause", "Pause", tooltip="Pause the display", id="session.pause"),
        Binding("n", "notes", "Notes and warnings in full", False, id="session.notes"),
    ]

    def __init__(self, poller: SessionPoller, columns: tuple[str, ...] | None, place_ns: Span | None = None) -> None:
        """Opens on `place_ns` and what surrounds it, or else on a few steps, or else on all that is counted."""
        span_ns = cursor_ns = None
        if place_ns:
            margin_ns = max(LEAST_SPAN_NS, (place_ns[1] - place_ns[0]) // 8)
            span_ns, cursor_ns = (max(0, place_ns[0] - margin_ns), place_ns[1] + margin_ns), sum(place_ns) // 2
        self._timeline, self._kernels = TimelinePane(span_ns, cursor_ns), KernelPane(columns)
        self._pointed_at: str | None = None
        super().__init__(poller, [self._timeline, self._kernels])

    def on_screen_suspend(self) -> None:
        self.poller.timeline.want(None)

    def on_unmount(self) -> None:
        self.poller.timeline.want(None)

    def boxes(self, area: Box) -> dict[str, Box]:
        return timeline_layout(area, self._timeline.lines_wanted())

    def update_panes(self) -> None:
        poller, pane = self.poller, self._timeline
        self._kernels.update(poller.snapshot, failed=poller.error is not None)
        pane.live = poller.live
        if (answer := poller.analysis_now) and answer.result and answer.result.steps:
            pane.open_on(steady_span(answer.result.steps))
        query = replace(poller.query, group="name")
        pane.update(poller.timeline.latest, query)
        poller.timeline.want(pane.viewport(query) if self.is_active and pane.display else None)
        bar = pane.under_cursor
        if (key := bar.row_key if bar else None) != self._pointed_at:
            self._pointed_at = key
            if key is not None and poller.query.group == "name":
                self._kernels.hold(key)

    def on_navigator_changed(self) -> None:
        self.show()

    def on_table_moved(self) -> None:
        self._timeline.chosen_key = self._kernels.current.key if self._kernels.current else None
        self._timeline.redraw()

    def on_table_chosen(self) -> None:
        if self.is_active and (row := self._kernels.current):
            self.app.push_screen(DetailScreen(self.poller, row))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self._timeline.has_focus if action == "edge" else super().check_action(action, parameters)

    def ask(self, query: Query) -> None:
        self._timeline.show_all()
        super().ask(query)

    def action_scale(self, factor: float) -> None:
        self._timeline.scale(factor)

    def action_jump(self, direction: int) -> None:
        self._timeline.jump(direction)

    def action_gap(self, direction: int) -> None:
        self._timeline.jump(direction, to_gap=True)

    def action_step(self, columns: int) -> None:
        self._timeline.step(columns)

    def action_pan(self, share: float) -> None:
        self._timeline.pan(share)

    def action_edge(self, direction: int) -> None:
        self._timeline.to_edge(direction)
        self.poller.timeline.hurry()

    def action_all(self) -> None:
        self._timeline.show_all()

    def action_mark(self) -> None:
        self._timeline.toggle_mark()

    def action_window(self) -> None:
        if span_ns := self._timeline.selection():
            self.choose_window(span_ns)

    def action_capture(self) -> None:
        marked_ns = self._timeline.selection() if self._timeline.mark_ns is not None else None
        self.capture(replace(self.poller.query, window_ns=marked_ns, recent_s=None) if marked_ns else self.poller.query)

    def action_details(self) -> None:
        if self._kernels.has_focus:
            self._kernels.choose()
        elif (bar := self._timeline.under_cursor) and bar.row_key:
            self.app.push_screen(DetailScreen(self.poller, bar.row_key))

    def action_back(self) -> None:
        if self._timeline.mark_ns is not None:
            self._timeline.toggle_mark()
        elif self.zoomed:
            self.action_zoom()
        else:
            self.app.pop_screen()
