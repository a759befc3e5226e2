"""What a task can say, through the real command."""

import hashlib
import subprocess
import sys

import pytest
from check.asking import DOUBLE, causes_of, entries_of, timings_of, verdict_of

MODEL = """
    import torch

    batch = width = 8
    hidden = 2 * width

    class Model(torch.nn.Module):
        def __init__(self, width, hidden):
            super().__init__()
            self.linear = torch.nn.Linear(width, hidden)

        def forward(self, x, scale):
            y = self.linear(x).float().tanh() * scale
            return y.to(x.dtype), y.argmax(-1)

    def get_inputs():
        return [torch.randn(width, batch).T, 1.5]

    def get_init_inputs():
        return [width, hidden]
"""
REWRITE = """
    import torch

    class Tanh(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(y := x.tanh())
            return y

        @staticmethod
        def backward(context, pull):
            return pull * (1 - context.saved_tensors[0] ** POWER)

    class ModelNew(torch.nn.Module):
        def __init__(self, width, hidden):
            super().__init__()
            BEFORE
            self.linear = torch.nn.Linear(width, hidden)

        def forward(self, x, scale):
            assert x.stride(0) == 1
            y = Tanh.apply(self.linear(x).float()) * scale
            return y.to(x.dtype), y.argmax(-1)
"""


def test_a_model_with_weights_over_a_sweep_with_gradients(cli):
    cli.write("model.py", MODEL)
    cli.write(
        "task.toml", 'reference = "model.py"\ngradients = true\n[sweep]\nwidth = [5, 64]\ndtype = ["fp32", "bf16"]'
    )
    ways = {"right.py": ("2", "pass"), "backward.py": ("3", "pass"), "weights.py": ("2", "torch.rand(1)")}
    for name, (power, before) in ways.items():
        cli.write(name, REWRITE.replace("POWER", power).replace("BEFORE", before))
    verdict = verdict_of(cli, "compare", "task.toml", *ways, status=1)
    assert causes_of(verdict) == {"right.py": None, "backward.py": "values", "weights.py": "values"}
    failures = {name: each["failure"] for name, each in entries_of(verdict).items()}
    assert failures["backward.py"]["mismatch"]["output"] == "x.grad"
    assert failures["weights.py"]["mismatch"]["shape"] == [8, 10]
    assert "weights differ" in failures["weights.py"]["hint"]
    assert verdict["notes"] == ["The trials include gradients. Times are of the forward call alone."]
    assert [each["label"] for each in verdict["cases"]][1:3] == ["width=5, dtype=bfloat16", "width=64, dtype=float32"]
    assert all(set(timings_of(verdict, case)) == {"reference", "right.py"} for case in range(4))
    (gradients, *_) = (each for each in verdict["cases"][0]["trials"] if "gradients" in each["label"])
    outputs = [each["output"] for each in gradients["tolerances"]]
    assert outputs == ["out_0", "out_1", "x.grad", "linear.weight.grad", "linear.bias.grad"]


@pytest.mark.parametrize(("draw", "shape"), [("randn", "16, 8192"), ("rand", "16, 8192"), ("rand", "1, 30000")])
def test_another_order_of_a_sum_passes_and_float16_inputs_fail(cli, draw, shape):
    source = f"""
        import numpy as np

        def squares(x): return (x * abs(x)).sum(-1)
        def serial(x): return (x * abs(x))[:, ::-1].cumsum(-1)[:, -1]
        def rounded(x): return squares(x.astype(np.float16).astype(np.float32))
        def one_term_short(x): return squares(x[:, :-3])
        def get_inputs(): return [np.random.{draw}({shape}).astype(np.float32)]
    """
    task = cli.write("task.py", source)
    names = [f"{task}:{name}" for name in ("serial", "rounded", "one_term_short")]
    verdict = verdict_of(cli, "compare", f"{task}:squares", *names, status=1)
    assert [each["outcome"] for each in verdict["entries"]] == ["passed", "failed", "failed"]
    assert verdict["entries"][0]["worst_error"] > 0


def test_a_declared_tolerance_has_its_reason_in_the_record(cli):
    cli.write("task.py", DOUBLE)
    cli.write("half.py", "from helper import narrow\ndef double(x): return narrow(x) * 2")
    helper = cli.write("helper.py", "def narrow(x): return x.astype('f2').astype('f4')")
    cli.write("task.toml", 'reference = "task.py:double"\n[tolerance]\nrtol = 1e-3\nreason = "stored in fp16"')
    verdict = verdict_of(cli, "check", "task.toml", "half.py", "--no-timing", "--seed", "7")
    trial = verdict["cases"][0]["trials"][0]
    assert (trial["seed"], trial["tolerances"][0]["reason"]) == (7001, "declared: stored in fp16")
    assert verdict["cases"][0]["rankings"] == []
    digest = hashlib.sha256((cli.folder / helper).read_bytes()).hexdigest()
    assert verdict["entries"][0]["sources"][1] == {"path": str(cli.folder / helper), "sha256": digest}


