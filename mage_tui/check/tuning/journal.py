"""What a search has tried, a line each, so that it can go on after any kind of end."""

import functools
import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from mage_tui.check.task.sources import hashed
from mage_tui.masking import masked_record
from mage_tui.verdicts import Attempt, SourceFile

TASK_READS = "task.reads"
"""The oracle's log, in the scratch folder."""
SEARCH_PATHS = ("PYTHONPATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_LIBRARY_PATH")


class Reads(msgspec.Struct, frozen=True):
    """The user's files on which an attempt depends."""

    files: frozenset[SourceFile] = frozenset()
    """One that was looked for and missing has an empty hash."""
    unwatched: frozenset[str] = frozenset()
    """Whatever may have read other files."""

    def __or__(self, other: "Reads") -> "Reads":
        return Reads(self.files | other.files, self.unwatched | other.unwatched)

    @classmethod
    def logged_in(cls, log: Path) -> "Reads":
        lines = []
        with suppress(FileNotFoundError):
            lines = [json.loads(each) for each in log.read_bytes().split(b"\n")[:-1]]
        files = frozenset(SourceFile(**each) for each in lines if isinstance(each, dict))
        return cls(files, frozenset(each for each in lines if isinstance(each, str)))


class Line(msgspec.Struct):
    attempt: Attempt
    reads: Reads


class Journal:
    """`conditions` is all else on which the times depend. Where the file cannot be written, nothing is kept."""

    def __init__(self, folder: Path, conditions: object) -> None:
        paths = [[os.path.abspath(each) for each in os.getenv(name, "").split(":") if each] for name in SEARCH_PATHS]
        described = json.dumps(msgspec.to_builtins([conditions, paths]), sort_keys=True)
        self._path = folder / f"{hashlib.sha256(described.encode()).hexdigest()[:24]}.jsonl"
        self.is_kept = True

    def read(self) -> list[tuple[Line, bool]]:
        """Each line, oldest first, and whether every file that it depends on is known and unchanged."""
        found = []
        hash_of = functools.cache(lambda path: "".join(each.sha256 for each in hashed([path])))
        with suppress(OSError):
            for text in self._path.read_bytes().splitlines():
                with suppress(msgspec.MsgspecError, UnicodeError):
                    line = msgspec.json.decode(text, type=Line)
                    is_same = all(hash_of(each.path) == each.sha256 for each in line.reads.files)
                    found.append((line, is_same and not line.reads.unwatched))
        return found

    def add(self, attempt: Attempt, reads: Reads) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with self._path.open("ab") as file:
                # The line before may have been cut off.
                file.write(b"\n" + msgspec.json.encode(Line(masked_record(attempt), reads)))
                file.flush()
                os.fsync(file.fileno())
        except (OSError, UnicodeError):
            self.is_kept = False

    def clear(self) -> None:
        with suppress(OSError):
            self._path.unlink()
