"""The agent's lock, which cannot hang the program."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from . import native

LONGEST_WAIT_S = 1.0

Result = TypeVar("Result")


class Lock:
    """A reentrant lock that is replaced if its holder stalls, as in a signal handler that waits for another thread.

    What it guards must tolerate that in any case, since the handler itself may launch kernels."""

    def __init__(self) -> None:
        self._lock = native.RLock()

    def run(self, function: Callable[..., Result], *args: Any) -> Result:
        """Calls `function` with the lock held."""
        while True:
            lock = self._lock
            taken: list[bool] = []
            try:
                # Through `map`, so that no handler runs between taking the lock and noting that.
                taken.extend(map(lock.acquire, (True,), (LONGEST_WAIT_S,)))
                if taken[0]:
                    return function(*args)
            finally:
                if taken and taken[0]:
                    lock.release()
            if self._lock is lock:
                self._lock = native.RLock()
