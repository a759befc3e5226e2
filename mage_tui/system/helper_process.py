"""Starts one of mage-tui's own modules as a process."""

import sys
from pathlib import Path


def helper_command(module: str) -> list[str]:
    """Runs its `main`. `-P` keeps the user's files from shadowing its imports."""
    load = f"gc.disable(); from {module} import main; gc.freeze(); gc.enable()"
    boot = f"import gc, sys; sys.path.append(sys.argv[1]); {load}; main()"
    return [sys.executable, "-P", "-c", boot, str(Path(__file__).parents[2])]
