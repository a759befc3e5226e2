"""Whether `diff --fail-above 5` passes plain reruns and fails slower ones: `python tests/benchmarks/reruns.py`.

Each run is a `mage-tui run` of tests/programs/residual_block.py, as a job that keeps the GPU busy or as one that is
bound by its launches. A job has a baseline, ten plain reruns, and runs that are slower on the GPU, on the host, or by a
periodic stall. They start side by side, and then have the GPU alone in turn, in any order. Each is judged against the
baseline, and each plain run against every other. Without a GPU they run on the stand-ins.
The slowdowns are checked apart from `diff`: by the program's own clock, and by plain sums of the sessions' totals.
"""

import argparse
import fcntl
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import permutations
from pathlib import Path
from statistics import median

from mage_tui.analysis.diff.compare_runs import compare
from mage_tui.analysis.diff.gate import judge as judge_gate
from mage_tui.analysis.diff.run_summary import profile_of
from mage_tui.api.sessions import open_session
from mage_tui.snapshot import Query

TESTS = Path(__file__).resolve().parent.parent
MAGE_TUI = [sys.executable, "-m", "mage_tui"]
WAYS = {"by step": ["--step", "round"], "by gpu": ["--step", "round", "--by", "gpu"], "per call": []}
SLOWER = {"large": ("gpu", "host", "stall"), "small": ("host", "stall")}
PLANTED_ON_GPU, LEAST_PLANTED = (0.08, 0.12), 0.08
PATIENCE_S = 120


def stand_ins(folder):
    if shutil.which("nvidia-smi") and not subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode:
        return {}
    print("No GPU: on the stand-ins, whose kernel times have no noise.")
    subprocess.run([sys.executable, TESTS / "standin/building.py", folder], check=True)
    return {"STANDIN_LIBRARIES": str(folder)}


def wait_for_all(runs, folder, scratch, stage):
    deadline = time.monotonic() + PATIENCE_S
    while late := [name for name in runs if not (scratch / f"{name}.{stage}").exists()]:
        ended = [name for name in late if runs[name].poll() is not None]
        if ended or time.monotonic() > deadline:
            name = (ended or late)[0]
            for run in runs.values():
                run.terminate()
            sys.exit(f"{name} never got {stage}:\n{(folder / f'{name}.log').read_text()}")
        time.sleep(0.02)


def record(folder, scratch, job, counts, environment):
    names = [f"{job}-{kind}-{number:02}" for kind, count in counts.items() for number in range(1, count + 1)]
    environment = os.environ | environment | {"MAGE_TUI_HOME": str(scratch), "OMP_NUM_THREADS": "1"}
    began, runs = time.monotonic(), {}
    with ExitStack() as running, (scratch / "card").open("w") as card, (scratch / "exit").open("w") as leave:
        fcntl.flock(card, fcntl.LOCK_EX)
        fcntl.flock(leave, fcntl.LOCK_EX)
        for name in names:
            options = ["--no-tui", "--python", sys.executable, "--name", name, "--force"]
            program = [TESTS / "programs/residual_block.py", scratch, name]
            command = [*MAGE_TUI, "run", *options, "--output", folder / f"{name}.mage", *program]
            with (folder / f"{name}.log").open("w") as log:
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                runs[name] = running.enter_context(subprocess.Popen(command, env=environment, **streams))
        wait_for_all(runs, folder, scratch, "ready")
        print(f"{len(runs)} runs were ready after {time.monotonic() - began:.1f} s", flush=True)
        fcntl.flock(card, fcntl.LOCK_UN)
        wait_for_all(runs, folder, scratch, "done")
    order = sorted(names, key=lambda name: (scratch / f"{name}.done").stat().st_mtime_ns)
    print(f"and had ended after {time.monotonic() - began:.1f} s, in this order:", *order, flush=True)
    for name, run in runs.items():
        if run.returncode or not (folder / f"{name}.mage").exists():
            sys.exit(f"{name} failed:\n{(folder / f'{name}.log').read_text()}")
        shutil.copy(scratch / f"{name}.seconds", folder)


def gpu_ms(path):
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
        return connection.execute("SELECT total(total_ns) FROM totals").fetchone()[0] / 1e6


def kind_of(path):
    return path.stem.split("-")[1]


