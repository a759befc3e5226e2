"""Picks kernels by the words that a user gives for them."""

from fnmatch import fnmatchcase

from mage_tui.errors import MageError, NotFound
from mage_tui.scanned import LANGUAGES, Scan, ScannedKernel
from mage_tui.text import first_of, kernel_suggestion

_MOST_NAMED = 5


def matching(scan: Scan, wanted: str) -> list[ScannedKernel]:
    """`wanted` is NAME, FILE:NAME or FILE:LINE. `*` stands for any text."""
    found = [
        kernel for kernel in scan.kernels if any(fnmatchcase(each, wanted) or each == wanted for each in _names(kernel))
    ]
    if not found:
        raise NotFound(
            f"There is no kernel {wanted!r} in {scan.path}.", kernel_suggestion(wanted, (k.name for k in scan.kernels))
        )
    return found


def only_match(scan: Scan, wanted: str) -> ScannedKernel:
    found = matching(scan, wanted)
    if len(found) > 1:
        places = [f"{kernel.file}:{kernel.line}" for kernel in found]
        choices = places if len(set(places)) == len(places) else [f"{each.file}:{each.full_name}" for each in found]
        raise MageError(f"{len(found)} kernels match {wanted!r}.", f"Name one: {first_of(choices, _MOST_NAMED)}.")
    return found[0]


def _names(kernel: ScannedKernel) -> list[str]:
    files = (kernel.file, kernel.file.rpartition("/")[2])
    ends = (kernel.name, kernel.full_name, kernel.line)
    return [kernel.name, kernel.full_name, *(f"{file}:{end}" for file in files for end in ends)]


def check_startable(kernel: ScannedKernel) -> None:
    """Refuses a kernel in a language that no starter is written for."""
    if kernel.language not in ("triton", "cuda", "hip"):
        raise MageError(
            f"{kernel.full_name} is a {LANGUAGES[kernel.language]} kernel, and a task is written only for Triton, "
            "CUDA and HIP.",
            "Write it yourself: a file with `get_inputs()` and a `Model` that gives the correct result. A candidate's "
            "`ModelNew` can then call this kernel.",
        )
