"""A scan as an answer."""

from mage_tui.mcp.answers import Fields, clipped, first_few, with_page
from mage_tui.mcp.shapes import Shape, paged
from mage_tui.report.scan import scan_words
from mage_tui.scanned import Scan, ScannedKernel

SCAN: Shape = {
    **dict.fromkeys(("headline", "root"), str),
    **dict.fromkeys(("notes", "skipped", "launches_of_unknown_kernels"), list),
    **paged("kernels"),
}
_NO_SITE = "A kernel with no launch site may still run: it may be passed as a value, or launched from elsewhere."


def scan_answer(found: Scan, offset: int = 0, limit: int | None = None) -> Fields:
    head = {
        "headline": scan_words.headline(found),
        "root": found.root,
        "notes": [*scan_words.remarks(found), *[_NO_SITE] * any(not each.launches for each in found.kernels)],
        "skipped": first_few(map(scan_words.skipped_words, found.skipped), 3, 160),
        "launches_of_unknown_kernels": first_few(map(scan_words.unmatched_words, found.unmatched_launches), 3, 160),
    }
    kernels = sorted(found.kernels, key=lambda each: -len(each.launches))
    return with_page(head, "kernels", kernels, _in_full if found.only else _in_brief, offset, limit)


def _in_brief(kernel: ScannedKernel) -> Fields:
    return {
        "name": clipped(kernel.full_name),
        "language": scan_words.language_of(kernel),
        "at": scan_words.place(kernel),
        "launch_sites": len(kernel.launches),
        "features": scan_words.feature_names(kernel) or None,
    }


def _in_full(kernel: ScannedKernel) -> Fields:
    return _in_brief(kernel) | {
        "last_line": kernel.last_line,
        "signature": clipped(kernel.signature, 800),
        "launches": first_few(map(scan_words.launch_words, kernel.launches), 5, 200),
        "features": first_few(map(scan_words.feature_words, kernel.features), 8, 160),
    }
