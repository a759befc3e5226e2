"""This machine's GPUs and the processes on them, at one moment."""

from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

from mage_tui.records import Device, GpuSample
from mage_tui.snapshot import SessionView

ProcessState = Literal["recording", "armed", "attachable", "not armed", "other user"]
"""`attachable` is not armed, but runs a Python that lets its owner in."""


@dataclass(frozen=True, slots=True)
class MachineProcess:
    """Only the GPU's figures are known of one that has ended, or whose pid is another namespace's."""

    pid: int
    gpus: tuple[int, ...] = ()
    """Their indices. Empty for an armed job that the driver does not list under this pid."""
    memory_bytes: int | None = None
    """On all of them together."""
    start_ticks: int | None = None
    """Tells it from a later process with its pid."""
    user: str | None = None
    command: str | None = None
    """With its secrets masked."""
    state: ProcessState | None = None
    job_pid: int | None = None
    """The process to attach to: itself, or its job's launcher."""
    session: str | None = None
    """The file of the session that records it."""

    @property
    def can_be_watched(self) -> bool:
        return self.state in ("recording", "armed", "attachable")


@dataclass(frozen=True, slots=True)
class MachineState:
    gpus: tuple[tuple[Device, GpuSample], ...] = ()
    processes: tuple[MachineProcess, ...] = ()
    note: str | None = None
    """Why there are no GPUs, or why processes may be missing."""


class Machine(Protocol):
    def read(self) -> MachineState:
        """For one thread. It takes as long as the driver does, which may be for ever."""

    def watch(self, process: MachineProcess) -> SessionView:
        """Opens its live session, or attaches to it until the view is closed. Otherwise it raises, and says why."""


@runtime_checkable
class Attached(Protocol):
    """A view that may be of a job which was attached to, and which must never be signalled."""

    def is_attached_elsewhere(self) -> bool:
        """Whether another process on this host attached to the job, so that the recording outlasts this view."""

    def stop_recording(self) -> None:
        """The job keeps running."""
