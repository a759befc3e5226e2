"""Opening sessions."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from mage_tui import text
from mage_tui.api.references import Opened, holds_sessions, resolve
from mage_tui.errors import MageError, NotFound
from mage_tui.launch.control import ProgramControl
from mage_tui.records import SessionInfo
from mage_tui.records.sampling import DEFAULT_BUDGET
from mage_tui.snapshot import HistoryEntry, Process, Query
from mage_tui.store.live.live_folder import LiveFolder
from mage_tui.store.read.file_source import FileSource
from mage_tui.store.read.reader import SessionReader, open_source
from mage_tui.store.read.state import Source

MOST_LISTED = 16


class OpenSession(SessionReader, ProgramControl):
    """Implements SessionView, and Controllable and Attached while its program runs on this host."""

    on_close: Callable[[], None] | None = None

    def close(self) -> None:
        try:
            super().close()
        finally:
            if self.on_close is not None:
                self.on_close()

    @property
    def live_folder(self) -> LiveFolder | None:
        return self.source.live_folder

    def is_sampling(self, session: SessionInfo) -> bool | None:
        made, folder = session.provenance, self.live_folder
        # Only CUPTI can be switched, and --ops surveys every step.
        if folder is None or session.status != "running" or session.clock != "cupti" or (made and made.ops):
            return None
        return folder.budget() is not None

    def set_sampling(self, session: SessionInfo, is_sampling: bool) -> None:
        if folder := self.live_folder:
            budget = (session.provenance and session.provenance.budget) or DEFAULT_BUDGET
            folder.set_budget(budget if is_sampling else None)

    def capture(self, query: Query) -> HistoryEntry:
        from mage_tui.store.copies.save_window import save_window

        return save_window(self, query)

    def choose_process(self, *, rank: int | None, pid: int | None) -> int:
        """The pid of the one process that has this rank or this pid."""
        processes = self.processes()
        found = [each for each in processes if rank in (None, each.rank) and pid in (None, each.pid)]
        if len(found) == 1:
            return found[0].pid
        wanted = _described(rank, pid)
        if found:
            raise MageError(f"{len(found)} processes have {wanted}.", f"Choose one with --pid: {_listed(found)}.")
        others = f"These have: {_listed(processes)}." if processes else "No other process has either."
        raise NotFound(f"No process with {wanted} has launched anything.", others)


def open_session(session: str | os.PathLike[str] | Opened) -> OpenSession:
    """`session` is an id, a name (its newest session), `last`, a file, or a folder of sessions to count together.

    Another profiler's file, or a folder of them, is read into a private copy, which stays out of the history.
    """
    found = session if isinstance(session, Opened) else resolve(session)
    return OpenSession(FileSource(found.file) if found.file else _source_of(found.path))


def _source_of(path: Path) -> Source:
    """Opens a folder, or another profiler's file, as a source."""
    if holds_sessions(path):
        return open_source(path)
    from mage_tui.importers.convert import ImportedSource
    from mage_tui.importers.refusals import NotAProfile
    from mage_tui.report.progress_bar import progress_bar

    try:
        with progress_bar(f"Reading {path.name}", sys.stderr) as progress:
            return ImportedSource([path], None, progress)
    except NotAProfile:
        if not path.is_dir():
            raise
    # This says what is wrong with each file.
    return open_source(path)


def _described(rank: int | None, pid: int | None) -> str:
    if rank is None or pid is None:
        return f"pid {pid}" if rank is None else f"rank {rank}"
    return f"rank {rank} (pid {pid})"


def _listed(processes: Sequence[Process]) -> str:
    return text.first_of([_described(each.rank, each.pid) for each in processes], MOST_LISTED)
