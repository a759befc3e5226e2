"""Sessions of jobs whose every launch is known, recorded whole or in windows."""

from collections import Counter
from dataclasses import replace

import numpy as np
from tracing import H100, MS, US, kernel

from mage_tui.analysis.launches.arrays import ORDERED_LAUNCH
from mage_tui.analysis.launches.range_edges import RANGE_EDGE
from mage_tui.records import Provenance, SessionInfo
from mage_tui.records.sampling import WindowEdge
from mage_tui.store.write.publishing import publish
from mage_tui.store.write.writer import SessionWriter

UPDATE = "Optimizer.step#SGD.step"
STEP = (("matmul", 300), ("add", 50), ("add", 50))
"""Kernels and their microseconds."""
STEP_NS, BUSY_NS = 1 * MS, 400 * US


class Job:
    """Each step launches its kernels, and waits on the host for the rest of its time. Recording slows it."""

    def __init__(self, *, pid=7, device=0, progress="steps", slowdown=1.5, has_baseline=True):
        self.pid, self.device, self.progress, self.slowdown = pid, device, progress, slowdown
        self.has_baseline = has_baseline
        self.now_ns, self.order, self.steps, self.allocations, self.step_ns = 100 * MS, 0, 0, 0, None
        self.is_recording = True
        self.launches, self.ranges, self.edges = [], [], []
        self.calls, self.times_ns = Counter(), Counter()
        """The truth."""

    def run(self, count, kernels=STEP, step_ns=STEP_NS, *, is_step=True):
        for _ in range(count):
            began_ns, first_order = self.now_ns, self.order + 1
            self.order += 1
            for name, us in kernels(self.steps) if callable(kernels) else kernels:
                self.order, self.allocations = self.order + 1, self.allocations + 1
                self.calls[name] += 1
                self.times_ns[name] += us * US
                if self.is_recording:
                    self.launches.append((name, self.now_ns + US, us * US, self.order))
                self.now_ns += us * US
            self.now_ns = began_ns + round(step_ns * (self.slowdown if self.is_recording else 1))
            self.order += 3
            if self.is_recording and self.progress == "steps":
                self.ranges.append(("work", first_order, self.order - 2, began_ns, self.now_ns - 3 * US))
                self.ranges += [(UPDATE, self.order - 1, self.order, self.now_ns - US, self.now_ns)] * is_step
            if is_step:
                self.steps, self.step_ns = self.steps + 1, self.now_ns - began_ns
        return self

    def edge(self, is_recording, *, at_step=True, is_baseline=False):
        has_steps = self.progress == "steps"
        if is_recording and has_steps and at_step:
            self.ranges.append((UPDATE, self.order - 1, self.order, self.now_ns - US, self.now_ns))
        counts = (self.steps, self.step_ns) if has_steps else (0, None)
        allocations = None if self.progress == "time" else self.allocations
        moments = self.now_ns, self.now_ns
        self.edges.append(
            WindowEdge(*moments, is_recording, at_step and has_steps, *counts, allocations, is_baseline, pid=self.pid)
        )
        self.is_recording, self.step_ns = is_recording, None
        return self

    def sampled(self, pauses=(700, 1300, 900, 1100, 600), *, window=100, lead=50, tail=400, **step):
        """A window, and another after each pause. All are counted in steps."""
        self.edge(False, at_step=False).run(lead, **step).edge(False, is_baseline=self.has_baseline)
        for pause in (0, *pauses):
            self.run(pause, **step).edge(True).run(window, **step).edge(False)
        return self if tail is None else self.run(tail, **step).edge(False, at_step=False)

    def sampled_from_here(self):
        """Ends a recording that was full from its start."""
        self.edges.append(WindowEdge(0, 0, True, steps=0, allocations=0, pid=self.pid))
        return self.edge(False)


def save(path, *jobs, budget=None, started_at=1000.0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    made, live = Provenance(folder="/work", budget=budget), path.with_suffix(".db")
    info = SessionInfo(path.stem, "python train.py", started_at, status="finished", exit_code=0, clock="cupti")
    writer = SessionWriter(live, replace(info, provenance=made, elapsed_ns=max(job.now_ns for job in jobs)), **options)
    for job in jobs:
        writer.put_device(replace(H100, id=job.device, index=job.device, uuid=f"GPU-{job.pid}-{job.device}"))
        names = dict.fromkeys(name for name, *_ in job.launches)
        ids = {name: writer.add_variant(*kernel(name, "library", device=job.device)) for name in names}
        rows = [(start, ns, ids[name], 7, job.pid, False, order) for name, start, ns, order in job.launches]
        for first in range(0, len(rows), 300):
            writer.add_launches(np.array(rows[first : first + 300], ORDERED_LAUNCH))
            writer.commit()
        edges = []
        for number, (name, begin_order, end_order, begin, end) in enumerate(job.ranges):
            owner = writer.range_id(name), job.pid, number % 4095 + 1
            edges += [(begin, begin_order, *owner, False), (end, end_order, *owner, True)]
        writer.add_range_edges(np.array(edges, RANGE_EDGE))
        for edge in job.edges:
            writer.add_event(edge)
    writer.commit()
    writer.close()
    publish(live, path)
    for leftover in live.parent.glob(f"{live.name}*"):
        leftover.unlink()
    return path
