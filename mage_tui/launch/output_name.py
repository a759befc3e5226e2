"""Fills `{host}`, `{rank}` and `{job}` into an --output name, so that each task of a job gets a file of its own."""

import itertools
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path

from mage_tui.errors import FileError, MageError
from mage_tui.store.format.attempts import attempt_path
from mage_tui.store.history import claims
from mage_tui.system.rank_variables import RANK_VARIABLES

VARIABLES = {
    "rank": RANK_VARIABLES,
    "job": ("SLURM_JOB_ID", "SLURM_JOBID", "PBS_JOBID", "LSB_JOBID", "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE"),
}
_FIELD = re.compile(r"\{(host|rank|job)\}")


def claim(session_id: str, output: Path, *, force: bool) -> tuple[Path, int | None]:
    """Takes the file for a run. Returns where it is, and a descriptor that keeps `force` off it while it is open."""
    names = _names(output, force)
    while True:
        name = next(names)
        try:
            return claims.claim_for_run(session_id, name, force=force)
        except claims.NameTaken:
            if not _FIELD.search(str(output)):
                raise


def free_name(output: Path, *, force: bool) -> Path:
    """The name that `claim` will take, unless another run is quicker."""
    return next(_names(output, force))


def _names(output: Path, force: bool) -> Iterator[Path]:
    """A name with fields comes again when its job is restarted. That must run, so it goes on to the next attempt's."""
    if not _FIELD.search(str(output)):
        return iter([output])
    names = map(attempt_path, itertools.repeat(expand(output)), itertools.count(1))
    return (name for name in names if force or not os.path.isfile(name))


def expand(output: Path) -> Path:
    """Other braces stay as they are. The folder of a name with fields is made, since no one could make it before."""
    if not _FIELD.search(str(output)):
        return output
    expanded = Path(_FIELD.sub(lambda match: _value(match[1]).replace(os.sep, "_"), str(output)))
    try:
        expanded.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    except OSError as error:
        raise FileError(f"Cannot make the folder {expanded.parent}: {error.strerror}.") from error
    return expanded


def _value(field: str) -> str:
    if field == "host":
        return socket.gethostname()
    for name in VARIABLES[field]:
        # torchrun calls a run that was given no id "none".
        if (value := os.environ.get(name, "")) not in ("", "none"):
            return value
    raise MageError(
        f"--output has {{{field}}}, but none of {', '.join(VARIABLES[field])} is set.",
        "Put mage-tui after srun, mpirun or `torchrun --no-python`, or leave the field out.",
    )
