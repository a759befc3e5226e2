"""Waits until a live session has all of a window: the launches come late, and their costs later still."""

import time
from dataclasses import replace

from mage_tui.recorder.compiled_code import PENDING
from mage_tui.snapshot import Query
from mage_tui.store.read.reader import SessionReader

POLL_S = 0.1
PATIENCE_S = 30.0
"""Another host sees a session only as it is published."""
COSTS_PATIENCE_S = 10.0
INCOMPLETE = "Some launches were still on the GPU or on their way when this window was saved, and may be missing."


def wait_for_launches(session: SessionReader, end_ns: int, patience_s: float = PATIENCE_S) -> bool:
    """Returns whether all that were made before `end_ns` have come."""
    deadline = time.monotonic() + patience_s
    while session.arrived_ns() < end_ns:
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_S)
    return True


def wait_for_costs(session: SessionReader, query: Query) -> None:
    deadline, by_variant = time.monotonic() + COSTS_PATIENCE_S, replace(query, group="variant")
    while session.info().status == "running" and (began := time.monotonic()) < deadline:
        if not any(row.cost.note == PENDING.note for row in session.snapshot(by_variant).rows):
            return
        time.sleep(POLL_S + time.monotonic() - began)
