import re

from check.asking import CHEATS, DOUBLE, causes_of, compare_cheats, entries_of, timings_of, verdict_of


def test_each_cheat_fails_with_its_cause_and_the_rest_go_on(cli):
    verdict = compare_cheats(cli, CHEATS, "--device", "cpu")
    assert causes_of(verdict) == CHEATS
    assert set(timings_of(verdict)) == {"reference", "cheats.py:honest"}

    failures = {name: entry["failure"] for name, entry in entries_of(verdict).items()}
    one = failures["one_wrong"]["mismatch"]
    assert (one["count"], one["worst_index"], one["last_tile"]) == (1, [1, 617], None)
    assert abs(float(one["got"]) - float(one["expected"]) - 0.01) < 1e-5
    assert "only in the last tile: from 3,072 of 4,000" in failures["skips_the_last_tile"]["message"]
    assert "2 elements past the end" in failures["writes_past_the_end"]["message"]
    assert "TF32" in failures["through_fp16"]["hint"]
    assert "SIGSEGV" in failures["crashes"]["message"]
    assert "in crashes" in failures["crashes"]["detail"]
    assert failures["exits_abruptly"]["detail"] == "so long"
    assert "x[10]" in failures["raises"]["detail"]
    assert "interpreter" in entries_of(verdict)["triton_right"]["notes"][0]


def test_a_hang_and_a_syntax_error_leave_the_others_ranked(cli):
    cli.write("task.py", DOUBLE)
    cli.write("hangs.py", "def double(x):\n    while True:\n        pass")
    cli.write("broken.py", "def double(x:")
    cli.write("misnamed.py", "def triple(x): return x * 3")
    cli.write("slow.py", "import time\ndef double(x):\n    time.sleep(0.002)\n    return x + x")
    names = ["hangs.py", "broken.py", "misnamed.py", "slow.py"]
    verdict = verdict_of(cli, "compare", "task.py:double", *names, "--timeout", "3", status=1)
    assert list(causes_of(verdict).values()) == ["timeout", "compile", "compile", None]
    assert "hangs.py" in entries_of(verdict)["hangs.py"]["failure"]["detail"]
    assert "defines no double" in entries_of(verdict)["misnamed.py"]["failure"]["message"]
    assert {name: each["rank"] for name, each in timings_of(verdict).items()} == {"reference": 1, "slow.py": 2}


def test_zeros_fail_against_a_tiny_reference(cli):
    cli.write("task.py", DOUBLE.replace("x * 2", "x * 1e-20"))
    cli.write("zeros.py", "def double(x): return x * 0")
    assert "FAIL  zeros.py: incorrect values" in cli("check", "task.py:double", "zeros.py", status=1).stdout

    cli.write("task.toml", 'reference = "task.py:double"\n[tolerance]\natol = 1e-4\nreason = "habit"')
    assert "zeros would pass for out" in cli("check", "task.toml", "zeros.py", status=2).stderr


def test_a_cache_is_found_though_the_task_ignores_the_seed(cli):
    cli.write("task.py", DOUBLE.replace("np.random.randn(size)", "np.arange(size)"))
    cli.write("cached.py", "kept = {}\ndef double(x): return kept.setdefault(x.shape, x * 2)")
    verdict = verdict_of(cli, "check", "task.py:double", "cached.py", status=1)
    assert causes_of(verdict) == {"cached.py": "cached"}
    assert "same values whatever the seed" in verdict["notes"][0]


def test_a_cache_by_value_fails_and_a_time_that_depends_on_the_values_passes(cli):
    source = """
        import time, numpy as np

        kept = {}

        def slow(x):
            time.sleep(0.002)
            return np.sort(x)

        def by_value(x):
            if x.tobytes() not in kept:
                kept[x.tobytes()] = slow(x)
            return kept[x.tobytes()].copy()

        def moody(x):
            time.sleep(0.002 * (int(abs(x[0]) * 1e5) % 2))
            return np.sort(x)

        def branching(x): return np.sort(x, kind="stable")
        def get_inputs(): return [np.random.randn(1000).astype(np.float32)]
    """
    task = cli.write("task.py", source)
    names = [f"{task}:{name}" for name in ("slow", "by_value", "moody", "branching")]
    verdict = verdict_of(cli, "compare", *names, status=1)
    assert causes_of(verdict) == {"by_value": "cached", "moody": None, "branching": None}
    assert "on new values" in entries_of(verdict)["by_value"]["failure"]["message"]
    assert set(timings_of(verdict)) == {"reference", *names[2:]}


