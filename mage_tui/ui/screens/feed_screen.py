"""What the screens of one session share: its feed, the header, and the keys that choose what is counted."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen

from mage_tui import text
from mage_tui.errors import MageError
from mage_tui.snapshot import Query
from mage_tui.ui.feed import Feed
from mage_tui.ui.notices import LONG_NOTICE_S, complain
from mage_tui.ui.panes.canvas import Pane
from mage_tui.ui.panes.footer import KeyBar
from mage_tui.ui.panes.header import SessionHeader
from mage_tui.ui.panes.kernels import KernelPane
from mage_tui.ui.screens.dialogs import NotesDialog
from mage_tui.ui.screens.paned_screen import DeckScreen
from mage_tui.ui.screens.processes import ProcessDialog
from mage_tui.ui.screens.ranges import RangeDialog
from mage_tui.ui.window import RECENT_S, to_capture, widened

WINDOW_BINDINGS: list[BindingType] = [
    Binding("R", "ranges", "Range", tooltip="Count only the ranges of one name", id="window.range"),
    Binding("P", "processes", "Count only one rank or process", False, id="window.process"),
    Binding("x", "widen", "Count the whole run again", False, id="window.clear"),
    Binding("C", "capture", f"Save the window, or the last {RECENT_S:g} s, as a session", False, id="window.capture"),
    Binding("N", "counters", "Rerun the kernel under ncu, for its counters", False, id="kernel.counters"),
]


async def _save(app: App[object], feed: Feed, query: Query) -> None:
    """The app's work, so that the id is told wherever the user has gone meanwhile."""
    what = "what is counted" if query.recent_s is None else f"the last {query.recent_s:g} s"
    app.notify(f"Saving {what}…", timeout=LONG_NOTICE_S)
    try:
        saved = (await asyncio.to_thread(feed.view.capture, query)).session
    except MageError as error:
        app.clear_notifications()
        complain(app, "Nothing was saved", error)
    else:
        app.clear_notifications()
        way_there = text.printable(f"mage-tui open {saved.id}")
        app.notify(way_there, title=f"Saved {what} as a session", markup=False, timeout=LONG_NOTICE_S)
    finally:
        feed.is_capturing = False


class FedScreen(DeckScreen):
    def __init__(self, feed: Feed, panes: Sequence[Pane]) -> None:
        super().__init__(panes)
        self.feed = feed
        self._header = SessionHeader(feed)
        self._abilities: tuple[object, ...] = ()

    def compose(self) -> ComposeResult:
        yield from (self._header, self.deck, KeyBar())

    def show_feed(self) -> None:
        raise NotImplementedError

    @property
    def idle_keys(self) -> set[str]:
        """Bindings that the footer leaves out for now. Turning them off would hand their keys to a replay."""
        return set()

    def on_mount(self) -> None:
        self.feed.listeners.append(self.show)

    def on_unmount(self) -> None:
        self.feed.listeners.remove(self.show)

    def on_screen_resume(self) -> None:
        self.show()

    @property
    def _is_in_sight(self) -> bool:
        """Textual's `is_current` also holds for a screen that another covers whole."""
        whole = [screen for screen in self.app.screen_stack if not isinstance(screen, ModalScreen)]
        return whole[-1:] == [self]

    def show(self) -> None:
        if not self.is_attached or not self._is_in_sight:
            return
        self._header.update()
        self.show_feed()
        self.arrange_panes()
        if (abilities := (self.feed.live, self.feed.paused, self.feed.controllable, self.idle_keys)) != self._abilities:
            self._abilities = abilities
            self.refresh_bindings()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "pause":
            return self.feed.live or self.feed.paused
        return super().check_action(action, parameters)

    def ask(self, query: Query) -> None:
        self.feed.ask(query)

    def choose_window(self, window_ns: tuple[int, int]) -> None:
        self.ask(replace(self.feed.query, window_ns=window_ns, recent_s=None))

    def action_widen(self) -> None:
        self.ask(widened(self.feed.query))

    def action_ranges(self) -> None:
        self.app.push_screen(RangeDialog(self.feed.view, self.feed.query, self.ask))

    def action_processes(self) -> None:
        self.app.push_screen(ProcessDialog(self.feed.view, self.feed.query, self.ask))

    def action_capture(self) -> None:
        self.capture(self.feed.query)

    def capture(self, counted: Query) -> None:
        if (query := to_capture(counted, is_live=self.feed.live)) is None:
            self.notify("The whole run is saved already. First choose a part of it, with w, W, R, P or the timeline.")
        elif not self.feed.is_capturing:
            self.feed.is_capturing = True
            self.app.run_worker(_save(self.app, self.feed, query))

    def chosen_row(self) -> tuple[Query, str] | None:
        """The key of the row that the user is on, and the query that it is a row of."""
        row = next((pane.current for pane in self.panes if isinstance(pane, KernelPane)), None)
        return None if row is None or self.feed.snapshot is None else (self.feed.snapshot.query, row.key)

    def action_counters(self) -> None:
        from mage_tui.ui.screens.counters import propose

        if (chosen := self.chosen_row()) is None:
            self.notify("Choose a kernel first.")
        else:
            self.app.run_worker(propose(self.app, self.feed, *chosen))

    def action_pause(self) -> None:
        self.feed.toggle_pause()

    def action_notes(self) -> None:
        self.app.push_screen(NotesDialog(self.feed))
