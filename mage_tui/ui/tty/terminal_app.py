"""An app on a real terminal."""

import gc
import signal
import sys
from typing import Any

from textual.app import App
from textual.driver import Driver
from textual.events import Resize

from mage_tui.ui.textual_private import driver_of
from mage_tui.ui.tty.driver import TerminalDriver

_SWITCH_INTERVAL_S = 0.0003
"""A key passes several system calls on its way, and after each must wait this long for a thread that reads."""
_YOUNG_OBJECTS = 30_000
"""Python's own 700 has it search all its objects for cycles every few snapshots."""


class TerminalApp(App[None]):
    def get_driver_class(self) -> type[Driver]:
        return TerminalDriver

    def run(self, **options: Any) -> Any:
        interval_s, thresholds = sys.getswitchinterval(), gc.get_threshold()
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        gc.set_threshold(_YOUNG_OBJECTS)
        gc.freeze()
        try:
            return super().run(**options)
        finally:
            gc.unfreeze()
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
