"""A session's single events, as a trace receives them: piece by piece, since there may be many millions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from mage_tui.records import Device, Event, GpuSample, Kernel, SessionInfo, Unfinished, Variant

Launch = tuple[int, int, int, int | None, int, bool]
"""Start and duration in ns, variant, stream, pid, and whether it is a tuning trial or a cache flush."""


class Interval(NamedTuple):
    """A named range, cut to the time that is counted."""

    name: str
    pid: int
    start_ns: int
    end_ns: int
    launches: int | None = None
    """How many it holds, where it is on the GPU's time. None on the host's."""
    is_cut: bool = False


class EventStream(Protocol):
    session: SessionInfo
    variants: Mapping[int, tuple[int, Kernel, Variant]]
    """Each with its kernel's id and its kernel."""
    devices: Mapping[int, Device]
    ranks: Mapping[int, int]
    unfinished: Sequence[Unfinished]
    earliest_ns: int
    """Nothing that it gives starts before this, which may be below 0."""

    def launches(self) -> Iterator[Launch]:
        """Yields the launches by start time."""

    def ranges(self) -> Iterator[Interval]:
        """After `launches`, as are the rest. Those of the GPU, then those of the host, each by start, outer first."""

    def events(self) -> Sequence[Event]:
        """Returns what the processes did on the host, by start time, outer first."""

    def python(self, *, with_lines: bool) -> Iterator[Interval]:
        """Yields what each process's launching thread was doing, such as "forward at train.py:41", by start time."""

    def pauses(self) -> Iterator[Interval]:
        """Yields the times in which a sampled process was not recorded."""

    def samples(self) -> Iterator[tuple[int, GpuSample]]:
        """Yields each sample with the id of its GPU."""

    def notes(self) -> list[str]:
        """What is missing of the launches that were asked for."""
