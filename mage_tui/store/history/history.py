"""Where sessions live, and how a SESSION argument finds one."""

import fcntl
import math
import os
import re
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mage_tui import text
from mage_tui.errors import MageError
from mage_tui.records import SessionInfo
from mage_tui.snapshot import HistoryEntry
from mage_tui.store.format.schema import SUFFIX
from mage_tui.store.history.index import indexed
from mage_tui.store.read.session_file import SessionFile
from mage_tui.system.folders import sessions_folder

BUNDLED_FOLDER = Path(__file__).parents[2] / "recordings"
_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{4}")
_FILE_ENDING = re.compile(r"\.[A-Za-z][\w-]*$")
"""From a letter on, since names such as lr0.001 are common."""


class NameTaken(MageError):
    pass


def _path_in_history(session_id: str) -> Path:
    return sessions_folder() / f"{session_id}{SUFFIX}"


def new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def is_id(word: str) -> bool:
    return _ID.fullmatch(word) is not None


def check_name(name: str | None) -> None:
    """So that `find` can tell it from `last` and from a path."""
    if name is not None and (not name.strip() or name == "last" or os.sep in name):
        raise MageError(f"{name!r} cannot be a session's name: it must not be empty or `last`, or hold a slash.")


def bundled_files() -> list[Path]:
    return sorted(BUNDLED_FOLDER.glob(f"*{SUFFIX}"))


def is_bundled(path: Path) -> bool:
    return path.resolve().parent == BUNDLED_FOLDER.resolve()


def claim(session_id: str, output: Path | None, *, force: bool) -> Path:
    """Makes sure that a new session can be written, and returns where. One kept elsewhere is linked to."""
    in_history = _path_in_history(session_id)
    if output is None:
        try:
            in_history.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            _try_writing(in_history.parent)
        except OSError as error:
            problem = f"Cannot write to the history in {in_history.parent}: {error.strerror}."
            raise MageError(f"{problem} Set MAGE_TUI_HOME, or give --output.") from error
        return in_history
    try:
        target = Path(os.path.realpath(output))
        if target.exists() and not target.is_file():
            raise MageError(f"{output} is not a regular file. Give --output a file name, such as run{SUFFIX}.")
        _try_writing(target.parent)
        if force:
            check_not_running(output)
        else:
            # Taking the name now keeps two runs that start together from both believing it free.
            target.touch(0o600, exist_ok=False)
    except FileExistsError:
        raise NameTaken(f"{output} exists. Choose another name, or overwrite it with --force.") from None
    except OSError as error:
        raise MageError(f"Cannot write to {output}: {error.strerror}.") from error
    with suppress(OSError):
        in_history.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        in_history.symlink_to(target)
    return target


def claim_for_run(session_id: str, output: Path, *, force: bool) -> tuple[Path, int | None]:
    """Claims the file, and locks it, since nothing in it says that it is taken until the recorder's first copy.

    Also returns the lock, for the recorder to hold. It is None where the file system has no locks.
    """
    target = claim(session_id, output, force=force)
    try:
        with suppress(OSError):
            if not target.exists():
                target.touch(0o600)
        return target, _lock(target, os.O_RDWR, fcntl.LOCK_EX)
    except BlockingIOError:
        unlist(session_id)
        raise _still_running(output) from None


def check_not_running(output: Path) -> None:
    """Refuses a file that a run still writes to, since its recorder would overwrite whatever took its place."""
    if not os.path.isfile(output):
        return
    try:
        if (lock := _lock(output, os.O_RDONLY, fcntl.LOCK_SH)) is not None:
            os.close(lock)
    except BlockingIOError:
        raise _still_running(output) from None
    try:
        with SessionFile(Path(os.path.realpath(output))) as file:
            session, run_record = file.header().info, file.live_folder and file.live_folder.run_record()
    except MageError:
        return
    # A killed recorder's session is put in its place when the program ends.
    if session.status == "running" or (run_record and run_record.program and run_record.program.is_alive()):
        raise _still_running(output)


def _lock(path: Path, access: int, kind: int) -> int | None:
    """Returns the locked descriptor, or None if it cannot be locked at all. Raises BlockingIOError if it is held."""
    descriptor = None
    try:
        descriptor = os.open(path, access)
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except OSError as error:
        if descriptor is not None:
            os.close(descriptor)
        if isinstance(error, BlockingIOError):
            raise
        return None
    return descriptor


