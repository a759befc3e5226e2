"""Counts the cost of each Triton variant in a worker process, most GPU time first, without blocking the recorder."""

import fcntl
import functools
import hashlib
import itertools
import os
import signal
import subprocess
import sys
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from mage_tui.costs.call_records import TritonLaunch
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

MOST_PENDING = 8192
MOST_REMEMBERED = 16384
LONGEST_ORDER = 256
"""More than the worker gets through between two polls."""
MOST_FALSE_STARTS = 3
EXIT_BUDGET_S = 0.5
"""For one launch, so that a slow one leaves time for the others."""
EXIT_PERIOD_S = 0.02

CROWDED_OUT = Cost(note=f"Its work was not counted: over {MOST_PENDING:,} variants with more GPU time were waiting.")
OUT_OF_TIME = Cost(note="Its work was not counted in the time allowed when the program ended.")
ONLY_TUNED = Cost(note="It ran only in tuning trials, and its work had not been counted when the program ended.")

TotalNs = Callable[[int], int]
"""A variant's GPU time so far, without tuning trials."""


class WorkerClient:
    """Starts one worker and talks to it, without ever blocking."""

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


@dataclass(slots=True)
class _Job:
    task: Task
    ttir: str
    variants: list[int]


@functools.lru_cache(maxsize=64)
def _digest(ttir: str) -> str:
    return hashlib.blake2b(ttir.encode(errors="replace"), digest_size=16).hexdigest()


class Costing:
    """For one thread, which must outlive the worker. Each variant submitted gets one cost, from `poll` or `finish`."""

    def __init__(self, settings: Settings | None = None) -> None:
        self._settings = settings or Settings()
        self._numbers = itertools.count()
        self._jobs: dict[int, _Job] = {}
        self._job_by_task: dict[Task, _Job] = {}
        self._known: OrderedDict[Task, Cost] = OrderedDict()
        self._ready: list[tuple[int, Cost]] = []
        self._client: WorkerClient | None = None
        self._unreaped: list[subprocess.Popen[bytes]] = []
        self._false_starts = 0
        self._refusal: Cost | None = None
        """Set once no more workers will be started."""

    def warm_up(self) -> None:
        if self._client is None and self._refusal is None:
            try:
                self._client = WorkerClient(self._settings)
            except OSError as error:
                self._count_false_start(f"could not be started: {error.strerror}")

    def submit(self, variant_id: int, launch: TritonLaunch) -> None:
        task = Task(_digest(launch.ttir), launch.grid, launch.operands)
        if cost := self._known.get(task, self._refusal):
            self._ready.append((variant_id, cost))
        elif task in self._job_by_task:
            self._job_by_task[task].variants.append(variant_id)
        else:
            self._jobs[next(self._numbers)] = self._job_by_task[task] = _Job(task, launch.ttir, [variant_id])
            self.warm_up()

    def poll(self, total_ns: TotalNs) -> list[tuple[int, Cost]]:
        self._listen()
        ranked = list(self._totals(total_ns))
        for number in ranked[MOST_PENDING:]:
            self._settle(number, CROWDED_OUT)
        self._ask(ranked[:MOST_PENDING], self._settings.budget_s)
        ready, self._ready = self._ready, []
        return ready

    def finish(self, total_ns: TotalNs) -> list[tuple[int, Cost]]:
        self._listen()
        totals = self._totals(total_ns)
        self._hurry([number for number, total in totals.items() if total])
        for number in list(self._jobs):
            self._settle(number, OUT_OF_TIME if totals[number] else ONLY_TUNED)
        self._refusal = OUT_OF_TIME
        self._end_worker()
        for process in self._unreaped:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
        ready, self._ready = self._ready, []
        return ready

    def _totals(self, total_ns: TotalNs) -> dict[int, int]:
        """By job, hottest first."""
        totals = [(number, sum(map(total_ns, job.variants))) for number, job in self._jobs.items()]
        return dict(sorted(totals, key=lambda item: -item[1]))

    def _hurry(self, wanted: list[int]) -> None:
        deadline = time.monotonic() + self._settings.exit_wall_s
        first_cpu_s: dict[WorkerClient, float] = {}
        spent_s: dict[WorkerClient, float] = {}
        while wanted and time.monotonic() < deadline and sum(spent_s.values()) < self._settings.exit_cpu_s:
            self._ask(wanted, min(EXIT_BUDGET_S, self._settings.budget_s))
            if client := self._client:
                cpu_s = client.cpu_s()
                spent_s[client] = max(spent_s.get(client, 0.0), cpu_s - first_cpu_s.setdefault(client, cpu_s))
            time.sleep(EXIT_PERIOD_S)
            self._listen()
            wanted = [number for number in wanted if number in self._jobs]

    def _ask(self, ranked: list[int], budget_s: float) -> None:
        jobs = [(number, self._jobs[number]) for number in ranked[:LONGEST_ORDER]]
        if jobs:
            self.warm_up()
        if self._client is not None:
            self._client.ask([(number, job.task, job.ttir) for number, job in jobs], budget_s)

    def _listen(self) -> None:
        self._unreaped = [process for process in self._unreaped if process.poll() is None]
        client = self._client
        if client is None:
            return
        has_ended = client.process.poll() is not None
        for number, cost in client.take_costs():
            self._false_starts = 0
            self._settle(number, cost)
        # A worker that ended a moment ago may have last words to be read first.
        if (failure := client.failure()) and has_ended == (client.process.returncode is not None):
            self._end_worker()
            if client.current is None:
                self._count_false_start(failure)
            else:
                self._settle(client.current, Cost(note=f"The process that was counting its work {failure}."))

    def _count_false_start(self, failure: str) -> None:
        self._false_starts += 1
        if self._false_starts >= MOST_FALSE_STARTS:
            self._refusal = Cost(note=f"The process that counts kernels' work {failure}.")
            for number in list(self._jobs):
                self._settle(number, self._refusal)

    def _settle(self, number: int, cost: Cost) -> None:
        if job := self._jobs.pop(number, None):
            del self._job_by_task[job.task]
            self._ready += [(variant, cost) for variant in job.variants]
            if cost is not CROWDED_OUT:
                self._known[job.task] = cost
            if len(self._known) > MOST_REMEMBERED:
                self._known.popitem(last=False)

    def _end_worker(self) -> None:
        if self._client is not None:
            self._client.kill()
            self._unreaped.append(self._client.process)
            self._client = None
