from typing import Any

import click

from mage_tui.cli.common import quick_imports, screen_options
from mage_tui.cli.query import query_of, view_options
from mage_tui.errors import MageError, Unavailable

SLOWEST, FASTEST = 0.0001, 1000


@click.command("replay")
@click.argument("session")
@click.option("--speed", metavar="FACTOR", type=float, help="Default: 1, or slower for a very short session.")
@click.option("--keep-idle", is_flag=True, help="Do not skip long idle intervals.")
@screen_options
@view_options
def command(
    session: str, speed: float | None, keep_idle: bool, columns: str | None, theme: str | None, **choices: Any
) -> None:
    """Replay SESSION as if it were live: an id, a name, `last`, a file or a folder. It needs no GPU.

    Space pauses, the arrows seek, and + and - change the speed. Try `mage-tui replay transformer`.
    """
    if speed is not None and not SLOWEST <= speed <= FASTEST:
        raise MageError(f"--speed takes a factor from {SLOWEST:g} to {FASTEST:g}, not {speed:g}.")
    with quick_imports():
        from mage_tui.api.comparer import SessionComparer
        from mage_tui.api.history import SessionHistory
        from mage_tui.api.replaying import OpenReplay
        from mage_tui.api.sessions import open_session
        from mage_tui.cli.screen import Screen, has_terminal
        from mage_tui.ui.replay.replay_app import ReplayApp

    screen = Screen(columns, theme, query_of(**choices))
    with open_session(session) as opened:
        opened.check_ranges(screen.query)
        if not has_terminal():
            raise Unavailable("A replay needs a terminal.", "`mage-tui report` prints the session's metrics.")
        with OpenReplay(opened.source) as replay:
            app = ReplayApp(
                SessionHistory(),
                replay,
                speed=speed,
                skips_idle=not keep_idle,
                query=screen.query,
                comparer=SessionComparer(),
                **screen.appearance(),
            )
            app.run()
    if app.return_code:
        raise MageError("The screen failed, with the error above. The session is unharmed.")
