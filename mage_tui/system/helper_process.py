"""Starts one of mage-tui's own modules as a process."""

import sys
from pathlib import Path


def helper_command(module: str, *, line: int | None = None) -> list[str]:
    """Runs its `main`. `-P` keeps the user's files from shadowing its imports.

    With `line`, the number of a socket, it waits for `descriptors.send` once it has loaded, or has failed to.
    """
    load = f"gc.disable(); from {module} import main; gc.freeze(); gc.enable()"
    if line is None:
        boot = f"import gc, sys; sys.path.append(sys.argv[1]); {load}; main()"
    else:
        receive = f"from mage_tui.system.descriptors import receive; receive({line})"
        boot = f"import gc, sys; sys.path.append(sys.argv[1])\ntry: {load}\nfinally: {receive}\nmain()"
    return [sys.executable, "-P", "-c", boot, str(Path(__file__).parents[2])]
