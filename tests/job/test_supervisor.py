"""The program does not notice what becomes of the processes that keep its terminal."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from driving import wait_for
from terminal import Terminal

from mage_tui.system.pids import KnownProcess

LINES = 3000
"""Far more than a terminal holds."""
PRINTS_LATER = f"""
print('ready', os.getpid(), flush=True)
while not os.path.exists('go'): time.sleep(0.02)
for number in range({LINES}): print(number, 'x' * 70)
print('got', input())
open('checkpoint', 'w')
sys.exit(5)
"""


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def supervisors(session):
    wait_for(lambda: b"\n" in session.output().data, "the program")
    waiter = parent_of(int(session.output().data.split()[1]))
    return {"waiter": waiter, "supervisor": parent_of(waiter), "anchor": os.getsid(waiter)}


def assert_it_runs_to_its_end(job, session):
    job.cli.write("go", "")
    wait_for(lambda: f"{LINES - 1} x".encode() in session.output().data, "the output")
    session.send_input("typed\n")
    job.assert_nothing_is_left()
    lines = session.output().data.decode().splitlines()
    assert lines[1 : LINES + 1] == [f"{number} {'x' * 70}" for number in range(LINES)]
    assert (lines[-1].endswith("got typed"), (job.cli.folder / "checkpoint").exists()) == (True, True)


@pytest.mark.parametrize(
    ("who", "number"),
    [
        ("waiter", signal.SIGKILL),
        ("supervisor", signal.SIGKILL),
        ("waiter", signal.SIGSTOP),
        ("supervisor", signal.SIGSTOP),
        ("anchor", signal.SIGSTOP),
        ("anchor", signal.SIGTERM),
    ],
)
def test_one_that_is_killed_or_frozen_costs_nothing(job, who, number):
    job.detach(PRINTS_LATER)
    with job.cli.only_session() as session:
        os.kill(supervisors(session)[who], number)
        assert_it_runs_to_its_end(job, session)
    assert (job.snapshot().session.status, job.snapshot().session.exit_code) == ("failed", 5)


def test_killing_all_that_bears_our_name_but_the_recorder_costs_only_the_status(job):
    job.detach(PRINTS_LATER)
    with job.cli.only_session() as session:
        named = [each for each in job.processes() if "supervisor" in job.command(each)]
        assert {each.pid for each in named} == {supervisors(session)[who] for who in ("waiter", "supervisor")}
        assert "mage" not in job.command(KnownProcess.of(supervisors(session)["anchor"]))
        for each in named:
            each.send(signal.SIGKILL)
        assert_it_runs_to_its_end(job, session)
    assert job.snapshot().session.status == "lost"


def test_a_recorder_that_is_killed_after_the_program_has_ended_is_stood_in_for(job):
    job.detach("print('the result', input())\nsys.exit(5)")
    recorder, program = job.recorder(), KnownProcess.of(job.running("program.py"))
    os.kill(recorder, signal.SIGSTOP)
    with job.cli.only_session() as session:
        session.send_input("typed\n")
        wait_for(lambda: not (program.is_alive() or session.can_control()), "the end")
    os.kill(recorder, signal.SIGKILL)
    job.assert_nothing_is_left()
    with job.cli.only_session() as session:
        assert (session.info().exit_code, b"the result typed" in session.output().data) == (5, True)


def test_the_program_has_a_controlling_terminal_and_may_make_a_group(job):
    job.detach("os.setpgrp()\nprint('asked', file=open('/dev/tty', 'w'))\nprint(os.tcgetpgrp(0) == os.getpgrp())")
    job.assert_nothing_is_left()
    with job.cli.only_session() as session:
        assert session.output().data.split() == [b"asked", b"True"]


@pytest.mark.parametrize("source", ["file", "pipe", "nothing", "closed"])
def test_a_detached_program_reads_what_its_input_was_redirected_from(job, source):
    body = "print(len(sys.stdin.read()), sys.stdout.isatty())"
    with open(job.cli.folder / job.cli.write("prompts", "x" * 200_000)) as file:
        given = {"file": file, "pipe": subprocess.PIPE, "nothing": subprocess.DEVNULL, "closed": None}[source]
        run = job.start(body, "--detach", stdin=given, preexec_fn=(lambda: os.close(0)) if given is None else None)
        run.communicate(file.read() if source == "pipe" else None)
    job.assert_nothing_is_left()
    with job.cli.only_session() as session:
        assert session.output().data == b"%d True\r\n" % (200_000 if source in ("file", "pipe") else 0)


def test_whoever_feeds_a_detached_program_sees_it_close_its_input(job):
    run = job.start("os.close(0)\nprint('closed', flush=True)\ntime.sleep(600)", "--detach")
    assert run.wait() == 0
    with job.cli.only_session() as session:
        wait_for(lambda: session.output().data, "the program")
    with pytest.raises(BrokenPipeError):
        os.write(run.stdin.fileno(), b"more")


def test_on_screen_a_recorder_that_dies_at_once_leaves_the_output_the_keyboard_and_the_status(job):
    job.freeze_recorders_as_they_start()
    with Terminal(job.cli, "run", job.script("print('hello', input('name? '))\nsys.exit(7)")) as terminal:
        os.kill(job.recorder(), signal.SIGKILL)
        terminal.expect("The recorder was stopped", "name?")
        terminal.type("ada\r")
        status, left = terminal.finish()
    assert (status, "hello ada" in left) == (7, True)
    job.assert_nothing_is_left()


def test_detached_a_recorder_that_dies_at_once_leaves_the_output_in_a_folder(job):
    job.freeze_recorders_as_they_start()
    run = job.start("print(input())", "--detach", "--output", "run.mage")
    os.kill(job.recorder(), signal.SIGKILL)
    complaint = run.communicate("the result\n")[1]
    wait_for(lambda: not job.processes(), "the end")
    job.cli.environment["PYTHONPATH"] = job.cli.environment["PYTHONPATH"].rpartition(os.pathsep)[0]
    job.cli("run", "--", "true")
    (folder,) = job.scratch.iterdir()
    assert (run.returncode, f"kept in {folder}." in complaint) == (1, True)
    assert [each.read_bytes() for each in folder.iterdir()] == [b"the result\r\n"]
    assert not (job.cli.folder / "run.mage").exists()


def test_quitting_after_the_recorder_is_killed_is_no_detach(job):
    with Terminal(job.cli, "run", job.script("print('ready')\ntime.sleep(600)")) as terminal:
        terminal.expect("running", "ready")
        os.kill(job.recorder(), signal.SIGKILL)
        terminal.expect("lost")
        terminal.type("q")
        terminal.expect("follows")
        terminal.type("\x03")
        status, left = terminal.finish()
    assert (status, "KeyboardInterrupt" in left) == (-signal.SIGINT, True)
    job.assert_nothing_is_left()
