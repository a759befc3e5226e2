import pytest
from check.asking import DOUBLE, timings_of, verdict_of
from ui.user import User

from mage_tui.api.history import SessionHistory
from mage_tui.check.timing.ranking import Scoring, rank
from mage_tui.mcp.result_answers import verdict_answer
from mage_tui.store.history.stored_verdicts import load_verdict
from mage_tui.ui.app import MageApp
from mage_tui.verdicts import Objective

WAYS = """
    import time
    import numpy as np
    N = 1

    def spend(x, milliseconds, megabytes):
        room = np.empty(megabytes << 20, np.uint8)
        time.sleep(milliseconds / 1000)
        return x * 2

    def fast(x): return spend(x, 1, 64)
    def lean(x): return spend(x, 16, 1)
    def also_lean(x): return spend(x, 24, 1)
    def balanced(x): return spend(x, 3, 2)
    def double(x): return [fast, also_lean, lean, balanced][N](x)
"""
CANDIDATES = [f"ways.py:{name}" for name in ("fast", "lean", "also_lean", "balanced")]


def write_task(cli, objective):
    cli.write("task.py", DOUBLE.replace("x * 2", "__import__('ways').spend(x, 2, 256)"))
    cli.write("ways.py", WAYS)
    return cli.write("task.toml", f'reference = "task.py:double"\nobjective = {objective}')


def test_memory_ranks_in_every_report_and_equal_peaks_tie(cli):
    verdict = verdict_of(cli, "compare", write_task(cli, '"memory"'), *CANDIDATES)
    ranks = {name.removeprefix("ways.py:"): each["rank"] for name, each in timings_of(verdict).items()}
    assert ranks == {"lean": 1, "also_lean": 1, "balanced": 3, "fast": 4, "reference": 5}
    for form in ("table", "markdown", "html"):
        assert "A tie by peak memory" in cli("report", "last", "--format", form).stdout
    answer = verdict_answer(load_verdict(cli.sessions()[0]))
    assert (answer["ranked_by"], answer["results"][0]["timed"]) == ("peak memory", "ways.py:lean")


async def test_a_mix_is_on_the_screen(cli, monkeypatch, tmp_path):
    cli("compare", write_task(cli, "{ time = 1, memory = 1 }"), *CANDIDATES)
    monkeypatch.setenv("MAGE_TUI_HOME", cli.environment["MAGE_TUI_HOME"])
    async with MageApp(SessionHistory(), theme_folder=tmp_path).run_test(size=(120, 30)) as pilot:
        user = User(pilot)
        await user.sees("4 of 4 candidates pass")
        await user.press("enter")
        await user.sees("Best by 50% time and 50% memory: ways.py:balanced", "Peak memory", "Score")


def test_a_search_follows_the_objective_and_time_breaks_a_tie(cli):
    verdict = verdict_of(cli, "tune", write_task(cli, '"memory"'), "ways.py", "--set", "N=0,1,2,3")
    assert [each["values"]["N"] for each in verdict["search"]["attempts"]] == [2, 1, 3, 0]
    assert verdict["headline"].startswith("Best by peak memory: N=")
    mixed = verdict_of(cli, "tune", write_task(cli, "{ time = 1, memory = 1 }"), "ways.py", "--set", "N=0,1,2,3")
    assert (mixed["search"]["resumed"], mixed["search"]["winner"]) == (0, "N=3")


def test_a_mix_is_a_weighted_geometric_mean_and_an_unknown_peak_has_no_rank():
    repetition = {"a": [1e6] * 10, "b": [4e6] * 10, "c": [1e5] * 10, "d": [1.01e6] * 10}
    peaks = {"a": 16 << 20, "b": 1 << 20, "c": None, "d": 16 << 20}
    timings = rank("cuda", [repetition], Scoring(Objective(0.5, 0.5), peaks)).timings
    assert [(each.name, each.rank) for each in timings] == [("b", 1), ("a", 2), ("d", 2), ("c", None)]
    assert (timings[1].score.value, timings[3].score, timings[3].against_best) == (pytest.approx(2), None, None)


def test_an_unknown_peak_never_wins_and_cannot_be_tuned(cli):
    task = write_task(cli, '"memory"')
    cli.write("unknown.py", "import torch\nN = 1\ndef double(x): return x * 2")
    verdict = verdict_of(cli, "compare", task, "unknown.py", "ways.py:fast")
    assert verdict["headline"].endswith("Least memory: ways.py:fast (1 not ranked)")
    assert "cannot be measured for unknown.py" in cli("tune", task, "unknown.py", "--set", "N=1", status=2).stderr


@pytest.mark.parametrize("objective", ['"speed"', "{ time = 0 }", "{ memory = -1 }", "{ ram = 1 }", "{ time = nan }"])
def test_a_bad_objective_is_refused(cli, objective):
    assert "An objective is" in cli("compare", write_task(cli, objective), "ways.py", status=2).stderr
