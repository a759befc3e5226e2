"""Reads a session off the event loop, and tells the screens when there is something new."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from mage_tui.errors import MageError
from mage_tui.records import Listing, SessionInfo, Variant
from mage_tui.snapshot import Analysis, Controllable, Detail, OpGrouping, Process, Query, SessionView, Snapshot
from mage_tui.snapshot.sampling import Switchable
from mage_tui.snapshot.step import TreeNode
from mage_tui.ui.draw.terminal_emulator import Terminal, Transcript
from mage_tui.ui.session.background_read import Answer, BackgroundRead, Request, Result
from mage_tui.ui.session.viewport import read_viewport

if TYPE_CHECKING:
    from mage_tui.ui.session.counters_dialog import CounterRerun

POLL_INTERVAL_S = 0.25
_CPU_SHARE = 0.08
_MOST_STRETCH = 1.9
"""Expensive updates come less often, to keep to that share of a core, but still more than twice a second."""
_WINDING_DOWN_S = 3.0
"""For this long after its last launch a program may be exiting, so polls come sooner, to show its end at once."""


def period_for(interval_s: float, read_cpu_s: float, draw_cpu_s: float, *, is_winding_down: bool = False) -> float:
    """Returns the time between polls. A rest as long as the read follows it, to leave the program its cores."""
    stretched_s = min((read_cpu_s + draw_cpu_s) / _CPU_SHARE, _MOST_STRETCH * interval_s)
    return max(interval_s / 4 if is_winding_down else interval_s, stretched_s, read_cpu_s + min(read_cpu_s, 2.0))


def _device_of(view: SessionView, row: tuple[Query, str]) -> int | None:
    """The device on which a row's costliest variant ran."""
    detail = view.detail(*row)
    return detail.variants[0].variant.device if detail and detail.variants else None


