"""A comparison as plain text: in full, or in two lines for the end of a run."""

from collections.abc import Sequence

from rich.cells import cell_len

from mage_tui import text
from mage_tui.report.columns import name_title
from mage_tui.report.diff import diff_words as words
from mage_tui.report.text_table import Column, clip, fill, room_beside, tabulate, wrap
from mage_tui.snapshot.comparison import Comparison, Gate, KernelChange

MOST_ROWS = 40
MOST_CHANGES = 8
_LEAST_NAME_WIDTH = 24
_MOST_BRIEF_NAME_WIDTH = 32
_LEAST_BRIEF_MEMORY_CHANGE = 0.01
_INDENT = "    "


def render_diff_table(comparison: Comparison, gate: Gate | None = None, *, width: int = 120) -> str:
    lines = []
    for label, side in (("old", comparison.old), ("new", comparison.new)):
        first, *rest = fill((clip(fact, width - 5) for fact in words.side_facts(side)), " · ", width - 5)
        lines += [f"{label}  {first}", *(f"     {line}" for line in rest)]
    obstacle = None if gate and comparison.total else comparison.obstacle
    figures = words.headline(comparison), words.second_line(comparison), words.peak_memory(comparison)
    lines += ["", *_sentences([*figures, obstacle], width)]
    lines += _sentences([f"Warning: {each.message}" for each in comparison.warnings], width)
    kernels, rest = words.split(comparison, MOST_ROWS)
    if kernels:
        lines += ["", *_table(kernels, comparison, width)]
    if closing := _sentences([*rest, *words.remarks(comparison)], width):
        lines += ["", *closing]
    if gate:
        lines += ["", *wrap(words.gate_words(gate), width)]
    return "\n".join(lines)


def render_diff_brief(comparison: Comparison, way_there: str, *, width: int = 120) -> str:
    """`way_there` is the command that shows it all."""
    total = comparison.judged
    if total is None or comparison.obstacle:
        return f"The previous run cannot be compared with this one as it is; `{way_there}` says why."
    unit = "per step" if comparison.basis == "step" else "for the same work"
    outcome = f"{words.signed(total.change)}, within noise" if total.verdict == "noise" else ""
    outcome = outcome or f"{total.verdict}, {words.signed(total.change)}"
    first = (
        f"Against the previous run: {outcome} ({text.duration(total.old_ns)} → {text.duration(total.new_ns)} {unit})."
    )
    topics = ", ".join(dict.fromkeys(each.topic for each in comparison.warnings))
    ending = f"{f'Warnings: {topics}. ' if topics else ''}See `{way_there}`."
    if comparison.by == "step" and comparison.total:
        ending = f"GPU time {words.signed(comparison.total.change)}. {ending}"
    old_bytes, new_bytes = comparison.old.peak_allocated_bytes, comparison.new.peak_allocated_bytes
    if old_bytes and new_bytes and abs(new_bytes / old_bytes - 1) >= _LEAST_BRIEF_MEMORY_CHANGE:
        ending = f"Peak memory {words.signed(new_bytes / old_bytes - 1)}. {ending}"
    named: list[str] = []
    for kernel in comparison.kernels[:3]:
        if kernel.verdict != "noise" and abs(kernel.effect or 0) >= 10 * words.LEAST_EFFECT:
            change = words.cells_of(kernel).change if kernel.verdict in ("faster", "slower") else kernel.verdict
            longer = [*named, f"{clip(text.printable(kernel.name), _MOST_BRIEF_NAME_WIDTH)} {change}"]
            if cell_len(f"{', '.join(longer)}. {ending}") <= width:
                named = longer
    return "\n".join(fill([first, f"{', '.join(named)}. {ending}" if named else ending], " ", width))


def encodable(report: str, encoding: str | None) -> str:
    """With plain signs for a stream that lacks a comparison's own. They keep their width."""
    try:
        "→±".encode(encoding or "utf-8")
    except UnicodeEncodeError:
        return report.replace("→", ">").replace("±", "~")
    return report


def _sentences(sentences: Sequence[str | None], width: int) -> list[str]:
    return [line for sentence in sentences if sentence for line in wrap(sentence, width)]


def _table(kernels: Sequence[KernelChange], comparison: Comparison, width: int) -> list[str]:
    cells = [words.cells_of(each) for each in kernels]
    names = Column(name_title(comparison.query.group).upper(), [text.printable(each.name) for each in kernels])
    unit = "/STEP" if comparison.basis == "step" else ""
    titles = {"verdict": "VERDICT", "effect": "EFFECT", "old": f"OLD{unit}", "new": f"NEW{unit}", "change": "CHANGE"}
    titles |= {"noise": "NOISE", "old_call": "OLD/CALL", "new_call": "NEW/CALL", "calls": "CALLS"}
    columns = {
        field: Column(title, [getattr(each, field) for each in cells], field != "verdict")
        for field, title in titles.items()
        if field == "calls" or any(getattr(each, field) not in (text.UNKNOWN, "unranked") for each in cells)
    }
    for spare in (("calls",), ("old_call", "new_call"), ("noise",)):
        if len(columns) > 1 and room_beside(columns.values(), width) < min(names.width, _LEAST_NAME_WIDTH):
            columns = {field: column for field, column in columns.items() if field not in spare}
    header, *rows = tabulate([names.clipped(max(room_beside(columns.values(), width), 12)), *columns.values()])
    lines = [header]
    for kernel, row in zip(kernels, rows, strict=True):
        changes, room = words.what_changed(kernel), width - len(_INDENT)
        if len(changes) > MOST_CHANGES + 1:
            changes[MOST_CHANGES:] = [f"{len(changes) - MOST_CHANGES} more"]
        lines += [row, *(_INDENT + line for line in fill((clip(each, room) for each in changes), " · ", room))]
    return lines
