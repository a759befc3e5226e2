import json
import os
import subprocess
import sys

import pytest
from driving import TESTS

from mage_tui.costs.ir import footprint, points, spaces
from mage_tui.costs.ir.launch_cost import cost_of


@pytest.fixture(scope="session")
def observe():
    """What a launch does under the interpreter, which changes Triton too much to share a process with its compiler."""
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": path}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", "ir.observer"], env=environment, **pipes) as observer:

        def ask(name, **sizes):
            print(json.dumps([name, sizes]), file=observer.stdin, flush=True)
            seen = json.loads(observer.stdout.readline())
            assert "error" not in seen
            return seen

        yield ask


@pytest.fixture(scope="session")
def costs():
    """A launch's cost, twice: as usual, and by the reasoning that is otherwise kept for large launches."""

    def both(launch):
        usual = cost_of(launch, budget_s=60)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(spaces, "FEW_POINTS", 0)
            patch.setattr(points, "FEW_PLACES", 0)
            patch.setattr(footprint, "FEW_RUNS", 0)
            return usual, cost_of(launch, budget_s=60)

    return both