def test_an_argument_changes_only_if_declared_and_is_then_compared(cli):
    source = """
        def add(total, x): total += x
        def again(total, x): total[:] = x + total
        def forgets(total, x): pass
    """
    cli.write("task.py", source)
    cli.write(
        "inputs.py", "import numpy as np\ndef make(size=9): return [np.random.randn(size), np.random.randn(size)]"
    )
    refusal = cli("check", "task.py:add", "task.py:again", "--inputs", "inputs.py:make", status=2).stderr
    assert 'in_place = ["total"]' in refusal
    cli.write(
        "task.toml", 'reference = "task.py:add"\ninputs = "inputs.py:make"\nin_place = ["total"]\nsweep.size = 40'
    )
    verdict = verdict_of(cli, "compare", "task.toml", "task.py:again", "task.py:forgets", status=1)
    assert causes_of(verdict) == {"again": None, "forgets": "values"}
    assert verdict["entries"][1]["failure"]["message"].startswith("40 of 40 elements of total are incorrect")


def test_constants_that_a_task_draws_as_it_loads_are_the_same_in_each_process(cli):
    cli.write(
        "task.py", DOUBLE.replace("x * 2", "x * gain").replace("size = 100", "size, gain = 100, np.random.rand()")
    )
    cli.write("task.toml", 'reference = "task.py:double"\nsweep.size = 7')
    assert cli("check", "task.toml", "task.py:double", "--no-timing").stdout.startswith("PASS")


def test_a_random_reference_does_not_widen_its_own_tolerance(cli):
    cli.write("task.py", DOUBLE.replace("x * 2", "x * 2 + np.random.rand(x.itemsize)[-1].item() / 100"))
    cli.write("plain.py", "def double(x): return x * 2")
    verdict = verdict_of(cli, "compare", "task.py:double", "task.py:double", "plain.py", status=1)
    assert causes_of(verdict) == {"double": None, "plain.py": "values"}
    assert "draws random numbers" in verdict["notes"][0]


def test_one_that_fails_a_later_case_is_ranked_in_none(cli):
    cli.write("task.py", DOUBLE)
    cli.write("task.toml", 'reference = "task.py:double"\nsweep.size = [64, 100]')
    cli.write("tiled.py", "def double(x):\n    out = x * 2\n    out[len(x) // 32 * 32:] = 0\n    return out")
    verdict = verdict_of(cli, "compare", "task.toml", "tiled.py", "task.py:double", status=1)
    assert verdict["entries"][0]["failure"]["during"] == "size=100; seed 1"
    assert set(timings_of(verdict)) == {"reference", "task.py:double"}


TOML = 'reference = "task.py:double"\n'
COUNTS_IMPORTS = """
    with open(__file__ + ".imports", "ab", buffering=0) as tally:
        tally.write(b".")
        IMPORTS = tally.tell()
"""
BAD = {
    "There is no backend 'opencl'": (TOML + '[candidates."c.py"]\nbackend = "opencl"', DOUBLE),
    "Did you mean `seeds`?": (TOML + "seed = 3", DOUBLE),
    "above the first [table]": (TOML + '[tolerance]\nreason = "x"\nseeds = 3', DOUBLE),
    "missing required field `reason`": (TOML + "tolerance.rtol = 0.1", DOUBLE),
    "expected some words in `tolerance.reason`": (TOML + 'tolerance.reason = " "', DOUBLE),
    "is for out_1, and the outputs are out": (TOML + 'tolerance = { output = "out_1", reason = "x" }', DOUBLE),
    "it is not valid TOML": ("reference = task.py", DOUBLE),
    "reference nope.py is missing": ('reference = "nope.py"', DOUBLE),
    "no dtype 'fp17'": (TOML + 'sweep.dtype = "fp17"', DOUBLE),
    "neither a constant nor an argument": (TOML + "sweep.sise = [1]", DOUBLE),
    "y is not among the task's input arrays": (TOML + 'in_place = ["y"]', DOUBLE),
    "defines no get_inputs": (TOML, "def double(x): return x"),
    "ZeroDivisionError: division by zero (File": (TOML, DOUBLE.replace("x * 2", "1 / 0")),
    "all NaN or infinite": (TOML, DOUBLE.replace("x * 2", "x * np.nan")),
    "killed by SIGKILL": (TOML, "import os; os.kill(os.getpid(), 9)"),
    "in a fresh process, its reference fails": (TOML, DOUBLE.replace("x * 2", "x * 2**IMPORTS") + COUNTS_IMPORTS),
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_task_is_one_line_and_leaves_nothing(cli, words):
    cli.environment["TMPDIR"] = str(cli.folder / cli.write("tmp/keep", "").removesuffix("/keep"))
    for name, text in zip(("task.toml", "task.py", "c.py"), (*BAD[words], "def double(x): return x + x"), strict=True):
        cli.write(name, text)
    done = cli("check", "task.toml", "c.py", status=2)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert words.lower() in done.stderr.lower()
    assert (cli.sessions(), [each.name for each in (cli.folder / "tmp").iterdir()]) == ([], ["keep"])


def test_a_python_without_numpy_is_named(cli):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", cli.folder / "bare"], check=True)
    cli.environment.pop("PYTHONPATH", None)
    task = cli.write("task.py", DOUBLE)
    assert "It needs NumPy" in cli("check", f"{task}:double", f"{task}:double", "--python", "bare", status=2).stderr
