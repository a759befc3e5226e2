"""Verdicts and scans alike, as the history holds them."""

import os
from pathlib import Path

from mage_tui.api.references import resolve
from mage_tui.api.verdicts import verdict_report
from mage_tui.report.scan import scan_words
from mage_tui.report.verdict import verdict_words
from mage_tui.scanned import Scan
from mage_tui.store.history.stored_scans import load_scan
from mage_tui.store.history.stored_verdicts import load_verdict
from mage_tui.store.read.session_file import SessionFile
from mage_tui.verdicts import Verdict


def find_result(reference: str) -> tuple[Verdict | Scan, Path] | None:
    """Finds the verdict or scan that `reference` names, as `open` would, or None if it names something else."""
    found = resolve(reference, with_results=True)
    if found.file is not None and not found.is_result:
        found.file.close()
    return (result_of(found.file), found.path) if found.file and found.is_result else None


def result_of(file: SessionFile) -> Verdict | Scan:
    """Closes the file."""
    return load_scan(file) if file.header().info.kind == "scan" else load_verdict(file)


def headline_of(result: Verdict | Scan) -> str:
    return scan_words.headline(result) if isinstance(result, Scan) else verdict_words.headline(result)


def result_report(result: Verdict | Scan, form: str, *, width: int = 120) -> str:
    """Renders a verdict or a scan in full, even as a table."""
    if isinstance(result, Scan):
        from mage_tui.api.scan import scan_report

        return scan_report(result, form, width=width, details=True)  # type: ignore[arg-type]
    return verdict_report(result, form, width=width)


def sources_of(result: Verdict | Scan) -> list[str]:
    if isinstance(result, Scan):
        return [os.path.join(result.root, each.path) for each in result.files]
    return [each.path for owner in (result.sources, *(entry.sources for entry in result.entries)) for each in owner]