def _still_running(output: Path) -> NameTaken:
    return NameTaken(f"{output} is a session that is still running. Choose another name, or stop it first.")


def unlist(session_id: str) -> None:
    with suppress(OSError):
        _path_in_history(session_id).unlink()


def give_up(session_id: str, target: Path) -> None:
    """Undoes `claim`, for a session that never came to be."""
    unlist(session_id)
    with suppress(OSError):
        if not target.stat().st_size:
            target.unlink()


def _try_writing(folder: Path) -> None:
    probe = folder / f".mage-{secrets.token_hex(8)}.tmp"
    probe.touch(exist_ok=False)
    probe.unlink()


def entries() -> list[HistoryEntry]:
    """The user's sessions, newest first, and then the bundled recordings."""
    return newest_entries(math.inf)[0]


def newest_entries(most_read: float) -> tuple[list[HistoryEntry], bool]:
    """Stops after opening `most_read` files, and says whether it has them all. Ids begin with their time."""
    folder = sessions_folder()
    try:
        names = sorted((name for name in os.listdir(folder) if name.endswith(SUFFIX)), reverse=True)
    except OSError:
        names = []
    paths = (os.path.join(folder, name) for name in names)
    own, is_whole = indexed(folder.parent / "history.json", paths, read_entry, most_read)
    bundled = (read_entry(path, bundled=True) for path in bundled_files() if is_whole)
    return sorted(own, key=lambda entry: -entry.session.started_at) + list(filter(None, bundled)), is_whole


def read_entry(path: Path, *, bundled: bool = False) -> HistoryEntry | None:
    """None for a link whose file is gone, not yet written, or overwritten by a later run."""
    try:
        status = path.stat()
    except OSError:
        return None
    try:
        with SessionFile(path) as file, file.reading() as (connection, header):
            session = header.info
            cards = [name for (name,) in connection.execute("SELECT name FROM devices WHERE used AND name NOTNULL")]
    except MageError as error:
        if path.is_symlink() and not status.st_size:
            return None
        return HistoryEntry(
            SessionInfo(path.stem, "", status.st_mtime, status="lost"), str(path), bundled, None, str(error)
        )
    if path.is_symlink() and session.id != path.stem:
        return None
    return HistoryEntry(session, str(path), bundled, gpu_label(cards))


def gpu_label(cards: Iterable[str]) -> str | None:
    return ", ".join(text.kinds_of_card(map(str, cards))) or None


def find(reference: str, *, with_verdicts: bool = False, with_scans: bool = False) -> Path:
    """`reference` is `last`, a path, an id, or a name, which means its newest session.

    A verdict or a scan is `last` only for a caller that can show one."""
    if os.sep in reference or (reference.endswith(SUFFIX) and os.path.exists(reference)):
        return Path(os.path.expanduser(reference))
    # Only a link needs a look inside: a later run may have overwritten its file.
    if (
        is_id(reference)
        and (path := _path_in_history(reference)).exists()
        and (not path.is_symlink() or read_entry(path))
    ):
        return path
    known = entries()
    if reference == "last":
        known = [each for each in known if with_verdicts or each.session.kind != "check"]
        known = [each for each in known if with_scans or each.session.kind != "scan"]
        if not known or known[0].bundled:
            raise MageError("There is no session yet. Record one with `mage-tui run script.py`.")
        # A window that is saved from a run must not take its place.
        return Path(next((each for each in known if not (each.session.parent or each.bundled)), known[0]).path)
    for entry in known:
        if reference in (entry.session.id, entry.session.name):
            return Path(entry.path)
    if os.path.exists(reference):
        return Path(reference)
    from difflib import get_close_matches

    names = [entry.session.name for entry in known if entry.session.name]
    hint = "".join(f"Is it {each!r}? " for each in get_close_matches(reference, names, 1, 0.8))
    if _FILE_ENDING.search(reference):
        raise MageError(f"There is no file {reference}. {hint}`mage-tui list` shows the sessions.")
    raise MageError(f"There is no session {reference!r}. {hint}`mage-tui list` shows the ids and names.")
