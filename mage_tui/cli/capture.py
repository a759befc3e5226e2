import sys
from pathlib import Path
from typing import Any

import click

from mage_tui.cli.common import force_option, interruptible, session_output_option, write
from mage_tui.cli.query import of_process, process_options, query_of, window_options


@click.command("capture")
@click.argument("session")
@click.option("--seconds", metavar="N", type=float, help="The next N seconds of a live run, or an ended run's last N.")
@window_options
@process_options
@session_output_option
@force_option
@click.option("--name", help="A name for the new session.")
def command(
    session: str,
    seconds: float | None,
    rank: int | None,
    pid: int | None,
    output: Path | None,
    force: bool,
    name: str | None,
    **window: Any,
) -> None:
    """Save a window of SESSION as a session of its own. A live program keeps running."""
    from mage_tui import text
    from mage_tui.api.capture import capture
    from mage_tui.api.sessions import open_session
    from mage_tui.errors import MageError

    if all(choice is None for choice in (seconds, rank, pid, *window.values())):
        raise MageError("Say what to save.", "Give --seconds N, --from and --to, or --range NAME. `--from 0` is all.")
    query = query_of(gpu=None, step=None, **window)
    with interruptible(), open_session(session) as opened:
        opened.check_ranges(query)
        entry = capture(
            opened,
            of_process(query, opened, rank, pid),
            seconds=seconds,
            output=output,
            force=force,
            name=name,
            tell=lambda news: write(news, sys.stderr),
        )
    with open_session(Path(entry.path)) as saved:
        notes = saved.snapshot().notes
    facts = f"{text.count(entry.session.calls)} calls in {text.duration(entry.session.elapsed_ns)}"
    for line in (f"Saved {facts} as session {entry.session.id}, in {entry.path}", *notes):
        write(text.printable(line), sys.stdout)
