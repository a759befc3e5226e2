"""A scan in the history."""

import time
from pathlib import Path

from mage_tui.records import Provenance, SessionInfo
from mage_tui.scanned import SCHEMA, Scan
from mage_tui.store.history import history
from mage_tui.store.history.stored_results import load_result, save_result, working_folder
from mage_tui.store.read.session_file import SessionFile


def save_scan(scan: Scan, command: str, started_at: float) -> str | None:
    """Gives why it could not be saved."""
    made = Provenance(folder=working_folder())
    elapsed_ns = max(0, round((time.time() - started_at) * 1e9))
    session = SessionInfo(
        history.new_id(), command, started_at, None, "finished", 0, elapsed_ns=elapsed_ns, provenance=made, kind="scan"
    )
    return save_result(session, SCHEMA, scan)


def load_scan(file: SessionFile | Path) -> Scan:
    return load_result(file, SCHEMA, Scan)
