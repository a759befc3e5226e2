"""Plain `mage-tui` on a machine with GPUs. Other armed jobs may be listed too, so each test picks its own by pid."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

import pytest
from driving import MAGE_TUI, PROGRAMS, TESTS, wait_for
from mcp_server.client import connected
from terminal import Terminal

from mage_tui.system.armed import armed_pids

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
GIB = 1 << 30
GONE = 4_200_000
"""Higher than any pid."""
ESCAPE, TAB, ENTER = "\x1b", "\t", "\r"


class Machine:
    def __init__(self, cli, stack):
        self.cli, self.file, self._stack = cli, cli.folder / "gpus.json", stack
        cli.environment["PYTHONPATH"] += f"{os.pathsep}{TESTS / 'standin/nvml'}"
        cli.environment.update(STANDIN_NVML_GATE="/", STANDIN_NVML_GPUS=str(self.file), MAGE_TUI_ASCII="0")

    def lists(self, *gpus):
        self.file.write_text(json.dumps(gpus))

    def start(self, *command, **options):
        process = self._stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, text=True, **options))
        self._stack.callback(process.kill)
        return process

    def idle_process(self, *words, **options):
        return self.start(sys.executable, "-c", "input()", *words, env=self.cli.environment, **options)

    def armed_job(self):
        exports = dict(word.split("=", 1) for word in shlex.split(self.cli("arm").stdout) if "=" in word)
        environment = self.cli.environment | {name: value.removesuffix(";") for name, value in exports.items()}
        command = sys.executable, PROGRAMS / "steady.py", "300", "loop", "--input"
        job = self.start(*command, env=environment, stdout=subprocess.PIPE)
        assert job.stdout.readline() == "ready\n"
        wait_for(lambda: job.pid in armed_pids(), "the job to be armed")
        return job

    def screen(self, *arguments, size=(80, 24)):
        return self._stack.enter_context(Terminal(self.cli, *arguments, size=size))

    def statuses(self):
        return [self.cli.report(path)["session"]["status"] for path in self.cli.sessions()]


@pytest.fixture
def machine(standin):
    standin.parents = ()
    with ExitStack() as stack:
        yield Machine(standin, stack)


def row_of(pid, text):
    return next((line for line in text.splitlines() if re.match(rf"\W*{pid} ", line)), "")


def sees_row(terminal, pid, *pieces):
    wait_for(lambda: all(each in row_of(pid, terminal.text()) for each in pieces), terminal.text)


def choose(terminal, pid):
    """Goes down the processes to that one, and presses Enter only there."""
    terminal.expect("tab processes")
    terminal.type(TAB)
    terminal.expect("tab sessions")
    for position in range(1, 100):
        terminal.expect(f"╰─ {position}/")
        if "▸" in row_of(pid, terminal.text()):
            return terminal.type(ENTER)
        terminal.type("j")
    raise AssertionError(terminal.text())


def ends_well(job):
    return job.poll() is None and int(job.communicate("\n")[0]) > 0 and job.returncode == 0


def test_enter_attaches_and_leaving_stops_only_the_recording(machine):
    job = machine.armed_job()
    machine.lists([[job.pid, 40 * GIB]])
    terminal = machine.screen()
    sees_row(terminal, job.pid, "40.0 GiB", "○ armed", "python")
    choose(terminal, job.pid)
    terminal.expect("1 kernels", "▸double")
    terminal.type(ESCAPE)
    terminal.expect("enter attach")
    sees_row(terminal, job.pid, "▸", "○ armed")
    wait_for(lambda: machine.statuses() == ["finished"], "the end of the session")

    terminal.type(ENTER)
    wait_for(lambda: len(machine.cli.sessions()) == 2 and "tab sessions" not in terminal.text(), terminal.text)
    terminal.expect("1 kernels", "▸double")
    terminal.type("q")
    assert terminal.finish()[0] == 0
    assert machine.statuses() == ["finished", "finished"]
    assert ends_well(job)


def test_a_job_that_another_attached_to_is_opened_and_never_offered_a_signal(machine):
    job = machine.armed_job()
    machine.lists([[job.pid, GIB]])
    session = machine.cli("attach", job.pid, "--detach").stdout.strip()
    home = machine.screen()
    sees_row(home, job.pid, "● recording")
    choose(home, job.pid)
    home.expect("1 kernels", "▸double")
    home.type(ESCAPE)
    home.expect("enter open  tab sessions")
    home.type("q")
    assert home.finish()[0] == 0

    for key, status in (("d", "running"), ("s", "finished")):
        terminal = machine.screen("open", session)
        terminal.expect("1 kernels", "▸double")
        terminal.type("q")
        terminal.expect("The job is still being recorded.", "stop recording; the job keeps running")
        assert "SIG" not in terminal.text()
        terminal.type(f"tK{key}tK" if key == "d" else f"tK{key}K")
        code, left = terminal.finish()
        assert (code, "The recording goes on" in left) == (0, key == "d")
        wait_for(lambda: machine.statuses() == [status], status)  # noqa: B023
    assert ends_well(job)


def test_enter_opens_the_live_session_of_a_program_under_run(machine):
    script = machine.cli.write("slow.py", "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(120)")
    session = machine.cli("run", "--detach", script).stdout.strip()
    try:
        pid = int(wait_for(lambda: (file := machine.cli.folder / "pid").exists() and file.read_text(), "the program"))
        machine.lists([[pid, GIB]])
        terminal = machine.screen()
        sees_row(terminal, pid, "● recording", "slow.py")
        choose(terminal, pid)
        terminal.expect("1 kernels", "slow.py", "● running")
        terminal.type("q")
        terminal.expect("The program is still running.", "SIGINT")
        terminal.type("d")
        assert terminal.finish()[0] == 0
        assert machine.statuses() == ["running"]
    finally:
        machine.cli("stop", session)


def test_quitting_attach_asks_nothing(machine):
    job = machine.armed_job()
    machine.lists([])
    terminal = machine.screen("attach", job.pid)
    terminal.expect("1 kernels", "▸double")
    terminal.type("q")
    assert terminal.finish()[0] == 0
    assert b"SIGINT" not in terminal.received
    assert machine.statuses() == ["finished"]
    assert ends_well(job)


def test_eight_gpus_and_many_processes_fit_a_small_terminal_and_stay_live(machine):
    unarmed = machine.idle_process()
    crowd = [[[GONE + 10 * gpu + each, (gpu + 1) * GIB] for each in range(5)] for gpu in range(8)]
    machine.lists([*crowd[0], [unarmed.pid, 2 * GIB]], *crowd[1:])
    terminal = machine.screen()
    terminal.expect("8× H100", "7.0/80 GiB 61 °C 612 W", *(f" {5 * each}.0/80 GiB" for each in range(2, 9)))
    terminal.expect("triton_kernels", "q quit")
    choose(terminal, unarmed.pid)
    terminal.expect(f"Pid {unarmed.pid} is not armed.", 'eval "$(mage-tui arm)"')
    terminal.type("q")
    terminal.expect("enter how to arm")
    unarmed.kill()
    terminal.type("xG")
    sees_row(terminal, GONE + 74, "▸", "8.00 GiB", "(not visible from here)")
    terminal.type(ENTER)
    terminal.expect(f"Pid {GONE + 74} cannot be seen from here")
    assert b"Nothing was deleted" not in terminal.received
    terminal.type("q")
    machine.lists(*[[]] * 8)
    wait_for(lambda: terminal.text().count(" 0.0/80 GiB") == 8, terminal.text)
    terminal.type(TAB + ENTER)
    terminal.expect("esc back")
    terminal.type("q")
    assert terminal.finish()[0] == 0


def test_a_driver_that_hangs_holds_up_neither_keys_nor_the_exit(machine):
    terminal = machine.screen()
    terminal.expect("triton_kernels", "1/")
    assert "gpus" not in terminal.text()
    machine.lists([])
    terminal.expect("0.0/80 GiB")
    machine.file.unlink()
    terminal.expect("old figures: no answer for")
    terminal.type("/triton_k")
    terminal.expect("1/1")
    terminal.type(ENTER + "\x03")
    assert terminal.finish()[0] == 0


async def test_the_list_is_text_without_a_terminal_and_a_tool_for_agents(machine):
    mine = machine.idle_process("--token", "hunter2-secret", "[bold]\x1b[31m")
    machine.lists([[mine.pid, GIB], [GONE, None]], [[mine.pid, 2 * GIB]], None)
    printed = machine.cli().stdout
    assert re.search(
        r"0,1 +\w+ +3.00 GiB +not armed +python\S* -c 'input\(\)' --token HIDDEN", row_of(mine.pid, printed)
    )
    assert row_of(mine.pid, printed).endswith(r"'[bold]\x1b[31m'")
    assert row_of(GONE, printed).split()[1:5] == ["0", "-", "-", "-"]
    assert "does not list every GPU's processes" in printed
    assert printed.endswith(machine.cli("list").stdout)
    async with connected(machine.cli) as agent:
        answer = await agent("gpu_processes", limit=99)
    listed = {each["pid"]: each for each in answer["processes"]}
    assert listed[GONE] == {"pid": GONE, "gpus": [0]}
    assert (listed[mine.pid]["memory_bytes"], listed[mine.pid]["state"]) == (3 * GIB, "not armed")
    assert "hunter2" not in printed + json.dumps(answer)
    assert [each["utilization"] for each in answer["gpus"]] == [0.97] * 3


def test_without_a_gpu_there_is_only_the_history(machine):
    machine.cli.environment["STANDIN_NVML_FAILS"] = "nvmlInit"
    assert machine.cli().stdout == machine.cli("list").stdout


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs root to be another user")
def test_another_users_process_is_shown_and_refused(machine):
    other = machine.start("cat", user=65534, cwd="/")
    machine.lists([[other.pid, GIB]])
    terminal = machine.screen(size=(120, 60))
    sees_row(terminal, other.pid, "nobody", "other user", "cat")
    choose(terminal, other.pid)
    terminal.expect(f"Pid {other.pid} belongs to another user.")
    assert machine.cli.sessions() == []


@pytest.mark.parametrize("translates", [False, True])
def test_in_a_container_the_hosts_pids_name_nothing_and_an_armed_job_is_listed(machine, translates):
    container = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run(["sh", "-c", f"{shlex.join(container)} true"], capture_output=True).returncode:
        pytest.skip("needs a pid namespace")
    command, pid = shlex.join(MAGE_TUI), "$!" if translates else "1"
    script = f"""
        eval "$({command} arm)"; mkfifo ready
        python {PROGRAMS / "steady.py"} 300 loop > ready &
        read line < ready; echo "[[[{pid}, {GIB}]]]" > gpus.json; echo $!; {command}
    """
    options = {"cwd": machine.cli.folder, "env": machine.cli.environment, "text": True, "timeout": 300}
    job, printed = subprocess.check_output([*container, "sh", "-c", script], **options).split("\n", 1)
    assert row_of(job, printed).split()[1::2][:2] == (["0", "1.00"] if translates else ["-", "-"])
    assert " armed " in row_of(job, printed)
    assert row_of(1, printed).endswith("(not visible from here)") != translates
