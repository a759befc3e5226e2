"""Forks the command from a Python that has its libraries loaded, since loading them is most of a short command's time.

The command still has a process, an environment and pipes of its own. So have the recorder, the costing worker and a
script that uses torch: the command starts them through the real Popen, but they carry on in the fork where they would
exec a new Python. The agent then finds torch imported already, though not Triton.

`Cli.start`, `Cli.python` and every test on a real GPU start all their processes afresh.
"""

import ctypes
import gc
import importlib
import json
import os
import re
import runpy
import signal
import socket
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

LOADED = (
    *("mage_tui.cli.main", "mage_tui.api.run", "mage_tui.api.reports", "mage_tui.api.sessions"),
    *("mage_tui.recorder.main", "mage_tui.costs.ir.launch_cost", "pynvml"),
    *("mage_tui.cli.run", "mage_tui.cli.summary", "mage_tui.api.diff"),
    *("mage_tui.api.proving", "mage_tui.check.evaluate.evaluation"),
)
TESTS = os.path.dirname(__file__)
"""It may be first on PYTHONPATH, for the stand-ins."""
HELPERS = re.compile(r"from mage_tui\.recorder\.(main|costing_worker) import main")
READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ")
NOT_READ_BY_TORCH = (
    "MAGE_TUI_",
    "STANDIN_",
    "TRITON_",
    "TORCHINDUCTOR_CACHE_DIR",
    "XDG_CACHE_HOME",
    "PYTEST_",
    "CUDA_INJ",
)
"""While it is imported. Nor does mage-tui look for these in /proc/PID/environ, which a fork does not change."""
USES_TORCH = re.compile(rb"^(from rig |import rig\b|import .*\btorch\b|from torch\b)", re.MULTILINE)


def uses_torch(folder, word):
    script = Path(folder, word)
    source = script.read_bytes() if word.endswith(".py") and os.path.isfile(script) else b""
    # The stand-in for cudart must come before torch.
    return bool(USES_TORCH.search(source)) and b"cudart" not in source


class Parent:
    """Runs one command at a time. It starts when the first one comes."""

    def __init__(self, environment, *, with_torch=False):
        self._environment, self._with_torch, self._process = environment, with_torch, None

    def suits(self, arguments, folder, environment):
        if "PYTHONPATH" in environment:
            environment = environment | {"PYTHONPATH": environment["PYTHONPATH"].removeprefix(TESTS + os.pathsep)}
        changed = {name for name, _ in environment.items() ^ self._environment.items()}
        if not self._with_torch:
            return not any(name.startswith(READ_AT_START) for name in changed)
        is_torch_run = arguments[:1] == ["run"] and any(uses_torch(folder, word) for word in arguments)
        return is_torch_run and all(name.startswith(NOT_READ_BY_TORCH) for name in changed)

    def start(self):
        if self._process is not None:
            return
        self._line, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        # Pipes, like the command's own, because Python sets its streams up by what they are.
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with theirs:
            command = [sys.executable, __file__, str(theirs.fileno()), *["torch"] * self._with_torch]
            self._process = subprocess.Popen(command, env=self._environment, pass_fds=[theirs.fileno()], **pipes)

    def run(self, arguments, folder, environment, timeout_s):
        self.start()
        (stdin, nothing), (printed, stdout), (complaints, stderr) = os.pipe(), os.pipe(), os.pipe()
        request = json.dumps([arguments, str(folder), environment]).encode()
        socket.send_fds(self._line, [request], [stdin, stdout, stderr])
        for descriptor in (stdin, nothing, stdout, stderr):
            os.close(descriptor)
        pid, readers = self._answer(), ThreadPoolExecutor()
        try:
            texts = list(readers.map(read_all, (printed, complaints), timeout=timeout_s))
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            raise
        finally:
            readers.shutdown(wait=False)
            self._line.send(b"reap")
            status = self._answer()
        return subprocess.CompletedProcess(arguments, status, *texts)

    def _answer(self):
        answer = self._line.recv(32)
        assert answer, self._process.stderr.read().decode()
        return int(answer)

    def close(self):
        if self._process is not None:
            self._line.close()
            self._process.communicate()


def read_all(descriptor):
    with open(descriptor, encoding="utf-8", errors="replace") as pipe:
        return pipe.read()


def serve(line):
    """Returns only in a child, with its request and its streams."""
    while True:
        request, streams, _, _ = socket.recv_fds(line, 1 << 20, 3)
        if not request:
            sys.exit()
        if not (pid := os.fork()):
            return json.loads(request), streams
        for descriptor in streams:
            os.close(descriptor)
        line.send(b"%d" % pid)
        line.recv(32)
        line.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def as_if_after_exec(environment):
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if not os.get_inheritable(descriptor):
                os.close(descriptor)
    environment = dict(environment)
    os.environ.clear()
    os.environ.update(environment)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_IGN)
    # What the parent left to be collected may own a descriptor that is now closed.
    gc.freeze()
    gc.enable()


def be_helper(argv):
    code_at = argv.index("-c") + 1
    sys.argv = ["-c", *map(os.fsdecode, argv[code_at + 1 :])]
    del sys.path[0]
    try:
        exec(argv[code_at], {})
    except SystemExit as ending:
        print(ending.code or "", file=sys.stderr, flush=True)
        os._exit(bool(ending.code))
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def be_script(argv):
    """Through the agent's own sitecustomize, and on to Python's usual exit."""
    boot = os.environ["PYTHONPATH"].partition(os.pathsep)[0]
    script = os.path.abspath(argv[1])
    sys.argv, sys.path[0] = list(argv[1:]), os.path.dirname(os.path.realpath(script))
    sys.path.insert(0, boot)
    sys.modules.pop("sitecustomize", None)
    with suppress(ImportError):
        importlib.import_module("sitecustomize")
    sys.modules["__main__"] = type(sys)("__main__")
    python = ctypes.pythonapi
    python.fopen.restype = ctypes.c_void_p
    file = ctypes.c_void_p(python.fopen(os.fsencode(script), b"rb"))
    python.Py_Exit(bool(python.PyRun_SimpleFileExFlags(file, os.fsencode(script), 1, None)))


class ForkingPopen(subprocess.Popen):
    """The child never returns from its `preexec_fn`, which runs once Popen has set all else up."""

    def __init__(self, argv, *others, preexec_fn=None, **options):
        become, environment = None, options.get("env") or os.environ
        if os.path.dirname(argv[0]) == os.path.dirname(sys.executable) and "_mage_tui_agent" not in sys.modules:
            if "-c" in argv and HELPERS.search(str(argv)):
                become = be_helper
            elif "torch" in sys.modules and "MAGE_TUI_SOCKET" in environment and argv[1:] and uses_torch("", argv[1]):
                become = be_script

        def in_child():
            if preexec_fn:
                preexec_fn()
            as_if_after_exec(environment)
            become(argv)

        super().__init__(argv, *others, preexec_fn=in_child if become else preexec_fn, **options)


def main():
    del sys.path[0]
    for name in (*LOADED, *sys.argv[2:]):
        importlib.import_module(name)
    subprocess.Popen = ForkingPopen
    gc.freeze()
    with socket.socket(fileno=int(sys.argv[1])) as line:
        (arguments, folder, environment), streams = serve(line)
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = [folder, *[TESTS] * environment["PYTHONPATH"].startswith(TESTS + os.pathsep)]
    sys.argv[1:] = arguments
    runpy.run_module("mage_tui", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
