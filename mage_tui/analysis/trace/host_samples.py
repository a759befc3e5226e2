"""Where one process's host was, sample by sample."""

from typing import NamedTuple, Self

import numpy as np

from mage_tui import text
from mage_tui.analysis.launches.arrays import Array
from mage_tui.analysis.trace.window import Trace
from mage_tui.records import Op
from mage_tui.records.host import HostPlace


class Samples(NamedTuple):
    times: Array
    """In order."""
    at: Array
    """For each, a position in `places`."""
    places: list[HostPlace]

    @classmethod
    def of(cls, trace: Trace, pid: int) -> Self:
        """Leaves out samples whose place is unknown."""
        places = sorted((each for each in trace.host_places if each.pid == pid), key=lambda each: each.number)
        batches = [each for each in trace.host_samples if each.pid == pid and len(each.places) == len(each.offsets_us)]
        if not places or not batches:
            return cls(np.zeros(0, np.int64), np.zeros(0, np.intp), [])
        times = np.concatenate([each.start_ns + 1000 * np.array(each.offsets_us, np.int64) for each in batches])
        numbers = np.concatenate([np.array(each.places, np.int64) for each in batches])
        known = np.array([each.number for each in places])
        at = np.minimum(np.searchsorted(known, numbers), len(known) - 1)
        kept = np.flatnonzero(known[at] == numbers)
        kept = kept[np.argsort(times[kept], kind="stable")]
        return cls(times[kept], at[kept], places)


def user_line(place: HostPlace | Op) -> str | None:
    """Returns the user's own line, or the innermost one where all of the program is installed."""
    return text.source_line(place.user_file, place.user_line) or text.source_line(place.file, place.line)
