"""`tune` beside `triton.autotune` and an exhaustive search, on a GPU: `python tests/benchmarks/tuning.py --help`.

Both searches start with an empty Triton cache. The throughput of `tune` is over the whole command, with its imports,
trials and finals; that of `triton.autotune` is over its search alone, in random order, for a fixed time. The
exhaustive search times every configuration with Triton's `do_bench`, and then the best ten and the winner in turns.
"""

import argparse
import json
import os
import random
import runpy
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

from mage_tui.check.task.candidates import name_of
from mage_tui.check.task.sources import with_values

HERE = Path(__file__).resolve().parent
MOST_BEHIND, LEAST_THROUGHPUT_RATIO = 0.02, 2.0
RETIMED, ROUNDS = 10, 7


def tune(options, budget):
    """Returns the verdict, and the seconds of the whole command."""
    command = [sys.executable, "-c", "from mage_tui.cli.main import main; main()", "tune", options.task]
    command += [options.candidate, "--python", sys.executable, "--budget", str(budget), "--format", "json"]
    started = time.monotonic()
    done = subprocess.run([*command, *(f"--set={each}" for each in options.set)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"tune exited with {done.returncode}:\n{done.stdout[-4000:]}{done.stderr}")
    return json.loads(done.stdout), time.monotonic() - started


def configured(options, values, folder):
    """The candidate's function, with these values."""
    path = Path(folder, f"configuration_{len(os.listdir(folder))}.py")
    path.write_text(with_values(Path(options.candidate).read_text(), values, is_python=True)[0])
    return runpy.run_path(str(path))[options.task.rpartition(":")[2]]


def autotune(functions, inputs, seconds):
    """Turns each function's one launch into a `triton.Config`, and lets the autotuner search those.

    Returns how many it began, and the seconds that it took.
    """
    import triton

    with mock.patch.object(triton.JITFunction, "run", autospec=True) as run:
        for function in functions:
            function(*inputs)
    configs, grids, begun = [], {}, set()
    for number, ((kernel, *arguments), keywords) in enumerate(run.call_args_list):
        given = dict(zip(kernel.arg_names, arguments, strict=False)) | keywords
        tiles = {each.name: given.pop(each.name) for each in kernel.params if each.is_constexpr}
        grids[tuple(tiles.values())] = given.pop("grid")
        launch = {name: given.pop(name) for name in ("num_warps", "num_stages")}
        configs.append(triton.Config(tiles, **launch, pre_hook=lambda _, number=number: begun.add(number)))
    tuned = triton.autotune(configs, key=[])(kernel)
    arguments, started = [given[name] for name in kernel.arg_names if name in given], time.monotonic()
    signal.signal(signal.SIGALRM, lambda *_: sys.exit())
    signal.alarm(seconds)
    with suppress(SystemExit):
        tuned[lambda meta: grids[tuple(meta[name] for name in tiles)]](*arguments)
    signal.alarm(0)
    return len(begun), time.monotonic() - started


def exhaustive_us(functions, inputs, winner):
    import triton

    def time_us(name, milliseconds):
        return 1000 * triton.testing.do_bench(lambda: functions[name](*inputs), 5, milliseconds, return_mode="median")

    rough = {}
    for name in functions:
        with suppress(triton.runtime.OutOfResources):
            rough[name] = time_us(name, 15)
    best = list(dict.fromkeys([*sorted(rough, key=rough.get)[:RETIMED], winner]))
    rounds = [{name: time_us(name, 30) for name in random.sample(best, len(best))} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in best}


def measure(options, scratch):
    os.environ |= {"MAGE_TUI_HOME": f"{scratch}/home", "TRITON_CACHE_DIR": f"{scratch}/tune"}
    verdict, wall_s = tune(options, options.budget)
    search, ours = verdict["search"], 60 * len(verdict["search"]["attempts"]) / wall_s
    print(verdict["machine"]["card"]["name"], verdict["machine"]["cpu"], verdict["machine"]["versions"])
    print(f"{verdict['headline']}, {sum(bool(each['failure']) for each in search['attempts'])} failed")
    print(f"tune: {search['elapsed_ns'] / 1e9:.1f} s of the budget, {wall_s:.1f} s in all, {ours:.0f} per minute")
    if options.output:
        Path(options.output).write_text(json.dumps(verdict))
    # The rest of the search compiles the rest of the space.
    attempts = search["attempts"]
    if search["ending"] != "complete" and options.rest:
        attempts = tune(options, options.rest)[0]["search"]["attempts"]

    import torch
    import triton

    with torch.device("cuda"):
        inputs = runpy.run_path(options.task.rpartition(":")[0])["get_inputs"]()
    folder = tempfile.mkdtemp(dir=scratch)
    points = sorted((each["values"] for each in attempts), key=name_of)
    # What does not fit is not in the cache, and would only be compiled again.
    unfit = [each["values"] for each in attempts if each["failure"] and "OutOfResources" in each["failure"]["message"]]
    functions = {name_of(each): configured(options, each, folder) for each in points if each not in unfit}
    times = exhaustive_us(functions, inputs, search["winner"])
    for name in sorted(times, key=times.get):
        print(f"  {times[name]:8.1f} µs  {name}{'  (the winner)' * (name == search['winner'])}")
    behind = times[search["winner"]] / min(times.values()) - 1
    print(f"The winner is {behind:.1%} behind the best of {len(points)}. Target: at most {MOST_BEHIND:.0%}.")

    os.environ["TRITON_CACHE_DIR"] = f"{scratch}/autotune"
    shuffled = [configured(options, each, folder) for each in random.Random(0).sample(points, len(points))]
    count, peer_s = autotune(shuffled, inputs, options.peer)
    ratio = ours / (60 * count / peer_s)
    print(f"triton.autotune {triton.__version__}: {count} in {peer_s:.1f} s, {ours / ratio:.0f} per minute")
    print(f"tune tries {ratio:.1f}× as many. Target: at least {LEAST_THROUGHPUT_RATIO:.0f}×.")
    return behind <= MOST_BEHIND and ratio >= LEAST_THROUGHPUT_RATIO


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", default=f"{HERE}/tuning_task.py:squared_relu_layer", help="file.py:function")
    parser.add_argument("--candidate", default=f"{HERE}/tuning_kernel.py", help="launches one Triton kernel")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=A,B", help="as for tune")
    parser.add_argument("--budget", type=float, default=45, help="seconds")
    parser.add_argument("--peer", type=int, default=45, help="seconds for triton.autotune")
    parser.add_argument("--rest", type=float, default=600, help="seconds to compile what the budget left untried")
    parser.add_argument("--output", help="a file for the verdict's JSON")
    with tempfile.TemporaryDirectory() as scratch:
        return int(not measure(parser.parse_args(), scratch))


if __name__ == "__main__":
    sys.exit(main())
