"""A scan for the terminal."""

from collections.abc import Sequence

from rich.cells import cell_len

from mage_tui.report.scan import scan_words
from mage_tui.report.text_table import Column, clip, room_beside, tabulate, wrap
from mage_tui.scanned import LANGUAGES, Scan, ScannedKernel
from mage_tui.text import UNKNOWN, printable

MOST_LISTED = 8
"""Of the skipped files and the unmatched launches, without details."""
_NARROWEST = 16
_FOR_FEATURES = 20
_LABEL = 12


def render_scan_table(scan: Scan, *, width: int = 120, details: bool = False) -> str:
    lines = scan_lines(scan, width, details=details)
    if scan.kernels and not details:
        lines += [""] * (not scan_words.remarks(scan))
        lines += wrap("--details adds signatures and launch sites, and --task NAME writes a task.", width)
    return "\n".join([*wrap(f"{scan.path}: {scan_words.headline(scan)}", width), *[""] * bool(lines), *lines])


def scan_lines(scan: Scan, width: int, *, details: bool) -> list[str]:
    """All that follows the headline."""
    blocks: list[list[str]] = []
    if details:
        blocks += (_details(kernel, width) for kernel in scan.kernels)
    elif scan.kernels:
        blocks.append(_table(scan.kernels, width))
    lists = {
        scan_words.UNMATCHED: [scan_words.unmatched_words(site) for site in scan.unmatched_launches],
        "Skipped": [scan_words.skipped_words(each) for each in scan.skipped],
    }
    for title, lines in lists.items():
        if shown := lines if details else scan_words.first_of(lines, MOST_LISTED):
            blocks.append([*wrap(f"{title}:", width), *(row for line in shown for row in _hanging("", line, 2, width))])
    blocks.append([line for remark in scan_words.remarks(scan) for line in wrap(remark, width)])
    return [line for block in blocks if block for line in ("", *block)][1:]


def _table(kernels: Sequence[ScannedKernel], width: int) -> list[str]:
    """Each file's name stands above its kernels, which leaves the width to theirs."""
    others = [
        Column("Line", [str(kernel.line) for kernel in kernels], right_aligned=True),
        Column("Language", [LANGUAGES[kernel.language] for kernel in kernels]),
        Column("Launches", [scan_words.launch_count(kernel) for kernel in kernels], right_aligned=True),
    ]
    names = Column("Kernel", [f"  {printable(kernel.full_name)}" for kernel in kernels])
    columns = [names.clipped(max(room_beside(others, width) - _FOR_FEATURES - 2, _NARROWEST)), *others]
    indent = width - room_beside(columns, width)
    titles, *rows = tabulate(columns)
    lines, file = [f"{titles}  Features"], None
    for kernel, row in zip(kernels, rows, strict=True):
        if kernel.file != file:
            lines.append(printable(file := kernel.file))
        lines += _hanging(row, scan_words.feature_names(kernel) or UNKNOWN, indent, max(width, indent + _FOR_FEATURES))
    return lines


def _details(kernel: ScannedKernel, width: int) -> list[str]:
    facts = {
        "Defined at": [f"{scan_words.place(kernel)} ({scan_words.language_of(kernel)})"],
        "Signature": [kernel.signature],
        "With": [", ".join(kernel.decorators)] if kernel.decorators else [],
        "Launches": [scan_words.launch_words(site) for site in kernel.launches] or [scan_words.NO_LAUNCH],
        "Features": [scan_words.feature_words(feature) for feature in kernel.features] or [scan_words.NO_FEATURE],
        "SHA-256": [kernel.sha256[: scan_words.SHORT_HASH]],
    }
    lines = [clip(printable(kernel.full_name), width)]
    for label, values in facts.items():
        for index, value in enumerate(values):
            lines += _hanging("" if index else f"  {label}", value, _LABEL + 2, width)
    return lines


def _hanging(start: str, text: str, indent: int, width: int) -> list[str]:
    first, *rest = wrap(text, width - indent)
    return [start + " " * (indent - cell_len(start)) + first, *(" " * indent + line for line in rest)]
