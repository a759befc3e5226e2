"""What every report must say for its figures to be trusted."""

from mage_tui.records.clocks import CLOCKS
from mage_tui.snapshot import Query, Snapshot

_OPEN_END_NS = 1 << 60


def caveats(snapshot: Snapshot) -> list[str]:
    """That there is a prediction, the limits of the clocks that were used, and then the session's notes."""
    clocks = {snapshot.session.clock, *(row.clock for row in snapshot.rows)}
    limits = [clock.caveat for name, clock in CLOCKS.items() if name in clocks and clock.caveat]
    if snapshot.prediction:
        gpu_name = snapshot.prediction.card
        meaning = "the time per call at the data sheet's peaks, which real kernels seldom reach"
        limits.insert(0, f"Best time and bound are a prediction for the {gpu_name}, not a measurement: {meaning}.")
    return list(dict.fromkeys([*limits, *snapshot.notes]))


def window_of(query: Query) -> tuple[int | None, int | None]:
    """Its start and its end, each None where it is open."""
    start_ns, end_ns = query.window_ns or (0, _OPEN_END_NS)
    return start_ns if start_ns > 0 else None, end_ns if end_ns < _OPEN_END_NS else None
