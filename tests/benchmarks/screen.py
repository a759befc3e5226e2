"""What the live screen costs: `python tests/benchmarks/screen.py [SECONDS [SCENE...]]`. It needs no GPU.

The real `mage-tui open` runs on a 140×40 true-colour pty. Its session is made up here and committed as the recorder
does it: 5,000 kernels with costs, every one of them launched again before each commit, with sensors and
output. CPU time is that of the viewer's whole process. An update is a new count of calls in the table. A key's time
runs from its write to the last byte of the first frame that shows its effect.
"""

import fcntl
import multiprocessing
import os
import random
import re
import select
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyte

from mage_tui.analysis.launches.arrays import ORDERED_LAUNCH
from mage_tui.recorder.main import COMMIT_PERIOD_S
from mage_tui.records import Cost, Device, GpuSample, Kernel, SessionInfo, Variant
from mage_tui.store.live.live_folder import LiveFolder
from mage_tui.store.write.publishing import publish
from mage_tui.store.write.writer import SessionWriter

KERNELS, COLUMNS, ROWS = 5000, 140, 40
HISTORY_STEPS = 200
"""A million launches are there from the start, which is as many as the findings and the timeline ever read."""
SPREAD = 0.15
"""Of the logarithm of a kernel's times. Nine in ten of the bundled recordings' vary less; more is dearer to read."""
MOST_CPU, LEAST_UPDATES, MOST_KB_PER_S, MOST_KEY_MS = 15, 2, 30, 50
KEYS = 50
END_OF_FRAME = b"\x1b[?2026l"


class Scene(NamedTuple):
    way_in: str
    landmark: str
    way_back: str
    seconds: float = 2.5
    is_default: bool = False
    """The targets for CPU and updates are for the default panes. That for bytes is for all."""


SCENES = {
    # Long, since the findings are worked out only now and then.
    "table": Scene("", "what to fix", "", 14, True),
    "dialog": Scene("c", "show or hide", "c", is_default=True),
    "last 5 s": Scene("w", "last 5 s", "w"),
    "timeline": Scene("T", "─ following", "T"),
    "timeline zoomed in": Scene("T+++++++", "─ following", "T"),
}


def record(folder, ready, enough):
    generator = np.random.default_rng(0)
    live = LiveFolder(folder)
    lock = live.lock.open("wb")
    fcntl.flock(lock, fcntl.LOCK_EX)
    writer = SessionWriter(live.database, SessionInfo("bench0", "python train.py", time.time(), clock="cupti"))
    writer.update(host=socket.gethostname(), live_folder=str(folder))
    card = {"compute_capability": (9, 0), "sm_count": 132, "max_sm_clock_mhz": 1980, "memory_bytes": 80 << 30}
    writer.put_device(Device(0, name="NVIDIA H100 80GB HBM3", index=0, used=True, **card))
    usual_ns = 2000 + 400_000 / (20 + np.arange(KERNELS)) * 5
    for number, ns in enumerate(usual_ns):
        moved = float(ns * generator.uniform(300, 3000))
        flops = moved * 10 ** generator.uniform(-1, 1.2)
        cost = Cost(flops, moved, "exact", flops_by_type=(("fp32", flops),), matmul_flops=0.0)
        name = f"triton_poi_fused_{('add_mul', 'gelu', 'layer_norm', 'softmax')[number % 4]}_{number}"
        variant = Variant(0, (128 * (1 + number % 64), 1, 1), (128, 1, 1), 32 + number % 96, 0, cost)
        writer.add_variant(Kernel(name, name, "inductor", "cupti"), variant)
    now_ns = step = printed = 0

    def add_step(period_ns):
        nonlocal now_ns, step, printed
        launches = np.zeros(KERNELS, ORDERED_LAUNCH)
        durations = usual_ns * generator.lognormal(0, SPREAD, KERNELS)
        spaces = durations + generator.exponential(durations.mean() / 4, KERNELS)
        order, scale = generator.permutation(KERNELS), period_ns / spaces.sum()
        launches["variant"], launches["duration"] = order + 1, durations[order] * scale
        launches["start"] = now_ns + (np.cumsum(spaces[order]) - spaces[order]) * scale
        launches["stream"], launches["pid"] = 7 + order % 3, 1
        launches["order"] = step * KERNELS + 1 + np.arange(KERNELS)
        writer.add_launches(launches)
        now_ns, step = now_ns + period_ns, step + 1
        line = f"step {step}  loss {generator.uniform(2, 3):.4f}  lr {generator.uniform():.2e}\r\n".encode()
        writer.add_output(printed, line)
        printed += len(line)
        if step % 5 == 0:
            load = generator.uniform(0.5, 1)
            activity = {"sm_activity": load * 0.9, "tensor_activity": load / 2, "dram_activity": load / 3}
            writer.add_sample(0, GpuSample(now_ns, load, 50 << 30, 700 * load, 700.0, 60, 1980, 2619, (), **activity))

    def commit():
        writer.update(elapsed_ns=now_ns, settled_ns=now_ns)
        writer.commit(hurried=True)

    for _ in range(HISTORY_STEPS):
        add_step(int(COMMIT_PERIOD_S * 1e9))
    commit()
    publish(live.database, folder / "run.mage")
    ready.set()
    origin_ns = time.monotonic_ns() - now_ns
    while not enough.wait(COMMIT_PERIOD_S):
        add_step(time.monotonic_ns() - origin_ns - now_ns)
        commit()


