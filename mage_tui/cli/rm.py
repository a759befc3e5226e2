import click

from mage_tui.cli.deleting import delete, deleting_options


@click.command("rm")
@click.argument("sessions", metavar="SESSION...", nargs=-1, required=True)
@deleting_options
def command(sessions: tuple[str, ...], dry_run: bool, yes: bool) -> int:
    """Delete sessions, after listing them and asking.

    SESSION is an id, a name (its newest session), `last` or a path. One that --output put elsewhere only leaves the
    history, unless you give its path.
    """
    from mage_tui.api.history import SessionHistory

    return delete(SessionHistory().removals_for(sessions), yes=yes, dry_run=dry_run)
