"""Lists a project's kernels, and writes starter tasks. Nothing of the project is run or imported."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

from mage_tui.errors import FileError, MageError
from mage_tui.masking import masked_record
from mage_tui.report.scan.scan_documents import render_scan_html, render_scan_json, render_scan_markdown
from mage_tui.report.scan.scan_table import render_scan_table
from mage_tui.scan import kernel_picking
from mage_tui.scan.project import Project
from mage_tui.scan.starter.from_native import native_task
from mage_tui.scan.starter.from_triton import triton_task
from mage_tui.scanned import Scan, Starter

ScanFormat = Literal["table", "json", "markdown", "html"]
PathLike = str | os.PathLike[str]


def scan(path: PathLike = ".", *, kernel: str | None = None, exclude: Sequence[str] = ()) -> Scan:
    """`kernel` keeps only those that match: NAME, FILE:NAME or FILE:LINE, where `*` stands for any text."""
    found = masked_record(Project(Path(path), exclude).scan)
    if kernel is None:
        return found
    kernels = tuple(kernel_picking.matching(found, kernel))
    used = {name for chosen in kernels for name in chosen.files}
    files = tuple(each for each in found.files if each.path in used)
    return replace(
        found, kernels=kernels, unmatched_launches=(), triton_helpers=0, numba_helpers=0, files=files, only=kernel
    )


def scan_report(found: Scan, form: ScanFormat = "table", *, width: int = 120, details: bool = False) -> str:
    """`width` and `details` are the table's: the other formats always have everything."""
    if form not in get_args(ScanFormat):
        raise MageError(f"There is no format {form!r}.", f"Choose from: {', '.join(get_args(ScanFormat))}.")
    if form == "table":
        return render_scan_table(found, width=width, details=details)
    return {"json": render_scan_json, "markdown": render_scan_markdown, "html": render_scan_html}[form](found)


def task_from_source(path: PathLike, kernel: str, *, exclude: Sequence[str] = ()) -> Starter:
    """`kernel` is as for `scan`, and must match one."""
    project = Project(Path(path), exclude)
    chosen = kernel_picking.only_match(project.scan, kernel)
    kernel_picking.check_startable(chosen)
    for function, each in project.python.kernels.items():
        if (each.file, each.line, each.name) == (chosen.file, chosen.line, chosen.name):
            with _depth_explained(kernel):
                return triton_task(function, project.python)
    return native_task(chosen, project.files.named(chosen.file))


def task_from_session(
    session: PathLike, kernel: str, *, variant: int = 1, path: PathLike | None = None, exclude: Sequence[str] = ()
) -> Starter:
    """Repeats a recorded launch. Variants count from 1, which has the most GPU time.

    The kernel's helpers and constants are looked for under `path`, or else in the file that the session names.
    """
    # Opening a session imports NumPy and SQLite, which a scan can do without.
    from mage_tui.api.sessions import open_session
    from mage_tui.scan.starter.recorded_launch import recorded_task

    with _depth_explained(kernel), open_session(session) as opened:
        return recorded_task(opened, kernel, variant, None if path is None else Path(path), exclude)


def save_task(task: Starter, output: PathLike, *, force: bool = False) -> None:
    """Even `force` overwrites no file that the task was made from."""
    _save(task.text, Path(output), task.inputs, force)


def save_starter(
    task: Starter, output: PathLike | None, candidate: PathLike | None = None, *, force: bool = False
) -> Path | None:
    """Writes the task and its candidate, or neither if one is in the way. Gives the candidate's path.

    For `task.py`, the default is `task_candidate.py` or `task_candidate.cu`. Without `output`, only it is written.
    """
    from mage_tui.api.output_files import check_target

    files, path = [] if output is None else [(Path(output), task.text)], None
    if task.candidate is None and candidate is not None:
        raise MageError(f"{task.kernel} is in a string or comes from a macro, so it cannot be copied as a candidate.")
    if task.candidate and (candidate is not None or output is not None):
        suffix = task.candidate.suffix
        path = Path(candidate or f"{os.path.splitext(output or '')[0]}_candidate{suffix}")
        if path.suffix != suffix:
            raise MageError(f"The candidate for {task.kernel} must end in {suffix}, and {path} does not.")
        if output is not None and os.path.realpath(output) == os.path.realpath(path):
            raise MageError(f"The task and the candidate cannot both be {path}.", "Choose another name for one.")
        files.append((path, task.candidate.text))
    for target, _ in files:
        _refuse_inputs(target, task.inputs)
        check_target(target, (), force=force)
        if not os.path.isdir(target.parent):
            raise FileError(f"Cannot write {target}: there is no folder {target.parent}.")
    for target, text in files:
        _save(text, target, task.inputs, force)
    return path


def save_scan_report(found: Scan, text: str, output: PathLike, *, force: bool = False) -> None:
    _save(f"{text}\n", Path(output), [os.path.join(found.root, each.path) for each in found.files], force)


@contextmanager
def _depth_explained(kernel: str) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise MageError(f"The code of {kernel} is nested too deeply to be copied into a task.") from None


def _save(text: str, output: Path, inputs: Sequence[str], force: bool) -> None:
    from mage_tui.api.output_files import write_whole

    _refuse_inputs(output, inputs)
    write_whole(text, output, (), force=force)


def _refuse_inputs(output: Path, inputs: Sequence[str]) -> None:
    if os.path.exists(output) and any(os.path.exists(each) and output.samefile(each) for each in inputs):
        raise MageError(f"{output} is one of the files that are being read.", "Choose another name.")
