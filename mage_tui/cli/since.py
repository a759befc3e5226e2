"""The lines at the end of a run that compare it with the run before."""

import shlex
import threading
import time
from pathlib import Path

from mage_tui.api.diff import diff, find_previous
from mage_tui.errors import MageError
from mage_tui.records import SessionInfo
from mage_tui.report.diff.diff_table import render_diff_brief
from mage_tui.snapshot import Query

MOST_LAUNCHES = 100_000
"""Steps are taken from the latest so many. Without steps, the totals are exact whatever the run's length."""
MOST_CPU_S, MOST_WAIT_S = 0.4, 2.0
"""The second is for a disk that does not answer, or a machine so busy that everything else is slow too."""


def since_previous(session: SessionInfo, path: Path, reference: str, query: Query, width: int) -> str | None:
    """Summarises the change since the previous run, if any. If comparing is slow, it gives the command instead."""
    way_there = shlex.join(["mage-tui", "diff", reference, *(() if query.step is None else ("--step", query.step))])
    answers: list[str | None] = [None]

    def work() -> None:
        try:
            if previous := find_previous(session):
                answers.append(f"Compare it with the previous run: `{way_there}`.")
                answers.append(
                    render_diff_brief(diff(previous, path, query, most=MOST_LAUNCHES), way_there, width=width)
                )
        except (MageError, OSError):
            # The run went well, and that command explains the trouble.
            pass

    worker = threading.Thread(target=work, daemon=True)
    cpu_limit_s, limit_s = time.process_time() + MOST_CPU_S, time.monotonic() + MOST_WAIT_S
    worker.start()
    while worker.is_alive() and time.process_time() < cpu_limit_s and time.monotonic() < limit_s:
        worker.join(0.02)
    return answers[-1]
