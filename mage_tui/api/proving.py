"""`check`, `compare` and `tune`. Each returns a Verdict, and raises MageError for a bad task."""

import importlib
import math
import os
import platform
import re
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from mage_tui.check.processes.gpu_lock import GpuLock
from mage_tui.check.processes.worker_pool import DEFAULT_LIMIT_S, Bench
from mage_tui.check.processes.worker_pool import Progress as Progress
from mage_tui.check.processes.worker_process import Nursery
from mage_tui.check.task.candidates import Candidate, load_candidates
from mage_tui.check.task.sources import hashed
from mage_tui.check.task.tasks import Task, load_task
from mage_tui.check.tuning.journal import TASK_READS, Journal
from mage_tui.devices.choosing_gpu import BYTES_A_CONTEXT, CardWatch
from mage_tui.errors import MageError
from mage_tui.masking import masked_record
from mage_tui.records import Roofs
from mage_tui.store.history import history
from mage_tui.system import folders
from mage_tui.verdicts import Command, Machine, Search, Value, Verdict

if TYPE_CHECKING:
    from mage_tui.check.evaluate.evaluation import Outcome
    from mage_tui.check.task.cases import Case

DEFAULT_BUDGET_S = 120.0
PRELOADED = frozenset({"numpy", "torch", "triton", "numba"})
CORES_AN_EARLY_WORKER, MOST_EARLY_WORKERS = 3, 5
NEEDED_LATER = (
    "mage_tui.store.history.stored_verdicts",
    "mage_tui.report.verdict.plain",
    "mage_tui.devices.peaks",
    "mage_tui.check.task.least_work",
    "mage_tui.devices.calibration",
)
CROWDED = "Other processes kept the CPU busy, so its times may be far too long, most of all for threaded code."

File = str | os.PathLike[str]


class Cancelled(Exception):
    """The caller asked for it. Every worker has been ended, and a search can be resumed."""


@dataclass(frozen=True, kw_only=True)
class Setup:
    inputs: str | None = None
    """The file.py:function that makes the inputs, where the task has no `get_inputs`."""
    python: str | None = None
    device: str | None = None
    """"cpu", or a GPU's index. By default the most idle GPU."""
    seed: int = 0
    timeout_s: float | None = None
    """For each step of a candidate: building it, loading it, or one call."""
    gradients: bool = False
    name: str | None = None
    save: bool = True
    """Whether the verdict goes into the history."""
    progress: Callable[[Progress], None] = lambda _: None
    cancelled: Callable[[], bool] = lambda: False
    """Asked twenty times a second, on the calling thread. `threading.Event().is_set` suits."""


def check(task: File, candidate: File, setup: Setup | None = None, *, timed: bool = True) -> Verdict:
    """Compiles the candidate, tests it, and then times it against the reference."""
    with _Run.of("check", task, [candidate], setup) as run:
        return run.verdict(run.contest.run(run.candidates, is_timed=timed))


def compare(task: File, candidates: Sequence[File] = (), setup: Setup | None = None, *, timed: bool = True) -> Verdict:
    """Ranks those that pass, by the task's objective. Without candidates, it takes the ones that a TOML task lists."""
    with _Run.of("compare", task, candidates, setup) as run:
        objective = run.bench.task.objective
        return run.verdict(run.contest.run(run.candidates, is_timed=timed, with_kernels=timed, objective=objective))


