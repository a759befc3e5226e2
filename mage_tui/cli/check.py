from typing import Any

import click

from mage_tui.cli.common import quick_imports
from mage_tui.cli.proving import prove, proving_options


@click.command("check")
@click.argument("task")
@click.argument("candidate")
@click.option("--no-timing", is_flag=True, help="Check correctness only; skip the timing.")
@proving_options
def command(task: str, candidate: str, no_timing: bool, **options: Any) -> int:
    """Compile CANDIDATE, check its correctness against TASK's reference, and then time it.

    TASK is a Python file with Model and get_inputs, a file.py:function, or a TOML file. CANDIDATE is a Python file with
    ModelNew, a file.py:function, a .cu, .wgsl, .rs, .cpp or .c file, or an executable.

    Exits with 0 for a pass, 1 for a failed candidate and 2 for a bad task.
    """
    with quick_imports():
        from mage_tui.api.proving import check
    return prove(lambda setup: check(task, candidate, setup, timed=not no_timing), [task, candidate], **options)
