"""Writes a starter task that repeats a kernel's recorded launch."""

import ast
import os
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mage_tui.errors import MageError, NotFound
from mage_tui.records import Source
from mage_tui.scan import kernel_picking
from mage_tui.scan.project import Project
from mage_tui.scan.python.modules import Module, Modules, parse, scope_of, written
from mage_tui.scan.python.name_resolution import Defined, Names
from mage_tui.scan.source_files import Files, SourceFile, pack
from mage_tui.scan.starter.from_native import native_task
from mage_tui.scan.starter.from_session import session_task
from mage_tui.scanned import Starter
from mage_tui.snapshot import Query, VariantDetail
from mage_tui.store.read.reader import SessionReader
from mage_tui.text import dim3, kernel_suggestion


def recorded_task(
    session: SessionReader, kernel: str, number: int, path: Path | None, exclude: Sequence[str]
) -> Starter:
    variants, info = _variants(session, kernel), session.info()
    if not 1 <= number <= len(variants):
        raise NotFound(f"There is no variant {number} of {kernel}: it has {len(variants)}, counted from 1.")
    chosen = variants[number - 1]
    name, variant, source = chosen.kernel.name, chosen.variant, chosen.kernel.source
    origin = f"the session {info.name or info.id} (variant {number} of {len(variants)})"
    if chosen.kernel.kind not in ("triton", "inductor"):
        task = _native_task(chosen, path, exclude, origin)
    elif source is None or variant.arguments is None:
        lacking = "source" if source is None else "arguments"
        raise NotFound(
            f"The session has no {lacking} of {name}.",
            f"`mage-tui scan PATH --task {name}` needs no session.",
            "no_recorded_launch",
        )
    else:
        files = _own_file(source) if path is None else Files(path, exclude)
        task = session_task(*same_function(recorded_function(name, source), files), variant, origin)
    return replace(task, inputs=(*task.inputs, str(session.path)))


def _variants(session: SessionReader, kernel: str) -> list[VariantDetail]:
    """Without those that only a tuner tried."""
    rows = [row for row in session.snapshot(Query()).rows if row.kind not in ("memcpy", "memset")]
    named = [row for row in rows if kernel in (row.name, row.full_name)]
    if not named:
        hint = kernel_suggestion(kernel, (row.name for row in rows))
        raise NotFound(f"There is no kernel {kernel!r} in the session.", hint)
    details = filter(None, (session.detail(Query(), row.key) for row in named))
    found = [each for detail in details for each in detail.variants if each.row.calls]
    if not found:
        raise MageError(f"{kernel} only ran in autotuning trials, so there is no launch to repeat.")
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
            f"{name} is not a Triton kernel, so the session has neither its source nor its arguments.",
            advice,
            "needs_source",
        )
    project = Project(path, exclude)
    kernel = kernel_picking.only_match(project.scan, name.partition("<")[0].partition("(")[0].strip())
    kernel_picking.check_startable(kernel)
    if kernel.language == "triton":
        raise NotFound(
            f"The session has no arguments of {name}.",
            "Leave out --session for a task without them.",
            "no_recorded_launch",
        )
    recorded = f"In {origin}, its grid was {dim3(variant.grid)} and its block {dim3(variant.block)}."
    return native_task(kernel, project.files.named(kernel.file), recorded)


def recorded_function(name: str, source: Source) -> Defined:
    """The session's own text of the kernel, alone in a module."""
    for text in (textwrap.dedent(source.text), f"if True:\n{source.text}"):
        try:
            tree = parse(text)
        except SyntaxError:
            continue
        body = tree.body[0].body if len(tree.body) == 1 and isinstance(tree.body[0], ast.If) else tree.body
        if len(body) == 1 and isinstance(body[0], ast.FunctionDef):
            file = SourceFile(Path(source.file), source.file, pack(text), sha256="", is_scanned=False)
            module = Module(file, text, scope_of(tree))
            return Defined(module, module.scope.children[body[0]])
    raise MageError(f"The source that the session has of {name} is not one Python function.")


def same_function(recorded: Defined, files: Files) -> tuple[Defined, Names]:
    """The project's copy, around which its helpers and constants are, if that is still the same."""
    names, wanted = Names(Modules(files)), recorded.scope.node
    assert isinstance(wanted, ast.FunctionDef)
    holders = [file for file in names.modules.scanned if f"def {wanted.name}" in file.text]
    holders.sort(key=lambda file: file.path.name != recorded.module.file.path.name)
    for module in filter(None, map(names.modules.of, holders)):
        for scope in module.scope.all():
            node = scope.node
            if isinstance(node, ast.FunctionDef) and node.name == wanted.name and _code(node) == _code(wanted):
                return Defined(module, scope), names
    return recorded, names


def _code(function: ast.FunctionDef) -> list[str]:
    has_docstring = ast.get_docstring(function) is not None
    return [written(each) for each in (function.args, *function.body[has_docstring:])]
