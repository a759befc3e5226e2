"""The app: it moves between the screens, and decides what leaving means."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from textual.app import SystemCommand
from textual.binding import Binding, BindingType
from textual.events import Event, Key
from textual.screen import Screen

from mage_tui.errors import MageError
from mage_tui.snapshot import Controllable, History, HistoryEntry, Query, SessionView
from mage_tui.snapshot.browsing import ResultArchive
from mage_tui.ui.commands import commands_for
from mage_tui.ui.feed import POLL_INTERVAL_S, Feed
from mage_tui.ui.look import ThemedApp
from mage_tui.ui.notices import complain, is_complaining
from mage_tui.ui.screens.dialogs import Palette
from mage_tui.ui.screens.history import HistoryScreen
from mage_tui.ui.screens.quit import QuitDialog
from mage_tui.ui.screens.session import SessionScreen

if TYPE_CHECKING:
    from mage_tui.scanned import Scan
    from mage_tui.snapshot.comparison import Comparer, Comparison
    from mage_tui.ui.comparing import Comparing
    from mage_tui.verdicts import Verdict


class MageApp(ThemedApp, inherit_bindings=False):
    TITLE = "mage-tui"
    CSS_PATH = "app.tcss"
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("colon,ctrl+p", "command_palette", "Commands", tooltip="Search all commands", id="app.commands"),
        Binding("t", "next_theme", "Theme", tooltip="Next theme", id="app.theme"),
        Binding("ctrl+l", "repaint", "Draw the screen afresh", False, priority=True, id="app.repaint"),
        Binding("question_mark,f1", "help", "Help", id="app.help"),
        Binding("q", "quit", "Quit", tooltip="Quit; asks first if the program is running", id="app.quit"),
        Binding("ctrl+c,ctrl+q", "quit", "Quit, from anywhere", False, priority=True, id="app.quit_anywhere"),
    ]

    def __init__(
        self,
        history: History,
        view: SessionView | None = None,
        *,
        columns: tuple[str, ...] | None = None,
        theme: str | None = None,
        theme_folder: Path,
        owns_run: bool = False,
        poll_interval_s: float = POLL_INTERVAL_S,
        query: Query = Query(),
        comparer: "Comparer | None" = None,
        comparison: "Comparison | None" = None,
        result: "Verdict | Scan | None" = None,
        keys: Mapping[str, tuple[str, ...]] | None = None,
    ) -> None:
        """Starts on `view`, which stays the caller's to close, or on `comparison` or `result`, or on the history.

        `view` opens with `query`. Sessions from the history take only its `gpu` and `step`.
        Without `comparer`, the keys that compare and rerun are off. `keys` rebinds bindings by their ids.
        """
        super().__init__(theme, theme_folder)
        self._history, self._columns, self._interval_s = history, columns, poll_interval_s
        self._owns_run = owns_run
        self._home = None if view is None else Feed(view, poll_interval_s, query)
        self._lasting_query = Query(step=query.step, gpu=query.gpu)
        self._opening = False
        self._comparer, self._first_comparison = comparer, comparison
        self._comparing: Comparing | None = None
        self._first_result = result
        self.rebound = keys or {}
        self.has_interrupted = False

    def on_mount(self) -> None:
        if self.rebound:
            self.set_keymap({name: ",".join(keys) for name, keys in self.rebound.items()})
        if self._home is not None:
            self.push_screen(SessionScreen(self._home, self._columns))
        elif self._first_comparison is not None:
            from mage_tui.ui.screens.diff import DiffScreen

            self.push_screen(DiffScreen(self._first_comparison, can_go_back=False))
        elif self._first_result is not None:
            self._show_result(self._first_result, can_go_back=False)
        else:
            self.push_screen(HistoryScreen(self._history, can_go_back=False))

    def _show_result(self, result: "Verdict | Scan", *, can_go_back: bool) -> None:
        from mage_tui.ui.screens.result import ResultScreen

        self.push_screen(ResultScreen(result, can_go_back=can_go_back))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return self._comparer is not None if action in ("diff", "rerun") else super().check_action(action, parameters)

    def _compare(self) -> "Comparing | None":
        """Loaded when it is first needed, which is never for the first frame."""
        if self._comparing is None and self._comparer is not None:
            from mage_tui.ui.comparing import Comparing

            self._comparing = Comparing(self, self._comparer, self._rerun_screen)
        return self._comparing

    def _rerun_screen(self, view: SessionView) -> SessionScreen:
        return SessionScreen(Feed(view, self._interval_s, self._lasting_query), self._columns, is_rerun=True)

    def action_diff(self) -> None:
        if isinstance(self.screen, SessionScreen) and (comparing := self._compare()):
            comparing.with_previous(self.screen)

    def action_rerun(self) -> None:
        if comparing := self._compare():
            self.run_worker(comparing.offer_rerun(), group="rerun", exclusive=True)

    def on_history_screen_compare(self, event: HistoryScreen.Compare) -> None:
        if comparing := self._compare():
            comparing.compare(event.old, event.new, Query(step=self._lasting_query.step))

    def action_history(self) -> None:
        if isinstance(self.screen, SessionScreen) and self.screen.from_history:
            self.pop_screen()
        else:
            self.push_screen(HistoryScreen(self._history, can_go_back=True))

    def on_history_screen_chosen(self, event: HistoryScreen.Chosen) -> None:
        entry, home = event.entry, self._home.session if self._home else None
        if self._opening or not isinstance(self.screen, HistoryScreen):
            return
        if is_complaining(self):
            self.clear_notifications()
        if entry.error:
            complain(self, "Cannot open the session", entry.error)
        elif home and (home.id, home.started_at) == (entry.session.id, entry.session.started_at):
            self.pop_screen()
        else:
            self._opening = True
            self.run_worker(self._open(entry, self.screen))

    async def _open(self, entry: HistoryEntry, origin: HistoryScreen) -> None:
        try:
            if entry.session.is_result and isinstance(self._history, ResultArchive):
                result = await asyncio.to_thread(self._history.result, entry)
                if self.screen is origin:
                    self._show_result(result, can_go_back=True)
                return
            view = await asyncio.to_thread(self._history.open, entry)
            if self.screen is origin:
                feed = Feed(view, self._interval_s, self._lasting_query)
                self.push_screen(SessionScreen(feed, self._columns, from_history=True))
            else:
                await asyncio.to_thread(view.close)
        except MageError as error:
            complain(self, "Cannot open the session", error)
        finally:
            self._opening = False

    async def on_event(self, event: Event) -> None:
        # Whoever presses Esc at an error wants it gone, not the screen under it.
        is_escape = isinstance(event, Key) and event.key == "escape" and not event.is_forwarded
        if is_escape and is_complaining(self) and not (self.screen.is_modal or self.screen.has_class("prompting")):
            self.clear_notifications()
        else:
            await super().on_event(event)

    async def action_quit(self) -> None:
        if not isinstance(self.screen, QuitDialog):
            self.run_worker(self._leave(), group="quit", exclusive=True)

    async def _leave(self) -> None:
        """Ask about our own run first, wherever the user is; otherwise about the session on the screen."""
        feeds = [self._home] if self._home and self._owns_run else []
        feeds += await self._comparing.running() if self._comparing else []
        shown = [screen for screen in self.screen_stack if isinstance(screen, SessionScreen | HistoryScreen)]
        feeds += [screen.feed for screen in shown[-1:] if isinstance(screen, SessionScreen)]
        for feed in feeds:
            if feed.live and feed.control and await asyncio.to_thread(_can_control, feed.control):
                self.push_screen(QuitDialog(feed))
                return
        self.exit()

    def on_quit_dialog_interrupted(self) -> None:
        self.has_interrupted = True

    def get_key_display(self, binding: Binding) -> str:
        # Textual's symbols for these keys are missing from many fonts.
        return binding.key if binding.key in ("enter", "backspace") else super().get_key_display(binding)

    def leading_keys(self) -> dict[str, Sequence[BindingType]]:
        """What the help lists even before the screen's own keys, by heading."""
        return {}

    def action_help(self) -> None:
        from mage_tui.ui.screens.help import help_for

        self.push_screen(
            help_for(self.screen, self.leading_keys(), MageApp.BINDINGS, self.get_key_display, self.rebound)
        )

    def action_command_palette(self) -> None:
        if not isinstance(self.screen, Palette):
            self.push_screen(Palette(placeholder="Type a command", id="--command-palette"))

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        return commands_for(self, screen)


def _can_control(view: Controllable) -> bool:
    try:
        return view.can_control()
    except MageError:
        return False
