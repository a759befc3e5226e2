"""Random faults never change a job's output or status: `python tests/benchmarks/soak.py [--count N] [--seed N]`.

Each run is held against the same job without mage-tui, which gets the signals that were meant for the job. The job
launches on the stand-in driver. A seed fixes the faults and their order, but not how they fall among the processes.
"""

import argparse
import compileall
import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from soak_plan import CATCHABLE, draw
from soak_run import Run, Stuck

import mage_tui
from mage_tui.errors import MageError
from mage_tui.store.live.live_folder import LiveFolder
from mage_tui.store.read.reader import SessionReader

TESTS = Path(__file__).resolve().parent.parent
PR_SET_CHILD_SUBREAPER = 36
LONGEST_READ = 1 << 20


def differences(plain, run):
    """Yields how the job under mage-tui differs, wherever its output and status can still be seen."""
    harm = Harm(run)
    for name in ("journal", "complaints", *["printed"] * (run.plan.mode == "--no-tui")):
        found, expected = ((each.folder / name).read_bytes() for each in (run, plain))
        if found != expected:
            yield f"the job's file `{name}` has {first_difference(found, expected)}"
    status, returncode = plain.process.returncode, run.process.returncode
    if harm.owner_stays and returncode != status and not (harm.hides_status and returncode == 2):
        yield f"mage-tui ended with {returncode}, and the job alone with {status}"
    yield from _without_a_recorder(plain.journal(), run, harm)
    yield from _in_the_session(plain.journal(), status, run, harm)


class Harm:
    """What the faults that found their target may cost, as the manual's table of failures has it."""

    def __init__(self, run):
        mode, kinds = run.plan.mode, {each.kind for each in run.injected}
        hits = [each for each in run.injected if each.kind == "hit" and each.number != signal.SIGSTOP]
        killed = {each.target for each in hits if each.number == signal.SIGKILL or each.target == "mage-tui"}
        is_signalled = any(each.kind == "signal" and each.target not in ("job", "group") for each in run.injected)
        keeps_screen = mode == "on screen" and not (is_signalled or "lost terminal" in kinds)
        self.owner_stays = "mage-tui" not in killed and (mode == "--no-tui" or keeps_screen)
        self.hides_status = "waiter and supervisor" in killed or (mode == "--no-tui" and "mage-tui" in killed)
        self.ends_recorder, self.fills_disk = "recorder" in killed, "full disk" in kinds
        self.ends_supervisor = any("supervisor" in name for name in killed)


def _without_a_recorder(expected, run, harm):
    if harm.fills_disk or harm.ends_supervisor:
        return
    if b"output is kept in" in run.shown:
        (folder,) = map(LiveFolder, run.folder.glob("mage-tui-*"))
        log = b"".join(path.read_bytes() for _, path in folder.output_segments()).replace(b"\r\n", b"\n")
        if log != expected:
            yield f"the log that was kept has {first_difference(log, expected)}"
    # The terminal echoes our q.
    shown = run.shown.replace(b"\r\n", b"\n").replace(b"q", b"")
    if harm.owner_stays and b"follows, to its end" in shown and expected not in shown:
        yield "without a screen, its output was not all shown"


def _in_the_session(expected, status, run, harm):
    try:
        with SessionReader(run.folder / "run.mage") as session:
            exit_code, output = session.info().exit_code, session.output().data.replace(b"\r\n", b"\n")
    except MageError as error:
        if not (harm.ends_recorder or harm.fills_disk):
            yield f"there is no session: {error}"
        return
    may_lack_status = harm.hides_status or harm.fills_disk
    if exit_code != (128 - status if status < 0 else status) and not (may_lack_status and exit_code is None):
        yield f"the session has the status {exit_code}, and the job alone ended with {status}"
    if run.plan.mode == "--no-tui" or harm.fills_disk or (harm.ends_recorder and harm.hides_status):
        return
    if output != expected and not (harm.ends_supervisor and lacks_one_stretch(output, expected)):
        yield f"the session's output has {first_difference(output, expected)}"


def shared_length(found, expected):
    unlike = (at for at, (one, other) in enumerate(zip(found, expected, strict=False)) if one != other)
    return next(unlike, min(len(found), len(expected)))


def lacks_one_stretch(found, expected):
    shared = shared_length(found, expected)
    return 0 < len(expected) - len(found) <= LONGEST_READ and expected.endswith(found[shared:])


def first_difference(found, expected):
    at = shared_length(found, expected)
    return f"{found[at : at + 40]!r} in place of {expected[at : at + 40]!r}, at byte {at}"


def adopt_orphans():
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    # Under `nohup` or `&` these are ignored, which the job would inherit.
    for number in CATCHABLE:
        signal.signal(number, signal.SIG_DFL)


def try_one(seed, environment, number):
    """Returns the faults that found their target, and what went wrong."""
    plan, runs = draw(seed, number), []
    with tempfile.TemporaryDirectory(prefix="soak") as folder:
        for name in ("plain", "profiled"):
            runs.append(run := Run(plan, Path(folder, name), environment, profiled=name == "profiled"))
            try:
                run.go_through()
            except Stuck as error:
                return run.injected, [f"the {name} run {error}"]
            finally:
                run.close()
        return run.injected, list(differences(*runs))


def environment_in(folder):
    subprocess.run([sys.executable, TESTS / "standin/building.py", folder], check=True)
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("LANG", "LC_", "MAGE_TUI_"))}
    paths = [os.environ.get("PYTHONPATH"), *(str(TESTS / each) for each in ("standin/quick_start", "programs", "."))]
    return kept | {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "STANDIN_LIBRARIES": folder,
        "TRITON_CACHE_DIR": f"{folder}/triton",
        "OMP_NUM_THREADS": "1",
        "TERM": "xterm-256color",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500, help="how many runs")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--first", type=int, default=0, help="the number of the first run")
    parser.add_argument("--jobs", type=int, default=min(8, 2 * len(os.sched_getaffinity(0))), help="runs at a time")
    given = parser.parse_args()
    compileall.compile_dir(Path(mage_tui.__file__).parent, quiet=2)
    numbers, began = range(given.first, given.first + given.count), time.monotonic()
    modes, faults, failures = Counter(), Counter(), 0
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(given.jobs, initializer=adopt_orphans) as pool:
        results = pool.map(partial(try_one, given.seed, environment_in(folder)), numbers)
        for number, (injected, problems) in zip(numbers, results, strict=True):
            plan = draw(given.seed, number)
            modes[plan.mode] += 1
            faults.update(map(described, injected))
            if problems:
                failures += 1
                again = f"python {sys.argv[0]} --seed {given.seed} --first {number} --count 1"
                print(f"Run {number} ({plan})", *problems, f"Repeat it with: {again}", sep="\n  ", flush=True)
    for name, count in [*sorted(modes.items()), *sorted(faults.items())]:
        print(f"{count:5} {name}")
    totals = f"{given.count} runs with {faults.total()} faults in {time.monotonic() - began:.0f} s"
    print(f"{totals}: {failures} changed the job's output or status (target: none)")
    return failures > 0


def described(fault):
    if fault.kind == "hit":
        verb = {signal.SIGKILL: "killed", signal.SIGSTOP: "frozen"}.get(fault.number, "signalled")
        return f"{verb}: {fault.target}"
    return f"signal for the job, sent to: {fault.target}" if fault.kind == "signal" else fault.kind


if __name__ == "__main__":
    sys.exit(main())
