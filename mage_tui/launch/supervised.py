"""Starts a program under a supervisor."""

import fcntl
import json
import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from mage_tui.errors import MageError
from mage_tui.launch.program import Program
from mage_tui.launch.recording import Recording
from mage_tui.system import folders
from mage_tui.system.helper_process import helper_command
from mage_tui.system.inheritance import ignored_signals, inherited_descriptors
from mage_tui.system.pids import KnownProcess


class SupervisedProgram:
    def __init__(
        self, program: Program, environment: dict[str, str], recording: Recording, *, has_input: bool = True
    ) -> None:
        descriptors = inherited_descriptors()
        inherited = [each for each in descriptors if each > 2]
        # A file or a pipe stays the program's input. Our terminal is replaced by its own.
        given = [] if has_input and os.isatty(0) else [_input(has_input and 0 in descriptors)]
        try:
            supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                env=os.environ | folders.home_variable(),
                pass_fds=(recording.news_descriptor, *inherited, *given),
                start_new_session=True,
            )
        finally:
            for each in given:
                os.close(each)
        assert supervisor.stdin is not None
        assert supervisor.stdout is not None
        self._supervisor, self._news = supervisor, supervisor.stdout
        plan = {
            "argv": program.argv,
            "executable": program.executable,
            "environment": environment,
            "ignored": ignored_signals(),
            "blocked": list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
            "stdin": given[0] if given else None,
            "inherited": inherited,
            "folder": str(recording.folder.path),
            "size": tuple(shutil.get_terminal_size()),
            "recorder": recording.news_descriptor,
            "salvage": [*helper_command("mage_tui.store.history.salvage"), str(recording.folder.path)],
        }
        with supervisor.stdin, open(supervisor.stdin.fileno(), "w", closefd=False) as pipe:
            json.dump(plan, pipe)
        started = json.loads(self._news.readline() or '{"error": "no terminal could be made for it"}')
        if "error" in started:
            recording.discard()
            raise MageError(f"Cannot start {program.argv[0]}: {started['error']}.")
        self.pid: int = started["pid"]
        self.supervisor_group = supervisor.pid
        """The process group of the supervisor's processes, and the session of the program's terminal."""
        self._process, self._recording = KnownProcess.of(self.pid), recording
        recording.allow_stopping(self.pid)
        recording.let_go()

    def returncode(self, wait_s: float = 0.2) -> int | None:
        """None while it runs. Negative for a signal."""
        timeout_s = wait_s if self._process.is_alive() else None
        if self._recording.returncode is None and select.select([self._news], [], [], timeout_s)[0]:
            self._recording.returncode = json.loads(self._news.readline() or "{}").get("returncode")
            if self._recording.returncode is None:
                raise MageError(f"Its supervisors were killed, so how the program (pid {self.pid}) ended is unknown.")
        return self._recording.returncode


def _input(is_ours: bool) -> int:
    """A new descriptor for our standard input, or for an empty one. It is above those that the supervisor gets anew."""
    with open(os.devnull, "rb") as empty:
        return fcntl.fcntl(0 if is_ours else empty, fcntl.F_DUPFD_CLOEXEC, 3)
