"""Starts the command's fork server from a Python that has its libraries loaded, since torch takes seconds to import.

The `cli` fixture of this folder puts a `python` on PATH that runs `request`. The fork server still runs its own code,
in a process of its own. Where no server has the same libraries and settings, an ordinary Python runs it.
"""

import marshal
import os
import socket
import sys
import zlib

LIBRARIES = [(*numba, "numpy", *torch) for numba in ((), ("numba",)) for torch in ((), ("torch",), ("torch", "triton"))]
IMPORTED_BY_WORKERS = {
    "numpy": (
        "numpy.ma",
        "numpy.random",
        "concurrent.futures.thread",
        "importlib.metadata",
        "subprocess",
        "tracemalloc",
    ),
    "torch": ("torch.fx.experimental.symbolic_shapes",),
}
READ_BY_IMPORTS = ("PYTHON", "LD_", "LANG", "LC_", "OMP_", "NUMBA_", "TRITON_INTERPRET")


def socket_name(libraries, environment):
    settings = sorted(each for each in environment.items() if each[0].startswith(READ_BY_IMPORTS))
    return str(zlib.crc32(ascii((list(libraries), settings)).encode()))


def request(folder, script, control, scratch, early, *libraries):
    """Takes the fork server's command line, and returns when that has ended."""
    path = os.path.join(folder, socket_name(libraries, os.environ))
    if not os.path.exists(path):
        os.execv(sys.executable, [sys.executable, "-u", *sys.argv[3:]])
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
        line.connect(path)
        message = marshal.dumps((script, [scratch, early, *libraries], os.getcwd(), dict(os.environ)))
        socket.send_fds(line, [message], [0, 1, 2, int(control), int(os.environ["MAGE_TUI_TRANSFER"])])
        os.close(int(control))
        line.recv(1)


def load(libraries):
    for library in libraries:
        for name in (library, *IMPORTED_BY_WORKERS.get(library, ())):
            __import__(name)
    if "numba" in libraries:
        # Its first function loads the compiler.
        sys.modules["numba"].njit(lambda: 0)()


def serve(descriptor, *libraries):
    """Imports nothing until the first request, and ends when its input closes."""
    import gc
    import pkgutil  # noqa: F401 (for runpy)
    import runpy
    import select
    import tempfile
    from contextlib import suppress

    del sys.path[0]
    os.environ["TRITON_INTERPRET"] = "1"
    with socket.socket(fileno=int(descriptor)) as listener:
        while True:
            is_over = sys.stdin in select.select([listener, sys.stdin], [], [])[0]
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
            if is_over:
                os._exit(0)
            load(libraries)
            libraries = ()
            gc.freeze()
            line = listener.accept()[0]
            if not os.fork():
                break
            line.close()
    message, (*streams, control, transfer), _, _ = socket.recv_fds(line, 1 << 20, 5)
    script, arguments, folder, environment = marshal.loads(message)
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment, MAGE_TUI_TRANSFER=str(transfer))
    tempfile.tempdir, sys.argv[1:] = None, [str(control), *arguments]
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    {"request": request, "serve": serve}[sys.argv[1]](*sys.argv[2:])
