"""What `check`, `compare` and `tune` share."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mage_tui.cli.common import together, width_of, write, write_document
from mage_tui.cli.results import check_not_source, save_result_report
from mage_tui.cli.writing import force_option, format_option, interruptible, output_option
from mage_tui.errors import FileError, MageError

if TYPE_CHECKING:
    from mage_tui.api.proving import Progress, Setup
    from mage_tui.verdicts import Verdict

proving_options = together(
    click.option("--inputs", metavar="FILE:FUNCTION", help="The input generator. Default: the task's get_inputs."),
    click.option("--gradients", is_flag=True, help="Check the gradients too."),
    click.option("--seed", metavar="N", type=int, default=0, help="The random seed for inputs and weights."),
    click.option(
        "--timeout", "timeout_s", metavar="SECONDS", type=float, help="Limit per build or call. Default: 180."
    ),
    click.option("--device", metavar="N|cpu", help="A GPU's index, or cpu. Default: the most idle GPU."),
    click.option("--python", metavar="PATH", help="The interpreter to run in. Default: the first `python` on PATH."),
    click.option("--name", metavar="NAME", help="A name for the result in the history."),
    format_option("table", "json", "markdown", "html"),
    output_option("Write the report here too."),
    force_option,
)


def prove(
    run: "Callable[[Setup], Verdict]",
    files: Sequence[str],
    *,
    form: str | None,
    output: Path | None,
    force: bool,
    **setup: Any,
) -> int:
    """Runs the command, prints or writes its verdict, and returns the exit status."""
    from mage_tui.api.proving import Setup
    from mage_tui.api.verdicts import verdict_report

    form = form or _format_for(output)
    _check_output(form, output, files, force)
    with interruptible(), _status_line() as progress:
        verdict = run(Setup(progress=progress, **setup))
    if output is None and form != "table":
        write_document(verdict_report(verdict, form), "verdict")
    else:
        write(verdict_report(verdict, width=width_of(sys.stdout), whole=False), sys.stdout)
    if output is not None:
        save_result_report(verdict, form, output, force=force)
    return verdict.exit_code


def _format_for(output: Path | None) -> str:
    if output is None:
        return "table"
    from mage_tui.api.reports import format_for

    return "table" if (form := format_for(output)) == "csv" else form


def _check_output(form: str, output: Path | None, files: Sequence[str], force: bool) -> None:
    if output is not None:
        from mage_tui.api.output_files import check_target

        check_not_source(output, [each.partition(".py:")[0] + ".py" * (".py:" in each) for each in files])
        check_target(output, [], force=force)
        if not os.access(Path(os.path.realpath(output)).parent, os.W_OK):
            raise FileError(f"Cannot write {output}: its folder is missing or read-only.")
    elif force:
        raise MageError("--force goes with --output.")
    elif form == "html" and sys.stdout is not None and sys.stdout.isatty():
        raise MageError("HTML is not printed to a terminal.", "Give --output verdict.html, or redirect it to a file.")


@contextmanager
def _status_line() -> "Iterator[Callable[[Progress], None]]":
    from mage_tui.report.text_table import clip
    from mage_tui.text import printable

    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    shown = ""

    def show(news: "Progress") -> None:
        nonlocal shown
        line = clip(printable(news.words[:1].upper() + news.words[1:]), width_of(sys.stderr) - 1)
        if is_terminal and line != shown:
            shown = line
            click.echo(f"\r{line}\x1b[K".encode(sys.stderr.encoding, "replace"), nl=False, err=True)

    try:
        yield show
    finally:
        if shown:
            click.echo(b"\r\x1b[K", nl=False, err=True)
