"""Opening, listing and reporting sessions."""

import os
from pathlib import Path

from mage_tui.errors import MageError
from mage_tui.launch.control import ProgramControl
from mage_tui.store.format.schema import APPLICATION_ID
from mage_tui.store.history import history
from mage_tui.store.read.reader import SessionReader


class OpenSession(SessionReader, ProgramControl):
    """A session that is being read, and the controls of its program while that runs on this host."""


def open_session(session: str | os.PathLike[str]) -> SessionReader:
    """`session` is an id, a name (its newest session), `last`, a file, or a folder of sessions to count together.

    Another profiler's file, or a folder of them, is read into a private copy, which stays out of the history.
    """
    path = history.find(session) if isinstance(session, str) else Path(session)
    if _is_ours(path):
        opened = OpenSession(path)
        if not path.is_dir() and (info := opened.info()).is_result:
            opened.close()
            kind = "scan" if info.kind == "scan" else "verdict"
            raise MageError(f"{session} is a {kind}, which holds no launches. A plain `open` or `report` shows it.")
        return opened
    from mage_tui.api.importing import ImportedSession
    from mage_tui.importers.refusals import NotAProfile

    try:
        return ImportedSession(path)
    except NotAProfile:
        if not path.is_dir():
            raise
    # This says what is wrong with each file.
    return OpenSession(path)


def _is_ours(path: Path) -> bool:
    """Also what cannot be read at all, for which Session has the words."""
    try:
        if path.is_dir():
            return any(each.is_file() and _is_ours(each) for each in path.iterdir())
        if not path.is_file():
            return True
        with path.open("rb") as file:
            header = file.read(72)
    except OSError:
        return True
    return int.from_bytes(header[68:]) == APPLICATION_ID
