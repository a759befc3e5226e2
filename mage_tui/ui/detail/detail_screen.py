"""One row of the table, in depth."""

from dataclasses import replace
from typing import ClassVar

from textual.binding import Binding, BindingType

from mage_tui.report.columns import is_by_ops
from mage_tui.snapshot import Query, Row
from mage_tui.ui.detail.code_panes import CodePane, LinkedLinesPane, SourcePane
from mage_tui.ui.detail.cost_panes import CostPane, CountersPane
from mage_tui.ui.detail.tuning_pane import TuningPane
from mage_tui.ui.detail.variant_panes import DurationsPane, LaunchPane, VariantsPane
from mage_tui.ui.draw.pane_layout import Box, detail_layout
from mage_tui.ui.session.polled_screen import WINDOW_BINDINGS, PolledScreen
from mage_tui.ui.session.poller import SessionPoller


class DetailScreen(PolledScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "back", "Back", tooltip="Back to the table", id="detail.back"),
        Binding("right,right_square_bracket", "variant(1)", "Next variant", id="detail.next_variant"),
        Binding("left,left_square_bracket", "variant(-1)", "Previous variant", False, id="detail.previous_variant"),
        Binding("l", "language", "Compiled code", tooltip="TTIR, TTGIR and PTX, in turn", id="detail.code"),
        Binding("enter", "linked", "Next code that came from this source line", False, id="detail.linked"),
        Binding("p,space", "pause", "Pause", tooltip="Pause the display", id="session.pause"),
        *WINDOW_BINDINGS,
        Binding("n", "notes", "Notes and warnings in full", False, id="session.notes"),
    ]

    def __init__(self, poller: SessionPoller, row: Row | str) -> None:
        """In place of a row of the table, it takes a key as findings have them: that of a row grouped by name."""
        self._key, self._by_name = (row, True) if isinstance(row, str) else (row.key, False)
        self._is_op_group = not self._by_name and is_by_ops(poller.query.group)
        self._durations = DurationsPane(None if isinstance(row, str) else row, is_op_group=self._is_op_group)
        self._variants = VariantsPane(is_op_group=self._is_op_group)
        self._launch, self._source = LaunchPane(), SourcePane()
        self._cost, self._code, self._tuning = CostPane(), CodePane(), TuningPane()
        first = self._cost if isinstance(row, str) or row.best_ns is not None else self._launch
        self._opens_on = self._variants if self._is_op_group else first
        panes = [self._durations, self._variants, self._launch, self._source, self._cost, self._code, self._tuning]
        self._counters = CountersPane()
        self._counters.offered = False
        self._had_counters: bool | None = None
        super().__init__(poller, [*panes, self._counters])

    def on_mount(self) -> None:
        self.poller.follow(self._key, by_name=self._by_name)
        self.call_next(self.go_to, self._opens_on)

    def boxes(self, area: Box) -> dict[str, Box]:
        variant = self._variants.variant
        has_source = variant is None or variant.kernel.source is not None
        # The counters take the place of the source, and are there at first where there is no source.
        last = next((pane for pane in self.visited if pane in ("source", "tuning", "counters")), None)
        is_wanted = last == "counters" or (last is None and self._counters.offered and not has_source)
        visited = ["tuning" if pane == "counters" else pane for pane in self.visited]
        if is_wanted and last is None and area.width >= 130 and area.height >= 28:
            visited.append("tuning")
        boxes = detail_layout(area, visited, max(1, len(self._variants.items)), has_source or is_wanted)
        if self._is_op_group and (listed := boxes.get("variants")):
            # A group has no histogram, so its kernels get that room.
            both = boxes["durations"]._replace(height=boxes["durations"].height + listed.height)
            boxes["durations"], boxes["variants"] = both.above(3)
        return {"counters" if is_wanted and pane == "tuning" else pane: box for pane, box in boxes.items()}

    @property
    def idle_keys(self) -> set[str]:
        useful = {"detail.next_variant": len(self._variants.items) > 1, "detail.code": self._code.offered}
        return {name for name, is_useful in useful.items() if not is_useful}

    def chosen_row(self) -> tuple[Query, str] | None:
        if self._is_op_group:
            return self.poller.query, self._key
        variant = self._variants.variant
        return None if variant is None else (replace(self.poller.query, group="variant"), variant.row.key)

    def update_panes(self) -> None:
        detail, snapshot = self.poller.detail, self.poller.snapshot
        self._durations.update(detail, self.poller.detail_is_read)
        self._variants.update(detail)
        self._tuning.update(detail)
        variant = self._variants.variant
        self._launch.update(variant)
        self._cost.update(detail, variant, snapshot.prediction if snapshot else None)
        self._counters.update(variant)
        if detail is not None:
            had_counters = self._had_counters
            self._had_counters = any(each.variant.counters for each in detail.variants)
            if had_counters is False and self._had_counters:
                self.call_next(self.go_to, self._counters)
        self._source.update(variant.kernel if variant else None)
        self._code.offered = variant is not None and variant.variant.code is not None

    def panes_arranged(self) -> None:
        variant = self._variants.variant
        wanted = variant.variant if variant else None
        self.poller.listings.want(wanted if self._code.display else None)
        self._code.update(self.poller.listings.answer_to(wanted))
        if self._source.has_cursor != self._code.display:
            self._source.has_cursor = self._code.display
            self._source.redraw()

    def on_table_moved(self) -> None:
        self.show()

    def on_linked_lines_pane_moved(self, event: LinkedLinesPane.Moved) -> None:
        self._source.link(event.source_line)
        self._code.link(event.source_line)

    def action_variant(self, step: int) -> None:
        self._variants.action_move(step)

    def action_language(self) -> None:
        if self._code.display:
            self._code.next_language()
        else:
            self.go_to(self._code)

    def action_linked(self) -> None:
        self._code.next_linked()

    def action_back(self) -> None:
        if self.zoomed:
            self.action_zoom()
        else:
            self.poller.follow(None)
            self.app.pop_screen()
