"""Where a replay is, and how fast it goes."""

import time
from collections.abc import Callable

from mage_tui.snapshot.browsing import Reel

SPEEDS = (*(factor * 10.0**power for power in range(-4, 3) for factor in (1, 2, 5)), 1000.0)
LEAD_S = 0.5
"""How long before a launch it starts or resumes. Like the next three, it is in the viewer's time."""
SHORTEST_SHOW_S = 4.0
IDLE_SHOWN_S = 1.0
SHORTEST_SKIP_S = 1.5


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
