"""What a process did on the host: where its Python was, and when its ops were surveyed."""

from dataclasses import dataclass
from typing import Literal

Phase = Literal["input", "forward", "recompute", "backward", "optimizer", "other"]
Activity = Literal["data", "compile", "gc", "save", "sync", "python", "profiler"]
"""What a stack alone shows. "python" is everything else, calls of ops included."""


@dataclass(frozen=True, slots=True)
class Survey:
    """An interval in which the ops behind launches were recorded. The host is slower in it."""

    start_ns: int
    duration_ns: int
    pid: int = 0


@dataclass(frozen=True, slots=True)
class HostPlace:
    """A Python stack in which a process was found. Its time is that of the first sample with it."""

    number: int
    start_ns: int
    activity: Activity = "python"
    phase: Phase = "other"
    file: str | None = None
    line: int | None = None
    user_file: str | None = None
    user_line: int | None = None
    """As an Op's."""
    op: str | None = None
    """The op that was running, where the source tells: an imported trace does, and a live sample does not."""
    stack: tuple[str, ...] = ()
    """Its innermost frames, innermost first, each as "function (file.py:12)"."""
    duration_ns: int = 0
    pid: int = 0


@dataclass(frozen=True, slots=True)
class HostSamples:
    """Samples of the thread that launches."""

    start_ns: int
    duration_ns: int
    offsets_us: tuple[int, ...]
    """From `start_ns`, in order."""
    places: tuple[int, ...]
    """For each, the `number` of a HostPlace of this process."""
    pid: int = 0
