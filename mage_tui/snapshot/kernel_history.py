"""Which runs of one kernel can be set side by side, and how its time changed between them."""

from collections.abc import Sequence
from dataclasses import dataclass

from mage_tui.masking import is_same_command
from mage_tui.snapshot import HistoryEntry
from mage_tui.snapshot.browsing import KernelRun


@dataclass(frozen=True, slots=True)
class Point:
    run: KernelRun
    change: float | None
    """Of its median, from that of the last run like it."""
    unlike: tuple[str, ...]
    """How it differs from the run that the plot was opened on, in what makes times differ."""


def points_of(runs: Sequence[KernelRun], reference: KernelRun) -> list[Point]:
    """Oldest first. Those timed by another clock are left out."""
    points, latest = [], dict[object, float]()
    for run in sorted(runs, key=lambda each: each.entry.session.started_at):
        if run.clock != reference.clock:
            continue
        unlike = ["other GPU"] if run.entry.gpu != reference.entry.gpu else []
        if run.shapes != reference.shapes:
            kinds = {shape.split()[0] for shape in run.shapes | reference.shapes}
            unlike.append(f"other {kinds.pop()}" if len(kinds) == 1 else "shapes unknown")
        before = latest.get(like := (run.entry.gpu, run.shapes))
        points.append(Point(run, run.median_ns / before - 1 if before else None, tuple(unlike)))
        latest[like] = run.median_ns
    return points


def is_same_program(one: HistoryEntry, other: HistoryEntry) -> bool:
    folders = {each.session.provenance.folder for each in (one, other) if each.session.provenance} - {None}
    is_same_sort = (one.bundled, one.session.parent is None) == (other.bundled, other.session.parent is None)
    return is_same_command(one.session, other.session) and len(folders) <= 1 and is_same_sort
