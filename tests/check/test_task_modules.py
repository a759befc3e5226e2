"""Every worker loads the task, to draw its inputs. That must neither help nor harm the candidate."""

import pytest
from check.asking import causes_of, verdict_of

WITH_HELPER = """
    import numpy as np
    import helper

    def get_inputs(): return [np.random.randn(100)]
    def double(x): return helper.double(x)
"""


def causes(cli, *arguments, status):
    return list(causes_of(verdict_of(cli, "compare", *arguments, "--no-timing", status=status)).values())


def test_a_candidate_gets_its_own_module_of_the_same_name(cli):
    for folder in ("old", "new"):
        (cli.folder / folder).mkdir()
    cli.write("old/task.py", WITH_HELPER)
    cli.write("old/helper.py", "def double(x): return x * 2")
    cli.write("new/helper.py", "def double(x): return x * 3")
    cli.write("new/early.py", "from helper import double")
    cli.write("new/late.py", "def double(x): return __import__('helper').double(x)")
    cli.write("old/by_path.py", f"import sys; sys.path.insert(0, {str(cli.folder / 'new')!r})\nfrom helper import *")
    cli.write("old/same.py", "from helper import double")
    found = causes(cli, "old/task.py:double", "new/early.py", "new/late.py", "old/by_path.py", "old/same.py", status=1)
    assert sorted(found, key=str) == [None, "values", "values", "values"]


def test_the_tasks_op_does_not_replace_the_candidates(cli):
    source = """
        import torch

        @torch.library.custom_op("sample::double", mutates_args=())
        def op(x: torch.Tensor) -> torch.Tensor: return x * 2

        def get_inputs(): return [torch.randn(100)]
        def double(x): return torch.ops.sample.double(x)
    """
    cli.write("task.py", source)
    cli.write("wrong.py", source.replace("x * 2", "x * 3"))
    assert causes(cli, "task.py:double", "wrong.py", status=1) == ["values"]


def test_a_candidate_may_import_the_task_and_what_it_imports(cli):
    once = "import numpy as np\nassert not hasattr(np, __file__); setattr(np, __file__, 1)\n"
    (cli.folder / "shared").mkdir()
    cli.write("shared/table.py", once + "weights = np.random.randn(100)")
    rest = "def get_inputs(): return [np.random.randn(100), weights]\ndef scale(x, w): return x * w + bias"
    cli.write("task.py", f"{once}bias = np.random.randn(100)\nfrom shared.table import weights\n{rest}")
    cli.write("right.py", "import shared.table, task\ndef scale(x, w): return task.bias + shared.table.weights * x")
    assert causes(cli, "task.py:scale", "right.py", status=0) == [None]


@pytest.mark.parametrize(
    ("generator", "draw"),
    [
        ("np.random.default_rng(0)", "rng.standard_normal(100)"),
        ("default_rng()", "rng.standard_normal(100) + default_rng().random(100)"),
        ("np.random.RandomState()", "rng.randn(100)"),
        ("random.Random(1)", "np.array([rng.gauss(0, 1) for _ in range(100)])"),
        ("__import__('torch').Generator()", "__import__('torch').randn(100, generator=rng).numpy()"),
    ],
)
def test_a_task_may_draw_from_a_generator_of_its_own(cli, generator, draw):
    source = f"""
        import random
        import numpy as np
        from numpy.random import default_rng

        rng, table = {generator}, default_rng().random(100)

        def get_inputs(): return [{draw}, table]
        def scale(x, w): return x * w
    """
    cli.write("task.py", source)
    cli.write("right.py", "def scale(x, w): return w * x")
    verdict = verdict_of(cli, "check", "task.py:scale", "right.py", "--no-timing")
    assert list(causes_of(verdict).values()) == [None]
    assert not verdict["notes"]


def test_a_candidate_must_read_the_state_that_the_last_call_left(cli):
    source = """
        import torch

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("average", torch.zeros(64))
                self.register_buffer("steps", torch.zeros((), dtype=torch.long))

            def forward(self, x, kept=0.9, step=None):
                self.steps += 1
                self.average.mul_(kept).add_(x, alpha=0.1)
                return self.average / (1 - 0.9 ** int(step or self.steps))

        class Right(Model): pass

        class Forgets(Model):
            def forward(self, x): return super().forward(x, kept=0)

        class AlwaysFirst(Model):
            def forward(self, x): return super().forward(x, step=1)

        def get_inputs(): return [torch.randn(64)]
    """
    cli.write("task.py", source)
    for name, factor in {"compiled": 0.9, "compiled_forgets": 0}.items():
        compiled = f"""
            import numba

            @numba.njit
            def forward(x, average, steps, out):
                steps[()] += 1
                average[:] = {factor} * average + 0.1 * x
                out[:] = average / (1 - 0.9 ** steps[()])
        """
        cli.write(f"{name}.py", compiled)
    names = [
        "task.py:Right",
        "task.py:Forgets",
        "task.py:AlwaysFirst",
        "compiled.py:forward",
        "compiled_forgets.py:forward",
    ]
    verdict = verdict_of(cli, "compare", "task.py", *names, "--no-timing", status=1)
    failures = {each["name"]: each["failure"] for each in verdict["entries"]}
    assert [failures[name] and failures[name]["during"].split(",")[0] for name in names] == [
        None,
        "a second call",
        "a second call",
        None,
        "a second call",
    ]


def test_a_norm_without_momentum_counts_from_the_same_start_in_every_call(cli):
    source = """
        import torch

        class Model(torch.nn.BatchNorm1d):
            def __init__(self): super().__init__(16, momentum=None)

        class ModelNew(Model): pass

        def get_inputs(): return [torch.randn(32, 16)]
    """
    cli.write("task.py", source)
    assert causes(cli, "task.py", "task.py:ModelNew", status=0) == [None]


def test_an_op_that_both_define_is_no_failure_of_the_candidate(cli):
    inputs = "import torch\ndef get_inputs(): return [torch.randn(100)]\n"
    op = """
import torch
torch.library.define("sample::double", "(Tensor x) -> Tensor")
torch.library.impl("sample::double", "default", lambda x: x * 2)
def double(x): return torch.ops.sample.double(x)
"""
    cli.write("task.py", inputs + op)
    cli.write("same.py", op)
    (entry,) = verdict_of(cli, "check", "task.py:double", "same.py", "--no-timing", status=2)["entries"]
    assert entry["outcome"] == "skipped"
    assert "`inputs`" in entry["failure"]["message"]
    cli.write("data.py", inputs)
    cli.write("task.toml", 'reference = "task.py:double"\ninputs = "data.py:get_inputs"')
    assert causes(cli, "task.toml", "same.py", status=0) == [None]
