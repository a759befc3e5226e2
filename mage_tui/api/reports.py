"""A session as text."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

from mage_tui.errors import MageError
from mage_tui.records import clocks
from mage_tui.report.as_csv import render_csv
from mage_tui.report.as_json import render_json
from mage_tui.report.as_table import render_analysis, render_table
from mage_tui.report.brief import render_brief
from mage_tui.snapshot import Query
from mage_tui.store.read.build_trace import MOST_TRACED
from mage_tui.store.read.reader import SessionReader

Format = Literal["table", "json", "csv", "markdown", "html"]

_BY_SUFFIX: dict[str, Format] = {
    ".json": "json",
    ".csv": "csv",
    ".md": "markdown",
    ".markdown": "markdown",
    ".html": "html",
    ".htm": "html",
}


def report(
    session: SessionReader,
    form: Format,
    query: Query = Query(),
    *,
    width: int = 120,
    columns: Sequence[str] | None = None,
    sort: str | None = None,
    limit: int | None = None,
    analyze: bool = False,
    source: bool = True,
    most: int = MOST_TRACED,
) -> str:
    """JSON and CSV take only `source` of the options from `width` on. `analyze` is the table's: JSON, Markdown and
    the page always have the findings. Without it, the table ends in a few lines on the latest `most` launches."""
    if form not in get_args(Format):
        raise MageError(f"There is no format {form!r}.", f"Choose from: {', '.join(get_args(Format))}.")
    if not source:
        from mage_tui.store.copies.without_source import without_source

        session = without_source(session)
    if form == "json":
        return render_json(*session.snapshot_with_details(query), session.analysis(query), session.processes())
    if form in ("markdown", "html"):
        from mage_tui.report.as_markdown import render_markdown
        from mage_tui.report.page.document import render_html

        render = render_markdown if form == "markdown" else render_html
        found = *session.snapshot_with_details(query), session.analysis(query)
        return render(*found, limit=limit, columns=columns, sort=sort)
    snapshot = session.snapshot(query)
    if form == "csv":
        return render_csv(snapshot)
    table = render_table(snapshot, width=width, limit=limit, columns=columns, sort=sort)
    if analyze or query.step is not None:
        return f"{table}\n\n{render_analysis(snapshot, session.analysis(query), width=width)}"
    if snapshot.prediction or not clocks.traits(snapshot.session.clock).on_gpu:
        return table
    return "\n\n".join(filter(None, (table, render_brief(session.analysis(query, most), width=width))))


def format_for(output: str | os.PathLike[str] | None) -> Format:
    """The one that a file's suffix names, or else the table."""
    return _BY_SUFFIX.get(Path(output or "").suffix.lower(), "table")


def save_report(session: SessionReader, text: str, output: str | os.PathLike[str], *, force: bool = False) -> None:
    from mage_tui.api.output_files import inputs_of, write_whole

    write_whole(f"{text}\n", Path(output), inputs_of(session), force=force)
