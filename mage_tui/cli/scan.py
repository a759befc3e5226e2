import shlex
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mage_tui.cli.common import width_of, write, write_document
from mage_tui.cli.writing import force_option, format_option, interruptible, output_option
from mage_tui.errors import MageError

if TYPE_CHECKING:
    from mage_tui.api.scan import ScanFormat
    from mage_tui.scanned import Scan, Starter


@click.command("scan")
@click.argument("path", required=False, type=click.Path(path_type=Path, readable=False))
@click.option("--details", is_flag=True, help="Add each kernel's signature, launch sites and features to the table.")
@click.option("--kernel", metavar="NAME", help="Only these, in detail: NAME, FILE:NAME or FILE:LINE; * is any text.")
@click.option("--exclude", metavar="GLOB", multiple=True, help="Leave out the files and folders of this name or path.")
@format_option("table", "json", "markdown", "html")
@click.option("--task", metavar="NAME", help="Write a task and a candidate for this kernel, instead of the list.")
@click.option("--session", metavar="SESSION", help="For --task: take the shapes, values and grid from this session.")
@click.option("--variant", metavar="N", type=click.IntRange(min=1), help="For --session: the Nth variant by GPU time.")
@output_option("Write the list or the task here.")
@click.option(
    "--candidate",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="For --task: write the candidate here, and not beside --output.",
)
@force_option
def command(
    path: Path | None,
    details: bool,
    kernel: str | None,
    exclude: tuple[str, ...],
    form: "ScanFormat | None",
    task: str | None,
    session: str | None,
    variant: int | None,
    output: Path | None,
    candidate: Path | None,
    force: bool,
) -> None:
    """List the GPU kernels in PATH, a file or a folder, without running or importing anything.

    It knows Triton, CUDA, HIP, CuTe DSL, cuTile, TileLang, Helion and Numba. Without PATH, it is the current folder.
    """
    if session is not None and task is None:
        raise MageError("--session goes with --task NAME.", "`mage-tui report SESSION` lists a session's kernels.")
    if candidate is not None and task is None:
        raise MageError("--candidate goes with --task NAME.")
    if variant is not None and session is None:
        raise MageError("--variant goes with --session.")
    if task is not None and (details or kernel is not None or form):
        raise MageError("--task writes Python, so it goes with none of --details, --kernel and --format.")
    if output is not None:
        from mage_tui.api.output_files import check_target

        check_target(output, (), force=force)
    elif force and candidate is None:
        raise MageError("--force goes with --output.")
    from mage_tui.api import scan as api

    if task is None:
        _list(path or Path(), kernel, exclude, form, details or kernel is not None, output, force)
    elif session is None:
        _write_starter(api.task_from_source(path or Path(), task, exclude=exclude), output, candidate, force)
    else:
        recorded = api.task_from_session(session, task, variant=variant or 1, path=path, exclude=exclude)
        _write_starter(recorded, output, candidate, force)


def _list(
    path: Path,
    kernel: str | None,
    exclude: tuple[str, ...],
    form: "ScanFormat | None",
    details: bool,
    output: Path | None,
    force: bool,
) -> None:
    from mage_tui.api.scan import save_scan_report, scan, scan_report

    form = form or _format_for(output)
    if form == "html" and output is None and sys.stdout is not None and sys.stdout.isatty():
        raise MageError("HTML is not printed to a terminal.", "Give --output kernels.html, or redirect it to a file.")
    started_at = time.time()
    found = scan(path, kernel=kernel, exclude=exclude)
    report = scan_report(found, form, width=width_of(None if output else sys.stdout), details=details)
    if output is not None:
        with interruptible():
            save_scan_report(found, report, output, force=force)
    elif form == "table":
        write(report, sys.stdout)
    else:
        write_document(report, "report")
    options = [*(["--kernel", kernel] if kernel else []), *(word for each in exclude for word in ("--exclude", each))]
    _add_to_history(found, shlex.join(["mage-tui", "scan", str(path), *options]), started_at)


def _add_to_history(found: "Scan", command: str, started_at: float) -> None:
    from mage_tui.api.history import SessionHistory
    from mage_tui.text import printable

    with interruptible():
        if problem := SessionHistory().add_scan(found, command, started_at):
            write(printable(f"This scan is not in the history. {problem}"), sys.stderr)


def _format_for(output: Path | None) -> "ScanFormat":
    if output is None:
        return "table"
    from mage_tui.api.reports import format_for

    form = format_for(output)
    if form == "csv" or output.suffix == ".py":
        advice = "For a task, add --task NAME" if output.suffix == ".py" else "Choose .json, .md, .html or .txt"
        raise MageError(f"A list of kernels is not written as {output.suffix}.", f"{advice}.")
    return form


def _write_starter(task: "Starter", output: Path | None, candidate: Path | None, force: bool) -> None:
    from mage_tui.api.scan import save_starter
    from mage_tui.report.scan.scan_words import starter_lines
    from mage_tui.text import printable

    with interruptible():
        candidate = save_starter(task, output, candidate, force=force)
    if output is None:
        # Copied source may hold characters that would steer a terminal.
        is_terminal = sys.stdout is not None and sys.stdout.isatty()
        lines = task.text.rstrip("\n").split("\n")
        write_document("\n".join(printable(line.expandtabs()) if is_terminal else line for line in lines), "task")
    if said := starter_lines(task, output, candidate):
        write("\n".join(map(printable, said)), sys.stdout if output else sys.stderr)
