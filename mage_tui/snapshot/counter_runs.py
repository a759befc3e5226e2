"""What the screen needs to rerun a kernel under ncu. It starts no programs, so the command line lends the means."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from mage_tui.records import Kernel, SessionInfo
    from mage_tui.snapshot import SessionView


class Offer(NamedTuple):
    """What would run."""

    argv: tuple[str, ...]
    folder: str
    launches: int
    """Measured of each launch configuration."""


class News(NamedTuple):
    words: str
    is_over: bool = False
    has_counters: bool = False


class CounterRun(Protocol):
    """A rerun under ncu. It continues, and attaches its counters, whether or not anyone watches."""

    def news(self) -> News: ...

    def stop(self) -> None:
        """Interrupts the program. What has been measured is still attached."""


class Profiler(Protocol):
    """Calls may take a second, and raise MageError with the cause and its cure."""

    def offer(self, view: "SessionView", session: "SessionInfo", kernel: "Kernel") -> Offer: ...

    def start(self, view: "SessionView", session: "SessionInfo", kernel: "Kernel") -> CounterRun: ...
