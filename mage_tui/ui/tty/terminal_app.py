"""An app on a real terminal."""

import asyncio
import gc
import selectors
import signal
import sys
import time
from typing import Any

from textual.app import App
from textual.driver import Driver
from textual.events import Resize

from mage_tui.ui.textual_private import driver_of, set_frame_period
from mage_tui.ui.tty.driver import TerminalDriver

_SWITCH_INTERVAL_S = 0.0003
"""A key passes several system calls on its way, and after each must wait this long for a thread that reads."""
_YOUNG_OBJECTS = 30_000
"""Python's own 700 has it search all its objects for cycles every few snapshots."""
_FRAME_PERIOD_S = 0.004
"""A key's frame waits this long at most for the frame before it. Nothing is animated, so there are no more frames."""
_BUSY_SELECT_PERIOD_S = 0.005


class _SparingSelector(selectors.DefaultSelector):
    """Skips most system calls while the event loop has work waiting.

    A key takes dozens of turns of the loop to reach its frame. Each call would hand the GIL to a thread that reads.
    """

    _due_at = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout == 0 and time.monotonic() < self._due_at:
            return []
        ready = super().select(timeout)
        self._due_at = time.monotonic() + _BUSY_SELECT_PERIOD_S
        return ready


class TerminalApp(App[None]):
    def get_driver_class(self) -> type[Driver]:
        return TerminalDriver

    def run(self, **options: Any) -> Any:
        interval_s, thresholds = sys.getswitchinterval(), gc.get_threshold()
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        gc.set_threshold(_YOUNG_OBJECTS)
        gc.freeze()
        set_frame_period(_FRAME_PERIOD_S)
        asyncio.set_event_loop(loop := asyncio.SelectorEventLoop(_SparingSelector()))
        try:
            return super().run(loop=loop, **options)
        finally:
            gc.set_threshold(*thresholds)
            sys.setswitchinterval(interval_s)
            if isinstance(driver := driver_of(self), TerminalDriver):
                driver.give_back()
                # Textual's handlers would put its screen up again, over whatever is printed next.
                for number in (signal.SIGTSTP, signal.SIGCONT):
                    signal.signal(number, signal.SIG_DFL)

    def on_resize(self, event: Resize) -> None:
        if isinstance(driver := driver_of(self), TerminalDriver):
            driver.repaint(*event.size)

    def action_repaint(self) -> None:
        if isinstance(driver := driver_of(self), TerminalDriver):
            driver.repaint(*self.size)
