"""The private folder on local disk through which the processes of a live run find each other."""

import fcntl
import json
import math
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec

from mage_tui.errors import FileError
from mage_tui.system.pids import KnownProcess

PREFIX = "mage-tui-"
LONGEST_SOCKET_PATH = 100
LEAST_ROOM_BYTES = 16 << 20
SLOT_BYTES = 2048
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs", "wekafs", "fuse", "9p")


@dataclass(frozen=True)
class RunRecord:
    """What someone who finds the folder must know to stop the run, or to finish it."""

    session_id: str
    target: str
    owner: KnownProcess
    program: KnownProcess | None = None
    """Only one that mage-tui started."""
    attached: KnownProcess | None = None


@dataclass(frozen=True)
class Unsaved:
    """What the session would say if its disk had room."""

    fields: dict[str, str | int | None] = field(default_factory=dict)
    """Of SessionInfo."""
    notes: list[str] = field(default_factory=list)


Slot = TypeVar("Slot", RunRecord, Unsaved)


@dataclass(frozen=True)
class LiveFolder:
    path: Path

    @classmethod
    def create(cls) -> "LiveFolder":
        for parent in _parents():
            if len(os.fsencode(parent)) + len(f"/{PREFIX}12345678/socket") <= LONGEST_SOCKET_PATH and _is_local(parent):
                with suppress(OSError):
                    if shutil.disk_usage(parent).free >= LEAST_ROOM_BYTES:
                        return cls(Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent)))
        raise FileError(
            "No folder on a local disk has room and can be written to.", "Set TMPDIR to one with a short path."
        )

    @classmethod
    def recording(cls) -> list["LiveFolder"]:
        """Lists this user's whose recorders are alive."""
        folders = (cls(path) for parent in _parents() for path in Path(parent).glob(f"{PREFIX}*"))
        return [each for each in folders if each.is_ours() and each.is_recording()]

    @property
    def socket(self) -> Path:
        return self.path / "socket"

    @property
    def database(self) -> Path:
        return self.path / "session.db"

    @property
    def lock(self) -> Path:
        return self.path / "lock"

    @property
    def control(self) -> Path:
        return self.path / "control"

    @property
    def recorder_log(self) -> Path:
        return self.path / "recorder.log"

    @property
    def unpublished(self) -> Path:
        """Exists until the session has first been copied to its place."""
        return self.path / "unpublished"

    @property
    def stranded(self) -> Path:
        """Exists while the last try to copy the session to its place has failed."""
        return self.path / "stranded"

    def is_only_copy(self) -> bool:
        return self.unpublished.exists() or self.stranded.exists()

    def budget(self) -> float | None:
        """The overhead that sampling should keep to. None for recording everything."""
        with suppress(OSError, ValueError):
            return float(os.readlink(self.path / "budget"))
        return None

    def set_budget(self, budget: float | None) -> None:
        """Tells the recorder, from any process of the owner's."""
        self._link("budget", str(budget))

    def set_share(self, share: float) -> None:
        """Tells the collectors what share of the time to record. At 0, those that were attached leave."""
        self._link("share", str(math.ceil(share * 1_000_000)))

    def has_left(self) -> bool:
        """Whether the collectors have been told to leave. The recorder may still be finishing the file."""
        with suppress(OSError):
            return os.readlink(self.path / "share") == "0"
        return False

    def remove(self) -> None:
        # Meanwhile a viewer may put a request in it, and then rename that.
        for _ in range(3):
            shutil.rmtree(self.path, ignore_errors=True)

    def ask_to_leave(self) -> None:
        """Tells the recorder of an attached job to end."""
        self._link("leave", "now")

    def is_asked_to_leave(self) -> bool:
        return (self.path / "leave").is_symlink()

    def _link(self, name: str, value: str) -> None:
        """A link is replaced whole, and is read without a descriptor."""
        with suppress(OSError):
            (new := self.path / f"{name}.{os.getpid()}").symlink_to(value)
            new.replace(self.path / name)

    def output_segments(self) -> list[tuple[int, Path]]:
        """The supervisor's log, by offset in the whole output."""
        return sorted((int(path.suffix[1:]), path) for path in self.path.glob("output.*"))

    def run_record(self) -> RunRecord | None:
        return self._read(RunRecord)

    def unsaved(self) -> Unsaved:
        return self._read(Unsaved) or Unsaved()

    def put(self, slot: RunRecord | Unsaved) -> None:
        """Writes over the one before in place, which works on a full disk too."""
        data = json.dumps(msgspec.to_builtins(slot)).encode()
        with suppress(OSError):
            file = os.open(self._slot(type(slot)), os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(file, data.ljust(max(SLOT_BYTES, os.fstat(file).st_size)))
            finally:
                os.close(file)

    def _read(self, kind: type[Slot]) -> Slot | None:
        try:
            return msgspec.convert(json.loads(self._slot(kind).read_bytes()), kind)
        except (OSError, ValueError, msgspec.MsgspecError):
            return None

    def _slot(self, kind: type) -> Path:
        return self.path / f"{kind.__name__.lower()}.json"

    def is_ours(self) -> bool:
        try:
            return self.path.lstat().st_uid == os.getuid()
        except OSError:
            return False

    def is_recording(self) -> bool:
        """The recorder holds the lock for as long as it lives."""
        try:
            with self.lock.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False


def _parents() -> list[str]:
    return list(dict.fromkeys((os.path.abspath(os.environ.get("TMPDIR") or "/tmp"), "/tmp", "/dev/shm")))


def _is_local(folder: str) -> bool:
    """SQLite's write-ahead log needs shared memory, which network file systems lack."""
    try:
        mounts = [line.split()[1:3] for line in Path("/proc/mounts").read_text(errors="replace").splitlines()]
    except OSError:
        return True
    real = Path(folder).resolve()
    holding = [(len(point), order, kind) for order, (point, kind) in enumerate(mounts) if real.is_relative_to(point)]
    return not holding or not max(holding)[2].startswith(_NETWORK_FILE_SYSTEMS)
