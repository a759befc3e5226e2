"""Saves a window of a session as a session of its own, whose clock starts with the window."""

import sqlite3
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from mage_tui.analysis.aggregate.totals import summarize, trend_step_ns
from mage_tui.analysis.launches.arrays import OPEN, Array
from mage_tui.analysis.launches.range_edges import RANGE_EDGE
from mage_tui.errors import MageError
from mage_tui.records import Gap, SessionInfo
from mage_tui.snapshot import HistoryEntry, Query
from mage_tui.store.copies.copying import Copy, Graft
from mage_tui.store.format import chunks
from mage_tui.store.format.process_totals import count_processes
from mage_tui.store.history import history
from mage_tui.store.read.busy import busy_ns_by_device, devices_by_variant
from mage_tui.store.read.cards import sample_numbers
from mage_tui.store.read.contents import Contents
from mage_tui.store.read.range_index import Ranges

PROFILED = "The program's cudaProfilerStart"
"""Begins each note of a run about the windows saved from it, which those windows leave out."""
STRETCHES = "The time between its {count:,} stretches is left out, so idle time is not judged."
DROPPED = "Dropped launches are counted for each gap that touches this window, and may lie outside it."
SERIALS = 0xFFFF


class EmptyWindow(MageError):
    pass


class Destination:
    """Claims its file at once, so that a mistake shows before any wait, and gives it up if nothing is saved."""

    def __init__(self, output: Path | None = None, *, force: bool = False, name: str | None = None) -> None:
        history.check_name(name)
        self.id, self.name = history.new_id(), name
        self.path = history.claim(self.id, output, force=force)
        self._is_saved = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._is_saved:
            history.give_up(self.id, self.path)

    def save(self, copy: Copy) -> None:
        try:
            copy.save(self.path)
        except (OSError, sqlite3.Error) as error:
            raise MageError(f"Cannot write {self.path}: {error}.") from error
        self._is_saved = True


@dataclass(frozen=True, eq=False)
class Window:
    """What a query counts of a session, at one moment."""

    connection: sqlite3.Connection
    row: sqlite3.Row
    session: SessionInfo
    contents: Contents
    ranges: Ranges
    query: Query
    launches: Array
    spans: tuple[Array, Array]
    is_cut: tuple[bool, bool]
    notes: Sequence[str]
    gaps: Sequence[Gap]


def save_window(window: Window, destination: Destination) -> HistoryEntry:
    starts, ends = window.spans
    if not len(window.launches) or not len(starts):
        raise EmptyWindow(" ".join(["The window holds no launches, so nothing was saved.", *window.notes]))
    source, row, parent = window.connection, window.row, window.session
    # A launch that ends in the window may have begun before it.
    origin_ns = min(int(starts[0]), int(window.launches["start"][0]))
    first_ns, last_ns = int(starts[0]) - origin_ns, int(ends[-1]) - origin_ns
    with closing(Copy()) as copy:
        graft = Graft(copy, -origin_ns)
        variants = np.unique(window.launches["variant"]).tolist()
        cards = _add_cards(copy, graft, window, variants)
        graft.add_variants(source, window.contents, variants)
        graft.add_events(window.contents, window.query.pid)
        graft.add_ranks(dict(map(tuple, source.execute("SELECT pid, rank FROM ranks"))))
        _add_ranges(copy, graft, window)
        launches = graft.moved_launches(window.launches)
        _add_launches(copy, launches)
        totals = summarize(launches, first_ns, trend_step_ns(last_ns - first_ns))
        copy.put_totals(totals)
        gaps = graft.moved_gaps(window.gaps)
        session = replace(
            parent,
            gaps=gaps,
            dropped=sum(gap.launches or 0 for gap in gaps),
            id=destination.id,
            name=destination.name,
            parent=parent.id,
            started_at=parent.started_at + origin_ns / 1e9,
            status="finished",
            exit_code=None,
            elapsed_ns=last_ns,
            calls=sum(each.calls for each in totals.values()),
            total_ns=sum(each.total_ns for each in totals.values()),
        )
        copy.describe(
            session,
            _notes(window, origin_ns),
            **{name: row[name] for name in ("host", "gpu_note")},
            has_gaps=bool(row["has_gaps"] or dict(row).get("left_out_ns")),
            first_launch_ns=first_ns,
            last_end_ns=last_ns,
            begins_late=window.is_cut[0],
            ends_early=window.is_cut[1],
            left_out_ns=int((starts[1:] - ends[:-1]).sum()),
        )
        destination.save(copy)
    return HistoryEntry(session, str(destination.path), gpu=history.gpu_label(cards))


