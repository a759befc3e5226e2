"""The environment variables by which launchers tell a process its rank."""

import re
from collections.abc import Iterable
from pathlib import Path

# The innermost launcher comes first: under srun, all of torchrun's workers on a node share one SLURM_PROCID.
RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID")
_NUMBER = re.compile(r'(\w+)="?([0-9]{1,9})"?')


def rank_in(settings: Iterable[str]) -> int | None:
    """Finds the rank among settings of the form NAME=VALUE, with the value in quotes or not."""
    numbers = {match[1]: int(match[2]) for match in map(_NUMBER.fullmatch, settings) if match}
    # Any sbatch script has one, even without a launcher.
    if numbers.get("SLURM_NTASKS", 1) <= 1:
        numbers.pop("SLURM_PROCID", None)
    return next((numbers[name] for name in RANK_VARIABLES if name in numbers), None)


def launcher_rank(pid: int) -> int | None:
    """Reads the rank from the environment that a process started with."""
    try:
        return rank_in(Path(f"/proc/{pid}/environ").read_bytes().decode(errors="replace").split("\0"))
    except OSError:
        return None
