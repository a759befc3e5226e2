"""A scan as Markdown."""

from collections.abc import Iterable

from mage_tui.report.escaping import markdown_code, markdown_table, markdown_text
from mage_tui.report.scan import scan_words
from mage_tui.scanned import Scan, ScannedKernel


def render_scan_markdown(scan: Scan) -> str:
    blocks = [f"### {markdown_code(scan.path)}: {markdown_text(scan_words.headline(scan))}"]
    if scan.kernels:
        rows = [["Kernel", "Language", "Defined at", "Launches", "Features"], [":--", ":--", ":--", "--:", ":--"]]
        rows += map(_row, scan.kernels)
        blocks.append(markdown_table(rows))
    if remarks := scan_words.remarks(scan):
        blocks.append(" ".join(remarks))
    for kernel in scan.kernels:
        blocks += [f"#### {markdown_code(kernel.full_name)}", _details(kernel)]
    lists = {
        scan_words.UNMATCHED: [markdown_code(scan_words.unmatched_words(site)) for site in scan.unmatched_launches],
        "Skipped": [markdown_text(scan_words.skipped_words(each)) for each in scan.skipped],
        "SHA-256 of the files": [f"{markdown_code(each.path)}: `{each.sha256}`" for each in scan.files],
    }
    blocks += (f"#### {title}\n\n{_bullets(lines)}" for title, lines in lists.items() if lines)
    return "\n\n".join(blocks)


def _row(kernel: ScannedKernel) -> list[str]:
    name, place = markdown_code(kernel.full_name), markdown_code(scan_words.place(kernel))
    features = scan_words.feature_names(kernel) or "-"
    return [name, scan_words.language_of(kernel), place, scan_words.launch_count(kernel), features]


def _details(kernel: ScannedKernel) -> str:
    return _bullets(
        [
            f"Defined at {markdown_code(scan_words.place(kernel))}, SHA-256 `{kernel.sha256[: scan_words.SHORT_HASH]}`",
            f"Signature: {markdown_code(kernel.signature)}",
            *(f"With {markdown_code(each)}" for each in kernel.decorators),
            *(f"Launch: {markdown_code(scan_words.launch_words(site))}" for site in kernel.launches),
            *(f"Uses {markdown_code(scan_words.feature_words(feature))}" for feature in kernel.features),
        ]
    )


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
