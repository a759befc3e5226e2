"""Whether `compare` holds on this GPU: `python tests/benchmarks/ties.py [RUNS [AT_ONCE [MORE_WORK]]]`.

Each run is the whole command, in fresh processes. The reference is a Triton kernel. One candidate is that very kernel,
and must tie with it; the other has 5% more traffic, and must lose. Runs go side by side, and take turns on the GPU.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LEAST_SHARE = 19 / 20
LARGEST_GAIN = 0.055
NAMES = ("reference", "task.py:scale", "task.py:slower")
SETTINGS = 'reference = "task.py:scale"\nseeds = 2\nscales = []\nmix_signs = false'
TASK = """
import torch, triton, triton.language as tl

@triton.jit
def kernel(x, out, spare_x, spare_out, blocks):
    block = tl.program_id(0)
    at = block % blocks * 1024 + tl.arange(0, 1024)
    if block < blocks:
        tl.store(out + at, tl.load(x + at) * 3)
    else:
        tl.store(spare_out + at, tl.load(spare_x + at) * 3)

spare_x, spare_out = torch.randn(2, 2 * 1024 * 1024, device="cuda")

def scale(x, work=1):
    out, blocks = torch.empty_like(x), x.numel() // 1024
    kernel[(round(blocks * work),)](x, out, spare_x, spare_out, blocks)
    return out

def slower(x):
    return scale(x, {more_work})

def get_inputs():
    return [torch.randn(16 * 1024 * 1024, device="cuda")]
"""
MORE_WORK = 1.048
"""Part of each time is the launch, so this much more work takes about 5% longer. The measured gain is printed."""


def run(folder, seed):
    command = [sys.executable, "-m", "mage_tui", "compare", "task.toml", *NAMES[1:]]
    options = ["--python", sys.executable, "--seed", str(seed), "--format", "json"]
    environment = os.environ | {"MAGE_TUI_HOME": f"{folder}/home"}
    done = subprocess.run([*command, *options], cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"compare exited with {done.returncode}:\n{done.stdout[:3000]}{done.stderr}")
    (ranking,) = json.loads(done.stdout)["cases"][0]["rankings"]
    one, twin, slower = (next(each for each in ranking["timings"] if each["name"] == name) for name in NAMES)
    is_tie = twin["name"] not in one["beats"] and one["name"] not in twin["beats"]
    is_win = slower["name"] in one["beats"]
    base_ns = one["time_ns"]["value"]
    twin_gap, gain = (each["time_ns"]["value"] / base_ns - 1 for each in (twin, slower))
    print(
        f"{base_ns / 1000:7.2f} µs   twin {twin_gap:+.2%} {'tie' if is_tie else 'NO TIE'}   "
        f"slower {gain:+.2%} {'win' if is_win else 'NO WIN'}   {ranking['rounds']} rounds",
        flush=True,
    )
    return is_tie, is_win, gain


def main(runs=20, at_once=7, more_work=MORE_WORK):
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "task.py").write_text(TASK.format(more_work=more_work))
        Path(folder, "task.toml").write_text(SETTINGS)
        with ThreadPoolExecutor(at_once) as pool:
            ties, wins, gains = zip(*pool.map(lambda seed: run(folder, seed), range(runs)), strict=True)
    print(f"A candidate tied with itself in {sum(ties)} of {runs} runs.")
    print(f"A gain of {statistics.median(gains):.1%} won in {sum(wins)} of {runs}.")
    print(f"{time.monotonic() - started:.0f} s in all.")
    if statistics.median(gains) > LARGEST_GAIN:
        sys.exit("On this GPU that gain is too easy to see. Lower MORE_WORK.")
    return int(min(sum(ties), sum(wins)) < LEAST_SHARE * runs)


if __name__ == "__main__":
    sys.exit(main(*map(json.loads, sys.argv[1:])))
