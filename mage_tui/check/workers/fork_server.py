"""Imports the heavy libraries once, and forks a fresh worker for each request. It never starts CUDA.

A CUDA context cannot be forked, and is slow to make. So the first workers may be early ones: forked at the start, each
makes its context while it imports the libraries for itself.

Its arguments are a socket's descriptor, the scratch folder, the number of early workers, and the modules to import.
"""

from __future__ import annotations

import faulthandler
import importlib
import json
import os
import shutil
import signal
import socket
import sys
import traceback
import types
from collections.abc import Callable
from contextlib import suppress

PACKAGE = "_mage_tui_workers"
PRELOADED = ("numpy", "torch", "triton", "numba")
"""The libraries that it can import for its workers, in this order."""
GPU_NODES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
EARLY_TIMEOUT_S = 30


def may_have_gpu() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not any(map(os.path.exists, GPU_NODES)):
        return False
    torch = sys.modules.get("torch")
    return torch is None or bool(torch.version.cuda or torch.version.hip)


def preload(names: list[str]) -> None:
    """What fails here fails again, with its message, in the worker that needs it."""
    for name in PRELOADED:
        if name == "triton" and not may_have_gpu():
            os.environ.setdefault("TRITON_INTERPRET", "1")
        if name in names:
            with suppress(Exception):
                importlib.import_module(name)
    ours("request_loop")


def ours(name: str) -> types.ModuleType:
    return importlib.import_module(f"{PACKAGE}.{name}")


class ForkServer:
    def __init__(self, control: socket.socket, scratch: str, modules: list[str]) -> None:
        self._control, self._modules, self._triton_key = control, modules, os.path.join(scratch, "triton_key")
        self._early: dict[int, socket.socket] = {}
        self.children: set[int] = set()

    def start(self, early_count: int) -> None:
        if "triton" in self._modules and (early_count or may_have_gpu()):
            self._fork(ours("early_init").write_triton_key, self._triton_key)
        for _ in range(early_count):
            line, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            with theirs:
                self._early[self._fork(self._wait_for_work, theirs, line)] = line
        preload(self._modules)
        for pid, line in list(self._early.items()):
            line.settimeout(EARLY_TIMEOUT_S)
            with suppress(OSError):
                if line.recv(1):
                    continue
            self._early.pop(pid).close()
            self._end(pid)

    def serve(self) -> None:
        self._control.send(b"0")
        while True:
            data, descriptors, _, _ = socket.recv_fds(self._control, 1 << 16, 1)
            if not data:
                return
            request = json.loads(data)
            answer = self._end(request["end"]) if "end" in request else self._spawn(descriptors[0], request["log"])
            for each in descriptors:
                os.close(each)
            self._control.send(str(answer).encode())

    def _spawn(self, descriptor: int, log: str) -> int:
        for pid in list(self._early):
            with self._early.pop(pid) as line, suppress(OSError):
                socket.send_fds(line, [os.fsencode(log)], [descriptor])
                return pid
        return self._fork(self._work, descriptor, log)

    def _fork(self, job: Callable[..., None], *arguments: object) -> int:
        if pid := os.fork():
            self.children.add(pid)
            return pid
        try:
            for line in (self._control, *self._early.values()):
                line.close()
            job(*arguments)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _wait_for_work(self, line: socket.socket, other_end: socket.socket) -> None:
        other_end.close()
        with line:
            context = ours("early_init").begin_context()
            preload(self._modules)
            context.join()
            line.send(b"0")
            log, descriptors, _, _ = socket.recv_fds(line, 1 << 16, 1)
        if log:
            self._work(descriptors[0], os.fsdecode(log))

    def _work(self, descriptor: int, log: str) -> None:
        os.setpgid(0, 0)
        output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.set_inheritable(descriptor, False)
        faulthandler.enable()
        faulthandler.register(signal.SIGUSR1)
        del sys.argv[1:]
        ours("early_init").use_triton_key(self._triton_key)
        ours("request_loop").serve(socket.socket(fileno=descriptor))

    def _end(self, pid: int) -> int:
        self.children.remove(pid)
        kill(pid)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def kill(pid: int) -> None:
    """A child is not waited for until after this, so its id is still its own."""
    for send in (os.killpg, os.kill):
        with suppress(OSError):
            send(pid, signal.SIGKILL)


def main(descriptor: str, scratch: str, early_count: str, *modules: str) -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [each for each in sys.path if os.path.realpath(each) != os.path.realpath(folder)]
    package = sys.modules[PACKAGE] = types.ModuleType(PACKAGE)
    package.__path__ = [folder]
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.environ.setdefault("MAGE_TUI_NUMBA_CACHE", os.path.join(scratch, "numba"))
    os.environ["MAGE_TUI_SCRATCH"] = scratch
    os.set_inheritable(int(os.environ["MAGE_TUI_TRANSFER"]), False)
    ours("early_init")
    fork_server = ForkServer(socket.socket(fileno=int(descriptor)), scratch, list(modules))
    try:
        fork_server.start(int(early_count))
        fork_server.serve()
    except ConnectionError:
        pass
    finally:
        # All at once, since each takes a while to let go of a GPU.
        for pid in fork_server.children:
            kill(pid)
        for pid in fork_server.children:
            os.waitpid(pid, 0)
    # The command may have been killed, and then cannot do this itself.
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
