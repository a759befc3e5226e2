"""The app with a replay as its session, and the line that says how far that has got."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from textual.binding import Binding, BindingType
from textual.events import Click

from mage_tui import text
from mage_tui.snapshot import History, Query
from mage_tui.snapshot.browsing import Playable
from mage_tui.ui.app import MageApp
from mage_tui.ui.draw.spans import Line, blank, joined, width_of
from mage_tui.ui.overview.overview_screen import OverviewScreen
from mage_tui.ui.overview.tree_pane import TreePane
from mage_tui.ui.replay.replay_poller import Playhead, ReplayPoller
from mage_tui.ui.session.polled_screen import PolledScreen
from mage_tui.ui.session.poller import POLL_INTERVAL_S
from mage_tui.ui.widgets.canvas import Canvas, key_for, key_hints
from mage_tui.ui.widgets.dialogs import Palette

_LEAST_TRACK = 14
_SEEK_STEPS = 20


def moment(ns: int, length_ns: int) -> str:
    """With enough digits to move by a hundredth of the length."""
    if length_ns >= 600 * 10**9:
        return text.elapsed(max(0, ns))
    return f"{ns / 1e9:.{max(1, math.ceil(11 - math.log10(max(1000, length_ns))))}f} s"


class ReplayBar(Canvas):
    DEFAULT_CSS = "ReplayBar { height: 1; }"

    def __init__(self, poller: ReplayPoller, *, has_all_keys: bool) -> None:
        super().__init__()
        self._poller, self._has_all_keys = poller, has_all_keys
        self._track = range(0)

    def on_mount(self) -> None:
        self._poller.listeners.append(self.redraw)
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.redraw())

    def on_unmount(self) -> None:
        self._poller.listeners.remove(self.redraw)

    def draw(self, width: int, height: int) -> list[Line]:
        head = self._poller.playhead
        start_ns, end_ns, position_ns = head.reel.start_ns, head.reel.end_ns, head.position_ns
        state = "ended" if head.has_ended else "playing" if head.is_playing else "paused"
        state = "seeking" if self._poller.is_seeking else state
        left: Line = [blank(1), (" replay ", "warning bold reverse"), blank(1)]
        left += [(f"{state:<8}", "" if state == "playing" else "warning bold"), (f"{head.speed:g}× ", "bold")]
        whole = moment(end_ns, end_ns - start_ns)
        now = moment(position_ns, end_ns - start_ns).rjust(len(whole)).removesuffix(" s")
        times: Line = [(now, "bold"), (f"/{whole}", "muted")]
        toggle = "again" if head.has_ended else "pause" if head.is_playing else "play"
        keys = [(key_for("replay.pause", "space"), toggle), *self._moving_keys()]
        while keys and width - width_of(left + times + key_hints(*keys)) - 4 < _LEAST_TRACK:
            keys.pop()
        hints = key_hints(*keys)
        if skipped_ns := self._poller.skipped_ns:
            told: Line = [(f"skipped {text.duration(skipped_ns)} idle", "warning")]
            hints = [*told, blank(max(0, width_of(hints) - width_of(told)))]
        right = [blank(1), *joined([times, hints], blank(2)), blank(1)]
        cells = max(2, width - width_of(left + right))
        self._track = range(width_of(left), width_of(left) + cells)
        done = (position_ns - start_ns) * (cells - 1) // (end_ns - start_ns) if end_ns > start_ns else cells - 1
        return [[*left, ("━" * done, "accent"), ("●", "accent bold"), ("─" * (cells - 1 - done), "border"), *right]]

    def _moving_keys(self) -> list[tuple[str, str]]:
        if not self._has_all_keys or isinstance(self.screen.focused, TreePane):
            # The details, the timeline and the tree have their own uses for the others.
            return [(f"{key_for('replay.back', ',')} {key_for('replay.forward', '.')}", "seek")]
        return [
            (f"{key_for('replay.back', '←')} {key_for('replay.forward', '→')}", "seek"),
            (f"{key_for('replay.slower', '-')} {key_for('replay.faster', '+')}", "speed"),
        ]

    def on_click(self, event: Click) -> None:
        reel = self._poller.playhead.reel
        if event.x in self._track:
            cell, last = event.x - self._track.start, len(self._track) - 1
            self._poller.seek(reel.start_ns - (reel.start_ns - reel.end_ns) * cell // last)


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
