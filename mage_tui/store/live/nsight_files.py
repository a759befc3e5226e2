"""Where the files of nsys and ncu lie: while the tool runs, and for good."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from mage_tui.system.atomic_files import replacing


@dataclass(frozen=True)
class NsightFiles:
    """The Nsight tools' files in a live run's private folder."""

    folder: Path
    tool: str

    @property
    def log(self) -> Path:
        return self.folder / "tool.log"

    @property
    def pid_file(self) -> Path:
        return self.folder / "tool.pid"

    @property
    def orders(self) -> Path:
        return self.folder / "tool.json"

    @property
    def socket(self) -> Path:
        """No longer than the recorder's, for which the folder was chosen."""
        return self.folder / "tether"


def report_beside(session: Path, suffix: str) -> Path:
    return session.with_name(session.name.removesuffix(".mage") + suffix)


def keep(report: Path, destination: Path, *, force: bool) -> None:
    """Copies it, readable by the user alone. Raises OSError, and FileExistsError for a name that is taken."""
    with replacing(destination) as draft:
        shutil.copyfile(report, draft)
        if not force:
            destination.touch(0o600, exist_ok=False)
