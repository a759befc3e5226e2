"""Writes a starter task that repeats a kernel's recorded launch."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mage_tui import text
from mage_tui.errors import MageError
from mage_tui.records import Source
from mage_tui.scan import kernel_picking
from mage_tui.scan.project import Project
from mage_tui.scan.source_files import Files
from mage_tui.scan.starter.from_native import native_task
from mage_tui.scan.starter.from_session import session_task
from mage_tui.scan.starter.recorded_source import recorded_function, same_function
from mage_tui.scanned import Starter
from mage_tui.snapshot import Query, VariantDetail
from mage_tui.store.read.reader import SessionReader


def recorded_task(
    session: SessionReader, kernel: str, number: int, path: Path | None, exclude: Sequence[str]
) -> Starter:
    variants, info = _variants(session, kernel), session.info()
    if not 1 <= number <= len(variants):
        raise MageError(f"There is no variant {number} of {kernel}: it has {len(variants)}, counted from 1.")
    chosen = variants[number - 1]
    name, variant, source = chosen.kernel.name, chosen.variant, chosen.kernel.source
    origin = f"the session {info.name or info.id} (variant {number} of {len(variants)})"
    if chosen.kernel.kind not in ("triton", "inductor"):
        task = _native_task(chosen, path, exclude, origin)
    elif source is None or variant.arguments is None:
        lacking = "source" if source is None else "arguments"
        raise MageError(f"The session has no {lacking} of {name}. `mage-tui scan PATH --task {name}` needs no session.")
    else:
        files = _own_file(source) if path is None else Files(path, exclude)
        task = session_task(*same_function(recorded_function(name, source), files), variant, origin)
    return replace(task, inputs=(*task.inputs, str(session.path)))


def _variants(session: SessionReader, kernel: str) -> list[VariantDetail]:
    """Without those that only a tuner tried."""
    rows = [row for row in session.snapshot(Query()).rows if row.kind not in ("memcpy", "memset")]
    named = [row for row in rows if kernel in (row.name, row.full_name)]
    if not named:
        hint = kernel_picking.suggestion(kernel, (row.name for row in rows))
        raise MageError(f"There is no kernel {kernel!r} in the session. {hint}")
    details = filter(None, (session.detail(Query(), row.key) for row in named))
    found = [each for detail in details for each in detail.variants if each.row.calls]
    if not found:
        raise MageError(f"{kernel} only ran in a tuner's trials, so there is no launch to repeat.")
    return sorted(found, key=lambda each: -each.row.total_ns)


def _own_file(source: Source) -> Files:
    if os.path.isabs(source.file):
        with suppress(MageError):
            return Files(Path(source.file))
    return Files(None)


def _native_task(chosen: VariantDetail, path: Path | None, exclude: Sequence[str], origin: str) -> Starter:
    name, variant = chosen.kernel.name, chosen.variant
    if path is None:
        advice = "If it is your own, give the PATH of its source too."
        raise MageError(
            f"{name} is no Triton kernel, so the session has neither its source nor its arguments. {advice}"
        )
    project = Project(path, exclude)
    kernel = kernel_picking.only_match(project.scan, name.partition("<")[0].partition("(")[0].strip())
    kernel_picking.check_startable(kernel)
    if kernel.language == "triton":
        raise MageError(f"The session has no arguments of {name}. Leave out --session for a task without them.")
    recorded = f"In {origin}, its grid was {text.dim3(variant.grid)} and its block {text.dim3(variant.block)}."
    return native_task(kernel, project.files.named(kernel.file), recorded)
