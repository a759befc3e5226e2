"""What a shared copy of a session leaves out."""

import json
import os
import re
import shlex
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from mage_tui.masking.names import HIDDEN
from mage_tui.records import SessionInfo

_FOLDERS = re.compile(r"(?<![\w./~])~?(?:/[^\s/'\"`,;:()<>]+)+/")
_HOME = r"(?<![\w./])/(?:home|Users)/[^\s/'\"`,;:()<>]+"
_SOURCE_COLUMNS = {
    "kernels": ("source_file", "source_line", "source_text"),
    "ops": ("file", "line"),
    # It quotes the program's expressions.
    "compilations": ("reason",),
}
_PROSE = {"session": ("id", "name", "command", "annotation", "gpu_note"), "notes": ("text",)}


@dataclass(frozen=True, slots=True)
class Keep:
    source: bool = True
    """Kernels' source and compiled code, the places of calls, and the folders in every path."""
    output: bool = True
    identity: bool = True
    """The host's name, the GPUs' UUIDs and the names of processes."""


NOTHING = Keep(False, False, False)


class Redaction:
    """Changes rows before they are written, so that nothing lingers in a file's free pages."""

    def __init__(self, keep: Keep, session: SessionInfo, host: str | None, source_files: Iterable[object]) -> None:
        self._keep = keep
        paths, made = [file for file in source_files if isinstance(file, str)], session.provenance
        paths += made.paths if made else ()
        # A pattern cannot tell where a folder with spaces in its name ends, so those that are known go first.
        folders = {os.path.dirname(path) for path in paths if os.path.isabs(path)} - {"/"}
        known = [rf"(?<![\w./]){re.escape(each)}(?![\w.-])" for each in sorted(folders, key=len, reverse=True)]
        self._known = re.compile("|".join([*known, _HOME]))
        names = {each for name in (host or "").split() for each in (name, name.partition(".")[0]) if each}
        hosts = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        self._host = re.compile(rf"(?<![^\W_])(?:{hosts})(?![^\W_])") if hosts else None

    def keeps(self, table: str) -> bool:
        keep = self._keep
        return {"listings": keep.source, "output": keep.output, "output_times": keep.output}.get(table, True)

    def row(self, table: str, row: dict[str, Any]) -> dict[str, Any]:
        if table == "session":
            # Both are made from the secrets, and mean nothing away from this history.
            row |= {"provenance": _without(row.get("provenance"), "fingerprint"), "output_read": None}
        if not self._keep.source:
            row |= dict.fromkeys(_SOURCE_COLUMNS.get(table, ()))
            if table == "session":
                row["command"], row["member_paths"] = self._command(str(row["command"])), None
                row["provenance"] = _without(row.get("provenance"), "argv", "folder", "native_files")
            row = {name: self._cell(value) for name, value in row.items()}
        if not self._keep.identity:
            row |= {name: None for name in ("host", "uuid") if name in row}
            if table == "gpu_samples" and row["processes"]:
                row["processes"] = json.dumps([each | {"name": None} for each in json.loads(row["processes"])])
            row |= {name: self._nameless(row[name]) for name in _PROSE.get(table, ()) if row.get(name)}
        return row

    def session(self, session: SessionInfo) -> SessionInfo:
        """For a report or a trace, which show neither its folder nor its files."""
        name, annotation = (each and self.prose(each) for each in (session.name, session.annotation))
        command = self._command(session.command)
        return replace(session, id=self.prose(session.id), name=name, command=command, annotation=annotation)

    def label(self, text: str) -> str:
        """The name of a range, or an argument's value."""
        return text if self._keep.source else self._pathless(text)

    def prose(self, text: str) -> str:
        """Free text, such as a note."""
        return self.label(text) if self._keep.identity else self._nameless(self.label(text))

    def _command(self, command: str) -> str:
        """What follows -c is itself source."""
        if self._keep.source:
            return self.prose(command)
        try:
            words = shlex.split(command)
        except ValueError:
            return self.prose(command)
        shown = [HIDDEN if _is_code(*pair) else self._word(pair[1]) for pair in zip(["", *words], words, strict=False)]
        return command if shown == words else shlex.join(shown)

    def _word(self, word: str) -> str:
        """Here the end of a path is known, whatever its folders are called."""
        word = self._known.sub(f"/{HIDDEN}", word)
        return self.prose(re.sub(r"^([^\s/=]*=|-\w)?~?/.*/(?=.)", r"\1", word, flags=re.DOTALL))

    def _cell(self, value: object) -> object:
        if not isinstance(value, str) or "/" not in value:
            return value
        if value.startswith(("[", "{")):
            with suppress(ValueError):
                return json.dumps(_mapped(json.loads(value), self._pathless), separators=(",", ":"))
        return self._pathless(value)

    def _pathless(self, text: str) -> str:
        return _FOLDERS.sub("", self._known.sub(f"/{HIDDEN}", text)) if "/" in text else text

    def _nameless(self, text: str) -> str:
        return text if self._host is None else self._host.sub(HIDDEN, text)


def _is_code(before: str, word: str) -> bool:
    return before == "-c" and re.search(r"[\s;(]", word) is not None


def _without(fields: str | None, *names: str) -> str | None:
    return fields and json.dumps({name: value for name, value in json.loads(fields).items() if name not in names})


def _mapped(value: object, change: Callable[[str], str]) -> object:
    if isinstance(value, dict):
        return {name: _mapped(each, change) for name, each in value.items()}
    if isinstance(value, list):
        return [_mapped(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def held_by(copy: sqlite3.Connection) -> list[str]:
    """What of a private kind is in a session, in words."""
    op_files = "SELECT 1 FROM ops WHERE file LIKE '/%'"
    tests = (
        ("source", "kernels WHERE source_text NOTNULL"),
        ("compiled code", "listings"),
        (
            "paths",
            f"session WHERE coalesce(provenance, member_paths) LIKE '%\"/%' OR EXISTS ({op_files})",
        ),
        ("the program's output", "output"),
        ("the host's name", "session WHERE host NOTNULL"),
        ("the GPUs' UUIDs", "devices WHERE uuid NOTNULL"),
        ("processes' names", 'gpu_samples WHERE processes LIKE \'%"name":"%\''),
    )
    return [what for what, rows in tests if copy.execute(f"SELECT 1 FROM {rows} LIMIT 1").fetchone()]
