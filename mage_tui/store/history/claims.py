"""Claims the file of a new session, so that nothing is overwritten and a mistake shows before any work."""

import fcntl
import os
import secrets
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Self

from mage_tui.errors import AlreadyExists, FileError, MageError
from mage_tui.store.format.schema import SUFFIX
from mage_tui.store.history import history
from mage_tui.store.read.session_file import SessionFile
from mage_tui.system.atomic_files import replacing


class NameTaken(AlreadyExists):
    pass


class Destination:
    """Claims its file at once, and gives it up if nothing is saved."""

    def __init__(self, output: Path | None = None, *, force: bool = False, name: str | None = None) -> None:
        history.check_name(name)
        self.id, self.name = history.new_id(), name
        self.path = claim(self.id, output, force=force)
        self._is_saved = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._is_saved:
            give_up(self.id, self.path)

    def save(self, session: sqlite3.Connection | Path) -> None:
        """Copies a temporary database, or a writer's file."""
        # It brings NumPy, which a program's start should not wait for.
        from mage_tui.store.write.publishing import publish

        try:
            if isinstance(session, Path):
                publish(session, self.path)
            else:
                with replacing(self.path) as draft, closing(sqlite3.connect(draft)) as file:
                    session.backup(file)
        except (OSError, sqlite3.Error) as error:
            raise FileError(f"Cannot write {self.path}: {getattr(error, 'strerror', None) or error}.") from error
        self._is_saved = True


def claim(session_id: str, output: Path | None, *, force: bool) -> Path:
    """Makes sure that a new session can be written, and returns where. One kept elsewhere is linked to."""
    in_history = history.path_in_history(session_id)
    if output is None:
        try:
            in_history.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            _try_writing(in_history.parent)
        except OSError as error:
            problem = f"Cannot write to the history in {in_history.parent}: {error.strerror}."
            raise FileError(problem, "Set MAGE_TUI_HOME, or give --output.") from error
        return in_history
    try:
        target = Path(os.path.realpath(output))
        if target.exists() and not target.is_file():
            raise MageError(
                f"{output} is not a regular file.", f"Give --output a file name, such as run{SUFFIX}.", "bad_output"
            )
        _try_writing(target.parent)
        if force:
            check_not_running(output)
        else:
            # Taking the name now keeps two runs that start together from both believing it free.
            target.touch(0o600, exist_ok=False)
    except FileExistsError:
        raise NameTaken(
            f"{output} exists.", "Choose another name, or overwrite it with --force.", "output_exists"
        ) from None
    except OSError as error:
        raise FileError(f"Cannot write to {output}: {error.strerror}.") from error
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
    return NameTaken(f"{output} is a session that is still running.", "Choose another name, or stop it first.")


def unlist(session_id: str) -> None:
    with suppress(OSError):
        history.path_in_history(session_id).unlink()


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
