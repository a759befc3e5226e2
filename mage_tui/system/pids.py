"""Identifies a process by its pid and start time, since a pid alone may be reused."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_STATE, _PARENT, _GROUP, _THREADS, _START = 0, 1, 2, 17, 19


def _stat(pid: int) -> list[bytes]:
    """The fields after the name. Empty once it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []
    if len(fields) <= _START or fields[_STATE] == b"X":
        return []
    # A process whose first thread has ended looks like a zombie while the others run on.
    return [] if fields[_STATE] == b"Z" and int(fields[_THREADS]) <= 1 else fields


def _boot() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


def _namespace() -> str:
    try:
        return os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""


@dataclass(frozen=True)
class KnownProcess:
    pid: int
    start_ticks: int
    boot: str
    namespace: str

    @classmethod
    def of(cls, pid: int) -> "KnownProcess":
        fields = _stat(pid)
        return cls(pid, int(fields[_START]) if fields else -1, _boot(), _namespace())

    def is_out_of_sight(self) -> bool:
        """In another container, where pids mean something else."""
        return self.boot == _boot() and self.namespace != _namespace()

    def is_alive(self) -> bool:
        return self.start_ticks >= 0 and KnownProcess.of(self.pid) == self

    def is_stopped(self) -> bool:
        return _stat(self.pid)[:1] in ([b"T"], [b"t"])

    def ignores(self, number: int) -> bool:
        with suppress(OSError, IndexError):
            mask = Path(f"/proc/{self.pid}/status").read_bytes().split(b"\nSigIgn:")[1].split()[0]
            return bool(int(mask, 16) >> (number - 1) & 1)
        return False

    def family(self, *, whole: bool) -> list["KnownProcess"]:
        """Itself and its descendants; unless `whole`, only those in its group, as Ctrl-C would reach them."""
        stats = {pid: fields for name in os.listdir("/proc") if name.isdigit() and (fields := _stat(pid := int(name)))}
        if self.pid not in stats or not self.is_alive():
            return []
        pids = [self.pid]
        for parent in pids:
            pids += [pid for pid, fields in stats.items() if int(fields[_PARENT]) == parent and pid not in pids]
        group = stats[self.pid][_GROUP]
        return [
            KnownProcess(pid, int(stats[pid][_START]), self.boot, self.namespace)
            for pid in pids
            if whole or stats[pid][_GROUP] == group
        ]

    def lineage(self) -> list["KnownProcess"]:
        """Itself, its parent, and so on. Empty once it has ended."""
        found, pid = [], self.pid
        while fields := _stat(pid):
            found.append(KnownProcess(pid, int(fields[_START]), self.boot, self.namespace))
            pid = int(fields[_PARENT])
        return found

    def send(self, number: int) -> None:
        """Does nothing if it has ended."""
        try:
            # The handle comes before the check, and stays with that process whatever becomes of its pid.
            handle = os.pidfd_open(self.pid)
        except (OSError, AttributeError):
            handle = None
        try:
            if not self.is_alive():
                return
            if handle is None:
                os.kill(self.pid, number)
            else:
                signal.pidfd_send_signal(handle, number)
        except ProcessLookupError:
            pass
        finally:
            if handle is not None:
                os.close(handle)
