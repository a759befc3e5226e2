"""The app, with a replay as its session."""

from collections.abc import Sequence
from typing import Any, ClassVar

from textual.binding import Binding, BindingType

from mage_tui.snapshot import History, Query
from mage_tui.snapshot.browsing import Playable
from mage_tui.ui.app import MageApp
from mage_tui.ui.overview.overview_screen import OverviewScreen
from mage_tui.ui.replay.playhead import Playhead
from mage_tui.ui.replay.replay_bar import ReplayBar
from mage_tui.ui.replay.replay_poller import ReplayPoller
from mage_tui.ui.session.polled_screen import PolledScreen
from mage_tui.ui.session.poller import POLL_INTERVAL_S
from mage_tui.ui.widgets.dialogs import Palette

_SEEK_STEPS = 20


class ReplayApp(MageApp, inherit_bindings=False):
    CSS_PATH = "../app.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [
        *MageApp.BINDINGS,
        Binding("space,p", "replay_pause", "Pause, resume, or play again", False, id="replay.pause"),
        Binding("right,full_stop", "replay_seek(1)", "Forward by 5%", False, id="replay.forward"),
        Binding("left,comma", "replay_seek(-1)", "Back by 5%", False, id="replay.back"),
        Binding("plus,equals_sign", "replay_speed(1)", "Faster", False, id="replay.faster"),
        Binding("minus", "replay_speed(-1)", "Slower", False, id="replay.slower"),
        Binding("0", "replay_start", "To the first launch", False, id="replay.start"),
        Binding("dollar_sign", "replay_end", "To the end", False, id="replay.end"),
    ]

    def __init__(
        self,
        history: History,
        view: Playable,
        *,
        speed: float | None = None,
        skips_idle: bool = True,
        poll_interval_s: float = POLL_INTERVAL_S,
        query: Query = Query(),
        **options: Any,
    ) -> None:
        """Without a `speed` it plays as it ran, or slower if it is very short. `options` are MageApp's."""
        super().__init__(history, view, poll_interval_s=poll_interval_s, query=query, **options)
        self.playhead = Playhead(view.reel, speed)
        self._home = self._replay = ReplayPoller(view, self.playhead, poll_interval_s, query, skips_idle)

    def leading_keys(self) -> dict[str, Sequence[BindingType]]:
        return {"Replay": self.BINDINGS[len(MageApp.BINDINGS) :]} if self._is_replayed(self.screen) else {}

    def push_screen(self, screen: Any, *arguments: Any, **options: Any) -> Any:
        if self._is_replayed(screen):
            screen.compose_add_child(ReplayBar(self._replay, has_all_keys=isinstance(screen, OverviewScreen)))
        return super().push_screen(screen, *arguments, **options)

    def _is_replayed(self, screen: object) -> bool:
        return isinstance(screen, PolledScreen) and screen.poller is self._replay

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        # The palette lists the commands of the screen that it covers.
        in_front = next(each for each in reversed(self.screen_stack) if not isinstance(each, Palette))
        if action.startswith("replay_"):
            return self._is_replayed(in_front)
        if action in ("diff", "rerun") and self._is_replayed(in_front) and not self.playhead.has_ended:
            return False
        return super().check_action(action, parameters)

    def action_replay_pause(self) -> None:
        self._replay.toggle_pause()

    def action_replay_seek(self, direction: int) -> None:
        reel = self.playhead.reel
        step_ns = (reel.end_ns - reel.start_ns) // _SEEK_STEPS + 1
        self._replay.seek(self.playhead.position_ns + direction * step_ns)

    def action_replay_speed(self, direction: int) -> None:
        self.playhead.change_speed(direction)
        self._replay.announce()

    def action_replay_start(self) -> None:
        self._replay.seek(self.playhead.opening_ns)

    def action_replay_end(self) -> None:
        self._replay.seek(self.playhead.reel.end_ns)
