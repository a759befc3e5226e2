"""The recorder's process starts before the command knows whether there is anything to record."""

import os

import pytest

SITE = "import os, sys\nif 'recorder.main' in str(sys.orig_argv): {}"


def with_site(job, source):
    job.cli.write("site/sitecustomize.py", SITE.format(source))
    job.cli.environment["PYTHONPATH"] += f"{os.pathsep}{job.cli.folder / 'site'}"


@pytest.mark.parametrize("words", [("run", "missing.py"), ("run", "--detach", "--no-tui", "x.py"), ("attach", 4200000)])
def test_a_refused_command_ends_its_recorder(job, words):
    job.freeze_recorders_as_they_start()
    command = job.cli.start(*words)
    command.communicate()
    assert command.returncode == 2
    job.assert_nothing_is_left()


def test_a_command_that_is_killed_before_it_records_leaves_nothing(job):
    killer = job.cli.folder / job.cli.write("killer", "#!/bin/sh\nkill -9 $PPID\n")
    killer.chmod(0o700)
    run = job.start("", "--python", killer)
    run.communicate()
    assert run.returncode == -9
    job.assert_nothing_is_left()
    assert job.cli.sessions() == []


@pytest.mark.parametrize(
    ("source", "reason"), [("sys.modules['numpy'] = None", "numpy"), ("os._exit(3)", "The recorder was stopped.")]
)
def test_a_recorder_that_cannot_load_says_why_and_the_program_runs(job, source, reason):
    with_site(job, source)
    run = job.start("print('done')")
    printed, complaints = run.communicate()
    assert (run.returncode, printed) == (0, "done\n")
    assert "The recording is incomplete." in complaints
    assert reason in complaints
