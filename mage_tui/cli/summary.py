"""What `run` prints as the program ends."""

import shutil
import sys
from typing import TYPE_CHECKING, TextIO

from mage_tui.cli.common import quick_imports, width_of, write
from mage_tui.errors import MageError

if TYPE_CHECKING:
    from mage_tui.cli.screen import Screen
    from mage_tui.launch.recording import Recording

SUMMARY_ROWS = 10
SHORT_SUMMARY_ROWS, LEAST_TALL_TERMINAL = 4, 36
"""With its footnotes, the comparison and the program's last lines, a longer one would scroll its own heading away."""


def summarize(recording: "Recording", screen: "Screen", stream: TextIO, *, failed: bool | None, analyze: bool) -> None:
    """`failed` is None where the program's own output is on the terminal already."""
    # While the recorder finishes.
    with quick_imports():
        from mage_tui import text
        from mage_tui.api.reports import report
        from mage_tui.api.sessions import open_session
        from mage_tui.cli.since import since_previous
        from mage_tui.report.diff.diff_table import encodable
        from mage_tui.report.last_output import last_words
        from mage_tui.snapshot.comparison import broke_off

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
            )
            words = "" if failed is None else last_words(session.output().data, failed=failed)
            info = session.info()
    except MageError as error:
        write(f"mage-tui: {error}", sys.stderr)
        return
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
