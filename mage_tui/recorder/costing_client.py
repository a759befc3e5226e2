"""Starts one costing worker and talks to it, without ever blocking."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from mage_tui.recorder.costing_worker import Reply, Request, Settings, Task
from mage_tui.records import Cost

PIPE_BYTES = 1 << 20
MOST_KEPT_BYTES = 64 << 20
"""Of requests that the worker may hold."""

# As for the recorder: a scheduler signals every process of a job, and the user's files must not shadow imports.
_BOOT = (
    "import signal, sys; signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); "
    "sys.path.append(sys.argv[1]); from mage_tui.recorder.costing_worker import main; main()"
)


class WorkerClient:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        root = str(Path(__file__).parents[2])
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-W", "ignore", "-c", _BOOT, root, msgspec.json.encode(settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            cwd="/",
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        self._requests, self._replies = self.process.stdin, self.process.stdout
        for pipe in (self._requests, self._replies):
            os.set_blocking(pipe.fileno(), False)
            with suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self.current: int | None = None
        """The task that it is working on."""
        self._outbox = bytearray()
        self._unread = b""
        self._order: list[int] = []
        self._sent_code: set[str] = set()
        self._sent_tasks: set[int] = set()
        self._kept_bytes = 0
        self._heard_at = time.monotonic()

    def ask(self, tasks: list[tuple[int, Task, str]], budget_s: float) -> None:
        """Replaces the worker's queue with these tasks, each with its TTIR."""
        order = [number for number, _, _ in tasks]
        if not self._order:
            self._heard_at = time.monotonic()
        if not self._outbox and order != self._order:
            request = Request([], budget_s, forget=self._kept_bytes > MOST_KEPT_BYTES)
            if request.forget:
                self._sent_code, self._sent_tasks, self._kept_bytes = set(), set(), 0
            for number, task, ttir in tasks:
                if sum(map(len, request.code.values())) > PIPE_BYTES:
                    break
                if task.code not in self._sent_code:
                    self._sent_code.add(task.code)
                    request.code[task.code] = ttir
                if number not in self._sent_tasks:
                    self._sent_tasks.add(number)
                    request.tasks[number] = task
                request.order.append(number)
            self._order = request.order
            self._outbox += msgspec.json.encode(request) + b"\n"
            self._kept_bytes += len(self._outbox)
        # A worker that has died is noticed by `failure`.
        with suppress(OSError):
            while self._outbox:
                del self._outbox[: os.write(self._requests.fileno(), self._outbox)]

    def take_costs(self) -> list[tuple[int, Cost]]:
        *lines, self._unread = (self._unread + (self._replies.read(PIPE_BYTES) or b"")).split(b"\n")
        costs = []
        for line in lines:
            try:
                reply = msgspec.json.decode(line, type=Reply)
            except msgspec.DecodeError as error:
                # Something that Python imports at start-up may print.
                if self.current is None:
                    continue
                reply = Reply(self.current, Cost(note=f"Counting its work gave an unreadable result ({error})."))
            self._heard_at = time.monotonic()
            self.current = reply.task if reply.cost is None else None
            if reply.cost is not None:
                costs.append((reply.task, reply.cost))
        return costs

    def failure(self) -> str | None:
        """What became of the worker, if it is of no more use."""
        status = self.process.poll()
        if status is None:
            is_stuck = self._order and time.monotonic() - self._heard_at > self._settings.most_silence_s
            return f"gave no answer for {self._settings.most_silence_s:g} s" if is_stuck else None
        if status == -signal.SIGPROF:
            return f"was stopped after {self._settings.most_cpu_s:g} s"
        return f"was ended by signal {-status}" if status < 0 else f"ended with status {status}"

    def cpu_s(self) -> float:
        try:
            fields = Path(f"/proc/{self.process.pid}/stat").read_bytes().rpartition(b")")[2].split()
            return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        except (OSError, IndexError):
            return 0.0

    def kill(self) -> None:
        """Leaves the process to be waited for."""
        self.process.kill()
        self._requests.close()
        self._replies.close()
