"""The launches that have not ended: in flight while the run goes on, and suspects after it."""

from mage_tui import text
from mage_tui.records import SessionInfo, Unfinished
from mage_tui.snapshot import Snapshot
from mage_tui.ui.draw.spans import Line, blank, elide, joined, labelled, shorten, spread
from mage_tui.ui.widgets.canvas import key_hints
from mage_tui.ui.widgets.key_names import key_for

_INDENT = 3


def brief_lines(snapshot: Snapshot | None, width: int, most_listed: int) -> list[Line]:
    """For the header. Each stream's first launch comes before any that only waits its turn."""
    if snapshot is None or not snapshot.unfinished:
        return []
    firsts = _firsts(snapshot)
    lines = [
        spread(_headline(snapshot), [blank(2), *key_hints((key_for("session.notes", "n"), "all")), blank(1)], width)
    ]
    for launch in firsts[:most_listed]:
        name = shorten(text.printable(launch.name), width // 3)
        shapes = ", ".join(text.argument(each) for each in launch.arguments or () if each.shape is not None)
        queue = [each for each in snapshot.unfinished if (each.pid, each.stream) == (launch.pid, launch.stream)]
        behind = sum(1 + each.behind for each in queue) - 1
        facts = _facts(launch, snapshot, shapes, f"{text.count(behind)} behind it" if behind else "")
        lines.append(elide([blank(_INDENT), (name, "bold"), blank(2), *facts], width - 1))
    return lines


def full_lines(snapshot: Snapshot | None, width: int) -> list[Line]:
    if snapshot is None or not snapshot.unfinished:
        return []
    lines = labelled([blank(1), _badge(snapshot.session)], [_explanation(snapshot)], 16, width)
    firsts = _firsts(snapshot)
    for launch in snapshot.unfinished:
        is_first = any(launch is each for each in firsts)
        name: Line = [(text.printable(launch.name), "bold" if is_first else ""), blank(2)]
        facts = _facts(launch, snapshot, "", "" if is_first else "queued")
        lines += labelled([(" ▸" if is_first else "", "accent")], [*name, *facts], _INDENT, width)
        arguments = (f"{each.name}={text.argument(each)}" for each in launch.arguments or ())
        if listed := text.printable("  ".join(arguments)):
            lines += labelled([], [(listed, "muted")], _INDENT + 2, width)
        if launch.behind:
            lines.append([blank(_INDENT), (f"and {text.count(launch.behind)} more behind it", "muted")])
    return lines


def _firsts(snapshot: Snapshot) -> list[Unfinished]:
    firsts: dict[tuple[int, int | None], Unfinished] = {}
    for launch in snapshot.unfinished:
        firsts.setdefault((launch.pid, launch.stream), launch)
    return list(firsts.values())


def _badge(session: SessionInfo) -> tuple[str, str]:
    if session.status == "running":
        return " in flight ", "accent bold reverse"
    return (" unfinished " if session.status == "lost" else " never ended "), "warning bold reverse"


def _explanation(snapshot: Snapshot) -> tuple[str, str]:
    count = sum(1 + launch.behind for launch in snapshot.unfinished)
    launches, streams = f"{text.count(count)} {'launch' if count == 1 else 'launches'}", len(_firsts(snapshot))
    launches += f" on {streams} streams" if streams > 1 else ""
    if snapshot.session.status == "running":
        return f"{launches}, counted once ended.", ""
    if snapshot.session.status == "lost":
        return f"{launches}, when the recording was cut off.", "warning"
    suspect = "it" if count == 1 else "the first" if streams == 1 else "the first of each"
    return f"{launches}; suspect {suspect}.", "warning"


def _headline(snapshot: Snapshot) -> Line:
    return [blank(1), _badge(snapshot.session), blank(1), _explanation(snapshot)]


def _facts(launch: Unfinished, snapshot: Snapshot, shapes: str, place: str) -> Line:
    waited = text.elapsed(max(0, snapshot.session.elapsed_ns - launch.since_ns))
    several = any(each.pid != launch.pid for each in snapshot.unfinished)
    parts: list[Line] = [
        [("for " if snapshot.session.status == "running" else "waited ", "muted"), (waited, "bold")],
        [(f"pid {launch.pid}", "muted")] if several else [],
        [("grid ", "muted"), (text.dim3(launch.grid), "")] if launch.grid else [],
        [(text.printable(shapes), "")] if shapes else [],
        [(f"stream {launch.stream}", "muted")] if launch.stream is not None else [],
        [(place, "muted")] if place else [],
    ]
    return joined(parts)
