"""Makes sessions of other profilers' files."""

import os
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from mage_tui.errors import MageError
from mage_tui.importers.convert import ImportedSource
from mage_tui.importers.registry import Progress, inputs_in
from mage_tui.records import SessionInfo
from mage_tui.snapshot import HistoryEntry
from mage_tui.store.history.claims import Destination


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
            if target is not None and each.importer and target.samefile(each.path):
                raise MageError(f"{target} is a file that is being imported.", "Give --output another name.")
    with (
        Destination(target, force=force, name=name) as destination,
        closing(ImportedSource(paths, SessionInfo(destination.id, "", time.time(), name), progress)) as imported,
    ):
        destination.save(imported.path)
        return HistoryEntry(imported.header().info, str(destination.path))
