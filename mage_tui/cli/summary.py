"""What `run` prints as the program ends: its table, and how it compares with the run before."""

import shlex
import shutil
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from mage_tui import text
from mage_tui.api.reports import report
from mage_tui.api.sessions import open_session
from mage_tui.cli.common import width_of, write
from mage_tui.errors import MageError
from mage_tui.records import SessionInfo
from mage_tui.report.diff.diff_table import encodable, render_diff_brief
from mage_tui.report.last_output import last_words
from mage_tui.snapshot import Query
from mage_tui.snapshot.comparison import broke_off
from mage_tui.snapshot.sampling_words import is_worth_sampling, overhead_text

if TYPE_CHECKING:
    from mage_tui.cli.screen import Screen
    from mage_tui.launch.recording import Recording

SUMMARY_ROWS = 10
SHORT_SUMMARY_ROWS, LEAST_TALL_TERMINAL = 4, 36
"""With its footnotes, the comparison and the program's last lines, a longer one would scroll its own heading away."""
MOST_LAUNCHES = 100_000
"""Steps are taken from the latest so many. Without steps, the totals are exact whatever the run's length."""
MOST_CPU_S, MOST_WAIT_S = 0.4, 2.0
"""The second is for a disk that does not answer, or a machine so busy that everything else is slow too."""


def summarize(recording: "Recording", screen: "Screen", stream: TextIO, *, failed: bool | None, analyze: bool) -> None:
    """`failed` is None where the program's own output is on the terminal already."""
    try:
        recording.wait()
    except MageError as error:
        write(f"mage-tui: {text.printable(str(error))}", sys.stderr)
        # What there is is still worth showing, but not while a recorder is behind with it.
        if recording.folder.is_recording() or not recording.has_session():
            return
    try:
        with open_session(recording.readable) as session:
            table = report(
                session,
                "table",
                screen.query,
                width=width_of(stream),
                columns=screen.columns,
                limit=SUMMARY_ROWS if failed is None or _is_tall() else SHORT_SUMMARY_ROWS,
                analyze=analyze,
                most=MOST_LAUNCHES,
            )
            words = "" if failed is None else last_words(session.output().data, failed=failed)
            info, snapshot = session.info(), session.snapshot(screen.query)
    except MageError as error:
        write(f"mage-tui: {error}", sys.stderr)
        return
    if is_worth_sampling(snapshot) and snapshot.overhead:
        table += f"\nRecording took {overhead_text(snapshot.overhead)} of the time. `run --sample` costs less."
    write(f"\n{table}\nSee it all with `mage-tui open {recording.reference}`.", stream)
    # A run that broke off has its last words to show.
    if info.calls and info.status != "running" and not broke_off(info):
        lines = since_previous(info, recording.readable, recording.reference, screen.query, width_of(stream))
        if lines:
            write(encodable(lines, getattr(stream, "encoding", None)), stream)
    if words:
        write(f"\n{words}", sys.stderr)


def _is_tall() -> bool:
    return shutil.get_terminal_size().lines >= LEAST_TALL_TERMINAL


def since_previous(session: SessionInfo, path: Path, reference: str, query: Query, width: int) -> str | None:
    """Summarises the change since the previous run, if any. If comparing is slow, it gives the command instead."""
    from mage_tui.api.diff import diff, find_previous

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
