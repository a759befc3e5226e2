import pytest
from check.asking import DOUBLE, verdict_of

from mage_tui.check.task.candidates import load_candidates
from mage_tui.check.task.tasks import load_task
from mage_tui.check.tuning.space import Space
from mage_tui.errors import MageError
from mage_tui.verdicts import Attempt, Objective


def test_failures_are_tried_again_once_an_imported_module_is_mended(cli):
    cli.write("task.py", DOUBLE)
    cli.write("tuned.py", "import helper\nUNUSED = 1\ndef double(x):\n    return x * helper.GAIN")
    cli.write("helper.py", "GAIN = two")
    command = "tune", "task.py:double", "tuned.py", "--set", "UNUSED=1"
    verdict_of(cli, *command, status=1)
    cli.write("helper.py", "GAIN = 2")
    search = verdict_of(cli, *command)["search"]
    assert (search["resumed"], search["attempts"][0]["failure"]) == (0, None)


def test_a_search_that_trusts_nothing_earlier_still_gets_further(tmp_path):
    (tmp_path / "task.py").touch()
    (tmp_path / "k.py").write_text("N = 0")
    (candidate,) = load_candidates(load_task(str(tmp_path / "task.py")), [str(tmp_path / "k.py")])
    stale = [Attempt({"N": number}, 100.0 - number) for number in range(8)]
    order = [each["N"] for each in Space(candidate, {"N": range(10)}).order([], stale, Objective(), seed=0)]
    assert (order[:6], sorted(order[6:8]), order[8:]) == ([0, 7, 6, 5, 4, 3], [8, 9], [1, 2])


def test_a_part_of_a_name_in_a_launch_is_no_parameter(tmp_path):
    (tmp_path / "task.py").touch()
    (tmp_path / "k.cu").write_text('// mage-tui: launch = "k<<<1, THREADS>>>(x, out)"')
    (candidate,) = load_candidates(load_task(str(tmp_path / "task.py")), [str(tmp_path / "k.cu")])
    assert len(Space(candidate, {"THREADS": [32, 64]}).points) == 2
    with pytest.raises(MageError, match="sets THREAD to"):
        Space(candidate, {"THREAD": [32, 64]})
