"""The process that counts costs. It reads JSON lines of Request, and writes JSON lines of Reply."""

import ctypes
import os
import pkgutil
import resource
import select
import signal
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from mage_tui.costs.call_records import Operand, TritonLaunch
from mage_tui.records import Cost, Dim3

NICENESS = 10
PR_SET_PDEATHSIG = 1


class Settings(msgspec.Struct, frozen=True):
    counter: str = "mage_tui.costs.ir.launch_cost:cost_of"
    budget_s: float = 2.0
    """What the counter is asked to keep to, for one launch."""
    most_cpu_s: float = 10.0
    """For one launch. Then the worker is ended."""
    most_silence_s: float = 60.0
    """By the wall clock, and generous, since a busy machine leaves the worker little time."""
    most_bytes: int = 2 << 30
    exit_cpu_s: float = 1.5
    exit_wall_s: float = 6.0


class Task(msgspec.Struct, frozen=True):
    """A launch, with its TTIR named by a digest."""

    code: str
    grid: Dim3
    operands: tuple[Operand, ...]


class Request(msgspec.Struct):
    order: list[int]
    """The tasks to do next. It replaces the order before, and may name some that are done by now."""
    budget_s: float
    forget: bool = False
    """Whether to drop all the code and tasks of earlier requests."""
    code: dict[str, str] = {}
    tasks: dict[int, Task] = {}


class Reply(msgspec.Struct):
    task: int
    cost: Cost | None = None
    """None as work on it begins, so that the task is known if the worker dies of it."""


class _Inbox:
    def __init__(self) -> None:
        self.budget_s = 0.0
        self._code: dict[str, str] = {}
        self._tasks: dict[int, Task] = {}
        self._order: deque[int] = deque()
        self._unread = bytearray()

    def next(self) -> tuple[int, TritonLaunch]:
        while True:
            while not self._order or select.select([sys.stdin], [], [], 0)[0]:
                self._read()
            number = self._order.popleft()
            if task := self._tasks.pop(number, None):
                return number, TritonLaunch(self._code[task.code], task.grid, task.operands)

    def _read(self) -> None:
        data = os.read(sys.stdin.fileno(), 1 << 20)
        if not data:
            sys.exit()
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            request = msgspec.json.decode(line, type=Request)
            if request.forget:
                self._code, self._tasks = {}, {}
            self._code |= request.code
            self._tasks |= request.tasks
            self._order, self.budget_s = deque(request.order), request.budget_s


def _give_way() -> None:
    """To the program, which needs the CPU and the memory more."""
    with suppress(OSError):
        os.nice(NICENESS)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def _cap_memory(more_bytes: int) -> None:
    with suppress(OSError, ValueError):
        limit = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + more_bytes
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def _count(counter: Callable[..., Cost], launch: TritonLaunch, budget_s: float) -> Cost:
    try:
        return counter(launch, budget_s=budget_s)
    except MemoryError:
        return Cost(note="Counting its work took too much memory.")
    except Exception as error:
        return Cost(note=f"Counting its work failed ({repr(error)[:200]}).")


def main() -> None:
    _give_way()
    settings = msgspec.json.decode(sys.argv[2], type=Settings)
    counter = pkgutil.resolve_name(settings.counter)
    _cap_memory(settings.most_bytes)
    # Its default action ends the process even in the middle of a call to NumPy.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    replies, sys.stdout = sys.stdout.buffer, sys.stderr

    def reply(message: Reply) -> None:
        # A cost may hold NumPy's numbers.
        replies.write(msgspec.json.encode(message, enc_hook=lambda scalar: scalar.item()) + b"\n")
        replies.flush()

    inbox = _Inbox()
    while True:
        number, launch = inbox.next()
        reply(Reply(number))
        signal.setitimer(signal.ITIMER_PROF, settings.most_cpu_s)
        cost = _count(counter, launch, inbox.budget_s)
        signal.setitimer(signal.ITIMER_PROF, 0)
        reply(Reply(number, cost))
