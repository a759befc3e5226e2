"""Reads .nsys-rep and .ncu-rep files, whose formats are closed, by having the installed tool export them."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from mage_tui.errors import FileError, MageError
from mage_tui.importers.common.parsed_profile import Progress, part_of
from mage_tui.importers.ncu import ncu_csv
from mage_tui.importers.nsight_tools import PRODUCTS, Tool, last_words, require, without_config
from mage_tui.importers.nsys import nsys_sqlite
from mage_tui.store.write.writer import SessionWriter

NSYS_MAGIC, NCU_MAGIC = b"NVIDIA Tegra Profiler Report", b"NVR\0"
EXPORT_SHARE = 0.6
"""Of the progress; reading the export is the rest."""
_POLL_S = 0.2


def recognises(head: bytes) -> bool:
    return head.startswith((NSYS_MAGIC, NCU_MAGIC))


def read(path: Path, writer: SessionWriter, progress: Progress) -> None:
    with path.open("rb") as file:
        is_ncu = file.read(len(NCU_MAGIC)) == NCU_MAGIC
    if is_ncu:
        ncu_csv.write(ncu_profile(path, require("ncu", f"Reading {path}"), progress), writer)
    else:
        with nsys_export(path, require("nsys", f"Reading {path}"), progress) as exported:
            read_nsys_export(exported, path, writer, progress, None)


@contextmanager
def nsys_export(path: Path, nsys: str, progress: Progress) -> Iterator[Path]:
    """The export holds the program's environment, so it lives in a private folder, and briefly."""
    with _private_folder() as folder:
        exported = folder / f"{path.name[:60]}.sqlite"
        command = [nsys, "export", "--type=sqlite", f"--output={exported}", str(path.absolute())]
        with (folder / "log").open("w+b") as log:
            _export("nsys", command, path, log, progress)
        if not exported.exists():
            raise MageError(f"nsys made no export of {path}.", "See what `nsys export --type=sqlite` says of it.")
        yield exported


def read_nsys_export(
    exported: Path, report: Path, writer: SessionWriter, progress: Progress, started_at: float | None
) -> None:
    try:
        nsys_sqlite.read(exported, writer, part_of(progress, EXPORT_SHARE, 1), started_at=started_at)
    except MageError as error:
        raise type(error)(str(error).replace(str(exported), str(report))) from error


def ncu_profile(path: Path, ncu: str, progress: Progress) -> ncu_csv.Profile:
    # Mangled names are the only ones that come out as the other backends have them; ncu abridges the rest.
    options = ["--csv", "--page", "raw", "--print-units", "base", "--print-kernel-base", "mangled"]
    command = [ncu, *without_config(ncu), "--import", str(path.absolute()), *options]
    with _private_folder() as folder:
        with (folder / "report.csv").open("w+b") as exported:
            _export("ncu", command, path, exported, progress)
        return ncu_csv.parse(folder / "report.csv", str(path), part_of(progress, EXPORT_SHARE, 1))


@contextmanager
def _private_folder() -> Iterator[Path]:
    try:
        folder = tempfile.TemporaryDirectory(prefix="mage-export-")
    except OSError as error:
        raise FileError(f"Cannot make a folder for the export: {error.strerror}.", "Set TMPDIR.") from error
    with folder:
        yield Path(folder.name)


def _export(tool: Tool, command: list[str], path: Path, log: IO[bytes], progress: Progress) -> None:
    try:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | {"LC_ALL": "C"}
        )
    except OSError as error:
        raise MageError(f"Cannot start {command[0]}: {error.strerror}.") from error
    try:
        while process.returncode is None:
            try:
                process.wait(_POLL_S)
            except subprocess.TimeoutExpired:
                percents = re.findall(r"\[=*(\d+)% *\]", _tail(log)) or ["0"]
                progress(EXPORT_SHARE * min(int(percents[-1]), 100) / 100)
    finally:
        process.kill()
        process.wait()
    if process.returncode:
        raise MageError(
            f"{tool} cannot read {path}: {last_words(_tail(log))} The file may be cut off, or from a newer "
            f"{PRODUCTS[tool]} than {command[0]}: copy it again, or upgrade."
        )


def _tail(log: IO[bytes]) -> str:
    """Reads the end of the log without moving the position at which the tool writes."""
    size = os.fstat(log.fileno()).st_size
    return os.pread(log.fileno(), 4096, max(size - 4096, 0)).decode(errors="replace")
