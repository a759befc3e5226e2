"""A task that cannot tell right from wrong passes nothing, and says what to change."""

import pytest
from check.asking import entries_of, verdict_of
from mcp_server.client import connected

TASKS = """
    import numpy as np

    size = 4096

    def get_inputs():
        return [np.random.rand(size).astype("float32"), np.random.rand(size).astype("float32")]

    def constant(x, y): return np.maximum(-abs(x), 0)
    def noise(x, y): return (x + y) - x - y
    def faint(x, y): return x + np.float32(2e-5) * np.tanh(y) * x
    def shares(x, y): return x * x / (x * x).sum()
    def ones(x, y): return np.ones_like(x)
"""
UNIT_WEIGHTS = """
    import torch

    layer = torch.nn.LayerNorm(32, device="cuda" if torch.cuda.is_available() else "cpu")

    def get_inputs():
        return [torch.randn(8, 32)]

    def norm(x): return layer(x)
    def bare(x): return torch.nn.functional.layer_norm(x, (32,))
"""


def doubt_of(cli, task, candidate, *options):
    verdict = verdict_of(cli, "check", task, candidate, *options, status=2)
    (entry,) = verdict["entries"]
    assert entry["outcome"] == entry["failure"]["cause"] == "inconclusive"
    assert not any(case["rankings"] for case in verdict["cases"])
    return f"{entry['failure']['message']} {entry['failure']['hint']}"


@pytest.mark.parametrize(
    ("name", "reason", "remedy"),
    [
        ("constant", "does not depend on the inputs", "draw random values"),
        ("noise", "only rounding noise", "does not cancel out"),
        ("faint", "Other values of y change the result by less", "Draw them larger"),
    ],
)
def test_each_reason_says_what_to_change(cli, name, reason, remedy):
    cli.write("task.py", TASKS)
    doubt = doubt_of(cli, f"task.py:{name}", f"task.py:{name}")
    assert reason in doubt
    assert remedy in doubt


def test_a_mean_of_fixed_inputs_cannot_show_that_all_were_read(cli):
    source = """
        import numpy as np

        def get_inputs(): return [np.random.rand(1 << 17).astype("float16")]
        def mean(x): return x.mean(dtype="float32").astype(x.dtype)
    """
    cli.write("task.py", source)
    cli.write("fixed.toml", 'reference = "task.py:mean"\nfixed = ["x"]')
    doubt = doubt_of(cli, "fixed.toml", "task.py:mean")
    assert "reads only part of the inputs" in doubt
    assert "out of `fixed`" in doubt
    cli("check", "task.py:mean", "task.py:mean", "--no-timing")


def test_weights_that_cannot_be_made_random_are_named(cli):
    cli.write("task.py", UNIT_WEIGHTS)
    assert "all 0 or all 1: layer.weight" in doubt_of(cli, "task.py:norm", "task.py:bare")


def test_a_parameter_without_a_twin_leaves_its_gradient_open(cli):
    source = """
        import torch

        def get_inputs(): return [torch.randn(8, 16)]

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.randn(16, 4))

            def forward(self, x): return x @ self.weight

        class ModelNew(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("frozen", torch.randn(16, 4))

            def forward(self, x): return x @ self.frozen
    """
    cli.write("task.py", source)
    assert "no parameter to compare for weight.grad" in doubt_of(cli, "task.py", "task.py", "--gradients")


def test_a_wrong_candidate_still_fails(cli):
    cli.write("task.py", TASKS)
    verdict = verdict_of(cli, "compare", "task.py:constant", "task.py:constant", "task.py:ones", status=1)
    outcomes = {name: entry["outcome"] for name, entry in entries_of(verdict).items()}
    assert outcomes == {"constant": "inconclusive", "ones": "failed"}


def test_a_constant_edge_case_of_a_sweep_is_no_doubt(cli):
    cli.write("task.py", TASKS)
    cli.write("both.toml", 'reference = "task.py:shares"\nsweep.size = [1, 100]')
    cli.write("edge.toml", 'reference = "task.py:shares"\nsweep.size = [1]')
    cli("check", "both.toml", "task.py:shares", "--no-timing")
    assert "a constant would pass" in doubt_of(cli, "edge.toml", "task.py:shares")


async def test_the_table_and_an_agent_are_told_too(cli):
    cli.write("task.py", TASKS)
    table = cli("check", "task.py:constant", "task.py:constant", status=2).stdout
    assert "INCONCLUSIVE" in table
    assert "PASS" not in table
    assert "Have get_inputs" in table
    async with connected(cli) as agent:
        answer = await agent("check", task="task.py:constant", candidate="task.py:constant")
    (result,) = answer["results"]
    assert (answer["passed"], result["outcome"]) == (False, "inconclusive")
    assert "draw random values" in result["hint"]


def test_a_numpy_model_with_unit_weights_proves_nothing_and_its_workspace_is_no_weight(cli):
    source = """
        import numpy as np

        class Model:
            def __init__(self): self.gain, self.work = np.ones(64, "f4"), np.zeros(64, "f4")
            def forward(self, x): return np.tanh(x, out=self.work) * self.gain

        class ModelNew(Model):
            def forward(self, x): return np.tanh(x)

        def get_inputs(): return [np.random.randn(64).astype("f4")]
    """
    assert "all 0 or all 1: gain." in doubt_of(cli, cli.write("task.py", source), "task.py")
