"""The history: the user's sessions and the bundled recordings, under the machine's GPUs if it has any."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.screen import Screen

from mage_tui import text
from mage_tui.errors import MageError
from mage_tui.snapshot import History, HistoryEntry
from mage_tui.snapshot.browsing import Archive, Removal
from mage_tui.snapshot.machine import Machine
from mage_tui.ui.history.history_panes import DeleteDialog, EntryPane, HistoryPane
from mage_tui.ui.history.process_pane import ProcessPane
from mage_tui.ui.widgets.bars import KeyBar, Prompt, TitleBar
from mage_tui.ui.widgets.canvas import key_for, key_hints
from mage_tui.ui.widgets.dialogs import notify_error
from mage_tui.ui.widgets.table import Table

_RELOAD_WHILE_LIVE_S = 2.0
_PREVIEW_DELAY_S = 0.03
"""A cursor that only passes over a session does not open it."""
_ALL_KEYS_FIT = 104
_OF_AN_ARCHIVE = ("plot", "rename", "annotate", "delete")
_OF_SESSIONS = ("filter", "mark", "compare", *_OF_AN_ARCHIVE)
_LEAST_HEIGHT_WITH_ABOUT = 15


class HistoryScreen(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = "HistoryPane"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "Open", tooltip="Open the session, or attach to the process", id="history.open"),
        Binding("tab,shift+tab", "switch", "Pane", tooltip="Go to the processes, or back", id="history.pane"),
        Binding("slash", "filter", "Search", tooltip="Search the sessions", priority=True, id="history.filter"),
        Binding("space", "mark", "Mark", tooltip="Mark the session, or unmark it", id="history.mark"),
        Binding("d", "compare", "Diff", tooltip="Compare the two marked sessions", id="history.compare"),
        Binding("p", "plot", "Plot", tooltip="Plot a kernel's time across runs", id="history.plot"),
        # With priority, the prompt is open before the next key is dealt out, however fast that comes.
        Binding("n", "rename", "Name", tooltip="Rename the session", priority=True, id="history.rename"),
        Binding("a", "annotate", "Note", tooltip="Annotate the session", priority=True, id="history.annotate"),
        Binding("x,delete", "delete", "Delete", tooltip="Delete it, or those marked; asks first", id="history.delete"),
        Binding("s", "sort", "Sort", tooltip="Sort by the next column", id="history.sort"),
        Binding("S", "sort(-1)", "Sort by the previous column", False, id="history.sort_back"),
        Binding("r", "reverse", "Reverse the order", False, id="history.reverse"),
        Binding("R,ctrl+r", "reload", "Reload", tooltip="Read the history again", id="history.reload"),
        Binding("escape", "back", "Back", tooltip="Clear the search or the marks, or go back", id="history.back"),
    ]

    @dataclass
    class Chosen(Message):
        entry: HistoryEntry

    @dataclass
    class Compare(Message):
        old: HistoryEntry
        new: HistoryEntry

    def __init__(self, history: History, *, can_go_back: bool, machine: Machine | None = None) -> None:
        super().__init__()
        self._history, self._can_go_back = history, can_go_back
        self._archive = history if isinstance(history, Archive) else None
        self._table = HistoryPane()
        self._processes = ProcessPane(machine)
        self._about, self._prompt = EntryPane(self._table), Prompt()
        self._changing = asyncio.Lock()
        self._recorded: set[str] = set()

    def compose(self) -> ComposeResult:
        yield from (TitleBar("history"), self._processes, self._table, self._about, KeyBar(), self._prompt)

    def on_mount(self) -> None:
        self.set_interval(_RELOAD_WHILE_LIVE_S, self._reload_if_live)
        self.on_resize()

    def on_resize(self) -> None:
        width, height = self.app.size
        self._processes.styles.height = taken = self._processes.height_for(width, height // 2)
        self._about.styles.height = min(13, (height - taken) * 5 // 12) if self._archive else 6
        self._about.display = not taken or height - taken >= _LEAST_HEIGHT_WITH_ABOUT
        is_crowded = self._archive is not None and width < _ALL_KEYS_FIT
        hints = (
            (key_for("history.annotate", "a"), "note"),
            (key_for("history.delete", "x"), "delete"),
            (key_for("history.sort", "s"), "sort"),
        )
        self._table.neighbours = key_hints(*hints) if is_crowded and not self._is_on_processes else []

    def on_process_pane_changed(self) -> None:
        self._table.shows_cursor = not self._is_on_processes
        self.on_resize()
        self._table.redraw()
        self.refresh_bindings()
        sessions = {each.session for each in self._processes.items if each.session}
        if sessions != self._recorded:
            self._recorded = sessions
            self.action_reload()

    @property
    def _is_on_processes(self) -> bool:
        return self.focused is self._processes

    @property
    def _focused_table(self) -> Table[Any]:
        return self._processes if self._is_on_processes else self._table

    def action_switch(self) -> None:
        # At once, or an Enter that follows closely would go to the pane that was left.
        self.set_focus(self._table if self._is_on_processes else self._processes)

    def on_screen_resume(self) -> None:
        self._processes.read_again()
        self.action_reload()

    def _reload_if_live(self) -> None:
        reading = any(worker.node is self and worker.is_running for worker in self.workers)
        live = any(entry.session.status == "running" and not entry.error for entry in self._table.entries or ())
        if self.is_active and live and not reading:
            self.action_reload()

    def action_reload(self) -> None:
        self._load()

    @work(exclusive=True)
    async def _load(self) -> None:
        try:
            is_whole = False
            if self._archive and self._table.entries is None:
                entries, is_whole = await asyncio.to_thread(self._archive.newest)
                self._table.update(entries, is_whole=is_whole)
            if not is_whole:
                self._table.update(await asyncio.to_thread(self._history.entries))
        except MageError as error:
            self._table.update([], str(error))
        self.on_table_moved()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        # Or a slash that is typed into a note would open the search.
        if self.has_class("prompting") and action in ("filter", "rename", "annotate", "switch"):
            return False
        if action == "switch":
            return self._processes.display
        if self._is_on_processes and action in _OF_SESSIONS:
            return False
        if action == "back":
            return self._can_go_back or bool(self._table.filter_text or self._table.marked)
        return action not in _OF_AN_ARCHIVE or self._archive is not None

    def on_table_moved(self) -> None:
        self._about.redraw()
        self._preview()

    @work(group="preview", exclusive=True)
    async def _preview(self) -> None:
        await asyncio.sleep(_PREVIEW_DELAY_S)
        if self._archive and (entry := self._table.current) and not entry.error:
            try:
                self._about.update(entry, await asyncio.to_thread(self._archive.preview, entry))
            except MageError as error:
                self._about.update(entry, str(error))

    def on_table_chosen(self) -> None:
        if entry := self._table.current:
            self.post_message(self.Chosen(entry))

    def action_open(self) -> None:
        self._focused_table.choose()

    def action_mark(self) -> None:
        self._table.toggle_mark()
        self.refresh_bindings()

    def action_compare(self) -> None:
        """One marked session is compared with the one under the cursor."""
        pair = self._table.marked
        if len(pair) == 1 and (current := self._table.current) and current.path != pair[0].path:
            pair.append(current)
        if len(pair) != 2:
            mark, compare = key_for("history.mark", "space"), key_for("history.compare", "d")
            self.notify(f"Mark two sessions with {mark}, then press {compare}.", title="What to compare?", markup=False)
        elif problem := pair[0].error or pair[1].error:
            notify_error(self.app, "Cannot compare", problem)
        elif any(each.session.is_result for each in pair):
            notify_error(
                self.app,
                "Cannot compare",
                f"A verdict or a scan holds no launches. {key_for('history.open', 'Enter')} shows it.",
            )
        else:
            self.post_message(self.Compare(*sorted(pair, key=lambda entry: entry.session.started_at)))

    def action_plot(self) -> None:
        from mage_tui.ui.history.kernel_history_screen import KernelHistoryScreen

        if self._archive and (entry := self._readable("Cannot plot")):
            screen = KernelHistoryScreen(self._archive, entry, self._table.items, self._table.marked, self._table.hold)
            self.app.push_screen(screen)

    def action_rename(self) -> None:
        if self._archive and (entry := self._changeable("Not renamed")):
            self._edit("name>", entry.session.name, "Not renamed", partial(self._archive.rename, entry))

    def action_annotate(self) -> None:
        if self._archive and (entry := self._changeable("Not annotated")):
            self._edit("note>", entry.session.annotation, "Not annotated", partial(self._archive.annotate, entry))

    def _edit(self, label: str, old: str | None, failure: str, store: Callable[[str], None]) -> None:
        shown = text.printable(old or "")

        def save(new: str) -> None:
            if new != shown:
                self._change(failure, [partial(store, new)])

        self._table.hold(self._table.current.path if self._table.current else None)
        self._prompt.edit_line(label, shown, save)

    def action_delete(self) -> None:
        if entries := self._table.marked or list(filter(None, [self._table.current])):
            self._ask_to_delete(entries)

    @work(group="asking", exclusive=True)
    async def _ask_to_delete(self, entries: list[HistoryEntry]) -> None:
        archive = self._archive
        assert archive is not None
        try:
            removals = await asyncio.to_thread(lambda: list(map(archive.removal_of, entries)))
        except MageError as error:
            notify_error(self.app, "Nothing was deleted", str(error))
        else:
            if self.is_active:
                self.app.push_screen(DeleteDialog(removals, self._delete))

    def _delete(self, removals: list[Removal]) -> None:
        if self._archive:
            self._change("Not deleted", [partial(self._archive.remove, each) for each in removals])

    def _change(self, failure: str, changes: list[Callable[[], None]]) -> None:
        """The app's work, so that it is done in order and to the end wherever the user goes."""

        async def make() -> None:
            async with self._changing:
                for change in changes:
                    try:
                        await asyncio.to_thread(change)
                    except MageError as error:
                        notify_error(self.app, failure, str(error))
            if self.is_attached:
                self.action_reload()

        self.app.run_worker(make())

    def _readable(self, failure: str) -> HistoryEntry | None:
        entry = self._table.current
        if entry and entry.error:
            notify_error(self.app, failure, entry.error)
            return None
        return entry

    def _changeable(self, failure: str) -> HistoryEntry | None:
        """Refused before the user has typed a line in vain."""
        entry = self._readable(failure)
        if entry and entry.bundled:
            notify_error(
                self.app, failure, "A bundled recording cannot be changed. `mage-tui export` makes a copy that can."
            )
            return None
        return entry

    def action_filter(self) -> None:
        self._prompt.edit_filter(self._table.filter_text, self._table.set_filter)

    def action_sort(self, step: int = 1) -> None:
        self._focused_table.sort_by_neighbour(step)

    def action_reverse(self) -> None:
        # Unsorted, sessions are newest first and processes by their GPU.
        table = self._focused_table
        table.sort_by(table.sort_column or table.columns[1])

    def action_back(self) -> None:
        if self._table.filter_text:
            self._table.set_filter("")
        elif self._table.marked:
            self._table.clear_marks()
        else:
            self.app.pop_screen()
        self.refresh_bindings()
