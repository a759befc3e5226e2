"""Fills `{host}`, `{rank}` and `{job}` into an --output name, so that each task of a job gets a file of its own."""

import os
import re
import socket
from pathlib import Path

from mage_tui.errors import MageError
from mage_tui.rank_variables import RANK_VARIABLES

VARIABLES = {
    "rank": RANK_VARIABLES,
    "job": ("SLURM_JOB_ID", "SLURM_JOBID", "PBS_JOBID", "LSB_JOBID", "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE"),
}
_FIELD = re.compile(r"\{(host|rank|job)\}")


def expand(output: Path) -> Path:
    """Other braces stay as they are. The folder of a name with fields is made, since no one could make it before."""
    if not _FIELD.search(str(output)):
        return output
    expanded = Path(_FIELD.sub(lambda match: _value(match[1]).replace(os.sep, "_"), str(output)))
    try:
        expanded.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    except OSError as error:
        raise MageError(f"Cannot make the folder {expanded.parent}: {error.strerror}.") from error
    return expanded


def _value(field: str) -> str:
    if field == "host":
        return socket.gethostname()
    for name in VARIABLES[field]:
        # torchrun calls a run that was given no id "none".
        if (value := os.environ.get(name, "")) not in ("", "none"):
            return value
    raise MageError(
        f"--output has {{{field}}}, but none of {', '.join(VARIABLES[field])} is set. "
        "Put mage-tui after srun, mpirun or `torchrun --no-python`, or leave the field out."
    )
