"""Spreads slices over tracks, so that Perfetto keeps them all."""

import heapq
from collections.abc import Callable

MOST_NESTING_LANES = 8
DEEPEST = 200
"""Perfetto drops what lies deeper than 255."""


class Lanes:
    """Lanes on which no two slices overlap. Slices that come by start need the fewest.

    Perfetto drops a slice that crosses another of its track.
    """

    def __init__(self, new_track: Callable[[], int]) -> None:
        self._new_track = new_track
        self._first: int | None = None
        self._first_end_ns = 0
        self._others: list[tuple[int, int]] = []

    def place(self, start_ns: int, end_ns: int) -> int:
        if self._first is None or start_ns >= self._first_end_ns:
            self._first, self._first_end_ns = self._first or self._new_track(), end_ns
            return self._first
        is_free = self._others and self._others[0][0] <= start_ns
        track = heapq.heappop(self._others)[1] if is_free else self._new_track()
        heapq.heappush(self._others, (end_ns, track))
        return track


class NestingLanes:
    """Lanes on which a slice may lie wholly inside another. They must come by start, the outer first."""

    def __init__(self, new_track: Callable[[], int]) -> None:
        self._new_track = new_track
        self._lanes: list[tuple[int, list[int]]] = []
        """Each track, and the ends of its open slices."""
        self._rest = Lanes(new_track)

    def place(self, start_ns: int, end_ns: int) -> int:
        for track, ends in self._lanes:
            while ends and ends[-1] <= start_ns:
                ends.pop()
            if not ends or (end_ns <= ends[-1] and len(ends) < DEEPEST):
                ends.append(end_ns)
                return track
        if len(self._lanes) == MOST_NESTING_LANES:
            return self._rest.place(start_ns, end_ns)
        self._lanes.append((self._new_track(), [end_ns]))
        return self._lanes[-1][0]
