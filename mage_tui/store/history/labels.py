"""Changes a session's name or annotation. The file is replaced by a finished copy, so it is whole at every moment."""

import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from mage_tui.errors import FileError, MageError, Unavailable
from mage_tui.masking import mask
from mage_tui.store.format.database import update_stored_row
from mage_tui.store.history import history
from mage_tui.store.read.session_file import SessionFile
from mage_tui.system.atomic_files import replacing

LONGEST_NAME = 200
LONGEST_ANNOTATION = 2000


def rename(path: Path, name: str) -> None:
    """An empty name takes the name away."""
    name = name.strip()
    if name == "last" or os.sep in name or len(name) > LONGEST_NAME:
        rule = f"it must not be `last`, hold a slash, or have over {LONGEST_NAME} characters"
        raise MageError(f"{name[:LONGEST_NAME]!r} cannot be a session's name: {rule}.")
    _set(path, "name", name)


def annotate(path: Path, annotation: str) -> None:
    if len(annotation) > LONGEST_ANNOTATION:
        raise MageError(f"An annotation has {LONGEST_ANNOTATION:,} characters at most.", "Shorten it.")
    _set(path, "annotation", annotation.strip())


def _set(path: Path, column: str, value: str) -> None:
    file = Path(os.path.realpath(path))
    if history.is_bundled(file):
        raise MageError("A bundled recording cannot be changed.", "Make a copy of your own with `mage-tui export`.")
    try:
        before = _identity(file)
        _check_at_rest(file)
        if not os.access(file, os.W_OK):
            raise MageError(f"{file} is read-only, so it was left as it is.")
        with replacing(file) as draft, draft.open("rb") as held:
            shutil.copyfile(file, draft)
            _write(draft, column, mask(value).encode(errors="backslashreplace").decode() or None)
            with suppress(OSError):
                os.chown(draft, file.stat().st_uid, file.stat().st_gid)
            shutil.copymode(file, draft)
            os.fsync(held.fileno())
            if _identity(file) != before:
                raise MageError(f"Something else changed {file} meanwhile, so it was left as it is.", "Try again.")
    except (OSError, sqlite3.Error) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"Cannot change {file} ({reason}). It was left as it is.") from error


def _identity(file: Path) -> tuple[int, int, int]:
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _check_at_rest(file: Path) -> None:
    with SessionFile(file) as opened:
        if opened.header().is_live:
            raise Unavailable(
                "It is still running, and its recorder would undo the change.", "Try again when it has ended."
            )
        if opened.live_folder is not None:
            raise MageError(
                "Its recorder was stopped, and the next run will finish saving it.", "Try again after that."
            )
    if any(os.path.exists(f"{file}{ending}") for ending in ("-wal", "-journal")):
        raise MageError(f"Another program is writing to {file}.", "Close that, and try again.")


def _write(copy: Path, column: str, value: str | None) -> None:
    with closing(sqlite3.connect(copy)) as connection:
        connection.executescript("PRAGMA trusted_schema = OFF; PRAGMA journal_mode = OFF; PRAGMA secure_delete = ON")
        with connection:
            update_stored_row(connection, "session", {column: value})
