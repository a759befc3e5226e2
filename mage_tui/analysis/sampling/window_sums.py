"""What each window launched of each variant."""

from collections.abc import Mapping

import numpy as np

from mage_tui.analysis.launches.arrays import Array, run_starts
from mage_tui.analysis.sampling.windows import Windows

WINDOW_SUM = np.dtype([(name, "<i8") for name in ("pid", "stretch", "variant", "calls", "total_ns")])
"""`stretch` counts from 1. It is 0 before the process's first edge, and for a process that has none."""


def window_sums(launches: Array, windows: Mapping[int, Windows]) -> Array:
    """Returns WINDOW_SUM, without tuning. The sums of several batches of launches can be joined."""
    parts, pids, is_call = [np.empty(0, WINDOW_SUM)], launches["pid"].copy(), ~launches["tuning"]
    for pid in (pids[:1] if (pids == pids[:1]).all() else np.unique(pids)).tolist():
        own = is_call & (pids == pid)
        keys = launches["variant"][own].astype(np.int64)
        if pid in windows:
            keys |= np.searchsorted(windows[pid].start_ns, launches["start"][own], "right") << 32
        order = np.argsort(keys)
        firsts = run_starts(keys[order])
        part, keys = np.empty(len(firsts), WINDOW_SUM), keys[order[firsts]]
        part["pid"], part["stretch"], part["variant"] = pid, keys >> 32, keys & 0xFFFFFFFF
        part["calls"] = np.diff(firsts, append=len(order))
        part["total_ns"] = np.add.reduceat(launches["duration"][own][order], firsts)
        parts.append(part)
    return np.concatenate(parts)
