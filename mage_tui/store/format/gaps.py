"""The list of the intervals from which a session lacks launches."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from mage_tui import text
from mage_tui.records import Gap, SessionInfo

MOST_GAPS = 256
"""The list is rewritten with every commit. Beyond this many, the oldest are merged."""
MOST_NAMED = 3
UNPLACED = "they were dropped, at times that are not known"
UNCOUNTED = "recording was interrupted at a time that is not known"


def with_gap(gaps: Sequence[Gap], gap: Gap) -> tuple[Gap, ...]:
    """Adds `gap`, in place of one with the same pid and start."""
    others = (each for each in gaps if (each.pid, each.start_ns) != (gap.pid, gap.start_ns))
    first, *rest = sorted([*others, gap], key=lambda each: each.start_ns)
    return (_merged(first, rest[0]), *rest[1:]) if len(rest) >= MOST_GAPS else (first, *rest)


def _merged(first: Gap, second: Gap) -> Gap:
    return Gap(
        start_ns=first.start_ns,
        end_ns=None if first.end_ns is None or second.end_ns is None else max(first.end_ns, second.end_ns),
        cause=first.cause if first.cause == second.cause else "there were several causes",
        pid=first.pid if first.pid == second.pid else None,
        launches=(first.launches or 0) + (second.launches or 0) or None,
    )


def with_unplaced_losses(session: SessionInfo) -> SessionInfo:
    """Adds a gap over the whole run for the launches that are known to be missing, but not from where."""
    if (unplaced := session.dropped - sum(gap.launches or 0 for gap in session.gaps)) > 0:
        return replace(session, gaps=(Gap(0, None, UNPLACED, launches=unplaced), *session.gaps))
    return session


def gap_notes(gaps: Sequence[Gap]) -> list[str]:
    """One for each cause. A count with neither time nor cause needs none, since every view shows `dropped`."""
    by_cause: defaultdict[str, list[Gap]] = defaultdict(list)
    for gap in gaps:
        by_cause[gap.cause].append(gap)
    return [_note(cause, alike) for cause, alike in by_cause.items() if cause != UNPLACED]


def _note(cause: str, gaps: Sequence[Gap]) -> str:
    counted = sum(gap.launches or 0 for gap in gaps)
    what = f"{counted:,} {'launch is' if counted == 1 else 'launches are'} missing"
    if any(gap.launches is None for gap in gaps):
        what = f"At least {what}" if counted else "Launches may be missing"
    spans = [
        f"from {gap.start_ns / 1e9:.3f} s " + ("on" if gap.end_ns is None else f"to {gap.end_ns / 1e9:.3f} s")
        for gap in gaps
        if is_placed(gap)
    ]
    pids = [str(pid) for pid in dict.fromkeys(gap.pid for gap in gaps) if pid is not None]
    when = f" {text.first_of(list(dict.fromkeys(spans)), MOST_NAMED)}" if spans else ""
    where = f" (pid {text.first_of(pids, MOST_NAMED)})" if pids else ""
    return f"{what}{when}{where}: {cause}."


def is_placed(gap: Gap) -> bool:
    """Whether the recorder knew when it was."""
    return gap.cause not in (UNPLACED, UNCOUNTED)
