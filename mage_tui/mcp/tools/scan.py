import os
from typing import Annotated

from msgspec import Meta, field

from mage_tui.api import scan as scanning
from mage_tui.errors import MageError
from mage_tui.mcp.answers import Fields, Shape, clipped, first_few
from mage_tui.mcp.result_answers import SCAN, scan_answer
from mage_tui.mcp.tool import Arguments, Call, Paged, Word, tool
from mage_tui.scanned import StarterCandidate

Globs = Annotated[list[Word], Meta(description="Names or paths of files and folders to leave out; * is any text.")]
_TASK: Shape = {
    **dict.fromkeys(("task", "candidate", "kernel", "next"), str),
    **dict.fromkeys(("to_fill_in", "candidate_to_fill_in", "tuned", "assumptions"), list),
    "is_complete": bool,
}


class Scanning(Paged, kw_only=True):
    path: Annotated[Word, Meta(description="A file or a folder.")] = "."
    kernel: Annotated[Word, Meta(description="Only these, with details: NAME or FILE:NAME; * is any text.")] | None = (
        None
    )
    exclude: Globs = field(default_factory=list)


@tool("reads", gives=SCAN)
def scan(given: Scanning, _: Call) -> Fields:
    """The kernels in source (Triton, CUDA, HIP, CuTe DSL, cuTile, TileLang, Helion, Numba), those with the most launch
    sites first, and the features that hinder a port. Nothing is run or imported."""
    found = scanning.scan(os.path.expanduser(given.path), kernel=given.kernel, exclude=given.exclude)
    return scan_answer(found, given.offset, given.limit)


class Creating(Arguments, kw_only=True):
    kernel: Annotated[Word, Meta(description="Its name in the session or the scan, or FILE:NAME.")]
    output: Annotated[Word, Meta(description="The file to write, such as task.py.")]
    candidate: Annotated[Word, Meta(description="The candidate's file; by default beside the task.")] | None = None
    session: Annotated[Word, Meta(description="Repeat a launch of this session, with its shapes.")] | None = None
    variant: Annotated[int, Meta(ge=1, description="With `session`: 1, the default, has the most GPU time.")] | None = (
        None
    )
    path: Annotated[Word, Meta(description="The file or folder with the kernel's source.")] | None = None
    exclude: Globs = field(default_factory=list)
    overwrite: bool = False


@tool("writes", gives=_TASK)
def create_task(given: Creating, _: Call) -> Fields:
    """Writes a task for check, compare and tune: a Python file whose `Model` is a copy of a Triton kernel as the
    reference, with inputs. Also writes a candidate: a second copy, with constants for tune. For a CUDA or HIP kernel
    the reference is left to you. For other kernels, write the task yourself: `Model` with the ops to replace, and
    `get_inputs()`."""
    output, path = os.path.expanduser(given.output), given.path and os.path.expanduser(given.path)
    if not output.endswith(".py"):
        raise MageError("A task is Python, so `output` must end in .py.")
    if given.session is not None:
        variant = given.variant or 1
        task = scanning.task_from_session(
            given.session, given.kernel, variant=variant, path=path, exclude=given.exclude
        )
    elif given.variant is not None:
        raise MageError("`variant` goes with `session`.")
    else:
        task = scanning.task_from_source(path or ".", given.kernel, exclude=given.exclude)
    wanted = given.candidate and os.path.expanduser(given.candidate)
    written = scanning.save_starter(task, output, wanted, force=given.overwrite)
    candidate = task.candidate or StarterCandidate("", "")
    is_complete = not (task.to_fill_in or candidate.to_fill_in)
    first = "Read it" if is_complete else "Replace each fill_in(...) and FILL_IN"
    if written is None:
        then = "Write a candidate file that takes and returns what Model does, then call check."
    else:
        then = f"Call check with both files, then {'tune or ' * bool(candidate.tuned)}rewrite the candidate."
    return {
        "task": os.path.abspath(output),
        "candidate": written and os.path.abspath(written),
        "kernel": clipped(task.kernel),
        "is_complete": is_complete,
        "to_fill_in": first_few(task.to_fill_in, 10, 200),
        "candidate_to_fill_in": first_few(candidate.to_fill_in, 5, 200),
        "tuned": first_few(candidate.tuned, 12, 60),
        "assumptions": first_few([*task.assumptions, *candidate.notes], 6, 300),
        "next": f"{first}. {then}",
    }
