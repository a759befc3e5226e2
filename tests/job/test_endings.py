"""However a run ends, the session is right and nothing stays behind."""

import os
import shutil
import signal
import termios

import pytest
from driving import PROGRAMS, wait_for
from terminal import LEAVE_FULL_SCREEN, Terminal

from mage_tui.api.sessions import OpenSession
from mage_tui.system.pids import KnownProcess

LAUNCHES = "for _ in range(100): cuda.launch('k', 10)\n"
WAITS = "print('ready', flush=True)\nwhile not os.path.exists('go'): time.sleep(0.02)\n"
DAEMON = """
if not os.fork():
    os.setsid()
    while not os.path.exists('go'): time.sleep(0.02)
    print('still here', flush=True)
    open('survived', 'w')
"""


def outcome(job):
    session = job.snapshot().session
    return session.status, session.exit_code, session.calls


@pytest.mark.parametrize(("options", "number"), [((), signal.SIGSEGV), (("--detach",), signal.SIGKILL)])
def test_a_sudden_death_keeps_all_but_the_last_second(job, options, number):
    no_core = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    run = job.start(f"{no_core}{LAUNCHES}time.sleep(1)\nos.kill(os.getpid(), {number})", *options)
    run.communicate()
    job.assert_nothing_is_left()
    assert run.returncode == (0 if options else -number)
    assert outcome(job) == ("killed", 128 + number, 100)


def test_a_daemon_holds_up_neither_run_nor_the_recorder(job):
    run = job.start(LAUNCHES + DAEMON)
    assert run.wait(60) == 0
    (daemon,) = job.processes()
    assert ("program.py" in job.command(daemon), outcome(job)) == (True, ("finished", 0, 100))
    job.cli.write("go", "")
    assert run.communicate()[0] == "still here\n"
    job.assert_nothing_is_left()


def test_the_supervisor_leaves_with_the_last_daemon(job):
    job.start(DAEMON, "--detach").communicate()
    wait_for(lambda: outcome(job)[0] == "finished", "the end")
    job.cli.write("go", "")
    job.assert_nothing_is_left()
    assert (job.cli.folder / "survived").exists()


def test_a_scheduler_ends_the_job_with_sigterm_to_every_process(job):
    job.cli.environment["PYTHONPATH"] += f"{os.pathsep}{PROGRAMS}"
    run = job.cli.start("run", job.cli.write("s.py", "import rig\nrig.run_double(rig.ones(512))\ninput()"))
    job.wait_for_calls(1)
    job.running("costing_worker")
    job.signal_all(signal.SIGTERM)
    assert (run.wait(60), outcome(job)) == (-signal.SIGTERM, ("killed", 143, 1))
    assert " killed " in run.communicate()[1]
    assert job.cli.report()["kernels"][0]["flops"] == 512
    job.assert_nothing_is_left()


def test_what_runs_between_sigterm_and_sigkill_is_published_too(job, monkeypatch):
    checkpoint = f"signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.5), exec({LAUNCHES!r})))\n"
    run = job.start(checkpoint + LAUNCHES + WAITS)
    job.wait_for_calls(100)
    assert run.stdout.readline() == "ready\n"
    job.signal_all(signal.SIGTERM)
    monkeypatch.setattr("socket.gethostname", lambda: "the-login-node")
    wait_for(lambda: outcome(job)[2] == 200, "the published copy")
    # The next publication by the clock would come after 10 s.
    assert job.snapshot().session.elapsed_ns < 10e9
    job.signal_all(signal.SIGKILL)
    run.communicate()
    shutil.rmtree(job.scratch)
    monkeypatch.setattr("mage_tui.store.read.session_file.SILENCE_BEFORE_LOST_S", 0)
    assert outcome(job) == ("lost", None, 200)


def test_a_run_cut_off_opens_as_lost_and_the_next_run_tidies_it_away(job):
    run = job.start(WAITS + LAUNCHES + "input()")
    job.cli.only_session().close()
    (path,) = job.cli.sessions()
    job.cli.write("go", "")
    job.wait_for_calls(100)
    os.kill(job.recorder(), signal.SIGKILL)
    job.cli("run", "--", "true")
    assert len(os.listdir(job.scratch)) == 1, "the folder of a program that still runs must stay"
    job.signal_all(signal.SIGKILL)
    run.communicate()
    before = job.snapshot(path).session
    job.cli("run", "--", "true")
    job.assert_nothing_is_left()
    assert job.snapshot(path).session == before
    assert (before.status, before.calls) == ("lost", 100)


