import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mage_tui.cli.common import write
from mage_tui.cli.query import fitted_query, process_options, query_of, window_options
from mage_tui.cli.writing import force_option, interruptible, named_inputs

if TYPE_CHECKING:
    from mage_tui.api.export import ExportFormat


@click.command("export")
@click.argument("session")
@click.option(
    "--output",
    metavar="FILE",
    type=click.Path(path_type=Path),
    required=True,
    help="trace.json or trace.json.gz for Perfetto, or run.mage for a copy.",
)
@click.option("--format", "form", type=click.Choice(["perfetto", "session"]), help="Default: from FILE's suffix.")
@force_option
@click.option("--no-source", is_flag=True, help="Leave out source, compiled code, lines, stacks and folders.")
@click.option("--no-output", is_flag=True, help="Leave out the program's output.")
@click.option("--anonymous", is_flag=True, help="Leave out both, plus the host name, GPU UUIDs and process names.")
@window_options
@process_options
def command(
    session: str,
    output: Path,
    form: "ExportFormat | None",
    force: bool,
    no_source: bool,
    no_output: bool,
    anonymous: bool,
    rank: int | None,
    pid: int | None,
    **window: Any,
) -> None:
    """Write SESSION as a trace for ui.perfetto.dev, or as a copy to share."""
    from mage_tui import text
    from mage_tui.api.export import export, format_of
    from mage_tui.api.output_files import check_target
    from mage_tui.api.sessions import open_session
    from mage_tui.report.progress_bar import progress_bar

    form, query = format_of(output, form), query_of(gpu=None, step=None, **window)
    check_target(output, named_inputs(session), force=force)
    keep: dict[str, Any] = {"with_source": not no_source, "with_output": not no_output, "anonymous": anonymous}
    with interruptible(), open_session(session) as opened, progress_bar("Writing the trace", sys.stderr) as progress:
        query = fitted_query(query, opened, rank, pid)
        done = export(opened, output, query, form=form, force=force, progress=progress, **keep)
    count, size = text.count(done.launches), text.size(output.stat().st_size)
    if done.format == "perfetto":
        lines = [f"Wrote a trace of {count} launches to {output} ({size}). Open it in ui.perfetto.dev."]
    else:
        lines = [f"Wrote a copy with {count} calls to {output} ({size})."]
        lines += [f"It holds {', '.join(done.holds)}. --anonymous leaves all that out."] * bool(done.holds)
    for line in (*lines, *done.notes):
        write(text.printable(line), sys.stdout)
