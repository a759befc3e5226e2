"""What the other profiler starts. It starts the program as `tool_outer.py` says, on the socket that the argument names.

Run by path, with the standard library alone. After the start, each byte that arrives is a signal to pass on. The answer
is the program's return code.
"""

import fcntl
import json
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from typing import Any, NoReturn

MOST_DESCRIPTORS = 250
POLL_S = 0.05
_NAMES = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "XCPU", "VTALRM", "PROF")
_WITNESSED = {*(signal.Signals[f"SIG{name}"] for name in _NAMES), *range(signal.SIGRTMIN, signal.SIGRTMAX + 1)}
_FOR_THE_GROUP = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGWINCH, signal.SIGCONT}


def become_program(start: dict[str, Any], descriptors: list[int]) -> NoReturn:
    try:
        os.setpgid(0, 0)
        os.umask(start["umask"])
        past_all = max([2, *start["descriptors"], *descriptors]) + 1
        moved = [fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, past_all) for each in descriptors]
        for each in descriptors:
            os.close(each)
        for source, target in zip(moved, start["descriptors"], strict=True):
            os.dup2(source, target)
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_IGN if number in start["ignored"] else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, start["blocked"])
        # Those that were changed for the tool, or by Python.
        for name, value in start["variables"].items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
        os.execv(start["executable"], start["argv"])
    except OSError as error:
        os.write(2, os.fsencode(f"mage-tui: Cannot start {start['argv'][0]}: {error.strerror}.\n"))
    finally:
        os._exit(127)


def main() -> None:
    # Not by blocking them: the tool has threads of its own in here, which would take them.
    witnessed: set[int] = set()
    for number in _WITNESSED:
        signal.signal(number, lambda number, _: witnessed.add(number))
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(sys.argv[1])
        descriptors = socket.recv_fds(line, 1, MOST_DESCRIPTORS)[1]
        with line.makefile("rb", 0) as orders:
            start = json.loads(orders.readline())
        if not (program := os.fork()):
            become_program(start, descriptors)
        with suppress(OSError):
            os.setpgid(program, program)
        for each in descriptors:
            os.close(each)
        while not (ended := os.waitpid(program, os.WNOHANG))[0]:
            if select.select([line], [], [], POLL_S)[0]:
                _pass_on(program, line.recv(1), witnessed)
        with suppress(OSError):
            line.sendall(f"{os.waitstatus_to_exitcode(ended[1])}\n".encode())


def _pass_on(program: int, order: bytes, witnessed: set[int]) -> None:
    """Only SIGKILL ends the outer process before the program, and it was meant for the program."""
    number = order[0] if order else signal.SIGKILL
    with suppress(OSError):
        if number in witnessed:
            # It went to every process of the job, so the program has it already.
            witnessed.remove(number)
        elif number == signal.SIGTSTP:
            os.killpg(program, signal.SIGSTOP)
        elif number in _FOR_THE_GROUP or number == signal.SIGKILL:
            os.killpg(program, number)
        else:
            os.kill(program, number)


if __name__ == "__main__":
    main()