def _add_cards(copy: Copy, graft: Graft, window: Window, variants: list[int]) -> list[str]:
    """Returns the names of those that were used."""
    source, launches = window.connection, window.launches
    start_ns, end_ns = int(window.spans[0][0]), int(window.spans[1][-1])
    cards = {key: window.contents.variants[key][2].device for key in variants}
    own = {card for card in cards.values() if card is not None and window.query.pid is not None}
    devices = graft.add_devices(source, None, own)
    timed = {key for (key,) in source.execute("SELECT id FROM devices WHERE busy_ns IS NOT NULL")}
    for device in devices:
        graft.add_samples(source, device.id, *sample_numbers(source, device.id, (start_ns, end_ns)))
    timed &= {device.id for device in devices}
    busy_ns = busy_ns_by_device(launches, devices_by_variant(window.contents.variants), timed, start_ns, end_ns)
    copy.set_busy({graft.devices[device]: each for device, each in busy_ns.items()})
    return [device.name for device in devices if device.used and device.name]


def _add_launches(copy: Copy, launches: Array) -> None:
    for first in range(0, len(launches), chunks.MOST_LAUNCHES):
        part = launches[first : first + chunks.MOST_LAUNCHES]
        span = {"first_start_ns": int(part["start"][0]), "last_end_ns": int((part["start"] + part["duration"]).max())}
        columns = {"count": len(part), "data": chunks.encode(part), "orders": chunks.encode_orders(part)}
        copy.put("launch_chunks", [span | columns])
        count_processes(copy.connection, part)


def _add_ranges(copy: Copy, graft: Graft, window: Window) -> None:
    """Those that are open at some time in the window, or while its launches are made, which may be much earlier."""
    ranges, launches = window.ranges.all, window.launches
    wanted = (ranges["begin"] <= window.spans[1][-1]) & (ranges["end"] >= window.spans[0][0])
    for pid in np.unique(launches["pid"]):
        orders = launches["order"][launches["pid"] == pid]
        wanted |= (ranges["pid"] == pid) & (ranges["begin_order"] < orders.max()) & (ranges["end_order"] > orders.min())
    ranges = ranges[wanted if window.query.pid is None else wanted & (ranges["pid"] == window.query.pid)]
    counts = Counter(ranges["name"].tolist())
    graft.add_range_names({key: name for key, name in window.ranges.names.items() if key in counts})
    copy.set_range_counts({graft.range_names[key]: count for key, count in counts.items()})
    edges = graft.moved_edges(_edges_of(ranges))
    for number, first in enumerate(range(0, len(edges), chunks.MOST_LAUNCHES), 1):
        part = edges[first : first + chunks.MOST_LAUNCHES]
        copy.put("range_chunks", [{"id": number, "count": len(part), "data": chunks.encode_edges(part)}])


def _edges_of(ranges: Array) -> Array:
    ranges = ranges[np.lexsort((ranges["begin_order"], ranges["name"], ranges["pid"]))]
    sides = np.zeros((2, len(ranges)), RANGE_EDGE)
    for side, edge in zip(sides, ("begin", "end"), strict=True):
        side["time"], side["order"], side["ends"] = ranges[edge], ranges[f"{edge}_order"], edge == "end"
        side["name"], side["pid"], side["serial"] = ranges["name"], ranges["pid"], np.arange(len(ranges)) % SERIALS + 1
    edges: Array = sides.T[sides.T["order"] != OPEN]
    return edges


def _notes(window: Window, origin_ns: int) -> list[str]:
    query, (starts, ends) = window.query, window.spans
    limits = [f"from {origin_ns / 1e9:.3f} s to {ends[-1] / 1e9:.3f} s"]
    limits += [f"{word} {value}" for word, value in (("range", query.range), ("pid", query.pid)) if value is not None]
    notes = [f"A window of session {window.session.id}: {', '.join(limits)}.", *window.notes]
    if len(starts) > 1:
        notes.append(STRETCHES.format(count=len(starts)))
    if any(gap.launches for gap in window.gaps):
        notes.append(DROPPED)
    inherited = [str(note) for (note,) in window.connection.execute("SELECT text FROM notes ORDER BY id")]
    return notes + [note for note in inherited if PROFILED not in note]
