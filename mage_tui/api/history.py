"""The history, which is listed without loading NumPy and the rest that reading a session takes."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from mage_tui.errors import MageError
from mage_tui.snapshot import HistoryEntry
from mage_tui.snapshot.browsing import KernelRun, KernelSum, Preview, Removal
from mage_tui.store.history import history, labels, previews, removal

if TYPE_CHECKING:
    from mage_tui.scanned import Scan
    from mage_tui.store.read.reader import SessionReader
    from mage_tui.verdicts import Verdict

A_SCREENFUL = 60


class SessionHistory:
    """Implements Archive and ResultArchive."""

    def entries(self) -> list[HistoryEntry]:
        return history.entries()

    def newest(self) -> tuple[list[HistoryEntry], bool]:
        return history.newest_entries(A_SCREENFUL)

    def open(self, entry: HistoryEntry) -> "SessionReader":
        from mage_tui.api.sessions import OpenSession

        return OpenSession(Path(entry.path))

    def preview(self, entry: HistoryEntry) -> Preview:
        if entry.session.is_result:
            from mage_tui.api.results import headline_of

            return previews.preview(entry)._replace(headline=headline_of(self.result(entry)))
        return previews.preview(entry)

    def result(self, entry: HistoryEntry) -> "Verdict | Scan":
        from mage_tui.api.results import result_of

        return result_of(entry)

    def kernel_runs(self, kernel: KernelSum, entries: Sequence[HistoryEntry]) -> list[KernelRun]:
        runs = []
        for entry in entries:
            with suppress(MageError):
                runs.append(previews.kernel_run(kernel, entry))
        return list(filter(None, runs))

    def rename(self, entry: HistoryEntry, name: str) -> None:
        labels.rename(Path(entry.path), name)

    def annotate(self, entry: HistoryEntry, annotation: str) -> None:
        labels.annotate(Path(entry.path), annotation)

    def removal_of(self, entry: HistoryEntry) -> Removal:
        return removal.removal_of(entry)

    def remove(self, chosen: Removal, /) -> None:
        removal.remove(chosen)
