"""What the history browser shows of a session, and of one kernel across sessions."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mage_tui.analysis.aggregate.grouping import Groups, row_key
from mage_tui.analysis.aggregate.rows import Table
from mage_tui.analysis.aggregate.totals import merge
from mage_tui.analysis.diff.matching import Unit, match_kernels
from mage_tui.analysis.diff.samples import Sample, made_whole
from mage_tui.errors import MageError
from mage_tui.records import Kernel, Variant
from mage_tui.snapshot import HistoryEntry
from mage_tui.snapshot.browsing import KernelRun, KernelSum, Preview
from mage_tui.store.read.reader import SessionReader
from mage_tui.store.read.state import State


def preview(entry: HistoryEntry) -> Preview:
    with SessionReader(Path(entry.path)) as session, session.reading() as state:
        ids = {row_key(kernel_id): kernel_id for kernel_id, _, _ in state.variants.values()}
        rows = Table(Groups("name"), state.variants, state.totals, ()).lazy_rows()
        kernels = (
            KernelSum(
                ids[row.key],
                row.name,
                row.full_name,
                row.kind,
                row.clock,
                row.calls,
                row.total_ns,
                entry.path,
                row.share,
            )
            for row in rows
            if row.calls
        )
        devices = sorted(state.devices.values(), key=lambda device: not device.used)
        return Preview(
            tuple(kernels),
            next(filter(None, (device.driver for device in devices)), None),
            state.header.host,
            os.path.realpath(entry.path) if os.path.islink(entry.path) else None,
        )


def kernel_runs(kernel: KernelSum, entries: Sequence[HistoryEntry]) -> list[KernelRun]:
    """The kernel in each session that can be read and that called it. It is matched as `diff` matches it."""
    with SessionReader(Path(kernel.path)) as session, session.reading() as state:
        own = list(_samples(state, kernel).values())
        wanted = {each for kernel_id, each, _ in state.variants.values() if kernel_id == kernel.id}
    runs = []
    for entry in entries:
        with suppress(MageError), SessionReader(Path(entry.path)) as session, session.reading() as state:
            samples = _samples(state, kernel)
            pairs = match_kernels(own, list(samples.values()))
            found = {each for old, new in pairs if old and new and _is_of(old, wanted) for each in new.samples}
            if found:
                runs.append(_run(kernel, entry, state, [key for key, each in samples.items() if each in found]))
    return runs


def _samples(state: State, kernel: KernelSum) -> dict[int, Sample]:
    """By variant, in the order of their first launches. Only Inductor's kernels can match one of another name."""

    def may_match(other: Kernel) -> bool:
        return other.kind == "inductor" if kernel.kind == "inductor" else other.name == kernel.name

    alike = [key for key in sorted(state.totals) if may_match(state.variants[key][1])]
    same_clock = [key for key in alike if state.variants[key][1].clock == kernel.clock]
    return made_whole(state.variants, {}, {key: state.totals[key] for key in same_clock or alike})


def _is_of(unit: Unit, kernels: set[Kernel]) -> bool:
    return any(each.kernel in kernels for each in unit.samples)


def _run(kernel: KernelSum, entry: HistoryEntry, state: State, variant_ids: list[int]) -> KernelRun:
    totals, found = merge([state.totals[key] for key in variant_ids]), state.variants[variant_ids[0]][1]
    shapes = frozenset(_shape(*state.variants[key][1:]) for key in variant_ids)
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