def tune(
    task: File,
    candidate: File,
    setup: Setup | None = None,
    *,
    space: Mapping[str, Sequence[Value]] | None = None,
    budget_s: float = DEFAULT_BUDGET_S,
    resume: bool = True,
) -> Verdict:
    """`space` adds to the parameters that the candidate declares, or replaces their values."""
    from mage_tui.check.tuning.search import Searcher
    from mage_tui.check.tuning.space import Space

    if not budget_s > 0:
        raise MageError("The budget must be more than 0 seconds.")
    with _Run.of("tune", task, [candidate], setup) as run:
        (tuned,), bench = run.candidates, run.bench
        points = Space(tuned, space or {})
        run.contest.prepare()
        card = run.contest.cases[0].facts["card"]
        program = (
            tuned.source.record,
            tuned.symbols,
            tuned.options,
            str(tuned.folder),
            bench.task.sources,
            bench.task.reference.symbol,
        )
        machine = card["name"] if card else _cpu_name(), run.python, bench.versions
        rules = bench.task.inputs.symbol, bench.seed, bench.gradients, bench.limit_s
        journal = Journal(folders.sessions_folder().parent / "searches", (program, machine, rules))
        if not resume:
            journal.clear()
        search, outcome = Searcher(bench, run.contest, tuned, points, journal).run(budget_s, run.free_gpu_bytes())
        return run.verdict(outcome, search)


def find_interpreter(choice: str | None) -> str:
    if sys.platform != "linux":
        raise MageError("`check`, `compare` and `tune` need Linux. Their results open anywhere.")
    if choice is None and (usual := shutil.which("python") or shutil.which("python3")):
        return usual
    from mage_tui.launch.program import find_python

    return find_python(choice).executable


