"""Writes a file that is either whole or not there."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mage_tui.errors import AlreadyExists, FileError, MageError
from mage_tui.store.history.claims import check_not_running
from mage_tui.store.read.reader import SessionReader


def inputs_of(session: SessionReader) -> list[Path]:
    """What nothing that is made of it may overwrite."""
    made = session.info().provenance
    return [session.path, *(Path(file) for file in (made.native_files if made else ()) if os.path.isabs(file))]


def check_target(output: Path, inputs: Iterable[Path], *, force: bool) -> None:
    target = Path(os.path.realpath(output))
    for each in inputs:
        with suppress(OSError):
            if target.exists() and target.samefile(each):
                raise MageError(f"{output} is the session that is being read.", "Choose another name.")
            if each.is_dir() and (target.parent.samefile(each) or _is_among(target, each)):
                raise MageError(f"{output} is in the folder that is being read as a session.", "Choose another place.")
    if os.path.exists(output) and not os.path.isfile(output):
        raise MageError(f"{output} is not a regular file.", "Give --output a file name.", "bad_output")
    if os.path.exists(target) and not force:
        raise _exists(output)
    check_not_running(output)


@contextmanager
def whole_file(output: Path, inputs: Iterable[Path], *, force: bool) -> Iterator[Path]:
    """Gives an empty private file to fill, which then takes the name `output`. That is never one of `inputs`."""
    check_target(output, inputs, force=force)
    target = Path(os.path.realpath(output))
    try:
        descriptor, temporary = tempfile.mkstemp(prefix=".mage-", suffix=".tmp", dir=target.parent)
        try:
            yield Path(temporary)
            os.fsync(descriptor)
            (os.replace if force else _rename_if_free)(temporary, target)
        finally:
            Path(temporary).unlink(missing_ok=True)
            os.close(descriptor)
    except FileExistsError:
        raise _exists(output) from None
    except OSError as error:
        raise FileError(f"Cannot write {output}: {error.strerror}.") from error


def write_whole(text: str, output: Path, inputs: Iterable[Path], *, force: bool) -> None:
    with whole_file(output, inputs, force=force) as temporary:
        temporary.write_bytes(text.encode(errors="backslashreplace"))


def _rename_if_free(temporary: str, target: Path) -> None:
    try:
        os.link(temporary, target)
    except FileExistsError:
        raise
    except OSError:
        # This file system has no hard links.
        target.touch(0o600, exist_ok=False)
        os.replace(temporary, target)


def _is_among(target: Path, folder: Path) -> bool:
    return target.exists() and any(each.exists() and target.samefile(each) for each in folder.iterdir())


def _exists(output: Path) -> MageError:
    return AlreadyExists(f"{output} exists.", "Choose another name, or overwrite it with --force.", "output_exists")
