"""One session, live or ended."""

import asyncio
from dataclasses import replace
from operator import attrgetter
from typing import ClassVar, get_args

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.geometry import Size

from mage_tui.errors import MageError
from mage_tui.snapshot import Grouping, OpGrouping, Query, Row, Snapshot
from mage_tui.ui.draw.pane_layout import Box, overview_layout
from mage_tui.ui.overview.analysis_panes import FindingsPane, RanksPane, StepsPane
from mage_tui.ui.overview.gpu_pane import GpuPane
from mage_tui.ui.overview.idle_pane import IdlePane
from mage_tui.ui.overview.memory_pane import MemoryPane
from mage_tui.ui.overview.output_pane import OutputPane
from mage_tui.ui.overview.roofline_pane import RooflinePane
from mage_tui.ui.overview.step_bar import StepBar
from mage_tui.ui.overview.tree_pane import TreePane
from mage_tui.ui.session.kernel_cells import NAME, SCREEN_COLUMNS, leading_rows
from mage_tui.ui.session.kernel_table import ColumnDialog, KernelPane
from mage_tui.ui.session.polled_screen import WINDOW_BINDINGS, PolledScreen
from mage_tui.ui.session.poller import SessionPoller
from mage_tui.ui.session.query_scope import RECENT_S
from mage_tui.ui.widgets.bars import Prompt
from mage_tui.ui.widgets.dialogs import notify_error


def _first_lower_pane(snapshot: Snapshot | None, explained: bool, has_output: bool) -> str:
    """What a small screen has under the table until the user chooses."""
    if snapshot and snapshot.prediction and snapshot.session.status == "finished":
        return "roofline"
    if snapshot is None or not snapshot.gpus or (snapshot.session.status == "failed" and has_output):
        return "output"
    status = snapshot.session.status
    if status == "failed" or (explained and status != "running"):
        return "findings"
    if snapshot.gpu_note and not any(gpu.samples for gpu in snapshot.gpus):
        return "findings" if status == "finished" else "output"
    return "gpu"


