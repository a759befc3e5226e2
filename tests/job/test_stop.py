import dataclasses
import os
import signal

import pytest
from driving import wait_for

from mage_tui.api.stop import stop
from mage_tui.errors import MageError
from mage_tui.store.live.live_folder import LiveFolder
from mage_tui.system.pids import KnownProcess

SLEEPS = "print('ready', flush=True)\ntime.sleep(600)"
STUBBORN = """
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, _: print(number, flush=True))
if not os.fork():
    os.setsid()
    time.sleep(600)
"""


def with_sigint():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def published(job):
    job.cli.only_session().close()
    return job.cli.sessions()[0]


def test_a_detached_run_is_interrupted_and_saved_and_cannot_be_stopped_twice(job):
    job.start(SLEEPS, "--detach", "--name", "train", preexec_fn=with_sigint).communicate()
    with job.cli.only_session() as session:
        wait_for(lambda: b"ready" in session.output().data, session.output)
    assert "SIGINT" in job.cli("stop", "train").stderr
    assert job.snapshot().session.exit_code == 130
    assert "its status is killed" in job.cli("stop", "last", status=2).stderr
    job.assert_nothing_is_left()


def test_it_reaches_through_a_wrapper_but_not_to_others_in_the_group(job):
    wrapped = ["--", "bash", "-c", f"python {job.script(SLEEPS)}; echo went on"]
    run = job.cli.start("run", *wrapped, preexec_fn=with_sigint)
    assert run.stdout.readline() == "ready\n"
    assert os.getpgid(run.pid) == os.getpgrp(), "we are one of those others"
    assert stop(published(job))
    printed, complaint = run.communicate()
    assert (printed, run.returncode, "KeyboardInterrupt" in complaint) == ("", -signal.SIGINT, True)


def test_only_force_goes_further_and_it_leaves_no_worker(job):
    run = job.start(STUBBORN + SLEEPS, preexec_fn=with_sigint)
    assert run.stdout.readline() == "ready\n"
    assert "--force" in job.cli("stop", published(job), "--wait", 0.1, status=1).stderr
    assert run.stdout.readline() == "2\n"
    assert stop(published(job), wait_s=0.5, force=True)
    assert (run.communicate()[0], run.returncode) == ("2\n15\n", -signal.SIGKILL)
    job.assert_nothing_is_left()


def test_it_signals_only_the_process_that_was_started_here(job, monkeypatch):
    run = job.start(SLEEPS, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN))
    assert run.stdout.readline() == "ready\n"
    path, folder = published(job), LiveFolder(next(job.scratch.iterdir()))
    run_record = folder.run_record()
    for change, complaint in [
        ({"start_ticks": run_record.program.start_ticks - 1}, "has ended"),
        ({"boot": "an earlier one"}, "has ended"),
        ({"namespace": "pid:[1]"}, "another container"),
    ]:
        folder.put(dataclasses.replace(run_record, program=dataclasses.replace(run_record.program, **change)))
        with pytest.raises(MageError, match=complaint):
            stop(path)
    folder.put(dataclasses.replace(run_record, program=None))
    with pytest.raises(MageError, match="did not start"):
        stop(path)
    folder.put(run_record)
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "the-login-node")
        with pytest.raises(MageError, match="Stop it there"):
            stop(path)
    with pytest.raises(MageError, match="is a folder"):
        stop(path.parent)
    assert KnownProcess.of(run_record.program.pid).is_alive()

    # As a shell's background job it ignores SIGINT, and here it is suspended too.
    os.kill(run_record.program.pid, signal.SIGSTOP)
    wait_for(run_record.program.is_stopped, "the program to stop")
    assert stop(path)
    assert run.wait() == -signal.SIGTERM
