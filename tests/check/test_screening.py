"""Several configurations at once, in processes that take one after another."""

import os
from collections import Counter

import pytest
from check.asking import DOUBLE, verdict_of
from driving import TESTS

from mage_tui.api.proving import Setup, tune
from mage_tui.check.tuning import screening


@pytest.fixture
def search(cli, monkeypatch):
    """Runs a search as if the machine had so many cores."""
    monkeypatch.chdir(cli.folder)
    monkeypatch.setenv("MAGE_TUI_HOME", cli.environment["MAGE_TUI_HOME"])
    cli.write("task.py", DOUBLE)

    def run(text, values, cores=2, name="tuned.py", **options):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))
        setup = Setup(python=cli.environment["PATH"].split(":")[0] + "/python", save=False, **options)
        return tune("task.py:double", cli.write(name, text), setup, space={"N": values}).search

    return run


def causes_of(search):
    return {each.values["N"]: each.failure and each.failure.cause for each in search.attempts}


def test_configurations_load_side_by_side_and_stand_still_while_one_is_timed(search, cli):
    found = search(
        """
        import glob, os, time
        N = 0
        open(f"{os.getpid()}.pid", "w").close()
        while len(glob.glob("*.pid")) < 3:
            time.sleep(0.01)
        calls = 0

        def state(name):
            return open(f"/proc/{name[:-4]}/stat").read().rpartition(")")[2].split()[0]

        def double(x):
            global calls
            calls += 1
            if calls == 4 and len(names := glob.glob("*.pid")) == 3:
                time.sleep(0.05)
                with open("states", "a") as file:
                    print(*sorted(map(state, names)), file=file)
            return x * 2
        """,
        list(range(6)),
        cores=4,
    )
    assert (found.processes, set(causes_of(found).values())) == (3, {None})
    # Three processes were enough for the six.
    assert (cli.folder / "states").read_text().splitlines() == ["R T T"] * 6


@pytest.mark.parametrize("cores", [2, 4])
def test_a_crash_or_a_hang_takes_no_other_with_it(search, monkeypatch, cores):
    for name in ("LEAST_TURN_S", "LEAST_COMPILE_S"):
        monkeypatch.setattr(screening, name, 1.0)
    found = search(
        """
        import os, time
        N = 0
        def double(x):
            if N == 1: os.abort()
            while N == 2: time.sleep(1)
            if N == 3: os._exit(3)
            return x * 2
        """,
        list(range(6)),
        cores,
        timeout_s=2,
    )
    assert causes_of(found) == {0: None, 1: "crash", 2: "timeout", 3: "exit", 4: None, 5: None}


def test_one_that_is_slow_to_compile_is_put_off_and_can_still_win(search, monkeypatch):
    monkeypatch.setattr(screening, "LEAST_COMPILE_S", 0.3)
    monkeypatch.setattr(screening, "TIMEOUT_FACTOR", 0)
    text = "import time\nN = 0\ntime.sleep(N == 1)\ndef double(x):\n    time.sleep(0.003 * (N != 1))\n    return x * 2"
    assert search(text, [0, 1, 2]).winner == "N=1"


def test_what_one_leaves_in_its_process_is_not_held_against_the_next(search, cli):
    cli.write("helper.py", "kept = []")
    found = search(
        """
        import helper, numpy as np
        N = 0
        helper.kept.append(N)
        np.gain = getattr(np, "gain", 1) + (N < 2)
        def double(x):
            return x * (np.gain + (N == 2 and np.gain == 1)) * (helper.kept == [N])
        """,
        [0, 1, 2],
    )
    assert set(causes_of(found).values()) == {None}


def test_fast_ones_that_fail_only_a_later_trial_neither_win_nor_hide_the_best(search):
    found = search(
        """
        import time
        N = 12
        def double(x):
            time.sleep(0.002 * max(0, N - 6) ** 2)
            return x * 2 if N > 6 else (x * 2).clip(-50, 50)
        """,
        list(range(13)),
        cores=4,
    )
    assert found.winner == "N=7"
    assert Counter(causes_of(found).values()) == {"values": 7, None: 6}
    assert (found.attempts[0].values, found.attempts[0].checked) == ({"N": 7}, "all")


def test_one_that_is_wrong_only_in_a_small_case_of_a_sweep_does_not_win(cli):
    cli.write("task.py", DOUBLE)
    cli.write("task.toml", 'reference = "task.py:double"\nsweep.size = [40, 200]')
    text = "import time\nN = 1\ndef double(x):\n    time.sleep(0.004 / N)\n    return x * (2 + (len(x) < 16 * N))"
    verdict = verdict_of(cli, "tune", "task.toml", cli.write("tuned.py", text), "--set", "N=1,2,4,16")
    failures = {each["values"]["N"]: each["failure"] for each in verdict["search"]["attempts"]}
    assert verdict["search"]["winner"] == "N=2"
    assert (failures[4]["during"].partition(";")[0], failures[16]["during"]) == ("size=40", "size=200")


def test_a_task_that_cannot_tell_right_from_wrong_is_not_searched(cli):
    cli.write("task.py", DOUBLE.replace("x * 2", "x * 0 + 1"))
    cli.write("tuned.py", "N = 1\ndef double(x): return x * 0 + 1")
    assert "Inconclusive" in cli("tune", "task.py:double", "tuned.py", "--set", "N=1,2", status=2).stderr


def test_builds_into_one_file_are_never_mixed_up(search, cli):
    text = (TESTS / "check" / "samples" / "scaling.c").read_text()
    commands = '// mage-tui: build = "cc {source} -o built"\n// mage-tui: run = "./built"\n'
    cli.write("gain.h", "#define GAIN 2")
    found = search(commands + text, [1, 2, 3], cores=4, name="scaling.c")
    assert (found.processes, found.winner) == (1, "N=3")


def test_a_kernel_that_cannot_fit_is_dropped_before_it_is_assembled(cli, standin):
    cli.write("task.py", DOUBLE)
    cli.write(
        "tuned.py",
        """
        import torch, triton, triton.language as tl
        from standin import triton_driver
        triton.runtime.driver.set_active(triton_driver.Driver())
        triton_driver.run = lambda *launch: None
        STEP = 16

        @triton.jit
        def product(a, depth, STEP: tl.constexpr):
            rows, sums = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
            for start in range(0, depth, STEP):
                steps = start + tl.arange(0, STEP)
                left = tl.load(a + rows[:, None] * depth + steps[None, :])
                sums = tl.dot(left, tl.load(a + steps[:, None] * 64 + rows[None, :]), sums)
            tl.store(a + rows[:, None] * 64 + rows[None, :], sums)

        def double(x):
            product[(1,)](torch.zeros(8, dtype=torch.float16), 4096, STEP, num_stages=4)
            return x * 2
        """,
    )
    cache = cli.folder / "cache"
    cli.environment |= {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(cache)}
    verdict = verdict_of(cli, "tune", "task.py:double", "tuned.py", "--set", "STEP=16,256")
    fits, too_large = verdict["search"]["attempts"]
    assert (fits["failure"], too_large["failure"]["cause"]) == (None, "compile")
    assert "shared memory, Required: 262144, Hardware limit: 232448" in too_large["failure"]["message"]
    assert [len(list(cache.glob(f"*/product.{each}"))) for each in ("ttgir", "cubin")] == [2, 1]
