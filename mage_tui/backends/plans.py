"""What the command that starts a run tells its recorder."""

from dataclasses import dataclass

from mage_tui.backends import Name
from mage_tui.records import SessionInfo


@dataclass(frozen=True, slots=True)
class ToolPlan:
    """How another profiler records the run."""

    backend: Name
    executable: str
    force: bool = False
    kernel: str | None = None
    launch_limit: int | None = None
    launch_skip: int = 0
    attach_to: str | None = None
    """The file of a session that gets the counters. The limit is then per launch configuration."""


@dataclass(frozen=True, slots=True)
class AttachPlan:
    """The running job that the session is on."""

    pid: int
    request: tuple[str, ...]
    """For workers that start later."""
    is_detached: bool = False
    """It goes on when the command that began it has ended."""


@dataclass(frozen=True, slots=True)
class RecorderPlan:
    session: SessionInfo
    origin_ns: int
    """The monotonic clock at the start of the session."""
    folder: str
    target: str
    listener: int
    """An inherited descriptor: the socket listens already, so the program need not wait for the recorder."""
    notes: tuple[str, ...] = ()
    tool: ToolPlan | None = None
    attach: AttachPlan | None = None