class _Run:
    @classmethod
    @contextmanager
    def of(cls, kind: Command, task: File, names: Sequence[File], setup: Setup | None) -> Iterator["_Run"]:
        setup = setup or Setup()
        if not 0 <= setup.seed < 10**6:
            raise MageError(f"The seed must be from 0 to 999,999, not {setup.seed}.")
        if setup.timeout_s is not None and not 0 < setup.timeout_s < math.inf:
            raise MageError("The time limit must be more than 0 seconds.")
        if setup.name is not None and (not setup.name.strip() or setup.name == "last" or os.sep in setup.name):
            raise MageError(f"{setup.name!r} cannot be a name: it must not be empty or `last`, or hold a slash.")
        loaded, words = load_task(os.fspath(task), setup.inputs), [os.fspath(each) for each in names]
        options = [*(["--inputs", setup.inputs] if setup.inputs else []), *["--gradients"] * setup.gradients]
        candidates, command = load_candidates(loaded, words), shlex.join([kind, loaded.name, *words, *options])
        try:
            with ExitStack() as stack:
                yield cls(kind, loaded, candidates, command, setup, stack)
        except OSError as error:
            raise MageError(f"Cannot go on: {error}. Check that TMPDIR has room.") from error

    def __init__(
        self, kind: Command, task: Task, candidates: list[Candidate], command: str, setup: Setup, stack: ExitStack
    ) -> None:
        self._kind, self._command, self._setup, self.candidates = kind, command, setup, candidates
        self._started_at, self._started_ns = time.time(), time.monotonic_ns()
        self._crowds: list[bool] = []
        self.python = find_interpreter(setup.python)
        self._watch = stack.enter_context(closing(CardWatch(setup.device)))
        modules = task.imports.union(*(each.imports for each in candidates)) & PRELOADED
        modules |= {"numpy", "torch"} if "triton" in modules else {"numpy"}
        setup.progress(Progress("starting", ", ".join(sorted(modules))))
        variables = self._watch.variables | (_lasting_cache(task, candidates) if "numba" in modules else {})
        variables |= {"MAGE_TUI_TASK_READS": TASK_READS} if kind == "tune" else {}
        turnstile = GpuLock(self._watch.key if "torch" in modules else None, self._wait)
        is_alone = stack.enter_context(turnstile.attending())
        early = self._early_workers(task) if is_alone else 0
        nursery = stack.enter_context(closing(Nursery(self.python, modules, variables, self._pulse, early)))
        # While the nursery imports its libraries, we import ours.
        from mage_tui.check.evaluate.evaluation import Contest

        self._watch.see_if_busy()
        for name in NEEDED_LATER if self._watch.card and "torch" in modules else ():
            importlib.import_module(name)
        limit_s = setup.timeout_s or task.settings.timeout or DEFAULT_LIMIT_S
        gradients = setup.gradients or task.settings.gradients
        self.bench = Bench(task, nursery, turnstile, setup.seed, limit_s, gradients, setup.progress, self._look)
        self.contest = Contest(self.bench, candidates, self._roofs_for)

    def verdict(self, outcome: "Outcome", search: Search | None = None) -> Verdict:
        from mage_tui.store.history.stored_verdicts import save_verdict

        bench, facts = self.bench, self.contest.cases[0].facts
        clocks: set[str] = {ranking.clock for case in outcome.cases for ranking in case.rankings}
        is_timed_on_card = "cuda" in clocks
        card = (
            self._watch.identify(**facts["card"]) if facts["card"] else self._watch.card if is_timed_on_card else None
        )
        verdict = Verdict(
            id=history.new_id(),
            kind=self._kind,
            command=f"mage-tui {self._command}",
            started_at=self._started_at,
            elapsed_ns=time.monotonic_ns() - self._started_ns,
            task=bench.task.name,
            sources=tuple(dict.fromkeys([*bench.task.sources, *hashed(facts["neighbours"])])),
            seed=bench.seed,
            machine=Machine(_cpu_name(), bench.versions, card, tuple(self._watch.readings) if card else ()),
            entries=outcome.entries,
            cases=outcome.cases,
            search=search,
            warnings=self._warnings(clocks),
            notes=tuple(bench.notes),
        )
        verdict = masked_record(verdict)
        return save_verdict(verdict, self._setup.name) if self._setup.save else verdict

    def free_gpu_bytes(self) -> int | None:
        return self._watch.spare_contexts() * BYTES_A_CONTEXT if self._watch.card else None

    def _early_workers(self, task: Task) -> int:
        """At most for the oracle, two contenders, and both again should a narrow win need repeating."""
        if not task.uses_torch or any(each.backend not in ("python", "cuda") for each in self.candidates):
            return 0
        cores = len(os.sched_getaffinity(0))
        return max(0, min(MOST_EARLY_WORKERS, cores // CORES_AN_EARLY_WORKER, self._watch.spare_contexts()))

    def _roofs_for(self, case: "Case") -> Roofs | None:
        from mage_tui.devices.peaks import roofs_of

        card = self._watch.identify(**case.facts["card"]) if case.facts["card"] else self._watch.card
        return None if card is None else roofs_of(card)

    def _look(self) -> None:
        """Between rounds, when every worker is stopped."""
        self._watch.look()
        self._crowds.append(_is_cpu_crowded())

    def _warnings(self, clocks: set[str]) -> tuple[str, ...]:
        is_crowded = clocks - {"cuda", "webgpu"} and 2 * sum(self._crowds) > len(self._crowds)
        return (*(self._watch.warnings() if "cuda" in clocks else ()), *([CROWDED] if is_crowded else ()))

    def _pulse(self) -> None:
        if self._setup.cancelled():
            raise Cancelled

    def _wait(self) -> None:
        self._pulse()
        self._setup.progress(Progress("waiting", "another mage-tui command has the GPU"))


def _lasting_cache(task: Task, candidates: Sequence[Candidate]) -> dict[str, str]:
    """Numba's cache misses a change to an imported file, and would then have the old code judged."""
    if all(each.stands_alone() for each in (task.reference, *(candidate.source for candidate in candidates))):
        return {"MAGE_TUI_NUMBA_CACHE": str(platformdirs.user_cache_path("mage-tui") / "numba")}
    return {}


def _cpu_name() -> str:
    name = platform.machine()
    with suppress(OSError):
        name = next(iter(re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())), name)
    return f"{name}, {len(os.sched_getaffinity(0))} cores"


def _is_cpu_crowded() -> bool:
    with suppress(OSError, ValueError, IndexError):
        others = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0]) - 1
        return others >= max(1, (os.cpu_count() or 1) / 4)
    return False