def test_the_supervisor_salvages_for_a_killed_recorder(job):
    job.start(LAUNCHES + WAITS + "print('the result')\nsys.exit(5)", "--detach").communicate()
    job.wait_for_calls(100)
    os.kill(job.recorder(), signal.SIGKILL)
    job.cli.write("go", "")
    job.assert_nothing_is_left()
    assert outcome(job) == ("lost", 5, 100)
    assert "recorder was stopped" in job.snapshot().notes[0]
    with job.cli.only_session() as session:
        assert session.output().data == b"ready\r\nthe result\r\n"


def test_a_recorder_that_is_frozen_at_the_end_finishes_when_it_thaws_and_misses_nothing(job):
    run = job.start(WAITS + "for _ in range(20_000): cuda.launch('k', 10)\nsys.exit(4)")
    job.cli.only_session().close()
    recorder = job.recorder()
    os.kill(recorder, signal.SIGSTOP)
    job.cli.write("go", "")
    printed, complaint = run.communicate()
    assert (printed, run.returncode, "is frozen" in complaint) == ("ready\n", 4, True)
    os.kill(recorder, signal.SIGCONT)
    job.assert_nothing_is_left()
    session = job.snapshot().session
    assert (session.status, session.exit_code, session.calls, session.dropped) == ("failed", 4, 20_000, 0)


def test_the_program_and_its_recording_outlive_a_killed_run(job):
    run = job.start(WAITS + LAUNCHES + "print('done')")
    job.cli.only_session().close()
    run.kill()
    job.cli.write("go", "")
    assert run.communicate()[0] == "ready\ndone\n"
    job.assert_nothing_is_left()
    assert outcome(job) == ("lost", None, 100)
    assert "is unknown" in job.snapshot().notes[0]


def test_a_stalled_terminal_stalls_neither_program_nor_recorder_and_sigterm_restores_it(job):
    body = WAITS + "print('x' * 3_000_000)\n" + LAUNCHES
    with Terminal(job.cli, "run", job.script(body)) as terminal:
        terminal.expect("ready")
        side = os.open(f"/proc/{terminal.process.pid}/fd/0", os.O_RDWR | os.O_NOCTTY)
        termios.tcflow(side, termios.TCOOFF)
        job.cli.write("go", "")
        wait_for(lambda: outcome(job) == ("finished", 0, 100), lambda: outcome(job))
        termios.tcflow(side, termios.TCOON)
        os.close(side)
        terminal.expect("finished")
        terminal.process.terminate()
        terminal.finish()
        assert LEAVE_FULL_SCREEN in terminal.received
    job.assert_nothing_is_left()


def test_ctrl_c_before_the_screen_is_up_goes_to_the_program(job):
    job.freeze_recorders_as_they_start()
    with Terminal(job.cli, "run", job.script("os.mkdir('started')\nwhile True: time.sleep(0.1)")) as terminal:
        recorder = KnownProcess.of(job.recorder())
        wait_for(lambda: recorder.is_stopped() and (job.cli.folder / "started").exists(), "the program")
        terminal.type("\x03")
        wait_for(lambda: any(b"Interrupt" in log.read_bytes() for log in job.scratch.glob("*/output.*")), "Ctrl-C")
        recorder.send(signal.SIGCONT)
        terminal.expect("killed")
        terminal.type("q")
        assert terminal.finish()[0] == -signal.SIGINT
    job.assert_nothing_is_left()


def test_a_breakpoint_can_be_answered_by_either_of_two_viewers(job):
    job.detach("secret = 6 * 7\nbreakpoint()\nprint('went on')")
    with job.cli.only_session() as first, OpenSession(first.path) as second:
        wait_for(lambda: b"(Pdb) " in first.output().data, first.output)
        second.send_input("p secret\n")
        wait_for(lambda: b"42" in first.output().data, first.output)
        first.send_input("c\n")
        wait_for(lambda: second.info().status == "finished", second.output)
        assert second.output().data.endswith(b"went on\r\n")
    job.assert_nothing_is_left()
