"""What formats 1 and 2 said differently, and the secrets that they did not mask. Listing them needs no NumPy."""

import json
import sqlite3
from bisect import bisect_right
from contextlib import suppress
from typing import Any

import msgspec

from mage_tui import masking
from mage_tui.masking.masker import Masker, secrets_in, split
from mage_tui.masking.stream import MaskedStream
from mage_tui.records import UNKNOWN_INTERVAL, Gap, Listing, RecordedInterval, SessionKind, clocks
from mage_tui.store.format.database import Row, quoted
from mage_tui.store.format.gaps import UNCOUNTED
from mage_tui.store.format.output_times import output_times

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
    """The row of `session`, upgraded and masked alone. It is all that a listing reads."""
    masker = masking.current().knowing(secrets_in(split(str(old["command"])) or ()))
    return {column: _cell(masker, column, value) for column, value in session_row(old).items()}


def recorded(old: Row) -> list[RecordedInterval]:
    """Those formats knew at best how much time was left out, and never where."""
    if old.get("has_gaps"):
        return [UNKNOWN_INTERVAL]
    if skipped_ns := old.get("left_out_ns"):
        return [RecordedInterval(old["first_launch_ns"], max(old["last_end_ns"], old["elapsed_ns"]), skipped_ns)]
    return []


def mask_stored(copy: sqlite3.Connection) -> None:
    """Masks every table in place. The old text may linger in free pages, so the copy must not be saved as it is."""
    commands = [str(command) for (command,) in copy.execute("SELECT command FROM session")]
    masker = masking.current().knowing(each for command in commands for each in secrets_in(split(command) or ()))
    for (table,) in copy.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        for column, kind in copy.execute("SELECT name, type FROM pragma_table_info(?)", [table]).fetchall():
            if kind.endswith("TEXT"):
                _mask_column(copy, masker, table, column)
    _mask_listings(copy, masker)
    _mask_output(copy, masker)


def _cell(masker: Masker, column: str, value: object) -> Any:
    if not isinstance(value, str):
        return value
    column = column.removeprefix("cost_")
    if value.startswith(("[", "{")) and column not in ("name", "annotation", "text"):
        with suppress(ValueError, RecursionError):
            stored = json.loads(value)
            shown = masker.document(stored, column)
            return value if shown == stored else json.dumps(shown, separators=(",", ":"))
    return masker.value(value, column)


def _mask_column(copy: sqlite3.Connection, masker: Masker, table: str, column: str) -> None:
    table_name, name = quoted(table), quoted(column)
    values = [value for (value,) in copy.execute(f"SELECT DISTINCT {name} FROM {table_name}")]
    changes = {value: shown for value in values if (shown := _cell(masker, column, value)) != value}
    if changes:
        copy.create_function("masked", 1, lambda value: changes.get(value, value))
        # Two notes may differ only in a secret.
        copy.execute(f"UPDATE OR REPLACE {table_name} SET {name} = masked({name})")


def _mask_listings(copy: sqlite3.Connection, masker: Masker) -> None:
    # It imports NumPy, which listing the history does without.
    from mage_tui.store.format import chunks

    for code, data in copy.execute("SELECT code, data FROM listings").fetchall():
        stored = msgspec.to_builtins(chunks.decode_listings(data))
        if (shown := masker.value(stored)) != stored:
            data = chunks.encode_listings(msgspec.convert(shown, list[Listing]))
            copy.execute("UPDATE listings SET data = ? WHERE code = ?", [data, code])


def _mask_output(copy: sqlite3.Connection, masker: Masker) -> None:
    """Later offsets move with the text, and so do the lengths by which a replay shows it."""
    stored = [(start, data) for start, data in copy.execute("SELECT start, data FROM output ORDER BY start")]
    runs: list[list[tuple[int, bytes]]] = []
    for start, data in stored:
        if not runs or start != runs[-1][-1][0] + len(runs[-1][-1][1]):
            runs.append([])
        runs[-1].append((start, data))
    pieces, ends, shifts = list[tuple[int, bytes]](), list[int](), [0]
    for run in runs:
        # Most output holds no secret, and one pass over all of it is much the faster.
        has_secret = masker.spans(b"".join(data for _, data in run).decode("latin-1"))
        stream = MaskedStream(masker)
        for start, data in run:
            shown = stream.feed(data, last=start == run[-1][0]) if has_secret else data
            pieces += [(start + shifts[-1], shown)] * bool(shown)
            ends.append(start + len(data))
            shifts.append(shifts[-1] + len(shown) - len(data))
    if pieces == stored:
        return
    copy.execute("DELETE FROM output")
    copy.executemany("INSERT INTO output (start, data) VALUES (?, ?)", pieces)
    if times := output_times(copy):
        moved = [(length + shifts[bisect_right(ends, length)], time_ns) for time_ns, length in times]
        copy.execute("DELETE FROM output_times")
        copy.executemany("INSERT OR IGNORE INTO output_times (length, time_ns) VALUES (?, ?)", moved)
