"""Saves each window that the program marks. Its notes go to standard output; the end of its input is the run's."""

import select
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from mage_tui import text
from mage_tui.agent.wire import PROFILER_RANGE
from mage_tui.analysis.launches.arrays import OPEN, Array, union
from mage_tui.errors import MageError
from mage_tui.recorder.waiting import INCOMPLETE, PATIENCE_S, wait_for_costs
from mage_tui.snapshot import Query
from mage_tui.store.copies.save_window import PROFILED, EmptyWindow, save_window
from mage_tui.store.history.claims import Destination
from mage_tui.store.read.reader import SessionReader
from mage_tui.store.read.selection import CLOCK_SLACK_NS

MOST_WINDOWS = 20
OPENING_TRIES = 8
POLL_S = 0.25
POLL_SHARE = 0.05
"""Of a core, at most. Pairing the edges of a million other ranges takes a while."""


def overlapping(ranges: Array) -> list[Array]:
    """Those that overlap in time, directly or through others, make one window. Oldest first."""
    starts, _ = union(ranges["begin"], ranges["end"])
    windows = np.searchsorted(starts, ranges["begin"], side="right") - 1
    return [ranges[windows == number] for number in range(min(len(starts), MOST_WINDOWS + 1))]


class Saver:
    def __init__(self, session: SessionReader) -> None:
        self.count = 0
        self._session = session
        self._done: set[tuple[int, int]] = set()

    def save_ready(self, *, is_last: bool) -> None:
        begun = sum(each.count for each in self._session.range_names() if each.name == PROFILER_RANGE)
        if begun == len(self._done):
            return
        # Asked first: a range that began before the moment of arrival is then among those that are read.
        now_ns, arrived_ns = self._session.now_ns(), self._session.arrived_ns()
        ranges = self._session.source.bulk.ranges().named(PROFILER_RANGE)
        for window in overlapping(ranges[[key not in self._done for key in _keys(ranges)]]):
            if self.count == MOST_WINDOWS:
                self.count += 1
                _tell(
                    f"marked over {MOST_WINDOWS} windows. No more are saved; "
                    f"`--range {PROFILER_RANGE}` counts them all."
                )
                return
            end_ns = int(window["end"].max())
            is_whole = is_last or arrived_ns > end_ns
            if not is_whole and now_ns < end_ns + PATIENCE_S * 1e9:
                return
            self._save(window, is_whole)
            self._done.update(_keys(window))

    def _save(self, window: Array, is_whole: bool) -> None:
        self.count += 1
        parent, begin_ns = self._session.info(), int(window["begin"].min())
        query = Query(window_ns=(begin_ns - CLOCK_SLACK_NS, OPEN), range=PROFILER_RANGE)
        name, marked = f"{parent.name or parent.id}-window-{self.count}", f"at {begin_ns / 1e9:.1f} s marked"
        try:
            wait_for_costs(self._session, query)
            with Destination(name=name) as destination:
                save_window(self._session, query, destination, ranges=window, notes=() if is_whole else [INCOMPLETE])
        except EmptyWindow:
            _tell(f"{marked} a window without launches, which is not saved.")
        except MageError as error:
            _tell(f"{marked} a window that could not be saved. {error}")
        else:
            _tell(f"{marked} a window that is saved as session {name}.")


def _keys(ranges: Array) -> list[tuple[int, int]]:
    return list(zip(ranges["pid"].tolist(), ranges["begin_order"].tolist(), strict=True))


def _tell(news: str) -> None:
    with suppress(OSError):
        sys.stdout.buffer.write(text.printable(f"{PROFILED} {news}").encode() + b"\n")
        sys.stdout.flush()


def _open(database: Path) -> SessionReader:
    """For a moment in each checkpoint, the recorder's own file looks cut off."""
    for _ in range(OPENING_TRIES):
        with suppress(MageError):
            return SessionReader(database)
        time.sleep(POLL_S)
    return SessionReader(database)


def main() -> None:
    with _open(Path(sys.argv[2])) as session:
        saver, pause_s, is_last = Saver(session), 0.0, False
        while not is_last and saver.count <= MOST_WINDOWS:
            is_last, began = bool(select.select([sys.stdin], [], [], pause_s)[0]), time.process_time()
            count = saver.count
            saver.save_ready(is_last=is_last)
            pause_s = POLL_S if saver.count > count else max(POLL_S, (time.process_time() - began) / POLL_SHARE)
