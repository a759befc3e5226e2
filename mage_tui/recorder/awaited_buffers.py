"""The buffers that CUPTI has asked for and not yet handed back. Launches made since the oldest may be still to come."""

FORGET_NS = 60 * 10**9
"""A buffer that stayed empty, or was dropped, never comes."""
SENDING_NS = 300_000_000
"""The collector and the agent send what they have well within this time."""


class Awaited:
    def __init__(self) -> None:
        self._requests: dict[tuple[int, int], None] = {}
        """Thread and moment, oldest first."""

    def add(self, thread: int, moment: int) -> None:
        if thread >= 0:
            self._requests[thread, moment] = None

    def remove(self, thread: int, moment: int) -> None:
        self._requests.pop((thread, moment), None)

    def clear(self) -> None:
        self._requests.clear()

    def since(self, now: int) -> int:
        while self._requests:
            oldest = next(iter(self._requests))
            if oldest[1] > now - FORGET_NS:
                return min(oldest[1], now)
            del self._requests[oldest]
        return now