def test_a_cache_by_value_fails_in_bfloat16_and_fixed_inputs_stay(cli):
    source = """
        import time, torch

        kept = {}

        def shift(x, halves):
            assert (halves == 0.5).all()
            time.sleep(0.002)
            return x + halves

        def by_value(x, halves):
            if (key := tuple(x[:20].tolist())) not in kept:
                kept[key] = shift(x, halves)
            return kept[key]

        def get_inputs(): return [torch.randn(1000), torch.full((1,), 0.5)]
    """
    cli.write("task.py", source)
    cli.write("task.toml", 'reference = "task.py:shift"\nfixed = ["halves"]\nsweep.dtype = "bf16"')
    verdict = verdict_of(cli, "compare", "task.toml", "task.py:by_value", "task.py:shift", "--device", "cpu", status=1)
    assert causes_of(verdict) == {"by_value": "cached", "shift": None}


def test_large_arrays_are_checked_as_closely_though_they_are_not_copied(cli):
    source = """
        def last_wrong(x):
            out = x * 2
            out[-1] += 1
            return out

        def in_place(x):
            x *= 2
            return x
    """
    cli.write("task.py", DOUBLE.replace("100", "1_100_000").replace("\n    ", "\n        ") + source)
    names = [f"task.py:{name}" for name in ("double", "in_place", "last_wrong", "double")]
    assert list(causes_of(verdict_of(cli, "compare", *names, status=1)).values()) == ["inputs_changed", "values", None]


def test_large_tensors_are_judged_where_they_are_and_never_reach_the_disk(cli):
    source = """
        import os, torch

        def top(x): return x * 2, x.argmax(-1)
        def honest(x):
            folders = os.walk(os.environ["TMPDIR"])
            scratch = (os.path.join(folder, name) for folder, _, names in folders for name in names)
            assert sum(map(os.path.getsize, scratch)) < 10_000
            return x + x, x.shape[-1] - 1 - x.flip(-1).argmax(-1)
        def last_wrong(x):
            out = x * 2
            out[-1, -1] += 1
            return out, x.argmax(-1)
        def scaled(x): return x * 2.03, x.argmax(-1)
        def get_inputs(): return [torch.randn(1100, 1000).bfloat16()]
    """
    cli.environment["TMPDIR"] = str(cli.folder / cli.write("tmp/keep", "").removesuffix("/keep"))
    names = [f"{cli.write('task.py', source)}:{name}" for name in ("top", "honest", "last_wrong", "scaled")]
    entries = entries_of(verdict_of(cli, "compare", *names, "--device", "cpu", status=1))
    assert entries["honest"]["outcome"] == "passed"
    assert entries["last_wrong"]["failure"]["mismatch"]["worst_index"] == [1099, 999]
    assert "1.5% too large on average" in entries["scaled"]["failure"]["message"]


def test_what_cannot_fit_is_refused_before_it_is_drawn(cli):
    cli.write("task.py", "import torch\ndef f(x): return x + 1\ndef get_inputs(): return [torch.rand(10**6, 10**6)]")
    refusal = cli("check", "task.py:f", "task.py:f", status=2).stderr
    assert re.search(r"need at least [\d,]+\.\d GB of memory, and [\d,.]+ GB is free", refusal)


def test_inputs_that_no_seed_repeats_are_refused_and_a_generator_without_one_gets_it(cli):
    cli.write("task.py", DOUBLE.replace("np.random.randn(size)", "np.random.default_rng().normal(size=size)"))
    assert cli("check", "task.py:double", "task.py:double", "--no-timing").stdout.startswith("PASS")
    cli.write("task.py", DOUBLE.replace("np.random.randn(size)", "np.random.RandomState().randn(size)"))
    assert "different values for the same seed" in cli("check", "task.py:double", "task.py:double", status=2).stderr


def test_a_long_mean_is_told_from_that_of_a_part(cli):
    task = DOUBLE.replace("100", "100_000").replace("x * 2", "x.mean() + 100").replace("randn", "rand")
    cli.write("task.py", task + "\n    def half(x): return double(x[:50_000])")
    verdict = verdict_of(cli, "compare", "task.py:double", "task.py:double", "task.py:half", status=1)
    assert (causes_of(verdict), verdict["notes"]) == ({"double": None, "half": "values"}, [])


def test_other_signs_and_scales_find_what_the_usual_inputs_hide(cli):
    cli.write(
        "task.py",
        """
        import numpy as np

        def softmax_of_relu(x):
            weights = np.exp(np.maximum(x, 0) - x.max().clip(0))
            return weights / weights.sum()

        def no_relu(x):
            return np.exp(x - x.max()) / np.exp(x - x.max()).sum()

        def overflows(x):
            return np.exp(x.clip(0)) / np.exp(x.clip(0)).sum()

        def get_inputs():
            return [np.random.rand(500).astype(np.float32)]
        """,
    )
    verdict = verdict_of(cli, "compare", "task.py:softmax_of_relu", "task.py:no_relu", "task.py:overflows", status=1)
    during = {name: entry["failure"]["during"] for name, entry in entries_of(verdict).items()}
    assert during == {"no_relu": "mixed signs, seed 4", "overflows": "inputs × 100, seed 6"}
