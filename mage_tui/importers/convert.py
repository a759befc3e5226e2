"""Converts other profilers' files into a session file."""

import os
import shlex
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from mage_tui.errors import FileError
from mage_tui.importers.registry import Progress, read_into
from mage_tui.records import SessionInfo
from mage_tui.store.history.history import new_id
from mage_tui.store.read.file_source import FileSource
from mage_tui.store.write.writer import SessionWriter

NO_READINGS = "Imported, so there are no GPU sensor samples."
MOST_NAMED = 3


class ImportedSource(FileSource):
    """Other profilers' files, as a session in a temporary folder that lasts until it is closed."""

    def __init__(self, paths: Sequence[Path], session: SessionInfo | None, progress: Progress) -> None:
        """Without `session`, it is named after the first file, and dated as that says."""
        with _disk_explained():
            folder = Path(tempfile.mkdtemp(prefix="mage-import-"))
        self._remove = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        try:
            with _disk_explained():
                session = session or SessionInfo(new_id(), "", 0.0, _name_of(paths[0]))
                _convert(paths, folder / "draft", replace(session, kind="import"), progress)
            super().__init__(folder / "draft")
        except BaseException:
            self._remove()
            raise

    def close(self) -> None:
        super().close()
        self._remove()


def _convert(paths: Sequence[Path], target: Path, session: SessionInfo, progress: Progress) -> None:
    with closing(SessionWriter(target, session)) as writer:
        writer.connection.execute("PRAGMA synchronous = OFF")
        read = read_into(writer, paths, progress)
        names = [_name_of(each) for each in paths[:MOST_NAMED]]
        command = shlex.join(names) + " ..." * (len(paths) > MOST_NAMED)
        writer.describe(command=command, started_at=read[0].stat().st_mtime)
        files = tuple(os.path.abspath(each).encode(errors="backslashreplace").decode() for each in read)
        writer.update_provenance(native_files=files)
        writer.update(status="finished", elapsed_ns=writer.last_end_ns or 0, gpu_note=NO_READINGS)
        writer.commit()
        writer.connection.execute("PRAGMA journal_mode = DELETE")


def _name_of(path: Path) -> str:
    return os.path.basename(os.path.abspath(path))


@contextmanager
def _disk_explained() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        reason = getattr(error, "strerror", None) or error
        place = getattr(error, "filename", None)
        if place and not str(place).startswith(os.path.join(tempfile.gettempdir(), "mage-")):
            raise FileError(f"Cannot read {place}: {reason}.") from error
        raise FileError(f"The import failed: {reason}.", "Free space in TMPDIR, or set it elsewhere.") from error
