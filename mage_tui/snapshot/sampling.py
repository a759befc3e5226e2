"""How much of a run was recorded, how sure its estimates are, and what recording cost."""

from typing import Literal, NamedTuple, Protocol, runtime_checkable

from mage_tui.records import SessionInfo


class Intervals95(NamedTuple):
    """The 95% intervals of an estimate's calls and time. None where the windows cannot tell, as one alone cannot."""

    calls: tuple[float, float] | None
    total_ns: tuple[float, float] | None


class Sampling(NamedTuple):
    """Of what a snapshot counts. Its calls, totals and busy share are estimates."""

    share: float
    """Of the time, that was recorded."""
    windows: int
    measures: tuple[str, ...] = ()
    """What the windows are weighted by: "steps", "allocations" or "time"."""
    intervals: Intervals95 = Intervals95(None, None)
    """Of all rows together."""
    unseen_until_ns: int | None = None
    """The start of the first window, if the program ran before it."""
    unseen_steps: int = 0
    """The steps before it, which are counted as if they were like later ones."""
    unseen_from_ns: int | None = None
    """The end of the last window, if nothing tells how far the program got after it."""


class Overhead(NamedTuple):
    share: float
    """Of the run's time, that recording took."""
    basis: Literal["measured", "lower_bound", "estimated"]
    """Steps against those before recording began; steps in windows against those in pauses; or the launches' number."""


@runtime_checkable
class Switchable(Protocol):
    """A view whose recording can be switched between sampled and full."""

    def is_sampling(self, session: SessionInfo) -> bool | None:
        """None unless it is being recorded now, on this host, in a way that can be switched."""

    def set_sampling(self, session: SessionInfo, is_sampling: bool) -> None: ...
