"""Loops that work on one item at a time and read each result back, such as a norm for each parameter."""

from typing import NamedTuple

import numpy as np

from mage_tui.analysis.findings.idle_causes import LONG_GAP_NS, Idle
from mage_tui.analysis.findings.loops import LEAST_ITERATIONS
from mage_tui.analysis.launches.arrays import run_starts

TINY_KERNEL_NS = 10_000
"""Kernels so short leave most of the GPU unused, so one launch for all items would take hardly longer."""


class ReadBackLoop(NamedTuple):
    rounds: float
    """Per step."""
    time_ns: float
    """Of all its rounds but one in each step: their kernels and the short gaps between, less our own overhead."""


def read_back_loop(idle: Idle) -> ReadBackLoop | None:
    """A round lies between two read-backs. Those of a loop follow one another, and have about as many launches."""
    steps, launches = idle.scope.steps, idle.launches
    copies = np.flatnonzero(idle.is_judged_copy)
    if steps is None or len(copies) < LEAST_ITERATIONS * steps.count:
        return None
    waits_ns = np.bincount(idle.after, np.where(idle.time_ns < LONG_GAP_NS, idle.own_ns, 0), len(launches))
    sizes = np.diff(copies)
    work_ns, wait_ns = (np.diff(np.cumsum(each)[copies]) for each in (launches.duration, waits_ns))
    # A larger item may take a memset more.
    is_unlike = np.abs(np.diff(sizes, prepend=0)) > 1 + sizes // 10
    lengths = np.diff(run_starts(np.cumsum(is_unlike)), append=len(sizes))
    is_round = (np.repeat(lengths, lengths) >= LEAST_ITERATIONS - 1) & (work_ns < TINY_KERNEL_NS * sizes)
    if (rounds := is_round.sum() / steps.count + 1) < LEAST_ITERATIONS - 0.5:
        return None
    return ReadBackLoop(rounds, float((work_ns + wait_ns)[is_round].sum()))
