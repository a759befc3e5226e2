"""Makes sessions of other profilers' files: to keep, or only to look at."""

import os
import shlex
import shutil
import sqlite3
import sys
import tempfile
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from mage_tui.errors import MageError
from mage_tui.importers.registry import Progress, inputs_in, read_into
from mage_tui.records import Provenance, SessionInfo
from mage_tui.report.progress_bar import progress_bar
from mage_tui.snapshot import HistoryEntry
from mage_tui.store.copies.save_window import Destination
from mage_tui.store.format.record_rows import to_row
from mage_tui.store.history import history
from mage_tui.store.read.reader import SessionReader
from mage_tui.store.write.publishing import publish
from mage_tui.store.write.writer import SessionWriter

NO_READINGS = "Imported, so there are no readings of the GPU."
MOST_NAMED = 3


def import_files(
    files: Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str] | None = None,
    *,
    force: bool = False,
    name: str | None = None,
    progress: Progress = lambda _: None,
) -> HistoryEntry:
    """All files, and the profiles in folders, become one session: in the history, or at `output`.

    It is dated now, so that it is `last`. If anything fails, nothing is left of it.
    """
    paths, target = [Path(each).expanduser() for each in files], None if output is None else Path(output)
    for each in inputs_in(paths):
        with suppress(OSError):
            if target is not None and each.reader and target.samefile(each.path):
                raise MageError(f"{target} is a file that is being imported. Give --output another name.")
    with (
        _Destination(target, force=force, name=name) as destination,
        _disk_explained(),
        tempfile.TemporaryDirectory(prefix="mage-import-") as folder,
    ):
        draft = Path(folder) / "draft"
        _convert(paths, draft, SessionInfo(destination.id, "", time.time(), name), progress)
        with SessionReader(draft) as session:
            info = session.info()
        destination.publish(draft)
    return HistoryEntry(info, str(destination.path))


class _Destination(Destination):
    def publish(self, draft: Path) -> None:
        try:
            publish(draft, self.path)
        except (OSError, sqlite3.Error) as error:
            raise MageError(f"Cannot write {self.path}: {getattr(error, 'strerror', None) or error}.") from error
        self._is_saved = True


class ImportedSession(SessionReader):
    """Another profiler's file, or a folder of them, in a private copy that lasts until it is closed."""

    def __init__(self, source: Path) -> None:
        with _disk_explained():
            folder = Path(tempfile.mkdtemp(prefix="mage-import-"))
        self._remove = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        try:
            with _disk_explained(), progress_bar(f"Reading {source.name}", sys.stderr) as progress:
                session = SessionInfo(history.new_id(), "", 0.0, _name_of(source))
                _convert([source], folder / "draft", session, progress)
                with closing(sqlite3.connect(folder / "draft")) as connection:
                    connection.execute("PRAGMA journal_mode = DELETE")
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
        provenance = replace(writer.session.provenance or Provenance(), native_files=files)
        stored = to_row(replace(session, provenance=provenance))["provenance"]
        writer.update(provenance=stored, status="finished", elapsed_ns=writer.last_end_ns or 0, gpu_note=NO_READINGS)
        writer.commit()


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
            raise MageError(f"Cannot read {place}: {reason}.") from error
        raise MageError(f"The import failed: {reason}. It needs room in TMPDIR; make some, or set that.") from error
