"""A process's rank as its launcher gave it. One that torch.distributed gives later takes its place."""

from pathlib import Path

from mage_tui.system.rank_variables import rank_in


def launcher_rank(pid: int) -> int | None:
    try:
        return rank_in(Path(f"/proc/{pid}/environ").read_bytes().decode(errors="replace").split("\0"))
    except OSError:
        return None