def is_planted(folder, job):
    """Whether the slower runs are as much slower as they should be."""
    is_right, medians = True, {}
    for kind in ("baseline", "plain", *SLOWER[job]):
        rounds = sorted(1000 * float(path.read_text()) for path in folder.glob(f"{job}-{kind}-*.seconds"))
        medians[kind] = median(rounds), median(map(gpu_ms, folder.glob(f"{job}-{kind}-*.mage")))
        print(f"{job} {kind}: {rounds[0]:.3f} to {rounds[-1]:.3f} ms per round, by the program's clock")
    for kind in SLOWER[job]:
        in_all, on_gpu = (slower / plain - 1 for slower, plain in zip(medians[kind], medians["plain"], strict=True))
        fits = PLANTED_ON_GPU[0] <= on_gpu <= PLANTED_ON_GPU[1] if kind == "gpu" else in_all >= LEAST_PLANTED
        print(
            f"{job} {kind}: planted {in_all:+.1%} per round, {on_gpu:+.1%} on the GPU{'' if fits else ': NOT as meant'}"
        )
        is_right &= fits
    return is_right


def judge(path, way):
    baseline = path.with_name(f"{path.stem.partition('-')[0]}-baseline-01.mage")
    command = [*MAGE_TUI, "diff", baseline, path, "--fail-above", "5", "--format", "json"]
    result = subprocess.run([*command, *WAYS[way]], capture_output=True, text=True)
    is_right = result.returncode == (kind_of(path) != "plain")
    if not result.stdout or not (found := json.loads(result.stdout))["total"]:
        return False, f"exit {result.returncode}: {result.stderr.strip()}"
    total = found["step_time"] if found["by"] == "step" else found["total"]
    moved = [each for each in found["kernels"] if each["verdict"] != "noise"]
    named = [f"{each['name'][:24]} {each['verdict']} {each['change'] or 0:+.1%}" for each in moved[:3]]
    warned = [f"warning: {each['topic']}" for each in found["warnings"]]
    figures = f"{total['change']:+6.1%} ±{total['noise_us'] / total['old_us']:.1%} {total['verdict']:6}"
    return is_right, f"exit {result.returncode} {figures} {', '.join(named + warned)}"


def judge_all(folder, job):
    """Returns the number of wrong answers. GPU time cannot show what the host does, so only step time is asked to."""
    groups = [
        (kind, way) for way in WAYS for kind in ("plain", *SLOWER[job]) if way == "by step" or kind in ("plain", "gpu")
    ]
    cases = [(path, way) for kind, way in groups for path in sorted(folder.glob(f"{job}-{kind}-*.mage"))]
    if not cases:
        sys.exit(f"{folder} holds no reruns of the job {job}. Make them with --keep.")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        answers = dict(zip(cases, pool.map(lambda case: judge(*case), cases), strict=True))
    for (path, way), (is_right, words) in answers.items():
        print(f"{way} {path.stem:14} {'' if is_right else 'WRONG '}{words}")
    for kind, way in groups:
        rights = [is_right for (path, own), (is_right, _) in answers.items() if (kind_of(path), own) == (kind, way)]
        print(f"{job} {kind}, {way}: {sum(rights)} of {len(rights)} {'passed' if kind == 'plain' else 'were caught'}")
    return sum(not is_right for is_right, _ in answers.values())


def false_alarms(folder, job):
    """Returns the number of pairs of plain runs that do not pass by step time, whichever of the two is the baseline."""
    profiles, query = [], Query(step="round")
    for path in (*folder.glob(f"{job}-baseline-*.mage"), *folder.glob(f"{job}-plain-*.mage")):
        with open_session(path) as session:
            profiles.append(profile_of(session.info(), *session.trace_and_totals(query), query.step))
    pairs = [compare(old, new, query) for old, new in permutations(profiles, 2)]
    alarms = sum(judge_gate(each, 0.05).outcome != "passed" for each in pairs)
    worst = max((each.step_time for each in pairs), key=lambda time: time.change_ns / time.noise_ns)
    print(f"{job}: {alarms} alarms in {len(pairs)} plain pairs; the closest is {worst.change:+.1%} ±{worst.noise:.1%}")
    return alarms


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--reruns", type=int, default=10, help="plain ones, of each job")
    parser.add_argument("--slower", type=int, default=4, help="runs of each slower kind")
    parser.add_argument("--job", choices=SLOWER, action="append", help="only this one")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--keep", metavar="FOLDER", type=Path, help="leave the sessions and their logs there")
    where.add_argument("--from-folder", metavar="FOLDER", type=Path, help="only judge sessions that were kept")
    options = parser.parse_args()
    jobs = options.job or list(SLOWER)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.from_folder or options.keep or Path(scratch) / "sessions").absolute()
        if not options.from_folder:
            folder.mkdir(parents=True, exist_ok=True)
            environment = stand_ins(scratch)
            for job in jobs:
                counts = {"baseline": 1, "plain": options.reruns} | dict.fromkeys(SLOWER[job], options.slower)
                record(folder, Path(scratch), job, counts, environment)
        wrong = sum(judge_all(folder, job) + false_alarms(folder, job) + (not is_planted(folder, job)) for job in jobs)
        return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
