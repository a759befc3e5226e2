"""A process's rank as its launcher gave it. One that torch.distributed gives later takes its place."""

import re
from pathlib import Path

# The rank, and the number of tasks where there is a rank even without a launcher, as in any sbatch script.
_VARIABLES = (
    ("RANK", None),
    ("OMPI_COMM_WORLD_RANK", None),
    ("PMIX_RANK", None),
    ("PMI_RANK", None),
    ("MV2_COMM_WORLD_RANK", None),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
_NUMBER = re.compile(rb"(?:^|\0)([A-Z0-9_]*(?:RANK|PROCID|NTASKS))=([0-9]{1,9})(?=\0)")


def launcher_rank(pid: int) -> int | None:
    try:
        found = _NUMBER.findall(Path(f"/proc/{pid}/environ").read_bytes())
    except OSError:
        return None
    numbers = {name.decode(): int(value) for name, value in found}
    for rank, size in _VARIABLES:
        if rank in numbers and (size is None or numbers.get(size, 1) > 1):
            return numbers[rank]
    return None
