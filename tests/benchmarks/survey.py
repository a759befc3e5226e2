"""What surveys, the host's samples and memory figures add to recording. On a GPU: `python tests/benchmarks/survey.py`.

Several processes of each kind train the model of recordings/transformer.py, and take turns in shuffled order. It is
GPU-bound at full size, and launch-bound when tiny. A process's first steps hold what is paid once, such as the survey.
`--baseline FOLDER` names a checkout of mage-tui to compare with, and is otherwise `run --no-survey`.
"""

import argparse
import dataclasses
import os
import random
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

TRANSFORMER = Path(__file__).resolve().parents[2] / "recordings/transformer.py"
FIRST_STEPS, MOST_ADDED, RUN_S = 6, 0.01, 60
JOBS = {
    "GPU-bound": {"processes": 1, "steps": 3, "rounds": 12},
    "launch-bound": {"processes": 6, "steps": 6, "rounds": 20},
}
COMPARED = ("baseline", "run")
"""The other ways have one process each."""


def train(job):
    """Reads a number of steps from each line, and prints the seconds that they took."""
    import torch

    example = runpy.run_path(str(TRANSFORMER))
    sizes = example["GPU_SIZES"]
    if job == "launch-bound":
        sizes = dataclasses.replace(sizes, batch=2, context=64, width=128, heads=2)
    with torch.device("cuda"):
        model, tokens = example["Gpt"](sizes), example["counting_batches"](1, sizes)[0]
    optimizer = torch.optim.AdamW(model.parameters())
    print(0, flush=True)
    for line in sys.stdin:
        began = time.perf_counter()
        for _ in range(int(line)):
            example["train_step"](model, optimizer, tokens)
        torch.cuda.synchronize()
        print(time.perf_counter() - began, flush=True)


def ask(process, steps):
    print(steps, file=process.stdin)
    return float(process.stdout.readline())


def start(job, options, checkout, folder):
    session = tempfile.mktemp(".mage", dir=folder)
    ours = (
        [] if options is None else ["-m", "mage_tui", "run", "--python", sys.executable, "--output", session, *options]
    )
    path = os.pathsep.join(filter(None, [checkout, os.environ.get("PYTHONPATH")]))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 1}
    command = [sys.executable, *ours, Path(__file__).resolve(), "--train", job]
    return subprocess.Popen(command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, text=True, **pipes)


def measure(job, ways, folder):
    """Returns each way's seconds for a steady step, and what its first steps took beyond that."""
    plan, readings, chance = JOBS[job], defaultdict(list), random.Random(0)
    turns = [(way, start(job, *ways[way], folder)) for way in [*ways, *COMPARED * (plan["processes"] - 1)]]
    for _, process in turns:
        process.stdout.readline()
    # The very first step loads kernels, and varies by more than all that follows.
    first_s = {process: ask(process, 1) and ask(process, FIRST_STEPS) for _, process in turns}
    for _ in range(plan["rounds"]):
        for _, process in chance.sample(turns, len(turns)):
            readings[process].append(ask(process, plan["steps"]) / plan["steps"])
    figures = defaultdict(list)
    for way, process in turns:
        process.stdin.close()
        step_s = statistics.median(readings[process])
        figures[way].append((step_s, first_s[process] - FIRST_STEPS * step_s))
    for way, own in figures.items():
        print(f"{job:13}{way:12}", "  ".join(f"{step * 1000:.2f} ms, {once * 1000:+.0f} once" for step, once in own))
    for _, process in turns:
        process.wait()
    return {way: tuple(map(statistics.median, zip(*own, strict=True))) for way, own in figures.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=os.path.abspath)
    parser.add_argument("--train", choices=JOBS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train:
        train(options.train)
        return True
    baseline = ([], options.baseline) if options.baseline else (["--no-survey"], None)
    ways = {"bare": (None, None), "baseline": baseline, "run": ([], None), "run --ops": (["--ops"], None)}
    added = []
    for job in JOBS:
        with tempfile.TemporaryDirectory() as folder:
            figures = measure(job, ways, folder)
        (step_s, once_s), (base_step_s, base_once_s) = figures["run"], figures["baseline"]
        added.append(step_s / base_step_s - 1 + (once_s - base_once_s) / RUN_S)
        verdict = "ok  " if added[-1] <= MOST_ADDED else "MISS"
        print(f"{verdict} {job}: {added[-1]:+.2%} in a run of {RUN_S} s, target {MOST_ADDED:.0%}", flush=True)
    return max(added) <= MOST_ADDED


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
