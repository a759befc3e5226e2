"""A job that starts again keeps every attempt, and no command takes the file of a run that still writes to it."""

import os
import signal
from pathlib import Path

import pytest
from driving import kernel, wait_for

from mage_tui.records import SessionInfo
from mage_tui.store.format.attempts import Task, earlier_attempts

NAME = "runs/{job}/{rank}.mage"
WAITS = "cuda.launch('first', 10)\nwhile not os.path.exists('go'): time.sleep(0.02)\n"


def attempt(job, name, ranks, *options):
    script, tasks = job.script(f"cuda.launch({name!r}, 1000)\nprint('ran')"), []
    for rank in ranks:
        job.cli.environment.update(SLURM_JOB_ID="7", SLURM_NTASKS="3", SLURM_PROCID=str(rank))
        tasks.append(job.cli.start("run", "--output", NAME, *options, script))
    assert [(task.communicate()[0], task.returncode) for task in tasks] == [("ran\n", 0)] * len(tasks)


def files(job):
    return sorted(os.listdir(job.cli.folder / "runs/7"))


def test_a_restarted_job_runs_and_its_folder_opens_as_the_last_attempt(job):
    attempt(job, "before", (0, 1, 2))
    attempt(job, "after", (0, 1))
    assert files(job) == ["0.attempt2.mage", "0.mage", "1.attempt2.mage", "1.mage", "2.mage"]
    assert kernel(job.cli.report("runs/7/1.mage"), "before")["calls"] == 1
    report = job.cli.report("runs/7")
    assert [(each["name"], each["calls"]) for each in report["kernels"]] == [("after", 2)]
    assert kernel(job.cli.report("runs/7", "--rank", 1), "after")["calls"] == 1
    assert any("restarted" in note and "0.mage, 1.mage" in note and "2.mage" in note for note in report["notes"])
    assert job.cli("list").stdout.count("program.py") == 5


def test_tasks_that_race_for_one_name_each_keep_a_file(job):
    attempt(job, "k", (0, 0, 0, 0))
    assert files(job) == ["0.attempt2.mage", "0.attempt3.mage", "0.attempt4.mage", "0.mage"]
    assert len({job.cli.report(f"runs/7/{name}")["session"]["id"] for name in files(job)}) == 4


def test_force_overwrites_an_attempt_that_is_over_but_passes_by_one_that_runs(job):
    attempt(job, "old", [0])
    running = job.cli.start("run", "--output", NAME, "--force", job.cli.write("waits.py", "input()"))
    wait_for(lambda: "waits.py" in job.cli.report("runs/7/0.mage")["session"]["command"], "the first copy")
    attempt(job, "new", [0], "--force")
    running.communicate("\n")
    assert files(job) == ["0.attempt2.mage", "0.mage"]
    assert job.cli.report("runs/7/0.mage")["session"]["command"] == "python waits.py"


def test_a_block_in_a_restarted_program_keeps_both_attempts(job):
    script = job.script("import mage_tui\nwith mage_tui.profile_triton(output='runs/{job}/{rank}.mage'): pass")
    job.cli.environment.update(SLURM_JOB_ID="7", RANK="0")
    for _ in range(2):
        job.cli.python(script)
    assert files(job) == ["0.attempt2.mage", "0.mage"]


@pytest.mark.parametrize("state", ["recorded", "not yet copied", "recorder killed"])
def test_force_never_takes_a_running_sessions_file(job, state):
    if state == "not yet copied":
        job.freeze_recorders_as_they_start()
    run = job.start(WAITS, "--output", "run.mage", "--force")
    recorder = job.recorder()
    wait_for((job.cli.folder / "run.mage").exists, "the claim")
    if state != "not yet copied":
        wait_for(lambda: (job.cli.folder / "run.mage").stat().st_size, "the first copy")
        job.wait_for_calls(1)
    if state == "recorder killed":
        os.kill(recorder, signal.SIGKILL)
    taking = ["--output", "run.mage", "--force"]
    for command in (
        ["run", *taking, "--", "touch", "ran"],
        ["capture", "triton_kernels", "--from", 0, *taking],
        ["export", "triton_kernels", *taking],
        ["report", "triton_kernels", "--format", "html", *taking],
    ):
        assert "still running" in job.cli(*command, status=2).stderr
    os.kill(recorder, signal.SIGCONT)
    job.cli.write("go", "")
    run.communicate()
    assert kernel(job.cli.report("run.mage"), "first")["calls"] == 1
    assert (len(job.cli.sessions()), (job.cli.folder / "ran").exists()) == (1, False)


def tasks(*rows):
    """Each row is a name, whose host comes before a dash, a start, an end and perhaps a status."""
    for name, start, end, *status in rows:
        session = SessionInfo(name, "", start, status=[*status, "failed"][0], elapsed_ns=(end - start) * 10**9)
        yield Task(Path(f"{name}.mage"), name.partition("-")[0] if "-" in name else "node", session)


@pytest.mark.parametrize(
    ("earlier", "last"),
    [
        pytest.param([], [("0", 0, 9), ("1", 10, 19)], id="ranks that took turns"),
        pytest.param([], [("a-all", 0, 50), ("b-all", 1, 50)], id="one file for each host"),
        pytest.param([], [("7", 0, 50), ("7.attempt2", 1, 50)], id="ranks that shared a name"),
        pytest.param([], [("a-all", 0, 1, "running"), ("b-all", 5, 6, "running")], id="copies that lag"),
        pytest.param([("a-0", 0, 50), ("b-1", 0, 50)], [("c-0", 900, 950), ("a-1", 901, 950)], id="other hosts"),
        pytest.param([("0", 0, 50, "running")], [("0.attempt2", 99, 150, "running")], id="killed on another host"),
        pytest.param([("0", 0, 50)], [("1", 60, 99), ("0.attempt2", 61, 99)], id="a rank that missed the first"),
        pytest.param([("0", 0, 50)], [("1", 0, 99), ("0.attempt2", 60, 99)], id="a rank restarted alone"),
        pytest.param([("0.attempt2", 0, 50)], [("0", 60, 99)], id="the first name forced"),
        pytest.param(
            [("0", 0, 9), ("1", 0, 9), ("2", 0, 9), ("0.attempt2", 20, 29), ("2.attempt2", 21, 29)],
            [("0.attempt3", 40, 41), ("1.attempt2", 42, 49)],
            id="three attempts of several sizes",
        ),
    ],
)
def test_which_files_are_of_the_last_attempt(earlier, last):
    assert earlier_attempts(tasks(*last, *earlier)) == {task.path for task in tasks(*earlier)}
