"""Counts the cost of each Triton variant in a worker process, most GPU time first, without blocking the recorder."""

import functools
import hashlib
import itertools
import subprocess
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from mage_tui.costs.call_records import TritonLaunch
from mage_tui.recorder.costing_client import WorkerClient
from mage_tui.recorder.costing_worker import Settings, Task
from mage_tui.records import Cost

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
