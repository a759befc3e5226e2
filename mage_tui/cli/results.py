"""How `open` and `report` show a verdict or a scan."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mage_tui.cli.common import width_of, write, write_document
from mage_tui.cli.writing import interruptible
from mage_tui.errors import MageError

if TYPE_CHECKING:
    from mage_tui.api.references import Opened
    from mage_tui.scanned import Scan
    from mage_tui.verdicts import Verdict

_FOR_RESULTS_TOO = ("session", "form", "output", "force", "theme")


def resolved(session: str) -> "Opened":
    """An option that chooses among launches makes `last` the last session that has some."""
    from mage_tui.api.references import resolve

    context = click.get_current_context()
    given = (each.name for each in context.command.params if each.name and each.name not in _FOR_RESULTS_TOO)
    with_results = all(context.get_parameter_source(name) == click.core.ParameterSource.DEFAULT for name in given)
    return resolve(session, with_results=with_results)


def print_result(result: "Verdict | Scan", form: str) -> None:
    from mage_tui.api.results import result_report

    if form == "table":
        write(result_report(result, form, width=width_of(sys.stdout)), sys.stdout)
    else:
        write_document(result_report(result, form), "report")


def save_result_report(result: "Verdict | Scan", form: str, output: Path, *kept: Path, force: bool) -> None:
    from mage_tui.api.output_files import write_whole
    from mage_tui.api.results import result_report, sources_of

    check_not_source(output, sources_of(result))
    report = result_report(result, form)
    with interruptible():
        write_whole(f"{report}\n", output, kept, force=force)


def check_not_source(output: Path, files: list[str]) -> None:
    if output.resolve() in (Path(each).resolve() for each in files):
        raise MageError(f"{output} is part of the task, of a candidate or of the scan.", "Give --output another name.")
