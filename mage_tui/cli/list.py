import sys

import click

from mage_tui.cli.common import width_of, write


def print_history(wanted: str = "") -> None:
    from mage_tui.api.history import SessionHistory
    from mage_tui.report.history_table import render_history
    from mage_tui.snapshot.browsing import search
    from mage_tui.text import printable

    if (found := search(SessionHistory().entries(), wanted)) or not wanted:
        write(render_history(found, width_of(sys.stdout)), sys.stdout)
    else:
        write(f"No session matches {printable(wanted)}.", sys.stderr)


@click.command("list")
@click.argument("words", nargs=-1)
def command(words: tuple[str, ...]) -> None:
    """List the sessions, newest first, and the bundled recordings.

    With WORDS, list only those with every word in their id, name, command, state, annotation, commit or GPU.
    """
    print_history(" ".join(words))
