import ctypes
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest
from driving import keyboard, wait_for

from mage_tui.api.sessions import OpenSession
from mage_tui.system.pids import KnownProcess

PR_SET_CHILD_SUBREAPER = 36
PREAMBLE = "import os, signal, sys, time\nfrom standin import cuda\ncuda.init()\n"


class Job:
    """One run on the stand-ins. Its orphans become our children, so that every process of it can be found."""

    def __init__(self, cli, scratch):
        self.cli, self.scratch = cli, scratch
        self._earlier = set(KnownProcess.of(os.getpid()).family(whole=True))
        self.seen = set()

    def script(self, body):
        return self.cli.write("program.py", PREAMBLE + body)

    def start(self, body, *options, **popen):
        return self.cli.start("run", *options, self.script(body), **popen)

    def detach(self, body, *options, **popen):
        """As from a terminal."""
        with keyboard() as terminal:
            self.start(body, "--detach", *options, stdin=terminal, **popen).communicate()

    def freeze_recorders_as_they_start(self):
        freezing = "import os, sys\nif 'recorder.main' in str(sys.orig_argv): os.kill(os.getpid(), 19)"
        self.cli.write("site/sitecustomize.py", freezing)
        self.cli.environment["PYTHONPATH"] += f"{os.pathsep}{self.cli.folder / 'site'}"

    def processes(self):
        found = [each for each in KnownProcess.of(os.getpid()).family(whole=True) if each not in self._earlier]
        self.seen |= {each.pid for each in found}
        return found

    def running(self, word):
        def find():
            with suppress(OSError):
                return [each.pid for each in self.processes() if word in self.command(each)]

        (pid,) = wait_for(find, word)
        return pid

    def recorder(self):
        return self.running("mage_tui.recorder.main")

    @staticmethod
    def command(process):
        return Path(f"/proc/{process.pid}/cmdline").read_text()

    def signal_all(self, number):
        for process in self.processes():
            process.send(number)

    def snapshot(self, path=None):
        with OpenSession(path) if path else self.cli.only_session() as session:
            return session.snapshot()

    def wait_for_calls(self, calls):
        with self.cli.only_session() as session:
            wait_for(lambda: session.info().calls == calls, session.info)

    def assert_nothing_is_left(self):
        # Both at once, since a scan misses a process that starts, as its parent ends, in the middle of it.
        wait_for(
            lambda: not os.listdir(self.scratch) and not self.processes(),
            lambda: (os.listdir(self.scratch), [self.command(each) for each in self.processes()]),
            20,
        )
        assert list(self.cli.folder.parent.rglob(".mage*")) == []


@pytest.fixture
def job(standin, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("t")
    standin.environment["TMPDIR"] = str(scratch)
    # Jobs are started afresh. Only the commands beside them are forked, by a parent that must not pass for the job's.
    standin.parents = standin.parents[-1:]
    for parent in standin.parents:
        parent.start()
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    job = Job(standin, scratch)
    yield job
    job.signal_all(signal.SIGKILL)
    prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(0))
    for pid in job.seen:
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)
