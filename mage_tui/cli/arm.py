import shlex
import sys

import click

from mage_tui.cli.common import write


@click.command("arm")
def command() -> None:
    """Print the exports that let `mage-tui attach` into later processes: eval "$(mage-tui arm)".

    Until someone attaches, nothing is recorded.
    """
    from mage_tui.api.attach import arming_variables

    write("\n".join(f"export {name}={shlex.quote(value)};" for name, value in arming_variables().items()), sys.stdout)
