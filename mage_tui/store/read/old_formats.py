"""What formats 1 and 2 said differently in the table `session`. It needs no NumPy, so listing them stays quick."""

import msgspec

from mage_tui.records import UNKNOWN_INTERVAL, Gap, RecordedInterval, SessionKind, clocks
from mage_tui.store.format.database import Row
from mage_tui.store.format.gaps import UNCOUNTED
from mage_tui.store.read.old_secrets import masked_row

_KINDS: dict[str | None, SessionKind] = {"verdict": "check", "scan": "scan"}
"""By the provenance's `backend`, which is where those formats told them."""


def session_row(old: Row) -> Row:
    provenance = msgspec.json.decode(old.get("provenance") or "{}", type=dict)
    backend, clock, row = provenance.get("backend"), clocks.CLOCKS.get(old["clock"]), dict(old)
    is_imported = clock is not None and clock.is_imported
    row["kind"] = _KINDS.get(backend, "import" if is_imported and backend is None else "run")
    if backend in _KINDS:
        row["provenance"] = msgspec.json.encode(provenance | {"backend": None}).decode()
    # The flag also marked time that was left out on purpose: by a saved window, or between imported files.
    if old.get("has_gaps") and not (old["dropped"] or old.get("parent") or is_imported) and clock and clock.on_gpu:
        row["gaps"] = msgspec.json.encode([Gap(0, None, UNCOUNTED)]).decode()
    return row


def listed_row(old: Row) -> Row:
    return masked_row(session_row(old))


def recorded(old: Row) -> list[RecordedInterval]:
    """Those formats knew at best how much time was left out, and never where."""
    if old.get("has_gaps"):
        return [UNKNOWN_INTERVAL]
    if skipped_ns := old.get("left_out_ns"):
        return [RecordedInterval(old["first_launch_ns"], max(old["last_end_ns"], old["elapsed_ns"]), skipped_ns)]
    return []
