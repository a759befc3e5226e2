import os
import signal
import threading

import pytest
from check.asking import DOUBLE, verdict_of
from driving import wait_for

from mage_tui.api.proving import Cancelled, Setup, check, tune
from mage_tui.check.task.sources import constants_in, with_values

TUNED = """
    # mage-tui: tune.NAPS = [0, 2, 4]
    # mage-tui: tune.GAIN = [2, 3]
    # mage-tui: where = "NAPS + GAIN < 7"
    import os, time

    NAPS = 4  # of half a millisecond
    GAIN: int = 2
    with open("loaded", "a") as file:
        print(NAPS, GAIN, os.getpid(), file=file)
    while os.path.exists("hold") and NAPS != 4:
        time.sleep(0.02)

    def double(x):
        for _ in range(NAPS):
            time.sleep(0.0005)
        return x * GAIN
"""


@pytest.fixture
def tuning(cli):
    cli.write("task.py", DOUBLE)
    cli.write("tuned.py", TUNED)
    return cli


def loaded(cli):
    file = cli.folder / "loaded"
    return [line.split() for line in file.read_text().splitlines()] if file.exists() else []


def is_gone(pid):
    return not os.path.exists(f"/proc/{pid}")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_search_goes_on_and_prints_its_winner(tuning, ending):
    hold = tuning.folder / tuning.write("hold", "")
    run = tuning.start("tune", "task.py:double", "tuned.py")
    wait_for(lambda: len(loaded(tuning)) == 2, "the second configuration")
    run.send_signal(ending)
    assert ("resumes from here" in run.communicate()[1]) == (ending == signal.SIGINT)
    wait_for(lambda: is_gone(loaded(tuning)[1][2]), "the worker to be ended")
    hold.unlink()

    printed = tuning("tune", "task.py:double", "tuned.py").stdout
    assert "\nNAPS = 0  # of half a millisecond\nGAIN: int = 2\n" in printed
    search = tuning.report()["search"]
    assert (search["size"], search["resumed"], search["ending"]) == (5, 1, "complete")
    wrong = [each for each in search["attempts"] if each["values"]["GAIN"] == 3]
    assert [(each["time_ns"], each["failure"]["cause"]) for each in wrong] == [(None, "values")] * 2
    assert "NAPS = 4" in (tuning.folder / "tuned.py").read_text()


def test_the_budget_ends_a_search_even_inside_a_hang_and_an_edit_starts_it_afresh(tuning):
    tuning.write("hold", "")
    search = verdict_of(tuning, "tune", "task.py:double", "tuned.py", "--budget", "0.5")["search"]
    assert (len(search["attempts"]), search["ending"], search["winner"]) == (1, "budget", "NAPS=4, GAIN=2")
    alone = ("--set", "NAPS=4", "--set", "GAIN=2")
    assert verdict_of(tuning, "tune", "task.py:double", "tuned.py", *alone)["search"]["resumed"] == 1
    tuning.write("tuned.py", TUNED.replace("x * GAIN", "x * GAIN + 1"))
    search = verdict_of(tuning, "tune", "task.py:double", "tuned.py", *alone, status=1)["search"]
    assert (search["resumed"], search["winner"]) == (0, None)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--set", "BLOCK=1"], "no line that sets BLOCK"),
        (["--set", "NAPS"], "--set takes"),
        (["--budget", "soon"], "--budget takes"),
    ],
)
def test_a_bad_space_is_refused(tuning, options, words):
    assert words in tuning("tune", "task.py:double", "tuned.py", *options, status=2).stderr


def test_the_api_tells_its_progress_and_can_be_cancelled_from_another_thread(tuning, monkeypatch):
    monkeypatch.chdir(tuning.folder)
    monkeypatch.setenv("MAGE_TUI_HOME", tuning.environment["MAGE_TUI_HOME"])
    stages, stop = [], threading.Event()
    setup = Setup(
        python=tuning.environment["PATH"].split(":")[0] + "/python",
        save=False,
        cancelled=stop.is_set,
        progress=lambda news: stages.append(news.stage),
    )
    assert check("task.py:double", "tuned.py", setup).passed
    assert list(dict.fromkeys(stages)) == ["starting", "checking", "timing"]

    tuning.write("hold", "")
    threading.Thread(target=lambda: (wait_for(lambda: loaded(tuning)[-1][0] != "4", "a hang"), stop.set())).start()
    with pytest.raises(Cancelled):
        tune("task.py:double", "tuned.py", setup, space={"GAIN": [2]})
    assert all(is_gone(pid) for *_, pid in loaded(tuning))
    assert tuning.sessions() == []


@pytest.mark.parametrize(
    ("before", "after", "is_python"),
    [
        ("N = tl.constexpr(8)", "N = tl.constexpr(64)", True),
        ("N: tl.constexpr = 8  # 8 is safe", "N: tl.constexpr = 64  # 8 is safe", True),
        ("  #define N (8) // 8", "  #define N (64) // 8", False),
        ("static constexpr unsigned int N = 8u;", "static constexpr unsigned int N = 64u;", False),
        ("pub const N: usize = 8;", "pub const N: usize = 64;", False),
        ("override N = 8u;", "override N = 64u;", False),
    ],
)
def test_a_constant_is_changed_where_it_is_declared(before, after, is_python):
    rest = "\nNN = 8\n    N = 8\n    const int N = 8;\n#define N2 N * 8"
    assert constants_in(before + rest, is_python=is_python)["N"] == 8
    assert with_values(before + rest, {"N": 64}, is_python=is_python) == (after + rest, [after])
