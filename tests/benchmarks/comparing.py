"""What the comparison at the end of a run adds, and how long `diff` takes: `python tests/benchmarks/comparing.py`.

Each case has two runs of one command, with 1,000 other sessions between them in the history.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from mage_tui.analysis.launches.arrays import ORDERED_LAUNCH
from mage_tui.analysis.launches.range_edges import RANGE_EDGE
from mage_tui.records import Device, Kernel, Provenance, SessionInfo, Variant
from mage_tui.store.history.index import SETTLED_NS
from mage_tui.store.write.publishing import publish
from mage_tui.store.write.writer import SessionWriter

LIMIT_S = 0.5
CASES = {"50,000 launches": (100, 500), "5 million launches": (10_000, 500), "20,000 variants": (50, 20_000)}
"""Steps, and launches in each, every one of them a variant."""
AT_EXIT = """
import time
from mage_tui.cli.common import quick_imports
with quick_imports():
    from mage_tui.api.sessions import open_session
    from mage_tui.api.reports import report
session = open_session(__import__("sys").argv[1])
began, cpu = time.monotonic(), time.process_time()
with quick_imports():
    from mage_tui.cli.summary import Query, since_previous
lines = since_previous(session.info(), session.path, "last", Query(), 200)
print(time.monotonic() - began, time.process_time() - cpu, lines)
"""


def write(path, command, at, steps, variants):
    provenance = Provenance(folder="/work")
    info = SessionInfo(path.stem, command, at, status="finished", exit_code=0, clock="cupti", provenance=provenance)
    writer = SessionWriter(live := path.parent.parent / f"{path.stem}.db", info)
    writer.put_device(Device(0, used=True))
    for number in range(variants):
        name = f"kernel_{number % 200}"
        writer.add_variant(Kernel(name, name, "library", "cupti"), Variant(0, (number + 1, 1, 1)))
    numbers, launches = np.arange(steps * variants), np.zeros(steps * variants, ORDERED_LAUNCH)
    launches["start"], launches["order"] = numbers * 20_000, numbers * 4 + 1
    launches["variant"], launches["duration"] = (
        numbers % variants + 1,
        np.random.default_rng().normal(1e4, 99, len(numbers)),
    )
    writer.add_launches(launches)
    name = writer.range_id("Optimizer.step#SGD.step")
    edges = [
        (int(last["start"]) + late, int(last["order"]) + late, name, 0, step % 4095 + 1, late > 1)
        for step, last in enumerate(launches[variants - 1 :: variants])
        for late in (1, 2)
    ]
    writer.add_range_edges(np.array(edges, RANGE_EDGE))
    writer.commit()
    writer.close()
    publish(live, path)


def at_exit(label, path):
    wall_s, cpu_s, lines = subprocess.check_output([sys.executable, "-c", AT_EXIT, path], text=True).split(" ", 2)
    print(f"{label}: at exit {float(wall_s):.2f} s ({float(cpu_s):.2f} s of CPU): {lines.strip()[:60]}", flush=True)
    return float(cpu_s)


def main(home):
    os.environ["MAGE_TUI_HOME"] = str(home)
    (folder := home / "sessions").mkdir()
    write(folder / "2-0.mage", "python other.py", 2e3, 3, 3)
    for number in range(1, 1000):
        shutil.copy(folder / "2-0.mage", folder / f"2-{number}.mage")
    for number, (label, size) in enumerate(CASES.items()):
        for age in (1, 3):
            write(folder / f"{age}-{number}.mage", label, age * 1e3, *size)
    time.sleep(SETTLED_NS / 1e9)
    added_s = [at_exit("a history without its index", folder / "3-0.mage")]
    subprocess.run([sys.executable, "-m", "mage_tui", "list"], check=True, capture_output=True)
    for number, label in enumerate(CASES):
        added_s.append(at_exit(label, path := folder / f"3-{number}.mage"))
        began = time.monotonic()
        process = subprocess.Popen([sys.executable, "-m", "mage_tui", "diff", path], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        print(f"{label}: diff {time.monotonic() - began:.2f} s ({usage.ru_utime + usage.ru_stime:.2f} s of CPU)")
    return max(added_s) > LIMIT_S


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