class Viewer:
    """Bytes are only noted with their time while something is measured, since pyte is slow."""

    def __init__(self, folder):
        self._ours, theirs = os.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", ROWS, COLUMNS, 0, 0))
        environment = {
            name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES", "NO_COLOR")
        }
        environment |= {"MAGE_TUI_HOME": str(folder), "MAGE_TUI_ASCII": "0", "MAGE_TUI_THEME": "dark"}
        self.process = subprocess.Popen(
            [sys.executable, "-m", "mage_tui", "open", folder / "run.mage"],
            env=environment | {"TERM": "xterm-256color", "COLORTERM": "truecolor", "PYTHONUTF8": "1"},
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)
        self._screen = pyte.Screen(COLUMNS, ROWS)
        self._stream = pyte.ByteStream(self._screen)

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def listen(self, seconds):
        pieces, deadline = [], time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and select.select([self._ours], [], [], left)[0]:
            pieces.append((os.read(self._ours, 1 << 16), time.monotonic()))
            if b"\x1b[?2026$p" in pieces[-1][0]:
                # Saying that we take whole frames has the viewer mark where each ends.
                self.type("\x1b[?2026;2$y")
        return pieces

    def frames(self, pieces):
        for data, moment in pieces:
            *whole, rest = data.split(END_OF_FRAME)
            for frame in whole:
                self._stream.feed(frame)
                yield self.text(), moment
            self._stream.feed(rest)

    def text(self):
        return "\n".join("".join(self._screen.buffer[y][x].data for x in range(COLUMNS)) for y in range(ROWS))

    def wait_for(self, text):
        for _ in range(300):
            list(self.frames(self.listen(0.1)))
            if text in self.text():
                return
        sys.exit(f"{text!r} never showed on\n{self.text()}")

    def cpu_s(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def viewing():
    with tempfile.TemporaryDirectory() as name:
        ready, enough = multiprocessing.Event(), multiprocessing.Event()
        recorder = multiprocessing.Process(target=record, args=(Path(name), ready, enough), daemon=True)
        recorder.start()
        if not ready.wait(60):
            sys.exit("The session could not be made.")
        viewer = Viewer(Path(name))
        try:
            viewer.wait_for("what to fix")
            yield viewer
        finally:
            viewer.process.kill()
            viewer.process.wait()
            enough.set()
            recorder.join()


def progress(screen):
    """The table's most calls. Where they are hidden or level off, the output that is read with them stands in."""
    has_calls = "whole run" in screen and "show or hide" not in screen
    counts = re.findall(r"[╸━·] +([\d,]+) +[\d.]+ m?s " if has_calls else r"step (\d+)  loss", screen)
    return max((int(each.replace(",", "")) for each in counts), default=0)


def watch(viewer, seconds):
    before, cpu_s, moments = progress(viewer.text()), viewer.cpu_s(), {}
    pieces = viewer.listen(seconds)
    cpu_s = viewer.cpu_s() - cpu_s
    for screen, moment in viewer.frames(pieces):
        moments.setdefault(progress(screen), moment)
    updates = [moment for calls, moment in moments.items() if calls != before]
    rate = (len(updates) - 1) / (updates[-1] - updates[0]) if len(updates) > 2 else len(updates) / seconds
    return 100 * cpu_s / seconds, rate, sum(len(data) for data, _ in pieces) / seconds / 1000


def key_times_ms(viewer):
    """Each `j` moves the cursor a row down. Sorted by name, the rows hold still, so its place counts the keys."""
    viewer.type("S")
    viewer.wait_for("name ▲")
    pieces, pressed, pause = [], [], random.Random(0)
    for _ in range(KEYS):
        pressed.append(time.monotonic())
        viewer.type("j")
        pieces += viewer.listen(pause.uniform(0.05, 0.15))
    times = []
    for screen, moment in viewer.frames(pieces + viewer.listen(0.5)):
        place = int(re.search(rf"(\d+)/{KERNELS:,}", screen)[1])
        times += [1000 * (moment - each) for each in pressed[len(times) : place - 1]]
    if len(times) != KEYS:
        sys.exit(f"Only {len(times)} of {KEYS} keys had an effect.")
    return times


def verdict(what, value, unit, target, *, at_least=False):
    met = target is None or (value >= target if at_least else value <= target)
    goal = "" if target is None else f"target {'≥' if at_least else '≤'} {target}"
    print(f"{what:<42}{value:6.1f} {unit:<12}{goal}{'' if met else '  MISSED'}", flush=True)
    return met


def main(seconds=None, *names):
    results = []
    with viewing() as viewer:
        for name in names or SCENES:
            scene = SCENES[name]
            for keys in filter(None, (scene.way_in[:1], scene.way_in[1:])):
                viewer.type(keys)
                list(viewer.frames(viewer.listen(0.3)))
                viewer.wait_for(scene.landmark)
            cpu, updates, traffic = watch(viewer, float(seconds or scene.seconds))
            most_cpu, least_updates = (MOST_CPU, LEAST_UPDATES) if scene.is_default else (None, None)
            results.append(verdict(f"{name}: CPU", cpu, "% of a core", most_cpu))
            results.append(verdict(f"{name}: updates", updates, "a second", least_updates, at_least=True))
            results.append(verdict(f"{name}: to the terminal", traffic, "kB/s", MOST_KB_PER_S))
            viewer.type(scene.way_back)
            viewer.wait_for("what to fix")
        times = key_times_ms(viewer)
        results.append(verdict("key to paint, median", statistics.median(times), "ms", MOST_KEY_MS))
        results.append(verdict("key to paint, p95", float(np.percentile(times, 95)), "ms", MOST_KEY_MS))
    return not all(results)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
