"""The launches that have not ended, as lines of text."""

from mage_tui import text
from mage_tui.report.text_table import wrap
from mage_tui.snapshot import Snapshot

IN_FLIGHT = "Launches still in flight. The first on each stream is the one that runs, or that the rest wait for:"
SUSPECTS = "Launches that never ended. After an illegal memory access or a hang, suspect the first on each stream:"
LEFT_QUEUED = "Launches that had not ended when the program did:"
MOST_LISTED = 12


def unfinished_lines(snapshot: Snapshot, width: int) -> list[str]:
    status, launches = snapshot.session.status, snapshot.unfinished
    lines = wrap({"running": IN_FLIGHT, "finished": LEFT_QUEUED}.get(status, SUSPECTS), width)
    several = len({each.pid for each in launches}) > 1
    for each in launches[:MOST_LISTED]:
        parts = [f"pid {each.pid}"] * several + [f"stream {each.stream}"]
        parts += [f"grid {text.dim3(each.grid)}"] * (each.grid is not None)
        parts += [f"{item.name}={text.argument(item)}" for item in each.arguments or ()]
        first, *rest = wrap(f"{each.name} · {', '.join(parts)}", width - 4)
        lines += [f"  {first}", *(f"    {line}" for line in rest)]
        if each.behind:
            lines.append(f"  … {text.count(each.behind)} more behind it")
    return lines + [f"  … {len(launches) - MOST_LISTED} more"] * (len(launches) > MOST_LISTED)
