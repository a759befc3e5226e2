import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from mage_tui.cli.common import write
from mage_tui.cli.query import fitted_query, process_options, query_of, window_options
from mage_tui.cli.writing import interruptible, saving_options


@click.command("capture")
@click.argument("session")
@click.option("--seconds", metavar="N", type=float, help="The next N seconds of a live run, or an ended run's last N.")
@window_options
@process_options
@saving_options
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
        query = fitted_query(query, opened, rank, pid)
        tell = partial(write, stream=sys.stderr)
        entry = capture(opened, query, seconds=seconds, output=output, force=force, name=name, tell=tell)
    with open_session(Path(entry.path)) as saved:
        notes = saved.snapshot().notes
    facts = f"{text.count(entry.session.calls)} calls in {text.duration(entry.session.elapsed_ns)}"
    for line in (f"Saved {facts} as session {entry.session.id}, in {entry.path}", *notes):
        write(text.printable(line), sys.stdout)
