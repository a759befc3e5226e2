"""Where a session's GPUs were idle."""

from dataclasses import replace

from mage_tui.analysis.launches.arrays import OPEN
from mage_tui.analysis.timeline.idle_gaps import idleness_of
from mage_tui.snapshot import Query
from mage_tui.snapshot.idle_time import Idleness
from mage_tui.store.read.reader import SessionReader


def idle_gaps(session: SessionReader, window_ns: tuple[int, int] | None = None, *, singly: bool = False) -> Idleness:
    """Unless `singly`, the gaps between the same two kernels are counted together."""
    start_ns, end_ns = window_ns or (0, OPEN)
    trace, _ = session.trace_and_totals(Query())
    notes = []
    if window_ns and len(trace.launches) and trace.is_cut[0] and start_ns < trace.launches["start"][0]:
        # A window counts launches by their ends, and one that ends after it may still fill a gap in it.
        longest_ns = max((max(row.max_ns or 0, row.autotune_ns) for row in session.snapshot().rows), default=0)
        trace, _ = session.trace_and_totals(Query(window_ns=(start_ns, min(end_ns + longest_ns, OPEN))))
        notes.append("Gaps that cross an edge of the window may be left out.")
    found = idleness_of(trace, (start_ns, end_ns), singly=singly)
    return replace(found, notes=(*found.notes, *notes))