class OverviewScreen(PolledScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "back", "Back", tooltip="Leave the zoom, clear the filter, or go back", id="session.back"),
        Binding(
            "enter", "details", "Details", tooltip="Details of the kernel, or go down the tree", id="session.details"
        ),
        Binding("right", "tree(1)", "Down a level of the tree", False, id="tree.down"),
        Binding("left,backspace", "tree(-1)", "Up a level of the tree", False, id="tree.up"),
        Binding("m", "pane(9)", "Go to the memory pane", False, id="pane.m"),
        Binding("f", "fix_first", "Fix first", tooltip="Sort by potential saving, or by share", id="session.fix_first"),
        Binding("T", "timeline", "Timeline", tooltip="Timeline, at a finding or a wait", id="session.timeline"),
        # With priority, the prompt is open before the next key is dealt out, however fast that comes.
        Binding("slash", "filter", "Filter", tooltip="Filter kernels by name", priority=True, id="session.filter"),
        Binding("s,greater_than_sign", "sort(1)", "Sort", tooltip="Sort by the next column", id="session.sort"),
        Binding("S,less_than_sign", "sort(-1)", "Sort by the previous column", False, id="session.sort_back"),
        Binding("d", "app.diff", "Diff", tooltip="Compare with this command's previous run", id="session.diff"),
        Binding("ctrl+r", "app.rerun", "Rerun", tooltip="Run it again and compare; asks first", id="session.rerun"),
        Binding("r", "reverse", "Reverse the order", False, id="session.reverse"),
        Binding("v", "group", "Group", tooltip="Group the table or the tree another way", id="session.group"),
        Binding("w", "window", "Window", tooltip=f"Whole run, or the last {RECENT_S:g} s", id="session.window"),
        *WINDOW_BINDINGS,
        Binding("W", "steady_steps", "Count only the steps after the warm-up", False, id="session.steady_steps"),
        Binding("p,space", "pause", "Pause", tooltip="Pause the display; the program continues", id="session.pause"),
        Binding("c", "columns", "Columns", tooltip="Choose columns", id="session.columns"),
        Binding("i", "type", "Input", tooltip="Type input to the program", priority=True, id="session.input"),
        Binding("h", "app.history", "History", tooltip="History of sessions", id="session.history"),
        Binding("n", "notes", "Notes and warnings in full", False, id="session.notes"),
    ]

    def __init__(
        self,
        poller: SessionPoller,
        columns: tuple[str, ...] | None,
        *,
        from_history: bool = False,
        is_rerun: bool = False,
    ) -> None:
        self.from_history, self._is_rerun = from_history, is_rerun
        self.kernels = KernelPane(columns)
        self._gpu, self._roofline, self._output = GpuPane(), RooflinePane(self.kernels), OutputPane()
        self._findings, self._steps, self._ranks = FindingsPane(), StepsPane(), RanksPane()
        self._tree, self._idle, self._memory = TreePane(), IdlePane(), MemoryPane()
        self._memory.hotkey = "m"
        self._tree.offered = self._idle.offered = self._memory.offered = False
        self._step_bar = StepBar(self._memory.hotkey)
        self._analysed = (self._findings, self._steps, self._ranks, self._idle, self._memory)
        panes = [self.kernels, self._gpu, self._roofline, self._output, self._findings, self._steps, self._ranks]
        super().__init__(poller, [*panes, self._tree, self._idle, self._memory])
        self._prompt = Prompt()
        self._typing = asyncio.Lock()
        self._wants_steady_steps = self._explained = False

    def compose(self) -> ComposeResult:
        header, *rest = super().compose()
        yield from (header, self._step_bar, *rest, self._prompt)

    def on_mount(self) -> None:
        self.run_worker(self.poller.run())

    def on_unmount(self) -> None:
        if self.from_history or self._is_rerun:
            asyncio.get_running_loop().run_in_executor(None, self.poller.close)

    def on_screen_suspend(self) -> None:
        self.poller.analysis.want(None)
        self.poller.tree.want(None)

    @property
    def _can_go_back(self) -> bool:
        return self.from_history or (self._is_rerun and not self.poller.live)

    @property
    def idle_keys(self) -> set[str]:
        if not self.kernels.display:
            return {"session.fix_first", "session.sort", "session.columns"}
        return set() if self._can_go_back else {"session.back"}

    def chosen_row(self) -> tuple[Query, str] | None:
        if not self._tree.has_focus:
            return super().chosen_row()
        key = self._tree.current[-1].row_key if self._tree.current else None
        return None if key is None else (self.poller.analysis_query, key)

    def boxes(self, area: Box) -> dict[str, Box]:
        snapshot = self.poller.snapshot
        gpu_count = len(snapshot.gpus) if snapshot else 0
        # The program is told the size that its pane has when shown, so that a zoom does not disturb it.
        box = overview_layout(area, ["output"], gpu_count, (), self._step_bar.height).get("output", area)
        self.poller.terminal_size = OutputPane.inner_size(Size(box.width, box.height))
        empty = [pane.title for pane in self._analysed if pane.is_empty]
        visited = [*self.visited, _first_lower_pane(snapshot, self._explained, bool(self.poller.transcript.lines))]
        return overview_layout(area, visited, gpu_count, empty, self._step_bar.height)

    def update_panes(self) -> None:
        poller = self.poller
        self.kernels.update(poller.snapshot, failed=poller.error is not None)
        self._output.update(poller.transcript, poller.live)
        for pane in self._analysed:
            pane.update(poller.analysis_now)
        self._tree.update(poller.tree.answer_to((poller.analysis_query, self._tree.by)))
        self._step_bar.update(poller.analysis_now)
        if (analysis := self._findings.analysis) is not None:
            self._idle.offered, self._memory.offered = bool(analysis.idle), analysis.memory is not None
        if poller.snapshot:
            self._tree.offered = self._tree.offered or any(row.op or row.layer for row in leading_rows(poller.snapshot))
            self._explained = self._explained or any(
                row.roof_share is not None for row in leading_rows(poller.snapshot)
            )
            self._ranks.offered = "communication" in map(attrgetter("kind"), poller.snapshot.rows)
            self._gpu.update(poller.snapshot)
        self.on_table_moved()
        if self._wants_steady_steps and (answer := poller.analysis_now):
            self._wants_steady_steps = False
            if answer.result and answer.result.steps:
                self.choose_window(answer.result.steps.window_ns)

    def panes_arranged(self) -> None:
        if self.poller.snapshot and self.poller.analysis.wanted is None and self.poller.analysis.latest is None:
            # The first analysis would take turns with the drawing of the first rows.
            self.call_after_refresh(self._want_analysis)
        else:
            self._want_analysis()

    def _want_analysis(self) -> None:
        query = self.poller.analysis_query if self.is_active and self.poller.snapshot else None
        self.poller.analysis.want(query)
        self.poller.tree.want((query, self._tree.by) if query and self._tree.display else None)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "tree":
            return self.focused is self._tree
        return self.poller.controllable if action == "type" else super().check_action(action, parameters)

    def on_table_moved(self) -> None:
        if (snapshot := self.poller.snapshot) is None:
            return
        # A row does not name its GPU, so that is looked up, and only where the GPUs differ.
        gpus_differ = len({gpu.roofs for gpu in snapshot.gpus}) > 1
        row = self.kernels.current
        self.poller.row_device.want((snapshot.query, row.key) if row and gpus_differ else None)
        answer = self.poller.row_device.answer_to(self.poller.row_device.wanted)
        self._roofline.update(snapshot, answer.result if answer else None)

    def on_table_chosen(self, event: KernelPane.Chosen) -> None:
        if not self.is_active:
            return
        if self._findings.has_focus and (ranked := self._findings.current):
            if ranked.finding.row_key:
                self._open_details(ranked.finding.row_key)
            elif ranked.finding.window_ns:
                self.action_timeline()
        elif self._idle.has_focus:
            if self._place_ns():
                self.action_timeline()
        elif self._tree.has_focus and (path := self._tree.current):
            if path[-1].row_key:
                self._open_details(path[-1].row_key)
            else:
                self._tree.descend()
        elif self._steps.has_focus and self._steps.items:
            self._open_details(event.key)
        elif row := next((row for row in self.kernels.items if row.key == event.key), None):
            self._open_details(row)

    def _open_details(self, row: Row | str) -> None:
        """Takes a row of the table, or the key of a row grouped by name."""
        # The other screens load when they are opened, so that the first frame does not wait for them.
        from mage_tui.ui.detail.detail_screen import DetailScreen

        if isinstance(row, str) and self.poller.query.group == "name":
            self.kernels.hold(row)
        self.app.push_screen(DetailScreen(self.poller, row))

    def action_details(self) -> None:
        own = (self._findings, self._steps, self._idle, self._tree, self._memory)
        next((pane for pane in own if pane.has_focus and pane.items), self.kernels).choose()

    def action_tree(self, direction: int) -> None:
        self._tree.descend() if direction > 0 else self._tree.ascend()

    def _place_ns(self) -> tuple[int, int] | None:
        """Returns where the timeline shows the finding or the wait that the user is on."""
        if self._findings.has_focus and (ranked := self._findings.current):
            return ranked.finding.window_ns
        return self._idle.current.window_ns if self._idle.has_focus and self._idle.current else None

    def action_timeline(self) -> None:
        from mage_tui.ui.timeline.timeline_screen import TimelineScreen

        self.app.push_screen(TimelineScreen(self.poller, self.kernels.given_names, self._place_ns()))

    def action_fix_first(self) -> None:
        self.kernels.toggle_fix_first()

    def action_steady_steps(self) -> None:
        self._wants_steady_steps = True
        self.go_to(self._steps)
        self.show()

    def action_filter(self) -> None:
        if not self.kernels.display and not self.zoomed:
            self.go_to(self.kernels)
        self._prompt.edit_filter(self.kernels.filter_text, self._filter)

    def _filter(self, wanted: str) -> None:
        self.kernels.set_filter(wanted)
        self._roofline.redraw()

    def action_sort(self, step: int) -> None:
        self.kernels.sort_by_neighbour(step)

    def action_sort_by(self, name: str) -> None:
        self.kernels.sort_by(SCREEN_COLUMNS.get(name, NAME))

    def action_reverse(self) -> None:
        self.kernels.sort_by(self.kernels.sort_column or NAME)

    def action_group(self) -> None:
        if self._tree.has_focus:
            self._tree.next_grouping()
            self.show()
            return
        group = self.poller.query.group
        groupings = [each for each in get_args(Grouping) if self._tree.offered or each not in get_args(OpGrouping)]
        following = groupings[(groupings.index(group) + 1) % len(groupings)] if group in groupings else groupings[0]
        self.poller.ask(replace(self.poller.query, group=following))

    def action_window(self) -> None:
        query = self.poller.query
        self.ask(replace(query, recent_s=None if query.recent_s else RECENT_S, window_ns=None))

    def action_columns(self) -> None:
        self.app.push_screen(ColumnDialog(self.kernels))

    def action_type(self) -> None:
        self.go_to(self._output)
        self._prompt.read_lines(lambda line: self.run_worker(self._send(line + "\n")))

    async def _send(self, line: str) -> None:
        # The lock is fair, so lines arrive in the order they were typed.
        async with self._typing:
            try:
                if self.poller.control:
                    await asyncio.to_thread(self.poller.control.send_input, line)
            except MageError as error:
                notify_error(self.app, "Not sent", error)

    def action_back(self) -> None:
        if self.zoomed:
            self.action_zoom()
        elif not self.kernels.display:
            self.go_to(self.kernels)
        elif self.kernels.filter_text:
            self._filter("")
        elif self._can_go_back:
            self.app.pop_screen()
