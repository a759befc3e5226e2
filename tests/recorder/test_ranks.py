"""The rank that a launcher gave a process."""

import subprocess
import sys

import pytest

from mage_tui.launch.output_name import VARIABLES
from mage_tui.system.rank_variables import launcher_rank

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
INNERMOST_FIRST = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID")


def rank_with(environment):
    command = ["/bin/sh", "-c", "echo; read line"]
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        return launcher_rank(process.pid)


@pytest.mark.parametrize("first", range(len(INNERMOST_FIRST)))
def test_a_process_has_the_rank_that_its_output_name_has(first):
    assert VARIABLES["rank"] == INNERMOST_FIRST
    ranks = {name: str(rank) for rank, name in enumerate(INNERMOST_FIRST) if rank >= first}
    assert rank_with(ranks | {"SLURM_NTASKS": "8"}) == first


def test_a_batch_script_of_one_task_has_no_rank():
    assert rank_with({"SLURM_PROCID": "0", "SLURM_NTASKS": "1", "LOCAL_RANK": "2"}) is None
