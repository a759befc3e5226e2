"""Where one process's host was, sample by sample."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from mage_tui import text
from mage_tui.analysis.launches.arrays import Array
from mage_tui.analysis.trace.window import Trace
from mage_tui.records import Op
from mage_tui.records.host import HostPlace, HostSamples
from mage_tui.snapshot.step import IDLE_CAUSES

FARTHEST_SAMPLE_NS = 25_000_000


class Samples(NamedTuple):
    times: Array
    """In order."""
    at: Array
    """For each, a position in `places`."""
    places: list[HostPlace]

    @classmethod
    def of(cls, trace: Trace, pid: int) -> Self:
        return cls.among(trace.host_places, trace.host_samples, pid)

    @classmethod
    def among(cls, all_places: Iterable[HostPlace], all_batches: Iterable[HostSamples], pid: int) -> Self:
        """Leaves out samples whose place is unknown."""
        places = sorted((each for each in all_places if each.pid == pid), key=lambda each: each.number)
        batches = [each for each in all_batches if each.pid == pid and len(each.places) == len(each.offsets_us)]
        if not places or not batches:
            return cls(np.zeros(0, np.int64), np.zeros(0, np.intp), [])
        times = np.concatenate([each.start_ns + 1000 * np.array(each.offsets_us, np.int64) for each in batches])
        numbers = np.concatenate([np.array(each.places, np.int64) for each in batches])
        known = np.array([each.number for each in places])
        at = np.minimum(np.searchsorted(known, numbers), len(known) - 1)
        kept = np.flatnonzero(known[at] == numbers)
        kept = kept[np.argsort(times[kept], kind="stable")]
        return cls(times[kept], at[kept], places)

    def stretches(self, *, with_lines: bool = True) -> tuple[Array, Array, Array, list[str]]:
        """Returns the starts and ends of the times in which the host did one thing, and their positions in the words.

        Each sample stands for the time that is nearer to it than to another. There must be one.
        """
        times, at, places = self
        words, numbers = np.unique([_doing(each, with_lines) for each in places], return_inverse=True)
        middles = (times[1:] + times[:-1]) // 2
        starts = np.maximum(np.append(times[0], middles), times - FARTHEST_SAMPLE_NS)
        ends = np.minimum(np.append(middles, times[-1] + 1), times + FARTHEST_SAMPLE_NS)
        opens = np.flatnonzero(np.append(True, (np.diff(numbers[at]) != 0) | (starts[1:] > ends[:-1])))
        return starts[opens], ends[np.append(opens[1:], len(ends)) - 1], numbers[at[opens]], words.tolist()


def _doing(place: HostPlace, with_line: bool) -> str:
    in_python = place.op or ("Python" if place.phase == "other" else place.phase)
    doing = in_python if place.activity == "python" else IDLE_CAUSES[place.activity]
    return f"{doing} at {line}" if with_line and (line := user_line(place)) else doing


def user_line(place: HostPlace | Op) -> str | None:
    """Returns the user's own line, or the innermost one where all of the program is installed."""
    return text.source_line(place.user_file, place.user_line) or text.source_line(place.file, place.line)
