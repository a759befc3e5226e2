"""A snapshot as a plain-text table. Like every report, it ends without a newline."""

from collections.abc import Sequence

from mage_tui import text
from mage_tui.report import session_facts
from mage_tui.report.columns import BARS, COLUMNS, ESSENTIAL_COLUMNS, ROOF_COLUMNS, column_named, report_defaults
from mage_tui.report.session_facts import unfinished_lines
from mage_tui.report.text_table import Column, clip, fill, room_beside, tabulate, wrap
from mage_tui.snapshot import Row, Snapshot, phrases

_COMFORTABLE_NAME_WIDTH = 34
_LEAST_NAME_WIDTH = 16
_MOST_WORDS_WIDTH = 40
_MOST_ROOF_NOTES = 3
_ASCII = str.maketrans("µ×…·≤≥" + BARS, "ux~|<>" + "_.:-=+*#")


def render_table(
    snapshot: Snapshot,
    *,
    width: int = 120,
    limit: int | None = None,
    columns: Sequence[str] | None = None,
    sort: str | None = None,
) -> str:
    """The default columns give way to a narrow `width`. Columns that were asked for all stay, even if they overflow.

    `sort` is a column's id, or "name".
    """
    for column in columns or ():
        column_named(column)
    rows = session_facts.ordered_rows(snapshot, sort)
    shown = rows if limit is None else rows[: max(limit, 0)]
    lines = [*_heading(snapshot, width), ""]
    remarks = session_facts.reservations(snapshot)
    if shown:
        table = _columns(shown, snapshot, columns, width, sort)
        lines += tabulate(table)
        remarks = [
            *session_facts.legend_for(cell for column in table[1:] for cell in column.cells),
            *_above_the_roof(shown, table),
            *remarks,
        ]
    if hidden := rows[len(shown) :]:
        total = "" if snapshot.prediction else f", {text.duration(sum(row.total_ns for row in hidden))} in all"
        lines.append(f"… {text.count(len(hidden))} more{total}")
    if not snapshot.rows:
        lines += wrap(session_facts.why_empty(snapshot), width)
    if snapshot.unfinished:
        lines += ["", *unfinished_lines(snapshot, width)]
    if remarks:
        lines += ["", *(line for remark in dict.fromkeys(remarks) for line in wrap(remark, width))]
    return "\n".join(lines)


def to_ascii(report: str) -> str:
    """For streams that cannot encode the reports' signs. Those keep their width; other characters are escaped."""
    return report.translate(_ASCII).encode("ascii", "backslashreplace").decode()


def _heading(snapshot: Snapshot, width: int) -> list[str]:
    session = snapshot.session
    parts = [session.command, text.state(session), text.elapsed(session.elapsed_ns)]
    if session.clock:
        parts.append(f"clock: {session.clock}")
    if snapshot.busy_share is not None:
        parts.append(f"GPU busy {phrases.busy_text(snapshot)}{phrases.busy_scope(snapshot)}")
    parts += dict.fromkeys(gpu.device.name for gpu in snapshot.gpus if gpu.device.used and gpu.device.name)
    parts += session_facts.scope_of(snapshot.query)
    if snapshot.prediction:
        parts.append(f"prediction for {snapshot.prediction.card}")
    return fill((clip(text.printable(part), width) for part in parts), " · ", width)


def _columns(
    rows: Sequence[Row], snapshot: Snapshot, chosen: Sequence[str] | None, width: int, sort: str | None
) -> list[Column]:
    labels = [text.printable(session_facts.name_of(row)) for row in rows]
    names = Column("KIND" if snapshot.query.group == "kind" else "KERNEL", labels)
    ids = report_defaults(rows, snapshot, sort) if chosen is None else list(chosen)
    columns = [_column(name, rows) for name in ids]
    while chosen is None and (spare := [name for name in ids[len(ESSENTIAL_COLUMNS) :] if name != sort]):
        # What to fix first is worth a shorter name.
        wanted = _LEAST_NAME_WIDTH if spare[-1] in ROOF_COLUMNS else _COMFORTABLE_NAME_WIDTH
        if room_beside(columns, width) >= min(names.width, wanted):
            break
        at = ids.index(spare[-1])
        del ids[at], columns[at]
    return [names.clipped(max(room_beside(columns, width), _LEAST_NAME_WIDTH)), *columns]


def _column(name: str, rows: Sequence[Row]) -> Column:
    column = COLUMNS[name]
    return Column(column.table_title, list(map(column.cell, rows)), not column.is_left_aligned).clipped(
        _MOST_WORDS_WIDTH
    )


def _above_the_roof(rows: Sequence[Row], columns: Sequence[Column]) -> list[str]:
    if not any(column.title == COLUMNS["roof"].table_title for column in columns):
        return []
    above = [row for row in rows if (row.roof_share or 0) > 1 and row.roof_note]
    return [f"{clip(row.name, _COMFORTABLE_NAME_WIDTH)}: {row.roof_note}" for row in above[:_MOST_ROOF_NOTES]]
