"""Adds the counters of a rerun under ncu to an ended session. Its launches and times stay as they are."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mage_tui import text
from mage_tui.analysis.aggregate.counter_means import mean_counters, measured_cost
from mage_tui.analysis.aggregate.totals import Totals
from mage_tui.analysis.names.short_names import short_name
from mage_tui.errors import FileError, MageError
from mage_tui.records import Cost, Counters, Dim3, Provenance, Variant, clocks
from mage_tui.store.format import database
from mage_tui.store.format.record_rows import cost_columns, to_row
from mage_tui.store.read.reader import SessionReader
from mage_tui.store.read.state import State

MOST_NAMED = 3
UNLIKE_CALLS = (
    "Its calls differ too much in time for the first ones' counters to represent all. `run --ops` separates them."
)
_WEAK_SOURCES = (None, "estimate", "upper_bound", "counters")
"""Any other cost tells the least that must cross DRAM, which a wasteful kernel's measured traffic would hide."""

Shape = tuple[Dim3 | None, Dim3 | None, int | None, int | None]
"""Grid, block, registers and shared bytes."""


class Profiled(NamedTuple):
    """One launch of the rerun."""

    full_name: str
    shape: Shape
    counters: Counters
    gpu: str | None


def attach(
    path: Path, launches: Sequence[Profiled], report: Path | None, *, from_the_first: bool, trouble: str | None = None
) -> str:
    """`from_the_first` says that one process made `launches`, and that none was skipped. Returns what was done."""
    database.check_header(path)
    try:
        with closing(database.connect(path, isolation_level=None, timeout=30)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            with SessionReader(path) as session, session.reading() as state:
                found = _matches(state, launches, is_in_order=from_the_first and _is_whole(state))
            _store(connection, state, found, report)
            note = " ".join(filter(None, [_account(state, set(found)), trouble]))
            connection.execute("REPLACE INTO notes (text) VALUES (?)", [note])
            connection.execute("COMMIT")
            return note
    except sqlite3.Error as error:
        raise FileError(f"Cannot add the counters to {path}: {error}.") from error


def _is_whole(state: State) -> bool:
    header = state.header
    return (
        not (header.info.parent or header.info.gaps or state.recorded or state.windows)
        and header.launches_cut_ns is None
    )


def _store(connection: sqlite3.Connection, state: State, found: dict[int, list[Counters]], report: Path | None) -> None:
    revision = state.header.revision + 1
    for variant_id, measured in found.items():
        variant, counters = state.variants[variant_id][2], mean_counters([(each, 1) for each in measured])
        fields = {"counters": to_row(Variant(counters=counters))["counters"], "revision": revision}
        if variant.cost.source in _WEAK_SOURCES and (cost := _cost(variant, counters, state.totals[variant_id])):
            fields |= cost_columns(cost)
        database.update_stored_row(connection, "variants", fields, variant_id)
    provenance = state.header.info.provenance or Provenance()
    provenance = replace(provenance, native_files=(*provenance.native_files, *([str(report)] if report else [])))
    database.update_stored_row(connection, "session", to_row({"revision": revision, "provenance": provenance}))


def _matches(state: State, launches: Sequence[Profiled], *, is_in_order: bool) -> dict[int, list[Counters]]:
    """Matches counters to variants. Those that ncu cannot tell apart are matched by launch order, or skipped."""
    gpus: dict[int | None, str | None] = {device.id: device.name for device in state.devices.values()}
    alike: defaultdict[tuple[str, Shape, str | None], list[Counters]] = defaultdict(list)
    for each in launches:
        alike[each.full_name, each.shape, each.gpu].append(each.counters)
    by_shape: defaultdict[Shape, list[int]] = defaultdict(list)
    for key in state.totals:
        variant = state.variants[key][2]
        by_shape[variant.grid, variant.block, variant.registers, variant.shared_bytes].append(key)
    found: defaultdict[int, list[Counters]] = defaultdict(list)
    problem = (
        "None of the launches that ncu measured has the name, grid, block, registers and shared memory of one here."
    )
    for (full_name, shape, gpu), measured in alike.items():
        named = _named(state, by_shape[shape], full_name)
        candidates = [key for key in named if gpus.get(state.variants[key][2].device) in (None, gpu)]
        if named and not candidates:
            problem = f"ncu ran on {gpu or 'an unknown gpu'}, which is not this session's."
        elif len({_apart_from_its_gpu(state, key) for key in candidates}) == 1:
            found.update(dict.fromkeys(candidates, measured))
        elif candidates and is_in_order:
            for key, counters in zip(_first_launches(state, candidates, len(measured)), measured, strict=False):
                found[key].append(counters)
        elif candidates:
            problem = (
                "Its variants are launched alike, and the order of launches that would tell them apart is unknown."
            )
    if not found:
        raise MageError(
            f"No counters were attached. {problem}", "`mage-tui run --backend ncu` records them by themselves."
        )
    return found


def _named(state: State, variants: Sequence[int], full_name: str) -> list[int]:
    """nsys spells C++ names in its own way, so there a short name that only one kernel has will do."""
    kernels = {key: state.variants[key][1] for key in variants}
    same = [key for key, kernel in kernels.items() if kernel.full_name == full_name]
    akin = [
        key
        for key, kernel in kernels.items()
        if clocks.traits(kernel.clock).has_own_spelling and kernel.name == short_name(full_name)
    ]
    return same or (akin if len({kernels[key] for key in akin}) == 1 else [])


def _apart_from_its_gpu(state: State, key: int) -> object:
    kernel_id, _, variant = state.variants[key]
    return kernel_id, replace(variant, device=None, cost=Cost(), counters=None)


def _first_launches(state: State, variants: Sequence[int], count: int) -> list[int]:
    """Their variants. A tuner runs as many trials as fit its time, so nothing after a trial can be paired."""
    first: list[int] = []
    for chunk in sorted(state.chunks, key=lambda each: each.first_start_ns):
        if (launches := state.bulk.launches(chunk)) is None:
            break
        for launch in np.sort(launches[np.isin(launches["variant"], variants)], order="start"):
            first.append(int(launch["variant"]))
            if launch["tuning"] or len(first) == count:
                return first
    return first


def _cost(variant: Variant, counters: Counters, totals: Totals) -> Cost | None:
    """Returns the cost that the counters give, or None to keep the variant's own."""
    cost = measured_cost(counters)
    if cost.source is None or (cost.flops is None and variant.cost.source == "upper_bound"):
        return None
    median_ns, p99_ns = totals.median_and_p99_ns
    if median_ns is None or p99_ns is None or totals.min_ns is None:
        return cost
    # One variant of a library kernel may hide many shapes. A microsecond or two is the noise of the shortest.
    if median_ns <= 1.25 * totals.min_ns + 1000 and p99_ns <= 1.5 * median_ns + 2000:
        return cost
    return Cost(note=UNLIKE_CALLS) if variant.cost.source is None else None


def _account(state: State, attached: set[int]) -> str:
    kernels = {state.variants[key][0]: state.variants[key][1].name for key in sorted(attached)}
    listed = text.first_of(list(dict.fromkeys(kernels.values())), MOST_NAMED)
    called = {key for key in state.totals if state.variants[key][0] in kernels and state.totals[key].calls}
    part = f" ({len(called & attached):,} of {len(called):,} variants)" if called - attached else ""
    return (
        f"Counters of {listed}{part} are from a rerun under ncu, {text.moment(time.time())}. All times are this run's."
    )
