"""Finishes the work of a recorder that was killed, or that found no room for its session."""

import fcntl
import os
import shutil
import sqlite3
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from mage_tui import text
from mage_tui.errors import FileError, MageError
from mage_tui.store.format import database
from mage_tui.store.history import claims
from mage_tui.store.live.live_folder import PREFIX, LiveFolder, RunRecord, Unsaved
from mage_tui.store.live.output_log import take_rest
from mage_tui.store.write.publishing import amend, draft_prefix, publish

UNWANTED_AFTER_S = 7 * 86_400
"""Until then a session that was only moved still opens with all that its folder has."""


def ending_of(returncode: int) -> dict[str, str | int]:
    if returncode < 0:
        return {"status": "killed", "exit_code": 128 - returncode}
    return {"status": "failed" if returncode else "finished", "exit_code": returncode}


def salvage(folder: LiveFolder, returncode: int | None = None) -> None:
    """Saves a session whose recorder and program are both gone, and only then deletes its live folder."""
    try:
        guard = os.open(folder.path, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return
    try:
        fcntl.flock(guard, fcntl.LOCK_EX)
        if run_record := folder.run_record():
            _move(folder, run_record, returncode)
            folder.remove()
    finally:
        os.close(guard)


def _move(folder: LiveFolder, run_record: RunRecord, returncode: int | None) -> None:
    target = Path(run_record.target)

    def close_session(copy: sqlite3.Connection) -> None:
        amend(copy, folder.unsaved())
        copy.execute("UPDATE session SET live_folder = NULL")
        status, elapsed_ns = copy.execute("SELECT status, elapsed_ns FROM session").fetchone()
        if status == "running":
            exit_code = None if returncode is None else ending_of(returncode)["exit_code"]
            note = f"The recorder was stopped after {text.elapsed(elapsed_ns)}, so all that ran later is missing."
            amend(copy, Unsaved({"status": "lost", "exit_code": exit_code}, [note]))
        take_rest(folder, copy)

    try:
        for half_written in target.parent.glob(f"{draft_prefix(folder.database)}*"):
            half_written.unlink()
        if _holds_nothing(folder.database):
            claims.give_up(run_record.session_id, target)
        else:
            publish(folder.database, target, close_session)
    except (OSError, sqlite3.Error) as error:
        with suppress(OSError):
            folder.stranded.touch()
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"Cannot write {target} ({reason}). The session is kept in {folder.database}.") from error


def _holds_nothing(path: Path) -> bool:
    """A file that cannot be read just now raises, since it may hold a whole run."""
    if not path.exists():
        return True
    try:
        return _id_in(path) is None
    except sqlite3.OperationalError as error:
        if "no such table" in str(error):
            return True
        raise


def _id_in(path: Path) -> str | None:
    with closing(database.connect_read_only(path)) as connection:
        row = connection.execute("SELECT id FROM session").fetchone()
    return None if row is None else str(row[0])


def sweep(parent: Path) -> None:
    """Salvages this user's runs that a reboot, or a kill of the whole job, left in `parent`."""
    for path in parent.glob(f"{PREFIX}*"):
        with suppress(OSError, sqlite3.Error, MageError):
            folder = LiveFolder(path)
            if (run_record := _abandoned_run_record(folder)) is None:
                continue
            if _has_its_place(folder, run_record):
                salvage(folder)
            elif _is_unwanted(folder, run_record):
                shutil.rmtree(path)


def _abandoned_run_record(folder: LiveFolder) -> RunRecord | None:
    run_record = folder.run_record() if folder.is_ours() else None
    if run_record is None or folder.is_recording():
        return None
    is_watched = any(
        each.is_out_of_sight() or each.is_alive() for each in (run_record.owner, run_record.program) if each
    )
    return None if is_watched else run_record


def _has_its_place(folder: LiveFolder, run_record: RunRecord) -> bool:
    """Tells whether the target is still this session's: it may have been replaced, moved or deleted."""
    target = Path(run_record.target)
    if not target.exists():
        return folder.is_only_copy()
    if not target.stat().st_size:
        return True
    database.check_header(target)
    return _id_in(target) == run_record.session_id


def _is_unwanted(folder: LiveFolder, run_record: RunRecord) -> bool:
    """Never the only copy of a run: one that could not be published, or whose folder is out of reach."""
    if folder.is_only_copy() or not Path(run_record.target).parent.is_dir():
        return False
    return time.time() - folder.database.stat().st_mtime > UNWANTED_AFTER_S


def main() -> None:
    """Runs the salvage for the supervisor."""
    with suppress(MageError):
        salvage(LiveFolder(Path(sys.argv[2])), int(sys.argv[3]))
