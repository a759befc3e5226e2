"""A signal reaches the program once, and one that ends the program ends `run` too."""

import os
import resource
import shlex
import signal
import subprocess
import time

import pytest
from driving import MAGE_TUI, wait_for
from terminal import Terminal

CHECKPOINTS = """
try:
    print(os.getpid(), flush=True)
    time.sleep(600)
except KeyboardInterrupt:
    time.sleep(1)
    print('saved')
"""
COUNTS = """
signal.signal(signal.SIGTERM, lambda *_: os.write(1, b'caught\\n'))
print(os.getpid(), flush=True)
input()
"""
TRAPS = "trap 'echo caught' TERM; echo $$; until read line; do :; done"
LATER_S = 0.6
"""By then a second copy would have come."""


def started(run, job):
    pid = int(run.stdout.readline())
    job.cli.only_session().close()
    return pid


@pytest.mark.parametrize("order", [1, -1])
def test_one_sent_to_us_and_to_the_program_does_not_cut_its_checkpoint_short(job, order):
    run = job.start(CHECKPOINTS)
    for pid in [run.pid, started(run, job)][::order]:
        os.kill(pid, signal.SIGINT)
    assert (run.communicate()[0], run.returncode) == ("saved\n", 0)


def test_those_sent_to_us_alone_arrive_after_any_other_kind(job):
    run = job.start(COUNTS)
    program = started(run, job)
    for pids in ([run.pid, program], [run.pid], [run.pid], [program], [run.pid], [program, run.pid]):
        for pid in pids:
            os.kill(pid, signal.SIGTERM)
        assert run.stdout.readline() == "caught\n"
        time.sleep(LATER_S)
    assert run.communicate("\n")[0] == ""


@pytest.mark.parametrize("word", ["train.sh", "mage_tui\0run"])
def test_one_sent_by_command_line_reaches_a_program_without_the_agent_once(job, word):
    run = job.cli.start("run", "--", "sh", job.cli.write("train.sh", TRAPS))
    started(run, job)
    for each in job.processes():
        if word in job.command(each):
            each.send(signal.SIGTERM)
    assert run.stdout.readline() == "caught\n"
    time.sleep(LATER_S)
    assert run.communicate("\n")[0] == ""


def test_a_killed_witness_is_replaced(job):
    run = job.cli.start("run", "--", "sh", job.cli.write("train.sh", TRAPS), start_new_session=True)
    started(run, job)
    os.kill(first := job.running("signals to"), signal.SIGKILL)
    wait_for(lambda: job.running("signals to") != first, "another witness")
    os.killpg(run.pid, signal.SIGTERM)
    assert run.stdout.readline() == "caught\n"
    time.sleep(LATER_S)
    assert run.communicate("\n")[0] == ""


def test_the_program_sees_only_its_own_handlers_and_frames(job):
    script = job.script("""
import traceback
def handler(number, frame): print(number, frame.f_code.co_name, [each.name for each in traceback.extract_stack()])
print(signal.getsignal(signal.SIGINT) is signal.default_int_handler, signal.signal(signal.SIGTERM, handler))
signal.raise_signal(signal.SIGTERM)
print(signal.signal(signal.SIGTERM, signal.SIG_IGN) is handler, signal.getsignal(signal.SIGTERM), flush=True)
signal.raise_signal(signal.SIGINT)
""")
    job.cli.parents = ()
    plain, run = job.cli.python(script, status=130), job.cli("run", script, status=130)
    assert (run.stdout, run.stderr[: len(plain.stderr)]) == (plain.stdout, plain.stderr)


def test_on_screen_one_sent_to_us_and_to_the_program_arrives_once_and_ends_the_screen(job):
    with Terminal(job.cli, "run", job.script(CHECKPOINTS)) as terminal, job.cli.only_session() as session:
        terminal.expect("running")
        program = int(wait_for(lambda: session.output().data, "the program"))
        for pid in (terminal.process.pid, program):
            os.kill(pid, signal.SIGINT)
        assert terminal.finish()[0] == -signal.SIGINT
        job.assert_nothing_is_left()
        assert (session.info().status, session.output().data.split()[1:]) == ("finished", [b"saved"])


def loop(job, *options):
    script = job.script("open('started', 'a').write(sys.argv[1])\nprint('working', flush=True)\ntime.sleep(600)")
    return f"for each in 1 2; do {shlex.join([*MAGE_TUI, 'run', *options, script])} $each; done"


def test_ctrl_c_stops_a_shell_loop(job):
    with Terminal(job.cli, loop(job, "--no-tui"), command=["bash", "-c"]) as terminal:
        terminal.expect("working")
        terminal.type("\x03")
        status, left = terminal.finish()
    assert (status, " killed " in left, (job.cli.folder / "started").read_text()) == (-signal.SIGINT, True, "1")


def test_stopping_the_program_from_the_screen_stops_a_shell_loop(job):
    with Terminal(job.cli, loop(job), command=["bash", "-c"]) as terminal:
        terminal.expect("working")
        terminal.type("\x03")
        terminal.expect("etach")
        terminal.type("s")
        status, left = terminal.finish()
    assert (status, " killed " in left, (job.cli.folder / "started").read_text()) == (-signal.SIGINT, True, "1")


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGPIPE, signal.SIGKILL, signal.SIGRTMIN])
def test_we_end_by_the_programs_signal_and_dump_no_core_of_our_own(job, number):
    def with_cores():
        most = resource.getrlimit(resource.RLIMIT_CORE)[1]
        resource.setrlimit(resource.RLIMIT_CORE, (most, most))

    command = ["--", "sh", "-c", f"ulimit -c 0; kill -{number:d} $$"]
    run = job.cli.start("run", *command, stderr=subprocess.DEVNULL, preexec_fn=with_cores)
    ended = os.waitid(os.P_PID, run.pid, os.WEXITED | os.WNOWAIT)
    run.communicate()
    assert (ended.si_code, ended.si_status) == (os.CLD_KILLED, number)
    assert job.snapshot().session.exit_code == 128 + number
