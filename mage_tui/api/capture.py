"""Saving a window of a session as a session of its own."""

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mage_tui.analysis.launches.arrays import OPEN
from mage_tui.api.output_files import inputs_of
from mage_tui.errors import MageError
from mage_tui.recorder.waiting import INCOMPLETE, POLL_S, wait_for_costs, wait_for_launches
from mage_tui.snapshot import HistoryEntry, Query
from mage_tui.store.copies.save_window import save_window
from mage_tui.store.history.claims import Destination
from mage_tui.store.read.reader import SessionReader

HASTY_PATIENCE_S = 2.0
LONGEST_S = 4e9


def capture(
    session: SessionReader,
    query: Query = Query(),
    *,
    seconds: float | None = None,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    name: str | None = None,
    tell: Callable[[str], None] = lambda _: None,
) -> HistoryEntry:
    """Saves what `query` counts. On a live run it waits for the window's end; Ctrl-C moves that end to now.

    `seconds` count from the start of the query's window, or up to its end. Where it has none, they are the next
    seconds of a live run, or the last of an ended one.
    """
    if seconds is not None and not 0 < seconds < LONGEST_S:
        raise MageError(f"--seconds takes a number above 0, not {seconds:g}.")
    if output is not None and any(_is_part_of(Path(output), each) for each in inputs_of(session)):
        raise MageError(f"{output} is the session that is being read, or a part of it.", "Choose another name.")
    is_live = session.info().status == "running"
    query = _with_length(query, seconds, session.now_ns() if is_live else None)
    with Destination(None if output is None else Path(output), force=force, name=name) as destination:
        is_whole = True
        if is_live:
            query, is_whole = _wait(session, query, tell)
            session.check_ranges(query)
        return save_window(session, query, destination, notes=() if is_whole else [INCOMPLETE])


def _is_part_of(output: Path, source: Path) -> bool:
    with suppress(OSError):
        return any(
            each.exists() and output.samefile(each) for each in (source.iterdir() if source.is_dir() else [source])
        )
    return False


def _with_length(query: Query, seconds: float | None, live_now_ns: int | None) -> Query:
    if seconds is None:
        return query
    length_ns = math.ceil(seconds * 1e9)
    if query.window_ns is None:
        if live_now_ns is None:
            return replace(query, recent_s=seconds)
        return replace(query, window_ns=(live_now_ns, min(live_now_ns + length_ns, OPEN - 1)))
    start_ns, end_ns = query.window_ns
    if end_ns >= OPEN:
        return replace(query, window_ns=(start_ns, min(start_ns + length_ns, OPEN - 1)))
    if start_ns > 0:
        raise MageError("--seconds goes with --from or with --to, not with both.")
    return replace(query, window_ns=(end_ns - length_ns, end_ns))


def _wait(session: SessionReader, query: Query, tell: Callable[[str], None]) -> tuple[Query, bool]:
    """Returns the query with the end that it came to have, and whether all its launches have come."""
    start_ns, end_ns = query.window_ns or (-OPEN, OPEN)
    end_ns = session.now_ns() if end_ns >= OPEN else end_ns
    try:
        if (left_ns := end_ns - session.now_ns()) > 0:
            tell(f"Capturing until {end_ns / 1e9:.1f} s, {left_ns / 1e9:.1f} s from now. Ctrl-C saves it early.")
        while session.now_ns() < end_ns and session.info().status == "running":
            time.sleep(POLL_S)
        is_whole = wait_for_launches(session, end_ns)
        wait_for_costs(session, replace(query, window_ns=(start_ns, end_ns)))
    except KeyboardInterrupt:
        end_ns = min(end_ns, session.now_ns())
        is_whole = wait_for_launches(session, end_ns, HASTY_PATIENCE_S)
    return replace(query, window_ns=(start_ns, end_ns)), is_whole
