"""Runs the real command line."""

import fcntl
import importlib.metadata
import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock

from click.testing import CliRunner

from mage_tui.api.sessions import OpenSession
from mage_tui.cli.report import command as report_command

TESTS = Path(__file__).parent
PROGRAMS = TESTS / "programs"
MAGE_TUI = [sys.executable, "-m", "mage_tui"]
TIMEOUT_S = 300


def has_triton(major, minor):
    return tuple(map(int, importlib.metadata.version("triton").split(".")[:2])) >= (major, minor)


def wait_for(condition, what, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.05)
    return result


def shell_status(returncode):
    return 128 - returncode if returncode < 0 else returncode


@contextmanager
def keyboard():
    """A terminal to be the input of `run --detach`, whose program viewers can then type to."""
    ours, theirs = os.openpty()
    with open(ours, "rb"), open(theirs, "rb") as terminal:
        yield terminal


@contextmanager
def the_counters():
    """For one ncu at a time, whose own lock is in a TMPDIR that tests do not share, or for one planted fault."""
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class Cli:
    def __init__(self, folder, environment, parents=()):
        """A call is forked by one of `parents` where that suits. Without any, each starts a Python of its own."""
        self.folder, self.environment, self.parents = folder, environment, parents

    def __call__(self, *arguments, status=0, stdin=""):
        arguments = list(map(str, arguments))
        parent = next((each for each in self.parents if each.suits(arguments, self.folder, self.environment)), None)
        if parent and not stdin:
            result = parent.run(arguments, self.folder, self.environment, TIMEOUT_S)
        else:
            options = {"cwd": self.folder, "env": self.environment, "capture_output": True, "timeout": TIMEOUT_S}
            result = subprocess.run([*MAGE_TUI, *arguments], input=stdin, encoding="utf-8", errors="replace", **options)
        assert shell_status(result.returncode) == status, result.stdout + result.stderr
        return result

    def start(self, *arguments, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [*MAGE_TUI, *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, **pipes | options)

    def python(self, *arguments, status=0):
        """Runs a program without the command."""
        options = {"cwd": self.folder, "env": self.environment, "capture_output": True, "timeout": TIMEOUT_S}
        result = subprocess.run(["python", *arguments], text=True, **options)
        assert shell_status(result.returncode) == status, result.stdout + result.stderr
        return result

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
        return name

    def report(self, session="last", *options):
        """The command's own code, but in this process: starting another takes far longer than the report."""
        arguments = [*map(str, (session, *options)), "--format", "json"]
        with chdir(self.folder), mock.patch.dict(os.environ, self.environment, clear=True):
            result = CliRunner().invoke(report_command, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def sessions(self):
        return sorted(Path(self.environment["MAGE_TUI_HOME"]).glob("sessions/*.mage"))

    def only_session(self):
        (path,) = wait_for(self.sessions, "a session")
        return OpenSession(path)


def kernel(report, name):
    (found,) = [each for each in report["kernels"] if each["name"] == name]
    return found
