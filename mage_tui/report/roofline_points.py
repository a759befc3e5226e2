"""Where a row lies on a roofline plot, for the screen and the page."""

from mage_tui.records import Roofs, clocks
from mage_tui.snapshot import Row

LEAST_SHARE_OF_TOP = 0.001
"""Rows with less of the top row's time are left out. They are often so slow that they would squeeze the rest."""


def position_of(row: Row, *, predicted: bool = False) -> tuple[float, float] | None:
    """Returns FLOP/byte and FLOP/s. A prediction puts the kernel where it would be at its best."""
    flops, moved = row.cost.flops, row.cost.bytes
    if not (flops and moved and row.calls) or not (predicted or clocks.traits(row.clock).on_gpu):
        return None
    if not (call_ns := row.best_ns if predicted else row.total_ns / row.calls):
        return None
    position = flops / moved, flops / call_ns * 1e9
    # A program can declare any cost, and a logarithmic axis has no place for some.
    return position if all(1e-30 < value < 1e30 for value in position) else None


def compute_roof_of(row: Row, roofs: Roofs) -> str | None:
    """Names the peak that bounds the row, or for a memory-bound row the one at which its arithmetic takes longest."""
    rates = {label: rate for label, rate in roofs.compute if rate > 0}
    if row.roof in rates:
        return row.roof
    times = {label: flops / rates[label] for label, flops in row.cost.flops_by_type if flops and label in rates}
    return max(times, key=times.__getitem__, default=None)
