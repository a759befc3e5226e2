"""Where a replay is and how fast it goes, and a poller that moves its view there before each read."""

import asyncio
import time
from collections.abc import Callable

from mage_tui.snapshot import Query
from mage_tui.snapshot.browsing import Playable, Reel
from mage_tui.ui.draw.terminal_emulator import Terminal, Transcript
from mage_tui.ui.session.background_read import Answer, BackgroundRead, Request, Result
from mage_tui.ui.session.poller import SessionPoller

SPEEDS = (*(factor * 10.0**power for power in range(-4, 3) for factor in (1, 2, 5)), 1000.0)
LEAD_S = 0.5
"""How long before a launch it starts or resumes. Like the next three, it is in the viewer's time."""
SHORTEST_SHOW_S = 4.0
IDLE_SHOWN_S = 1.0
SHORTEST_SKIP_S = 1.5
SKIP_TOLD_S = 4.0


def fitting_speed(reel: Reel) -> float:
    """As it ran, unless that would be over before it can be seen."""
    work_s = (reel.last_end_ns - reel.first_launch_ns) / 1e9
    if work_s <= 0 or max(work_s, (reel.end_ns - reel.first_launch_ns) / 1e9 / 4) >= SHORTEST_SHOW_S / 2:
        return 1.0
    return max((speed for speed in SPEEDS if work_s / speed >= SHORTEST_SHOW_S), default=SPEEDS[0])


class Playhead:
    """It waits at its place until `play`."""

    def __init__(self, reel: Reel, speed: float | None = None, clock: Callable[[], float] = time.monotonic) -> None:
        self.reel, self.speed, self._clock = reel, speed or fitting_speed(reel), clock
        self.is_playing = False
        self.seeks = 0
        self._place_ns, self._since_s = self.opening_ns, clock()

    @property
    def opening_ns(self) -> int:
        return max(self.reel.start_ns, self.reel.first_launch_ns - self._in_ns(LEAD_S))

    @property
    def position_ns(self) -> int:
        played_ns = self._in_ns(self._clock() - self._since_s) if self.is_playing else 0
        return min(self._place_ns + played_ns, self.reel.end_ns)

    @property
    def has_ended(self) -> bool:
        return self.position_ns >= self.reel.end_ns

    def play(self, is_playing: bool = True) -> None:
        self._place(self.position_ns)
        self.is_playing = is_playing

    def seek(self, moment_ns: int) -> None:
        self._place(max(self.reel.start_ns, min(moment_ns, self.reel.end_ns)))
        self.seeks += 1

    def change_speed(self, direction: int) -> None:
        self._place(self.position_ns)
        beyond = [speed for speed in SPEEDS[::direction] if (speed - self.speed) * direction > 1e-9]
        self.speed = beyond[0] if beyond else self.speed

    def skip_idle(self, began_ns: int, next_ns: int) -> int:
        """Once the viewer has seen that nothing runs, it moves on to the next launch. Returns the time skipped."""
        position_ns, resume_ns = self.position_ns, next_ns - self._in_ns(LEAD_S)
        has_seen = position_ns - max(began_ns, self._place_ns) >= self._in_ns(IDLE_SHOWN_S)
        if not has_seen or resume_ns - position_ns < self._in_ns(SHORTEST_SKIP_S):
            return 0
        self._place(resume_ns)
        return resume_ns - position_ns

    def _place(self, moment_ns: int) -> None:
        self._place_ns, self._since_s = moment_ns, self._clock()

    def _in_ns(self, seconds: float) -> int:
        return round(seconds * self.speed * 1e9)


class _SeekAwareRead(BackgroundRead[Request, Result]):
    """What it read before a jump is not shown after it."""

    def __init__(self, poller: "ReplayPoller", read: Callable[[Request], Result], least_rest_s: float) -> None:
        super().__init__(poller, read, least_rest_s)
        self._poller = poller

    def _answer(self, request: Request, final: bool) -> Answer[Request, Result]:
        while True:
            jumps, answer = self._poller.jumps, super()._answer(request, final)
            if jumps == self._poller.jumps:
                return answer
            final = False


class ReplayPoller(SessionPoller):
    def __init__(self, view: Playable, playhead: Playhead, interval_s: float, query: Query, skips_idle: bool) -> None:
        super().__init__(view, interval_s, query)
        self.playhead = playhead
        self.is_seeking = False
        """The figures are still those of a moment before the playhead's."""
        self.jumps = 0
        self._playable, self._skips_idle = view, skips_idle
        self._shown_ns: int | None = None
        self._seeks_shown = 0
        self._is_output_stale = self._has_started = False
        self._skip = 0, 0.0

    def _repeated(self, read: Callable[[Request], Result], least_rest_s: float) -> BackgroundRead[Request, Result]:
        return _SeekAwareRead(self, read, least_rest_s)

    @property
    def skipped_ns(self) -> int:
        """The idle time that was skipped a moment ago, if any."""
        return self._skip[0] if time.monotonic() < self._skip[1] else 0

    def toggle_pause(self) -> None:
        """It stops the playhead, and not the figures, which must still follow a seek."""
        if self.playhead.has_ended:
            self.playhead.seek(self.playhead.opening_ns)
            self.playhead.play()
        else:
            self.playhead.play(not self.playhead.is_playing)
        self._has_started = True
        self._moved()

    def seek(self, moment_ns: int) -> None:
        self.playhead.seek(moment_ns)
        self._moved()

    def _moved(self) -> None:
        self._skip = 0, 0.0
        self._wake.set()
        self.announce()

    async def _poll(self) -> None:
        head, before_ns = self.playhead, self._shown_ns
        seeks, wanted_ns, was_playing = head.seeks, head.position_ns, head.is_playing
        frame = await asyncio.to_thread(self._playable.move_to, wanted_ns)
        self._shown_ns, self.is_seeking = frame.moment_ns, frame.moment_ns < wanted_ns
        # A session whose output is untimed has a line of ours in its place until the end.
        if before_ns is not None and (frame.moment_ns < before_ns or before_ns < frame.moment_ns == head.reel.end_ns):
            self._is_output_stale = True
        has_jumped = seeks != self._seeks_shown
        self.jumps += has_jumped
        await super()._poll()
        if has_jumped:
            self.analysis.latest = self.tree.latest = self.timeline.latest = None
        if not self.is_seeking:
            self._seeks_shown = seeks
        else:
            self._wake.set()
        if not was_playing and frame.moment_ns != before_ns:
            self.analysis.hurry()
            self.tree.hurry()
            self.timeline.hurry()
        if not self._has_started:
            self._has_started = True
            head.play()
        elif self._skips_idle and frame.idle_ns and seeks == head.seeks and (ns := head.skip_idle(*frame.idle_ns)):
            self._skip = ns, time.monotonic() + SKIP_TOLD_S

    def _read_terminal(self, live: bool) -> tuple[Transcript, bool]:
        if not self._is_output_stale:
            return super()._read_terminal(live)
        self._is_output_stale, self._terminal, self._offset = False, Terminal(), 0
        super()._read_terminal(live)
        return self._terminal.transcript(), False
