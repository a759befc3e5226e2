"""Imports a large torch.profiler trace with the real command, and has Holistic Trace Analysis and json.load read it.

    python tests/benchmarks/importing.py [--gigabytes 1] [--hta PYTHON]

PYTHON is one that has HolisticTraceAnalysis. The trace is the bundled `transformer` recording's launches, over and
over, each with the events that torch.profiler writes for it, in its layout.
"""

import argparse
import itertools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from driving import MAGE_TUI

from mage_tui.costs.recorded.ops import DTYPES
from mage_tui.store.history.history import BUNDLED_FOLDER
from mage_tui.store.read.reader import SessionReader

MOST_MEGABYTES, LEAST_SPEED_UP = 300, 3
PATIENCE = 6
"""Times our own time. Holistic Trace Analysis can take over ten minutes."""
LAUNCHES_A_STEP = 500
TYPE_NAMES = {dtype: name for name, dtype in reversed(DTYPES.items())}
HEADER = """{
  "schemaVersion": 1,
  "deviceProperties": [{"id": 0, "name": "NVIDIA H100 80GB HBM3", "computeMajor": 9, "computeMinor": 0, "numSms": 132}],
  "distributedInfo": {"backend": "nccl", "rank": 0, "world_size": 1},
  "baseTimeNanoseconds": 1790857026000000000,
  "traceEvents": ["""
WITH_JSON = """import json, sys
events = json.load(open(sys.argv[1]))["traceEvents"]
print(sum(each["dur"] for each in events if each.get("cat") == "kernel"))"""
WITH_HTA = """import os, sys
from hta.trace_analysis import TraceAnalysis
print(len(TraceAnalysis(trace_dir=os.path.dirname(sys.argv[1]), include_last_profiler_step=True).t.get_trace(0)))"""


def event(category, name, start_us, duration_us, args, pid=1104, tid=1104):
    return (
        f'\n  {{\n    "ph": "X", "cat": "{category}", "name": "{name}", "pid": {pid}, "tid": {tid},\n'
        f'    "ts": {start_us:.3f}, "dur": {duration_us:.3f},\n    "args": {{\n      {args}\n    }}\n  }},'
    )


def flow(phase, number, pid, tid, time_us):
    place = f'"id": {number}, "pid": {pid}, "tid": {tid}, "ts": {time_us:.3f}'
    return f'\n  {{\n    "ph": "{phase}", {place},\n    "cat": "ac2g", "name": "ac2g", "bp": "e"\n  }},'


def recorded_launches():
    with SessionReader(BUNDLED_FOLDER / "transformer.mage") as session:
        launches = [each for each in session.metrics() if each.grid and each.variant.op]
    for each in launches[-LAUNCHES_A_STEP:]:
        variant = each.variant
        tensors = [item for item in variant.op.arguments if item.shape is not None]
        shapes = {
            "Concrete Inputs": [""] * len(tensors),
            "Input type": [TYPE_NAMES.get(item.dtype, "float") for item in tensors],
            "Input Strides": [[] for _ in tensors],
            "Input Dims": [item.shape for item in tensors],
        }
        settings = {"registers per thread": variant.registers, "shared memory": variant.shared_bytes}
        settings |= {"blocks per SM": 1.0, "warps per SM": 12.0, "grid": variant.grid, "block": variant.block}
        yield variant.op.name.replace(".", "::"), json.dumps(shapes)[1:-1], each, json.dumps(settings)[1:-1]


def write_trace(path, size, *, with_ops):
    """Returns the number of launches and their time in ns."""
    now_us, total_ns = 7321692568095.0, 0
    with path.open("w") as file:
        file.write(HEADER)
        for number, (op, shapes, launch, settings) in enumerate(itertools.cycle(recorded_launches())):
            external, ids = 4 * number + 3, f'"External id": {4 * number + 3}, "correlation": {number + 1}'
            if number % LAUNCHES_A_STEP == 0:
                if file.tell() >= size:
                    break
                step = f"ProfilerStep#{number // LAUNCHES_A_STEP}"
                file.write(event("user_annotation", step, now_us, 300 * LAUNCHES_A_STEP - 1, '"Ev Idx": 0'))
            if with_ops:
                for name, back, offset_us, duration_us in (
                    ("aten::linear", 2, 1, 30),
                    ("aten::t", 1, 2, 2),
                    (op, 0, 5, 20),
                ):
                    args = f'"External id": {external - back},"Record function id": 0, {shapes}, "Ev Idx": {number}'
                    file.write(event("cpu_op", name, now_us + offset_us, duration_us, args))
            duration_us = min(launch.duration_us, 280)
            on_card = f'{ids}, "queued": 0, "device": 0, "context": 1, "stream": 7, {settings}'
            file.write(event("kernel", launch.full_name, now_us + 19.125, duration_us, on_card, 0, 7))
            file.write(flow("f", number + 1, 0, 7, now_us + 19.125))
            file.write(event("cuda_runtime", "cudaLaunchKernel", now_us + 10, 5.25, f'{ids}, "cbid": 211'))
            file.write(flow("s", number + 1, 1104, 1104, now_us + 10))
            now_us, total_ns = now_us + 300, total_ns + round(duration_us * 1000)
        file.write(f'\n  {{"name": "Record Window End", "ph": "i", "pid": "", "tid": "", "ts": {now_us}}}\n  ]\n}}')
    return number, total_ns


def measure(label, command, environment=None, most_cpu_s=None):
    """Returns its CPU time, which other work on the machine disturbs less than the wall's, and its peak memory."""
    started = time.monotonic()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, env=environment)
    if most_cpu_s is not None:
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (round(most_cpu_s),) * 2)
    _, status, usage = os.wait4(process.pid, 0)
    cpu_s, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    is_stopped = status != 0 and most_cpu_s is not None and cpu_s >= most_cpu_s - 1
    assert status == 0 or is_stopped, f"{label} failed"
    figures = f"{time.monotonic() - started:7.1f} s wall{cpu_s:7.1f} s CPU{megabytes:8,.0f} MB"
    print(f"  {label:26}{figures}{', stopped unfinished' * is_stopped}", flush=True)
    return cpu_s, megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1.0)
    parser.add_argument("--hta", metavar="PYTHON")
    options, is_met = parser.parse_args(), True
    for with_ops in (True, False):
        with tempfile.TemporaryDirectory() as folder:
            trace, output = Path(folder) / "traces" / "rank0.json", Path(folder) / "large.mage"
            trace.parent.mkdir()
            launches, total_ns = write_trace(trace, options.gigabytes * 1e9, with_ops=with_ops)
            kind = "with ops and shapes" if with_ops else "of CUDA alone"
            print(f"{trace.stat().st_size / 1e9:.2f} GB {kind}, {launches:,} launches", flush=True)
            environment = os.environ | {"MAGE_TUI_HOME": folder}
            cpu_s, megabytes = measure("mage-tui import", [*MAGE_TUI, "import", trace, "--output", output], environment)
            with SessionReader(output) as session:
                assert (session.info().calls, session.info().total_ns) == (launches, total_ns)
            peer_s, _ = measure("json.load and a sum", [sys.executable, "-c", WITH_JSON, trace])
            if options.hta:
                peer_s, _ = measure(
                    "Holistic Trace Analysis", [options.hta, "-c", WITH_HTA, trace], None, PATIENCE * cpu_s
                )
            print(f"  {peer_s / cpu_s:.1f} times as fast as the last (target {LEAST_SPEED_UP}, in {MOST_MEGABYTES} MB)")
            is_met &= megabytes <= MOST_MEGABYTES and peer_s >= LEAST_SPEED_UP * cpu_s
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
