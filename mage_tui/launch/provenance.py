"""Notes how a program was run, so that runs can be compared and repeated."""

import os
from collections.abc import Sequence

from mage_tui import masking
from mage_tui.backends import BACKENDS, DEFAULT
from mage_tui.backends.plans import ToolPlan
from mage_tui.launch.options import Options
from mage_tui.launch.program import Program
from mage_tui.records import NcuFilters, Provenance


def provenance_of(program: Program, options: Options, tool: ToolPlan | None) -> Provenance:
    argv, folder = (os.path.abspath(program.executable), *program.argv[1:]), _folder()
    backend, filters = tool.backend if tool else DEFAULT, None
    if tool is not None and BACKENDS[backend].has_launch_filters:
        filters = NcuFilters(tool.kernel, tool.launch_limit or 0, tool.launch_skip)
    can_repeat = _is_utf8(" ".join(argv)) and not _holds_secret([folder or "", *argv])
    return Provenance(
        argv if can_repeat else (),
        folder,
        backend,
        options.ops,
        options.items_per_step,
        ncu_filters=filters,
        fingerprint=_fingerprint(folder, program.words),
        budget=options.budget,
    )


def provenance_of_block() -> Provenance:
    """Describes a `profile_triton` block, which cannot be run again."""
    return Provenance(folder=_folder(), backend=DEFAULT)


def _fingerprint(folder: str | None, words: Sequence[str]) -> str | None:
    """Hashes the command, but only where masking hides some of what tells this run from another."""
    if not _holds_secret(whole := [folder or "", *words]):
        return None
    from mage_tui.launch.fingerprint import fingerprint

    return fingerprint(whole)


def _holds_secret(words: list[str]) -> bool:
    return masking.current().words(words) != words


def _is_utf8(text: str) -> bool:
    return text.encode(errors="ignore").decode() == text


def _folder() -> str | None:
    try:
        return folder if _is_utf8(folder := os.getcwd()) else None
    except OSError:
        return None
