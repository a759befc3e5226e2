"""The recorder's part in a session on a job that was running already: it brings in workers that start later."""

import threading

from mage_tui.agent import wire
from mage_tui.backends.plans import AttachPlan
from mage_tui.system import armed
from mage_tui.system.pids import KnownProcess

LOOKING_PERIOD_S = 1.0


class AttachedJob:
    def __init__(self, plan: AttachPlan) -> None:
        self._plan, self._root = plan, KnownProcess.of(plan.pid)
        self._is_leaving = threading.Event()
        threading.Thread(target=self._look_for_workers, daemon=True).start()

    def leave(self) -> None:
        self._is_leaving.set()

    def _look_for_workers(self) -> None:
        """Those that are recorded already say so. Only one that did not answer is asked again."""
        known: set[int] = set()
        while not self._is_leaving.wait(LOOKING_PERIOD_S):
            pids = armed.armed_pids()
            known &= pids
            if pids == known:
                continue
            family = {each.pid for each in self._root.family(whole=True)}
            for pid in pids - known:
                if pid not in family or armed.ask(pid, self._plan.request) not in (b"", wire.HAS_FAILED):
                    known.add(pid)
