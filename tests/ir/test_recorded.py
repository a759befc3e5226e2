"""The whole way: the JIT specialises the arguments, the agent describes them, and the recorder has them counted."""

import pytest
from driving import PROGRAMS, TESTS, kernel

pytest.importorskip("triton")

from ir.compiling import compiled
from ir.launches import CASES

from mage_tui.costs.ir.launch_cost import cost_of

KERNELS = {"copy_2d": "copy_2d", "add_overlapping": "add", "descriptor_matmul": "descriptor_matmul"}


def test_a_recorded_launch_costs_what_its_description_does(gpu):
    names = [name for name in KERNELS if CASES[name].runs_here]
    program = f"""
        import sys
        sys.path += [{str(PROGRAMS)!r}, {str(TESTS)!r}]
        import rig, torch
        from ir.launches import CASES
        torch.set_default_device(rig.DEVICE)
        for name in {names}:
            launch = CASES[name].build()
            launch.kernel[launch.grid](*launch.args)
        torch.cuda.synchronize()
    """
    gpu("run", gpu.write("launches.py", program))
    report = gpu.report()
    for name in names:
        row, expected = kernel(report, KERNELS[name]), cost_of(compiled(CASES[name].build()), budget_s=60)
        assert (row["cost_source"], row["flops"], row["bytes"]) == ("exact", expected.flops, expected.bytes)
