"""What the history says of its ended sessions, kept so that listing them need not open each. It can be deleted."""

import math
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import msgspec

from mage_tui.records import Provenance, SessionInfo
from mage_tui.snapshot import HistoryEntry
from mage_tui.store.format.schema import FORMAT_VERSION
from mage_tui.system.atomic_files import replacing

FEWEST_INDEXED = 20
SETTLED_NS = 2 * 10**9
"""File times are coarse, so a file that has only just changed could change again unnoticed."""
_LAYOUT = " ".join(
    [str(FORMAT_VERSION), *(field.name for kind in (SessionInfo, Provenance, HistoryEntry) for field in fields(kind))]
)

_Known = dict[str, tuple[tuple[int, int, int, int], HistoryEntry]]


def indexed(
    index: Path, paths: Iterable[str], read: Callable[[Path], HistoryEntry | None], most_read: float = math.inf
) -> tuple[list[HistoryEntry], bool]:
    """`read` is asked only about files that are new, have changed, or may still change. Also says if it got to all."""
    before, now_ns = _load(index), time.time_ns()
    found, known = list[HistoryEntry](), _Known()
    for path in paths:
        try:
            status = os.stat(path)
        except OSError:
            continue
        identity = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        is_known = path in before and before[path][0] == identity
        most_read -= not is_known
        if most_read < 0:
            return found, False
        entry = before[path][1] if is_known else read(Path(path))
        if entry is not None:
            found.append(entry)
            # A session that seems lost may only have been silent.
            if entry.session.status not in ("running", "lost") and now_ns - status.st_ctime_ns >= SETTLED_NS:
                known[path] = identity, entry
    if known != before and (before or len(known) >= FEWEST_INDEXED):
        with suppress(OSError, UnicodeError), replacing(index, f".{index.name}-") as draft:
            draft.write_bytes(msgspec.json.encode((_LAYOUT, known)))
    return found, True


def _load(index: Path) -> _Known:
    try:
        layout, known = msgspec.json.decode(index.read_bytes(), type=tuple[str, _Known])
    except (OSError, ValueError, msgspec.MsgspecError):
        return {}
    return known if layout == _LAYOUT else {}
