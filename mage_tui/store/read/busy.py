"""How busy the GPUs were: over all the time counted, and once the job had started up."""

import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mage_tui.analysis.aggregate.start_up import MOST_WORK_SHARE, start_up_end_ns
from mage_tui.analysis.launches.arrays import ORDERED_LAUNCH, Array, by_start, concatenated, union
from mage_tui.analysis.launches.intervals import length, missing_time
from mage_tui.records import Gap, Kernel, SessionInfo, Variant
from mage_tui.snapshot import Steady
from mage_tui.store.format.gaps import is_placed
from mage_tui.store.format.process_totals import UNKNOWN_CARD
from mage_tui.store.read.selection import Chunk, decode_chunk, read_chunk

MOST_START_UP_LAUNCHES = 250_000
GROWTH = 1.25
"""A live run's start-up is looked for again each time that its GPU time has grown by this factor."""
MOST_MISSING_SHARE = 0.01
LEAST_DIFFERENCE = 0.01

Variants = Mapping[int, tuple[int, Kernel, Variant]]


def devices_by_variant(variants: Variants) -> Array:
    devices = np.full(max(variants, default=0) + 1, UNKNOWN_CARD)
    devices[list(variants)] = [UNKNOWN_CARD if each.device is None else each.device for _, _, each in variants.values()]
    return devices


def busy_ns_by_device(
    launches: Array, by_variant: Array, devices: Iterable[int], start_ns: int, end_ns: int
) -> dict[int, int]:
    """The time between two moments in which each of `devices` ran any of these launches."""
    busy_ns, starts, ran_on = {}, launches["start"].copy(), by_variant[launches["variant"]]
    ends = starts + launches["duration"]
    for device in devices:
        own = slice(None) if (ran_on == device).all() else ran_on == device
        firsts, lasts = np.clip(union(starts[own], ends[own]), start_ns, end_ns)
        busy_ns[device] = int((lasts - firsts).sum())
    return busy_ns


def share_of(busy_ns: Mapping[int, int], span_ns: int) -> float | None:
    """The mean over the devices."""
    return min(1.0, sum(busy_ns.values()) / len(busy_ns) / span_ns) if busy_ns and span_ns > 0 else None


def hide_busy_time(gaps: Sequence[Gap], session: SessionInfo, busy_ns: Mapping[int, int]) -> bool:
    """Whether so much may be missing that it would pass for idle time. Less leaves a lower bound."""
    uncounted_ns = length(missing_time(gap for gap in gaps if gap.launches is None))
    placed = sum(gap.launches or 0 for gap in gaps if is_placed(gap))
    is_long = uncounted_ns > MOST_MISSING_SHARE * max(busy_ns.values(), default=0)
    return is_long or placed > MOST_MISSING_SHARE * session.calls


class StartUp(NamedTuple):
    end_ns: int
    busy_ns: dict[int, int]
    """Until then, by device."""


def steady_of(start_up: StartUp, busy_ns: Mapping[int, int], last_ns: int, whole_share: float) -> Steady | None:
    """None where it would read the same as the whole run."""
    later_ns = {device: busy_ns[device] - start_up.busy_ns.get(device, 0) for device in busy_ns}
    share = share_of(later_ns, last_ns - start_up.end_ns)
    return None if share is None or abs(share - whole_share) < LEAST_DIFFERENCE else Steady(start_up.end_ns, share)


def find_start_up(
    connection: sqlite3.Connection, by_variant: Array, total_ns: int, span_ns: tuple[int, int], pid: int | None = None
) -> StartUp:
    """`span_ns` runs from the first launch to the last moment counted. Only the busy time is that of `pid`."""
    launches = _first_launches(connection, total_ns)
    end_ns = start_up_end_ns(launches, total_ns, *span_ns)
    launches = launches[: np.searchsorted(launches["start"], end_ns)]
    own = launches if pid is None else launches[launches["pid"] == pid]
    devices = np.unique(by_variant[own["variant"]]).tolist()
    return StartUp(end_ns, busy_ns_by_device(own, by_variant, devices, span_ns[0], end_ns))


class StartUps:
    """Remembers a session's start-up for as long as the session changes little."""

    def __init__(self) -> None:
        self._found: StartUp | None = None
        self._found_for: tuple[int | None, int] = None, 0

    def find(
        self,
        connection: sqlite3.Connection,
        session: SessionInfo,
        variants: Variants,
        span_ns: tuple[int, int],
        pid: int | None,
    ) -> StartUp:
        known_pid, known_ns = self._found_for
        most_ns = known_ns * GROWTH if session.status == "running" else known_ns
        if self._found is None or known_pid != pid or not known_ns <= session.total_ns <= most_ns:
            self._found = find_start_up(connection, devices_by_variant(variants), session.total_ns, span_ns, pid)
            self._found_for = pid, session.total_ns
        return self._found


def _first_launches(connection: sqlite3.Connection, total_ns: int) -> Array:
    """By start, all up to some moment: enough to hold any start-up."""
    parts, work_ns = [np.empty(0, ORDERED_LAUNCH)], 0
    select = "SELECT first_start_ns, id, last_end_ns, count FROM launch_chunks ORDER BY first_start_ns"
    for first_start_ns, *listed in connection.execute(select).fetchall():
        if sum(map(len, parts)) >= MOST_START_UP_LAUNCHES or work_ns > 1.2 * MOST_WORK_SHARE * total_ns:
            # Chunks overlap in time, and a stretch with only some of its launches would look idle.
            read = concatenated(parts)
            return by_start(read[read["start"] <= first_start_ns])
        chunk = Chunk(*listed)
        if (launches := decode_chunk(read_chunk(connection, chunk), chunk)) is not None:
            parts.append(launches)
            work_ns += int(launches["duration"].sum(where=~launches["tuning"]))
    return by_start(concatenated(parts))
