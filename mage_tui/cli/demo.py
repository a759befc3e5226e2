import sys

import click

from mage_tui.cli.common import width_of, write


@click.command("demo")
def command() -> int:
    """Check every op of the kernel library against PyTorch in float64. Exits with 1 if any is incorrect.

    Without a GPU, the kernels run under Triton's interpreter.
    """
    from mage_tui.api.library import demo
    from mage_tui.report.library_tables import render_demo
    from mage_tui.report.progress_bar import progress_bar

    with progress_bar("Checking", sys.stderr) as progress:
        place, results = demo(progress)
    write(render_demo(place, results, width_of(sys.stdout)), sys.stdout)
    return int(not all(each.passes for each in results))
