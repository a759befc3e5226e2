"""Forks a command on a terminal from a Python that has the screen loaded."""

import atexit
import functools
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys

from mage_tui.cli.common import quick_imports

READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ")
PRELOADED = ("mage_tui.api.sessions", "mage_tui.api.reports", "mage_tui.ui.app", "click")


@functools.cache
def fork_server(settings):
    """Starts a Python that has the screen loaded, which is half the CPU time of a short test. `settings` are the
    variables that Python reads as it starts."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, __file__, str(theirs.fileno())]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        server = subprocess.Popen(command, env=dict(settings), pass_fds=[theirs.fileno()], **pipes)
    atexit.register(lambda: (ours.close(), server.communicate()))
    return ours


class Forked:
    """As much of Popen as the tests use, for a child of the fork server. One runs at a time."""

    def __init__(self, arguments, folder, environment, terminal):
        settings = {name: value for name, value in environment.items() if name.startswith(READ_AT_START)}
        settings.pop("PYTHONPATH", None)
        self._line, self.returncode = fork_server(tuple(sorted(settings.items()))), None
        socket.send_fds(self._line, [json.dumps([arguments, str(folder), environment]).encode()], [terminal])
        self.pid = int(self._line.recv(32))

    def poll(self, timeout_s=0):
        if self.returncode is None and select.select([self._line], [], [], timeout_s)[0]:
            self.returncode = int(self._line.recv(32))
        return self.returncode

    def wait(self, timeout_s=None):
        assert self.poll(timeout_s) is not None, "it has not ended"
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def serve_forks(line):
    """Returns only in a child. Each is reaped at the next request, so that its pid stays its own until then."""
    pid = None
    while True:
        request, terminals, _, _ = socket.recv_fds(line, 1 << 20, 1)
        if pid:
            os.waitpid(pid, 0)
        if not request:
            os._exit(0)
        if not (pid := os.fork()):
            return *json.loads(request), terminals[0]
        os.close(terminals[0])
        line.send(b"%d" % pid)
        ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        line.send(b"%d" % (ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status))


def run_forked():
    del sys.path[0]
    with quick_imports():
        for name in PRELOADED:
            __import__(name)
    with socket.socket(fileno=int(sys.argv[1])) as line:
        arguments, folder, environment, terminal = serve_forks(line)
    os.login_tty(terminal)
    sys.stdout.reconfigure(line_buffering=True)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = [folder, *environment.get("PYTHONPATH", "").split(os.pathsep)]
    sys.argv = arguments[arguments[0] == "-m" :]
    (runpy.run_module if arguments[0] == "-m" else runpy.run_path)(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    run_forked()
