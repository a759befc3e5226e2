"""The history, which is listed without loading NumPy and the rest that reading a session takes."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mage_tui.snapshot import HistoryEntry
from mage_tui.snapshot.browsing import KernelRun, KernelSum, Preview, Removal
from mage_tui.store.history import history, labels, removal
from mage_tui.store.read.session_file import SessionFile

if TYPE_CHECKING:
    from mage_tui.api.sessions import OpenSession
    from mage_tui.scanned import Scan
    from mage_tui.verdicts import Verdict

A_SCREENFUL = 60


class SessionHistory:
    """Implements Archive and ResultArchive."""

    def entries(self) -> list[HistoryEntry]:
        return history.entries()

    def newest(self) -> tuple[list[HistoryEntry], bool]:
        return history.newest_entries(A_SCREENFUL)

    def open(self, entry: HistoryEntry) -> "OpenSession":
        from mage_tui.api.sessions import OpenSession

        return OpenSession(Path(entry.path))

    def preview(self, entry: HistoryEntry) -> Preview:
        from mage_tui.store.history import previews

        if entry.session.is_result:
            from mage_tui.api.results import headline_of

            return previews.preview(entry)._replace(headline=headline_of(self.result(entry)))
        return previews.preview(entry)

    def result(self, entry: HistoryEntry) -> "Verdict | Scan":
        from mage_tui.api.results import result_of

        return result_of(SessionFile(Path(entry.path)))

    def kernel_runs(self, kernel: KernelSum, entries: Sequence[HistoryEntry]) -> list[KernelRun]:
        from mage_tui.store.history import previews

        return previews.kernel_runs(kernel, entries)

    def rename(self, entry: HistoryEntry, name: str) -> None:
        labels.rename(Path(entry.path), name)

    def annotate(self, entry: HistoryEntry, annotation: str) -> None:
        labels.annotate(Path(entry.path), annotation)

    def removal_of(self, entry: HistoryEntry) -> Removal:
        return removal.removal_of(entry)

    def remove(self, chosen: Removal, /) -> None:
        removal.remove(chosen)
