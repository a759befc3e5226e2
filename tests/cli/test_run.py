"""`mage-tui run` without a terminal."""

import json
import os
import signal
import subprocess
import sys
import time
import venv

import pytest
from driving import TESTS, keyboard, wait_for

SELF_PORTRAIT = """
    import json, os, signal, sys, threading
    main = sys.modules["__main__"]
    print(json.dumps({
        "argv": sys.argv, "name": __name__, "path": sys.path, "file": main.__file__, "executable": sys.executable,
        "site": getattr(sys.modules.get("sitecustomize"), "__file__", None), "stdin": sys.stdin.read(),
        "descriptors": os.listdir("/proc/self/fd"), "threads": threading.active_count(), "group": os.getpgrp(),
        "signals": [line for line in open("/proc/self/status") if line.startswith(("SigBlk", "SigIgn"))],
        "heavy": sorted({"torch", "triton", "numpy", "ctypes", "socket", "mage_tui"} & set(sys.modules)),
    }))
    print("to stderr", file=sys.stderr)
    sys.exit(3)
"""
ARGUMENTS = ["--name", "theirs", "-m", "--help", "--", "two words", ""]


@pytest.mark.parametrize("own_sitecustomize", [False, True])
@pytest.mark.parametrize(
    ("ours", "plain"),
    [
        (["package/tool.py"], ["package/tool.py"]),
        (["-m", "package.tool"], ["-m", "package.tool"]),
        (["--", "python", "package/tool.py"], ["package/tool.py"]),
    ],
)
def test_the_program_cannot_tell(cli, ours, plain, own_sitecustomize):
    cli.write("package/tool.py", SELF_PORTRAIT)
    # As it was before the fixture added its sitecustomize.
    del cli.environment["PYTHONPATH"]
    cli.environment |= {name: value for name, value in os.environ.items() if name == "PYTHONPATH"}
    if own_sitecustomize:
        cli.write("site/sitecustomize.py", "")
        cli.environment["PYTHONPATH"] = str(cli.folder / "site")
    options = {"cwd": cli.folder, "env": cli.environment, "capture_output": True, "text": True}
    expected = subprocess.run(["python", *plain, *ARGUMENTS], input="typed", **options)
    result = cli("run", "--name", "ours", *ours, *ARGUMENTS, stdin="typed", status=3)
    assert json.loads(result.stdout) == json.loads(expected.stdout)
    assert result.stderr.startswith("to stderr\n")
    session = cli.report("ours")["session"]
    assert (session["status"], session["exit_code"], session["clock"]) == ("failed", 3, None)


def test_a_traceback_is_the_programs_own(cli):
    script = cli.write("broken.py", "import json\njson.loads('{')")
    plain = subprocess.run(["python", script], cwd=cli.folder, env=cli.environment, capture_output=True, text=True)
    assert cli("profile", script, status=1).stderr.startswith(plain.stderr)


def test_the_shells_python_is_the_default_and_needs_no_mage_tui(standin, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    script = "import importlib.util, sys; from standin import cuda; cuda.init(); cuda.launch('k', 5)\n"
    standin.write("where.py", script + "print(sys.prefix, importlib.util.find_spec('mage_tui'))")
    standin.environment["PYTHONPATH"] = str(TESTS)
    expected = f"{tmp_path / 'bare'} None\n"
    assert standin("run", "--python", tmp_path / "bare/bin/python", "where.py").stdout == expected
    standin.environment["PATH"] = f"{tmp_path / 'bare/bin'}:{standin.environment['PATH']}"
    assert standin("run", "where.py").stdout == expected
    assert standin.report()["kernels"][0]["name"] == "k"


def test_files_named_like_our_imports_do_no_harm(cli):
    for name in ("numpy", "json", "select", "typing"):
        cli.write(f"{name}.py", f"print('own {name}')")
    command = [os.path.join(os.path.dirname(sys.executable), "mage-tui"), "run", cli.write("s.py", "import typing")]
    result = subprocess.run(command, cwd=cli.folder, env=cli.environment, capture_output=True, text=True)
    plain = subprocess.run(["python", "s.py"], cwd=cli.folder, env=cli.environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, plain.stdout)
    assert " finished " in result.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["missing.py"], "no script missing.py"),
        (["sh"], "run -- sh"),
        (["/bin/sh"], "not a Python script"),
        (["--", "no-such-command"], "not a command"),
        ([], "Say what to run"),
        (["-m"], "Say what to run"),
        (["--python", "/no/python", "marker.py"], "not an executable"),
        (["--python", "/bin/true", "marker.py"], "not a working Python"),
        (["--columns", "calls,colour", "marker.py"], "colour"),
        (["--theme", "neon", "marker.py"], "neon"),
        (["--output", "no/folder/run.mage", "marker.py"], "Cannot write"),
        (["--output", "/proc/run.mage", "marker.py"], "Cannot write"),
        (["--output", ".", "--force", "marker.py"], "not a regular file"),
        (["--output", "precious", "marker.py"], "--force"),
        (["--output", "precious", "--force", "--", "./not_a_program"], "Cannot start"),
        (["--detach", "--output", "new.mage", "--", "./not_a_program"], "Cannot start"),
        (["--output", "marker.py", "--force", "marker.py"], "the program itself"),
        (["-m", "no_such.module"], "no module"),
        (["."], "__main__"),
        (["--name", "last", "marker.py"], "name"),
        (["--bogus", "marker.py"], "--bogus"),
    ],
)
def test_bad_input_gives_one_line_before_anything_starts(cli, arguments, complaint):
    cli.write("marker.py", "open('started', 'w')")
    cli.write("precious", "keep me")
    (cli.folder / cli.write("not_a_program", "\0\0")).chmod(0o755)
    result = cli("run", *arguments, status=2)
    (line,) = result.stderr.splitlines()
    assert complaint in line
    assert sorted(os.listdir(cli.folder)) == ["marker.py", "not_a_program", "precious"]
    assert (cli.folder / "precious").read_text() == "keep me"
    assert cli.sessions() == []


