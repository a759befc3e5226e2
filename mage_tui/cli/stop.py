import sys

import click

from mage_tui.cli.common import write
from mage_tui.errors import MageError


@click.command("stop")
@click.argument("session")
@click.option(
    "--wait", metavar="SECONDS", type=float, default=30, help="How long to wait after each signal. Default: 30."
)
@click.option("--force", is_flag=True, help="If it keeps running, send SIGTERM, then SIGKILL to it and its children.")
def command(session: str, wait: float, force: bool) -> int:
    """Interrupt a session's program, as Ctrl-C would, and wait for it to end. Exits with 1 if it keeps running.

    SESSION is an id, a name, `last` or a path, and must be running on this host.
    """
    from mage_tui.api.stop import stop

    if not wait >= 0:
        raise MageError(f"--wait takes seconds, not {wait:g}.")
    if stop(session, wait_s=wait, force=force, tell=lambda news: write(news, sys.stderr)):
        write("It has ended.", sys.stderr)
        return 0
    advice = "It may be stuck in a driver or on a file system." if force else "Give it time, or add --force."
    write(f"It is still running. {advice}", sys.stderr)
    return 1
