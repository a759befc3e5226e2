"""Runs with known times, as profiles for the analysis and as session files for the commands."""

from dataclasses import replace

import numpy as np
from tracing import H100, MS, US, Process, kernel, trace_of

from mage_tui.analysis.diff.compare_runs import compare
from mage_tui.analysis.diff.run_summary import profile_of
from mage_tui.analysis.launches.range_edges import RANGE_EDGE
from mage_tui.records import Argument, Provenance, SessionInfo, Source
from mage_tui.snapshot import Query
from mage_tui.store.write.publishing import publish
from mage_tui.store.write.writer import SessionWriter

SESSION = SessionInfo("run", "python train.py", 1000.0, status="finished", exit_code=0, clock="cupti")
SOFTMAX = """def softmax(x_ptr, out_ptr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row = tl.load(x_ptr + offsets)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out_ptr + offsets, weights / tl.sum(weights, 0))
"""


def triton(name, *shape, source=None, kind="triton", file="/work/model.py", dtype="fp32", more=(), **variant):
    each, launch = kernel(name, kind, **{"warps": 4, "stages": 3, "spills": 0, **variant})
    arguments = (Argument("x_ptr", dtype, shape or (1024,)), *more)
    return replace(each, source=source and Source(file, 10, source)), replace(launch, arguments=arguments)


def library(name, blocks=128, **variant):
    return kernel(name, "library", **{"grid": (blocks, 1, 1), **variant})


def loop(rounds, *launches, steps=False, process=None, jitter=0.0, seed=0):
    """Each launch is a kernel and its time in microseconds."""
    process, random = process or Process(), np.random.default_rng(seed)
    for _ in range(rounds):
        for what, us in launches:
            process.launch(what, round(us * US * (1 + jitter * random.standard_normal())))
        if steps:
            with process.range("Optimizer.step#SGD.step" if steps is True else steps):
                process.launch(library("update"), 10 * US)
    return process


def training(steps=100, *, gpu_ms=10, host_ms=0, stalls_ms=(), pace=None):
    """The host works alone before each step. `stalls_ms` are by step, and `pace` has a factor for each."""
    process, stalls_ms = Process(), dict(stalls_ms)
    for step in range(steps):
        if alone_ms := (host_ms + stalls_ms.get(step, 0)) * (1 if pace is None else pace[step]):
            process.pause(round(alone_ms * MS))
        loop(1, (library("matmul"), gpu_ms * 1000 - 10), steps=True, process=process)
    return process


def profile(*processes, step=None, session=SESSION, **fields):
    return profile_of(session, trace_of(*processes, **fields), None, step)


def compared(old, new, step=None):
    old, new = (profile(each, step=step) if isinstance(each, Process) else each for each in (old, new))
    return compare(old, new, Query(step=step))


def by_name(comparison):
    return {each.name: each for each in comparison.kernels}


def verdicts(comparison):
    return {each.name: each.verdict for each in comparison.kernels}


def changes(found):
    return {each.what: (each.old, each.new) for each in found.changes}


def save(path, process, *, folder="/work", provenance=None, **fields):
    """The session's id is the file's name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    trace, live = trace_of(process), path.with_suffix(".db")
    clock = next((each.clock for _, each, _ in trace.variants.values()), None)
    provenance = provenance or Provenance(folder=folder, backend="triton")
    info = replace(SESSION, **{"id": path.stem, "clock": clock, "provenance": provenance, **fields})
    writer = SessionWriter(live, replace(info, elapsed_ns=int(trace.spans[1][0])))
    writer.put_device(H100)
    for _, each, variant in trace.variants.values():
        writer.add_variant(each, variant)
    writer.add_launches(trace.launches)
    for gap in info.gaps:
        writer.put_gap(gap)
    for number, (name, pid, begin_order, end_order, begin, end) in enumerate(trace.ranges.tolist()):
        owner = writer.range_id(trace.range_names[name]), pid, number % 4095 + 1
        edges = [(begin, begin_order, *owner, False), (end, end_order, *owner, True)]
        writer.add_range_edges(np.array(edges, RANGE_EDGE))
    writer.commit()
    writer.close()
    publish(live, path)
    for leftover in live.parent.glob(f"{live.name}*"):
        leftover.unlink()
    return path
