"""Lists this machine's GPUs and their processes, and opens a session on one of those."""

import threading
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from mage_tui.devices.monitor import GpuMonitor, open_monitor
from mage_tui.errors import MageError, NotFound, Unavailable
from mage_tui.records import Device
from mage_tui.snapshot.machine import MachineProcess, MachineState

if TYPE_CHECKING:
    from mage_tui.api.attach import Attachment
    from mage_tui.api.sessions import OpenSession

UNLISTED = "The driver does not list every GPU's processes."


class LocalMachine:
    """Implements Machine. The rest of mage-tui is loaded only once there is a GPU, and a process to watch."""

    def __init__(self) -> None:
        self._monitor: GpuMonitor | None = None
        self._devices: list[Device] = []
        self._attachment: Attachment | None = None
        self._attaching = threading.RLock()

    def read(self) -> MachineState:
        if self._monitor is None:
            self._monitor = open_monitor()
            self._devices = self._monitor.devices()
        if not self._devices:
            return MachineState(note=self._monitor.problem or f"{self._monitor.name} sees no GPU.")
        from mage_tui.api.gpu_processes import list_processes, sample_gpus

        gpus = sample_gpus(self._monitor, self._devices)
        is_whole = all(sample.processes is not None for _, sample in gpus)
        return MachineState(gpus, list_processes(gpus), None if is_whole else UNLISTED)

    def watch(self, process: MachineProcess) -> "OpenSession":
        from mage_tui.api.attach import HOW_TO_ARM, Attachment, armed_jobs
        from mage_tui.api.gpu_processes import described

        if process.start_ticks is None:
            raise Unavailable(
                f"Pid {process.pid} cannot be seen from here: it has ended, is hidden, or has its pid outside this "
                "container.",
                f"An armed job of yours is listed under its own pid. {HOW_TO_ARM}",
            )
        with self._attaching:
            # Or its session, which is still ending, would be opened.
            self.leave()
            now = described(process.pid, armed_jobs())
            if now.start_ticks != process.start_ticks:
                raise NotFound(f"Pid {process.pid} has ended.")
            if now.state == "not armed":
                raise Unavailable(f"Pid {process.pid} is not armed.", HOW_TO_ARM)
            if now.session is None:
                self._attachment = Attachment(now.job_pid or now.pid, waits=False)
            # While the recorder starts.
            from mage_tui.api.sessions import open_session

            if (attachment := self._attachment) is None:
                return open_session(str(now.session))
            try:
                attachment.recording.wait_until_published()
                session = open_session(attachment.recording.readable)
            except BaseException:
                self.leave()
                raise
            session.on_close = partial(self._leave, attachment)
            return session

    def leave(self) -> None:
        """Stops the recording that `watch` began, if any, and waits for its session."""
        if attachment := self._attachment:
            self._leave(attachment)

    def _leave(self, attachment: "Attachment") -> None:
        # The session says so itself if it is incomplete.
        with self._attaching, suppress(MageError):
            if self._attachment is attachment:
                self._attachment = None
                attachment.leave()
