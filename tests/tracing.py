"""Makes traces for the analysis: a host that launches, and streams that run what they are given in turn."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from mage_tui.analysis.findings.analyze import analyze
from mage_tui.analysis.launches.arrays import OPEN, ORDERED_LAUNCH, RANGE
from mage_tui.analysis.names.short_names import short_name
from mage_tui.analysis.trace.window import Trace
from mage_tui.devices.peaks import roofs_of
from mage_tui.records import Compilation, Cost, Device, Kernel, Tuning, Variant
from mage_tui.snapshot import Gpu

US, MS = 1000, 1_000_000
H100 = Device(name="NVIDIA H100 80GB HBM3", used=True, compute_capability=(9, 0), sm_count=132, max_sm_clock_mhz=1980)
OPTIMIZER = "Optimizer.step#AdamW.step"


def kernel(name, kind="triton", *, clock="cupti", **variant):
    """By default with a grid that fills the GPU many times over, and no cost."""
    launch = {"grid": (65536, 1, 1), "block": (128, 1, 1), "registers": 32, "shared_bytes": 0}
    settings = {} if kind == "memcpy" else launch
    device = None if clock == "interpreter" else 0
    return Kernel(short_name(name), name, kind, clock), Variant(**{"device": device, **settings, **variant})


def moving(share, ns, **more):
    """The cost of a kernel that reaches that share of an H100's bandwidth in that time."""
    moved = share * 3350 * ns
    return Cost(moved / 12, moved, "exact", **{"flops_by_type": (("fp32", moved / 12),), "matmul_flops": 0.0, **more})


def multiplying(share, ns, unit="bf16 tensor"):
    flops = share * dict(roofs_of(H100).compute)[unit] * ns / 1e9
    return Cost(flops, flops / 1000, "exact", flops_by_type=((unit, flops),), matmul_flops=flops)


MATMUL = kernel("nvjet_tst_256x128_64x4_1x2_h_bz_coopA_NNT", "library", grid=(2, 66, 1))
UPDATE = kernel("update")


class Process:
    def __init__(self, pid=1, card=0):
        self.pid, self.card = pid, card
        self.now = self.order = 0
        self.launches, self.ranges, self.compilations, self.tunings = [], [], [], []
        self._free_at = {}

    def launch(self, what, ns, *, stream=7, host_ns=5 * US, tuning=False):
        self.now += host_ns
        self.order += 1
        self._enqueue(what, ns, stream, tuning)

    def replay(self, number, *launches, gap_ns=US):
        with self.range(f"CUDAGraph.replay#{number}"):
            self.now += 5 * US
            self.order += 1
            for what, ns in launches:
                self._enqueue(what, ns, 7, False, gap_ns)

    def _enqueue(self, what, ns, stream, tuning, gap_ns=US):
        start = max(self.now, self._free_at.get(stream, 0) + gap_ns)
        self._free_at[stream] = start + ns
        self.launches.append((start, ns, what, stream, tuning, self.order))

    def synchronize(self):
        self.now = max([self.now, *self._free_at.values()])

    def pause(self, ns):
        """The host waits for the GPU, and then works alone."""
        self.synchronize()
        self.now += ns

    @contextmanager
    def range(self, name, *, ends=True):
        self.order += 1
        self.now += 1
        begin_order, begin = self.order, self.now
        yield
        self.order += 1
        self.now += 1
        self.ranges.append((name, begin_order, self.order if ends else OPEN, begin, self.now if ends else OPEN))

    def optimize(self, name=OPTIMIZER, what=UPDATE):
        with self.range(name):
            self.launch(what, 99 * US)

    def compile(self, name, ns, key=(), **fields):
        self.compilations.append(Compilation(name, self.now, ns, key=tuple(key), pid=self.pid, **fields))
        self.now += ns

    def tune(self, name, ns, key=(), **fields):
        self.tunings.append(Tuning(name, self.now, ns, key=tuple(key), pid=self.pid, **fields))
        self.now += ns


def trace_of(*processes, window=None, samples=(), device=H100, **fields):
    kernels, variants, names, rows, ranges = {}, {}, {}, [], []
    for process in processes:
        for start, ns, (each, variant), stream, tuning, order in process.launches:
            variant = replace(variant, device=process.card) if process.card else variant
            entry = (kernels.setdefault(each, len(kernels) + 1), each, variant)
            rows.append((start, ns, variants.setdefault(entry, len(variants) + 1), stream, process.pid, tuning, order))
        ranges += [(names.setdefault(name, len(names)), process.pid, *rest) for name, *rest in process.ranges]
    launches = np.array(sorted(rows), ORDERED_LAUNCH)
    ends = launches["start"] + launches["duration"]
    start_ns, end_ns = window or ((launches["start"][0], ends.max()) if rows else (0, 0))
    by_id = {number: entry for entry, number in variants.items()}
    devices = {each.card: replace(device, id=each.card, index=each.card) for each in processes}
    roofs = dict.fromkeys(devices, roofs_of(device))

    return Trace(
        launches=launches[(ends >= start_ns) & (ends <= end_ns)],
        variants=by_id,
        spans=(np.array([start_ns]), np.array([end_ns])),
        ranges=np.sort(np.array(ranges, RANGE), order="begin"),
        range_names={number: name for name, number in names.items()},
        gpus=[Gpu(each, roofs[each.id], tuple(samples)) for each in devices.values()],
        tunings=[each for process in processes for each in process.tunings],
        compilations=[each for process in processes for each in process.compilations],
        **fields,
    )


def repeating(*launches, times=20):
    process = Process()
    for _ in range(times):
        for what, ns in launches:
            process.launch(what, ns)
    return process


def findings_of(*processes, **fields):
    return analyze(trace_of(*processes, **fields)).findings


def rules_of(*processes, **fields):
    return [finding.rule for finding in findings_of(*processes, **fields)]