class SessionPoller:
    """One read at a time, so a slow view makes the screen update less often and nothing piles up."""

    def __init__(self, view: SessionView, interval_s: float, query: Query = Query()) -> None:
        self.view = view
        self.listeners: list[Callable[[], None]] = []
        self.query = query
        self.paused = False
        self.terminal_size: tuple[int, int] | None = None
        self.session: SessionInfo | None = None
        """The latest state, even while paused."""
        self.snapshot: Snapshot | None = None
        self.detail: Detail | None = None
        self.detail_is_read = False
        self.transcript = Transcript()
        self.control = view if isinstance(view, Controllable) else None
        self.controllable = False
        self.switch = view if isinstance(view, Switchable) else None
        self.is_sampling: bool | None = None
        """None while the recording cannot be switched."""
        self.error: str | None = None
        self.analysis: BackgroundRead[Query, Analysis] = self._repeated(
            lambda query: view.analysis(query), 4 * interval_s
        )
        self.tree: BackgroundRead[tuple[Query, OpGrouping], TreeNode] = self._repeated(
            lambda request: view.tree(*request), 4 * interval_s
        )
        self.timeline = self._repeated(partial(read_viewport, view), 2 * interval_s)
        self.listings = BackgroundRead[Variant, tuple[Listing, ...]](self, lambda variant: view.listings(variant))
        self.row_device = BackgroundRead(self, partial(_device_of, view))
        self.processes = BackgroundRead[int, tuple[Process, ...]](self, lambda _: view.processes())
        self.processes.want(query.pid)
        self.is_capturing = False
        self.counter_rerun: CounterRerun | None = None
        """A rerun under ncu, while it runs."""
        self._reads = (self.analysis, self.tree, self.timeline, self.listings, self.row_device, self.processes)
        self._read_cpu_s = 0.0
        self._interval_s = interval_s
        self._detail_by_name = False
        self._detail_key: str | None = None
        self._sent_size: tuple[int, int] | None = None
        self._terminal = Terminal()
        self._offset = 0
        self._wake = asyncio.Event()
        self._reading = threading.Lock()

    def _repeated(self, read: Callable[[Request], Result], least_rest_s: float) -> BackgroundRead[Request, Result]:
        """Makes a read that is repeated as the run goes on."""
        return BackgroundRead(self, read, least_rest_s)

    @property
    def live(self) -> bool:
        """True until the session is known to have ended."""
        return self.session is None or self.session.status == "running"

    @property
    def analysis_query(self) -> Query:
        """Grouping is the table's own affair, and is no reason to analyse again."""
        return replace(self.query, group="name")

    @property
    def analysis_now(self) -> Answer[Query, Analysis] | None:
        return self.analysis.answer_to(self.analysis_query)

    def ask(self, query: Query) -> None:
        if query != self.query:
            self.query, self.detail, self.detail_is_read = query, None, False
            self.processes.want(query.pid)
            self._wake.set()
            self.announce()

    def follow(self, key: str | None, *, by_name: bool = False) -> None:
        """Read the details of a row too, or stop that. `by_name` is for a key that is not of the table's grouping."""
        self._detail_by_name = by_name
        self._detail_key, self.detail, self.detail_is_read = key, None, False
        if key is not None:
            self._wake.set()

    def read_again(self) -> None:
        """For an ended session that has changed."""
        self.paused, self.analysis.latest, self.tree.latest = False, None, None
        self._wake.set()

    def toggle_pause(self) -> None:
        self.paused = not self.paused
        self._wake.set()
        self.announce()

    def toggle_sampling(self) -> None:
        if self.switch and self.session and self.is_sampling is not None:
            self.is_sampling = not self.is_sampling
            self.switch.set_sampling(self.session, self.is_sampling)
            self.announce()

    def close(self) -> None:
        """Blocks until a read in progress has ended."""
        with self._reading, ExitStack() as locks, suppress(MageError):
            for read in self._reads:
                locks.enter_context(read.reading)
            self.view.close()

    async def run(self) -> None:
        await asyncio.gather(self._poll_for_ever(), *(read.run() for read in self._reads))

    async def _poll_for_ever(self) -> None:
        launched_at, calls, drawn_cpu_s = time.monotonic(), 0, None
        while True:
            self._wake.clear()
            started, query = time.monotonic(), self.query
            try:
                await self._poll()
                self.error = None
            except MageError as error:
                self.error = str(error)
                if self.snapshot and self.snapshot.query != query:
                    # The rows of the query before must not pass for this one's.
                    self.snapshot = replace(self.snapshot, query=query, rows=(), busy_share=None, steady=None)
            self.announce()
            for read in self._reads:
                read.wake()
            if self.session and self.session.calls != calls:
                launched_at, calls = started, self.session.calls
            # Over a whole period, since frames are painted after the listeners have returned.
            draw_cpu_s, drawn_cpu_s = time.thread_time() - (drawn_cpu_s or time.thread_time()), time.thread_time()
            is_winding_down = self.controllable and 0 < started - launched_at < _WINDING_DOWN_S
            period_s = period_for(self._interval_s, self._read_cpu_s, draw_cpu_s, is_winding_down=is_winding_down)
            with suppress(TimeoutError):
                async with asyncio.timeout(max(0, started + period_s - time.monotonic()) if self.live else None):
                    await self._wake.wait()

    def announce(self) -> None:
        for listener in list(self.listeners):
            listener()

    async def _poll(self) -> None:
        query, key = self.query, self._detail_key
        wanted = None if self.paused and self.detail_is_read else key
        snapshot, detail = await asyncio.to_thread(self._read_figures, query, wanted)
        self.session = snapshot.session
        self.is_sampling = self.switch.is_sampling(snapshot.session) if self.switch else None
        if not self.paused or self.snapshot is None or self.snapshot.query != query:
            self.snapshot = snapshot
        if wanted is not None and (wanted, query) == (self._detail_key, self.query):
            self.detail, self.detail_is_read = detail, True
        # After the snapshot, so that the read which follows the program's end has its last words.
        self.transcript, self.controllable = await asyncio.to_thread(self._read_terminal, self.live)

    def _read_figures(self, query: Query, key: str | None) -> tuple[Snapshot, Detail | None]:
        with self._reading:
            cpu_s = time.thread_time()
            self.view.hold(self.paused)
            detail_query = replace(query, group="name") if self._detail_by_name else query
            figures = self.view.snapshot(query), None if key is None else self.view.detail(detail_query, key)
            self._read_cpu_s = time.thread_time() - cpu_s
            return figures

    def _read_terminal(self, live: bool) -> tuple[Transcript, bool]:
        with self._reading:
            controllable = live and self.control is not None and self.control.can_control()
            if self.control and controllable and (size := self.terminal_size) and size != self._sent_size:
                # The program may end at any moment, and then its size no longer matters.
                with suppress(MageError):
                    self.control.resize(*size)
                    self._sent_size, self._terminal.rows = size, size[1]
            before = self._offset
            while (output := self.view.output(self._offset)).data:
                self._terminal.feed(output.data, after_gap=output.start > self._offset)
                self._offset = output.start + len(output.data)
                if live:
                    break
            return self._terminal.transcript() if self._offset != before else self.transcript, controllable
