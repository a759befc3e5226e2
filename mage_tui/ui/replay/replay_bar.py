"""The line that says that this is a replay, and how far it has got."""

import math

from textual.events import Click

from mage_tui import text
from mage_tui.ui.draw.spans import Line, blank, joined, width_of
from mage_tui.ui.replay.replay_poller import ReplayPoller
from mage_tui.ui.widgets.canvas import Canvas, key_hints
from mage_tui.ui.widgets.key_names import key_for

_LEAST_TRACK = 14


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
        if not self._has_all_keys:
            # The details and the timeline have their own uses for the others.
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