def test_an_output_file_is_whole_private_and_in_the_history(cli):
    script = cli.write("empty.py", "")
    cli("run", "--output", "run.mage", "--name", "first", script)
    first = cli.report("run.mage")["session"]["id"]
    assert cli.report("last")["session"]["id"] == first
    cli("run", "--output", "run.mage", "--force", script)
    assert sorted(os.listdir(cli.folder)) == ["empty.py", "run.mage"]
    assert (cli.folder / "run.mage").stat().st_mode & 0o777 == 0o600
    assert first not in cli("list").stdout
    assert cli.report("last")["session"]["id"] == cli.report("run.mage")["session"]["id"] != first


def test_nothing_is_left_behind(cli, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("t")
    cli.environment["TMPDIR"] = str(scratch)
    socket = cli("run", cli.write("s.py", "import os; print(os.environ['MAGE_TUI_SOCKET'])")).stdout.strip()
    assert not os.path.exists(os.path.dirname(socket))
    assert os.listdir(scratch) == []


def test_secrets_and_odd_bytes_in_the_command(cli):
    secret = ["--hf-token", "abc1", "--api_key=abc2", "https://me:abc3@host/x", "hf_" + "abc4" * 9]
    plain = ["--max-tokens", "512", "--tokenizer=gpt2", os.fsdecode(b"\xff\x1b[2J")]
    result = cli("run", cli.write("s.py", ""), *secret, *plain)
    assert "\x1b" not in result.stderr
    assert b"abc" not in cli.sessions()[0].read_bytes().replace(cli.sessions()[0].stem.encode(), b"")
    assert "--max-tokens 512 --tokenizer=gpt2" in cli.report()["session"]["command"]


@pytest.mark.parametrize("command", ["python -uI s.py", "PYTHONPATH=. python s.py"])
def test_a_python_without_the_agent_says_that_it_has_times_only(standin, command):
    script = f"import sys; sys.path.append({standin.environment['PYTHONPATH'].split(':')[0]!r})\n"
    standin.write("s.py", script + "from standin import cuda; cuda.init(); cuda.launch('k', 5)")
    standin("run", "--", "sh", "-c", command)
    report = standin.report()
    assert (report["kernels"][0]["calls"], "times only" in report["notes"][0]) == (1, True)
    standin.write("s.py", script + "from standin import cuda; cuda.init()")
    standin("run", "--", "sh", "-c", command)
    assert standin.report()["notes"] == []


COUNTS_SIGNALS = """
    import os, signal, sys
    seen = []
    for number in (signal.SIGUSR1, signal.SIGTERM):
        signal.signal(number, lambda number, _: seen.append(number))
    print(os.getpid(), flush=True)
    sys.stdin.readline()
    print(seen)
"""


def test_each_signal_reaches_the_program_once(cli):
    run = cli.start("run", cli.write("counts.py", COUNTS_SIGNALS), start_new_session=True)
    program = int(run.stdout.readline())

    def to_every_process(number):
        with open(f"/proc/{run.pid}/task/{run.pid}/children") as children:
            pids = [run.pid, *map(int, children.read().split())]
        assert program in pids
        for pid in pids:
            os.kill(pid, number)

    cli.only_session().close()
    senders = (lambda number: os.kill(run.pid, number), lambda number: os.killpg(run.pid, number), to_every_process)
    for send in senders:
        for number in (signal.SIGUSR1, signal.SIGTERM):
            send(number)
            time.sleep(0.6)
    assert run.communicate("\n")[0] == f"{[int(signal.SIGUSR1), int(signal.SIGTERM)] * 3}\n"
    assert cli.report()["session"]["status"] == "finished"


def test_a_program_killed_by_a_signal(cli):
    cli("run", cli.write("s.py", "import os; os.kill(os.getpid(), 9)"), status=137)
    session = cli.report()["session"]
    assert (session["status"], session["exit_code"]) == ("killed", 137)


def test_a_closed_stderr_keeps_the_status(cli):
    run = cli.start("run", cli.write("s.py", "raise SystemExit(4)"))
    run.stderr.close()
    assert run.wait() == 4


def test_a_detached_program_has_a_terminal_that_viewers_reach(cli):
    script = """
        import os, sys
        print("\\x1b[31mready\\x1b[0m", sys.stdout.isatty())
        print("got", input(), tuple(os.get_terminal_size()))
        input()
    """
    with keyboard() as terminal:
        session_id = cli.start("run", "--detach", cli.write("s.py", script), stdin=terminal).communicate()[0].strip()
    with cli.only_session() as session:
        assert (session.info().id, session.can_control()) == (session_id, True)
        wait_for(lambda: b"\x1b[31mready\x1b[0m True" in session.output().data, session.output)
        session.resize(91, 17)
        session.send_input("héllo\n")
        wait_for(lambda: "got héllo (91, 17)".encode() in session.output().data, session.output)
        session.send_signal(signal.SIGINT)
        wait_for(lambda: session.info().status == "killed", session.info)
        assert b"KeyboardInterrupt" in session.output().data
        assert not session.can_control()


def test_a_flood_of_output_is_capped_and_keeps_its_end(cli):
    cli("run", "--detach", cli.write("s.py", "for n in range(200_000): print(n, 'x' * 100)"))
    with cli.only_session() as session:
        wait_for(lambda: session.info().status == "finished", session.info)
        output = session.output()
        assert session.output(output.start + 10).data == output.data[10:]
    numbers = [int(line.split()[0]) for line in output.data.splitlines()[1:]]
    assert numbers == list(range(numbers[0], 200_000))
    assert 1 << 20 < len(output.data) < 7 << 20


def test_a_child_left_behind_lives_on_and_can_print(cli):
    script = """
        import os, time
        if not os.fork():
            while not os.path.exists("go"):
                time.sleep(0.05)
            print("still here", flush=True)
            open("survived", "w")
    """
    cli("run", "--detach", cli.write("s.py", script))
    try:
        with cli.only_session() as session:
            wait_for(lambda: session.info().status == "finished", session.info)
    finally:
        cli.write("go", "")
    wait_for((cli.folder / "survived").exists, "the child")


def test_a_detached_program_keeps_the_shells_descriptors(cli):
    reading, writing = os.pipe()
    os.write(writing, b"settings")
    os.close(writing)
    script = cli.write("s.py", "import sys; print(open(sys.argv[1]).read())")
    cli.start("run", "--detach", script, f"/dev/fd/{reading}", pass_fds=[reading]).communicate()
    os.close(reading)
    with cli.only_session() as session:
        wait_for(lambda: session.info().status != "running", session.info)
        assert session.output().data == b"settings\r\n"


def test_the_supervisor_survives_any_signal_meant_for_the_job(cli):
    script = """
        import os, signal, time
        for number in (signal.SIGXCPU, signal.SIGQUIT, signal.SIGTERM, signal.SIGRTMIN):
            os.kill(os.getppid(), number)
        time.sleep(0.3)
        print(signal.pthread_sigmask(signal.SIG_BLOCK, []))
    """
    cli("run", "--detach", cli.write("s.py", script))
    with cli.only_session() as session:
        wait_for(lambda: session.info().status != "running", session.info)
        assert (session.info().status, session.output().data) == ("finished", b"set()\r\n")


def test_the_program_starts_before_numpy_is_loaded():
    modules = "mage_tui.cli.main, mage_tui.cli.run, mage_tui.cli.screen, mage_tui.api.run, mage_tui.api.attach"
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True)
    assert not {"numpy", "textual"} & set(loaded.split())
