"""A slow read, made off the event loop and only while something on the screen wants it."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from mage_tui.errors import MageError

Request = TypeVar("Request")
Result = TypeVar("Result")

REST_PER_READ = 32
"""So that these reads of a live run take 3% of a core at most."""
_KEY_PAUSE_S = 0.5


class Owner(Protocol):
    paused: bool

    @property
    def live(self) -> bool: ...

    def announce(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Answer(Generic[Request, Result]):
    request: Request
    result: Result | None
    error: str | None
    final: bool
    """Reading again would give the same."""
    read_at: float = field(default_factory=time.monotonic, compare=False)


def rest_after(took_s: float, least_s: float) -> float:
    return max(least_s, REST_PER_READ * took_s)


class BackgroundRead(Generic[Request, Result]):
    """A new request is read at once. With `least_rest_s`, the same one is read again as a live run goes on."""

    def __init__(self, owner: Owner, read: Callable[[Request], Result], least_rest_s: float | None = None) -> None:
        self.latest: Answer[Request, Result] | None = None
        self.wanted: Request | None = None
        self.reading = threading.Lock()
        self._owner, self._read, self._least_rest_s = owner, read, least_rest_s
        self._rested_at = self._postponed_to = 0.0
        self._wake = asyncio.Event()
        # Always the same thread: malloc keeps what each has freed, and a pool would hold that several times over.
        self._thread = ThreadPoolExecutor(1)

    def want(self, request: Request | None) -> None:
        """None stops the reading."""
        if request != self.wanted:
            self.wanted = request
            self.wake()

    def answer_to(self, request: Request | None) -> Answer[Request, Result] | None:
        return self.latest if self.latest and self.latest.request == request else None

    def hurry(self) -> None:
        """Cuts the rest short."""
        self._rested_at = self._postponed_to = 0.0
        self.wake()

    def postpone(self) -> None:
        """Puts off reading the same request again, which would share the GIL with the user's next keys."""
        self._postponed_to = time.monotonic() + _KEY_PAUSE_S

    def wake(self) -> None:
        self._wake.set()

    async def run(self) -> None:
        while True:
            self._wake.clear()
            delay_s = self._delay_s()
            if self.wanted is not None and delay_s == 0:
                final = self._least_rest_s is None or not (self._owner.live or self._owner.paused)
                self.latest = await asyncio.wrap_future(self._thread.submit(self._answer, self.wanted, final))
                self._owner.announce()
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(delay_s):
                    await self._wake.wait()

    def _delay_s(self) -> float | None:
        if self.wanted is None:
            return None
        if (answer := self.answer_to(self.wanted)) is None:
            return 0
        if answer.final or self._owner.paused:
            return None
        return max(0, max(self._rested_at, self._postponed_to) - time.monotonic()) if self._owner.live else 0

    def _answer(self, request: Request, final: bool) -> Answer[Request, Result]:
        cpu_s = time.thread_time()
        try:
            with self.reading:
                return Answer(request, self._read(request), None, final)
        except MageError as error:
            return Answer(request, None, str(error), final)
        finally:
            self._rested_at = time.monotonic() + rest_after(time.thread_time() - cpu_s, self._least_rest_s or 0)
