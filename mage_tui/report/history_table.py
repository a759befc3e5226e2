"""The history as a plain-text table."""

from collections.abc import Callable, Sequence

from mage_tui import text
from mage_tui.report.text_table import Column, clip, room_beside, tabulate, wrap
from mage_tui.snapshot import HistoryEntry, phrases
from mage_tui.snapshot.browsing import Removal, short_commit
from mage_tui.snapshot.estimate_marks import as_recorded

_COMFORTABLE_COMMAND_WIDTH = 24
_LEAST_COMMAND_WIDTH = 12
_LEAST_NEEDED_FIRST = ("GPU", "CALLS", "ELAPSED", "COMMIT", "GPU TIME", "STARTED")


def render_history(entries: Sequence[HistoryEntry], width: int = 120) -> str:
    """Ids and names are never cut, since other commands take them."""
    if not entries:
        return "\n".join(wrap("No sessions yet. Record one with `mage-tui run script.py`.", width))

    def column(title: str, cell: Callable[[HistoryEntry], str | None], right_aligned: bool = False) -> Column:
        return Column(title, [text.printable(cell(entry) or text.UNKNOWN) for entry in entries], right_aligned)

    def figure(title: str, cell: Callable[[HistoryEntry], str]) -> Column:
        return column(title, lambda entry: None if entry.error else cell(entry), right_aligned=True)

    columns = [
        column("ID", lambda entry: entry.session.id),
        column("NAME", lambda entry: entry.session.name),
        column("STARTED", lambda entry: "bundled" if entry.bundled else text.moment(entry.session.started_at)),
        column("STATE", lambda entry: "unreadable" if entry.error else text.state(entry.session)),
        figure("ELAPSED", lambda entry: text.elapsed(entry.session.elapsed_ns)),
        figure("CALLS", lambda e: as_recorded(text.count(None if e.session.is_result else e.session.calls), e)),
        figure("GPU TIME", lambda entry: as_recorded(text.duration(phrases.gpu_time_ns(entry.session)), entry)),
        column("GPU", lambda entry: entry.gpu and entry.gpu.removeprefix("NVIDIA ")),
        column("COMMIT", lambda entry: short_commit(entry.session)),
    ]
    columns = [column for column in columns if any(cell != text.UNKNOWN for cell in column.cells)]
    commands = column("COMMAND", lambda entry: entry.session.command)
    for title in _LEAST_NEEDED_FIRST:
        if room_beside(columns, width) < min(commands.width, _COMFORTABLE_COMMAND_WIDTH):
            columns = [column for column in columns if column.title != title]
    header, *rows = tabulate([*columns, commands.clipped(max(room_beside(columns, width), _LEAST_COMMAND_WIDTH))])
    lines = [header]
    for entry, row in zip(entries, rows, strict=True):
        note = entry.session.annotation
        lines += [row, clip(f"  # {text.printable(note)}", width)] if note else [row]
    errors = [line for entry in entries if entry.error for line in wrap(f"{entry.session.id}: {entry.error}", width)]
    return "\n".join([*lines, "", *errors] if errors else lines)


def render_removals(removals: Sequence[Removal], width: int = 120) -> str:
    """The sessions, and then each file whose fate their ids do not tell."""
    fates = [fate for removal in removals for fate in removal.fates]
    table = render_history([removal.entry for removal in removals], width)
    return "\n".join([table, *([""] if fates else []), *(line for fate in fates for line in wrap(fate, width))])
