"""What the history browser shows of a session, and of one kernel across sessions."""

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from mage_tui.analysis.aggregate.grouping import Groups, row_key
from mage_tui.analysis.aggregate.rows import Table
from mage_tui.analysis.aggregate.totals import TotalsByVariant, merge
from mage_tui.analysis.diff.matching import Unit, match_kernels
from mage_tui.analysis.diff.samples import Sample, made_whole
from mage_tui.errors import MageError
from mage_tui.records import Kernel, Variant
from mage_tui.snapshot import HistoryEntry, Query
from mage_tui.snapshot.browsing import KernelRun, KernelSum, Preview
from mage_tui.store.read.build_snapshot import Cache, totals_of
from mage_tui.store.read.reader import SessionReader
from mage_tui.store.read.session_file import SessionFile
from mage_tui.store.read.table_cache import TableCache


def preview(entry: HistoryEntry) -> Preview:
    with _tables(entry.path, lambda _: False) as (tables, connection):
        ids = {row_key(kernel_id): kernel_id for kernel_id, _, _ in tables.variants.values()}
        kernels = []
        for row in Table(Groups("name"), tables.variants, _totals(entry, tables), ()).lazy_rows():
            described = ids[row.key], row.name, row.full_name, row.kind, row.clock
            sums = row.calls, row.total_ns, entry.path, row.share, entry.is_sampled
            kernels += [KernelSum(*described, *sums)] if row.calls else []
        first_driver = "SELECT driver FROM devices WHERE driver NOTNULL ORDER BY used DESC"
        driver, host = connection.execute(f"SELECT ({first_driver}), host FROM session").fetchone()
        kept_at = os.path.realpath(entry.path) if os.path.islink(entry.path) else None
        return Preview(tuple(kernels), driver and str(driver), host and str(host), kept_at)


def kernel_runs(kernel: KernelSum, entries: Sequence[HistoryEntry]) -> list[KernelRun]:
    """The kernel in each session that can be read and that called it. It is matched as `diff` matches it."""

    def may_match(other: Kernel) -> bool:
        """Only Inductor's kernels can match one of another name."""
        return other.kind == "inductor" if kernel.kind == "inductor" else other.name == kernel.name

    def samples_in(tables: TableCache) -> dict[int, Sample]:
        """By variant, in the order of their first launches."""
        alike = [key for key in sorted(tables.totals) if may_match(tables.variants[key][1])]
        same_clock = [key for key in alike if tables.variants[key][1].clock == kernel.clock]
        return made_whole(tables.variants, {}, {key: tables.totals[key] for key in same_clock or alike})

    with _tables(kernel.path, may_match) as (tables, _):
        own = list(samples_in(tables).values())
        wanted = {each for kernel_id, each, _ in tables.variants.values() if kernel_id == kernel.id}
    runs = []
    for entry in entries:
        with suppress(MageError), _tables(entry.path, may_match) as (tables, _):
            samples = samples_in(tables)
            pairs = match_kernels(own, list(samples.values()))
            if found := {each for old, new in pairs if old and new and _is_of(old, wanted) for each in new.samples}:
                runs.append(_run(kernel, entry, tables, [key for key, each in samples.items() if each in found]))
    return runs


@contextmanager
def _tables(path: str, wanted: Callable[[Kernel], bool]) -> Iterator[tuple[TableCache, sqlite3.Connection]]:
    """Less than a whole state, since the history reads many sessions."""
    with SessionFile(Path(path)) as file:
        file.upgrade()
        with file.reading() as (connection, header):
            (tables := TableCache(wanted)).catch_up(connection, header.revision)
            yield tables, connection


def _totals(entry: HistoryEntry, tables: TableCache) -> TotalsByVariant:
    """A sampled session's are estimates, which take its launches."""
    if not entry.is_sampled:
        return tables.totals
    with SessionReader(Path(entry.path)) as session, session.reading() as state:
        totals = totals_of(state, Query(), Cache())
    # A live run may have gone on since the tables were read.
    return totals.where(totals.ids <= len(tables.variants))


def _is_of(unit: Unit, kernels: set[Kernel]) -> bool:
    return any(each.kernel in kernels for each in unit.samples)


def _run(kernel: KernelSum, entry: HistoryEntry, tables: TableCache, variant_ids: list[int]) -> KernelRun:
    by_variant = _totals(entry, tables)
    totals, found = merge([by_variant[key] for key in variant_ids]), tables.variants[variant_ids[0]][1]
    shapes = frozenset(_shape(*tables.variants[key][1:]) for key in variant_ids)
    renumbered = found.full_name if kernel.kind == "inductor" and found.full_name != kernel.full_name else None
    median_ns = totals.median_and_p99_ns[0] or 0.0
    return KernelRun(entry, found.clock, totals.calls, totals.total_ns, median_ns, shapes, renumbered)


def _shape(kernel: Kernel, variant: Variant) -> str:
    """Tensors tell the size best, since a new block size changes the grid too."""
    arguments = variant.arguments if variant.arguments is not None else variant.op.arguments if variant.op else ()
    if tensors := [(each.dtype, each.shape) for each in arguments if each.shape is not None]:
        return f"shapes {tensors}"
    is_sized = kernel.kind in ("memcpy", "memset") and variant.cost.bytes is not None
    return f"sizes {variant.cost.bytes}" if is_sized else f"grids {variant.grid}"
