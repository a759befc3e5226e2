"""What a mean step is made of: its phases, its FLOPs and its items."""

import math
from collections import defaultdict
from typing import Literal, get_args

import numpy as np

from mage_tui.analysis.findings.idle_causes import Idle
from mage_tui.analysis.findings.kernel_roles import role_of
from mage_tui.analysis.findings.op_times import OpTime, op_times, shapes_of, totals
from mage_tui.analysis.findings.scope import Scope
from mage_tui.analysis.launches.intervals import covered, length
from mage_tui.analysis.steps.find_steps import Measured
from mage_tui.analysis.trace.window import Columns, distinct
from mage_tui.records import Op
from mage_tui.records.host import Phase
from mage_tui.snapshot.step import PhaseTime, StepSummary

MOST_UNCOUNTED_SHARE = 0.05
"""Of the time in matrix products. With more of unknown cost, a step's FLOPs are unknown."""
MOST_UNKNOWN_SHARE = 0.3
"""Of all GPU time, since any kernel of unknown cost may be a product."""
WITHOUT_RESCORING = 4 / 5
"""Attention's backward pass computes the scores again, as one of its five products."""
MOST_IMAGE_CHANNELS = 4
Item = Literal["items", "tokens", "samples"]
ITEMS: Item = "items"


def summary_of(scope: Scope, measured: Measured, idle: Idle | None) -> StepSummary:
    """Takes a scope that is made of the measured steps."""
    steps, launches = measured.steps, scope.launches.where(scope.launches.pid == measured.pid)
    if not len(launches):
        return StepSummary()
    working = launches.where(~launches.is_communication)
    parts = op_times(scope.trace, working)
    exposed_ns = (length(launches.busy) - length(working.busy)) / steps.count
    flops, at_peak_ns = _matmul_work(scope, working)
    variants = [scope.trace.variants[each][2] for each in distinct(launches.variant)]
    given = scope.trace.items_per_step
    items, item = (given, ITEMS) if given or not _are_shapes_steady(scope, working) else _items(parts, steps.count)
    return StepSummary(
        phases=_phases(scope, measured, working, parts, exposed_ns, idle),
        communication_ns=exposed_ns,
        matmul_flops=flops and flops / steps.count,
        flops_per_s=flops and flops / steps.count / steps.mean_ns * 1e9,
        mfu=at_peak_ns and at_peak_ns / steps.count / steps.mean_ns / len(distinct(launches.device)),
        items_per_s=items and items / steps.mean_ns * 1e9,
        item=item,
        is_estimate=any(each.likely_ops for each in variants),
    )


def _phases(
    scope: Scope, measured: Measured, working: Columns, parts: list[OpTime], exposed_ns: float, idle: Idle | None
) -> tuple[PhaseTime, ...]:
    steps, summed_ns = measured.steps, float(working.duration.sum())
    gpu_ns: defaultdict[Phase, float] = defaultdict(float, totals((p.op.phase or "other", p.time_ns) for p in parts))
    if not gpu_ns.keys() - {"other"} or not summed_ns:
        return ()
    gpu_ns["other"] += max(summed_ns - sum(gpu_ns.values()), 0)
    # Kernels that run side by side take less of a step than the sum of their times.
    busy_ns = int(covered(*working.busy, scope.spans).sum()) / steps.count
    if steps.idle_ns is not None:
        own_ns, busy_ns = busy_ns, max(steps.mean_ns - steps.idle_ns - exposed_ns, 0)
        is_shared = len(distinct(scope.launches.pid[scope.launches.device == working.busiest_device()])) > 1
        if is_shared and 0 < own_ns < busy_ns:
            # What other processes run on this GPU is part of the step, but of none of its phases.
            others_ns = summed_ns * (busy_ns / own_ns - 1)
            gpu_ns["other"] += others_ns
            summed_ns += others_ns
    waits = totals((part.phase, part.time_ns) for part in idle.parts) if idle else {}
    per_wait = None if steps.idle_ns is None else steps.idle_ns / (sum(waits.values()) or math.inf)
    return tuple(
        PhaseTime(name, gpu_ns[name] / summed_ns * busy_ns, None if per_wait is None else waits.get(name, 0) * per_wait)
        for name in get_args(Phase)
        if gpu_ns[name] or waits.get(name)
    )


def _useful_share(op: Op) -> float:
    if op.phase == "recompute":
        return 0.0
    return WITHOUT_RESCORING if "attention" in op.name and op.name.endswith("backward") else 1.0


def _matmul_work(scope: Scope, launches: Columns) -> tuple[float | None, float | None]:
    """Returns the FLOPs of all matrix products that are not recomputed, and their time at the peaks of their types."""
    calls, times = np.bincount(launches.variant), np.bincount(launches.variant, launches.duration)
    by_unit: defaultdict[str | None, float] = defaultdict(float)
    useful: dict[int, float] = {}
    counted_ns = uncounted_ns = unknown_ns = 0.0
    for key in np.flatnonzero(calls).tolist():
        _, kernel, variant = scope.trace.variants[key]
        cost, shares = variant.cost, variant.op_shares
        if cost.matmul_flops:
            if (pool := id(variant.op or shares)) not in useful:
                useful[pool] = sum(each.flops * _useful_share(each.op) for each in shares) if shares else 1.0
            unit = max(cost.flops_by_type, key=lambda each: each[1])[0] if cost.flops_by_type else None
            by_unit[unit] += cost.matmul_flops * int(calls[key]) * useful[pool]
            counted_ns += times[key]
        elif cost.matmul_flops is None and kernel.kind not in ("memcpy", "memset"):
            uncounted_ns += times[key] * (role_of(kernel) == "product")
            unknown_ns += times[key] * (cost.source is None)
    if (
        not any(by_unit.values())
        or uncounted_ns > MOST_UNCOUNTED_SHARE * counted_ns
        or unknown_ns > MOST_UNKNOWN_SHARE * times.sum()
    ):
        return None, None
    flops, peaks = sum(by_unit.values()), dict(scope.roofs.compute if scope.roofs else ())
    # MFU is of one peak: that of the type with most of the work.
    peak = peaks.get(max(by_unit, key=by_unit.__getitem__) or "")
    return flops, peak and flops / peak * 1e9


def _are_shapes_steady(scope: Scope, launches: Columns) -> bool:
    times = np.bincount(launches.variant, launches.duration)
    costs = (scope.trace.variants[key][2].cost for key in np.flatnonzero(times).tolist())
    return bool(times[times > 0] @ [cost.source == "estimate" for cost in costs] < 0.5 * times.sum())


def _items(parts: list[OpTime], steps: int) -> tuple[float | None, Item]:
    """Counts a language model's lookups in its largest table, or else the images that enter a first convolution."""
    forward = [each for each in parts if each.op.phase == "forward" and len(shapes_of(each.op)) > 1]
    lookups = [each for each in forward if each.op.name == "aten.embedding"]
    images = [
        e for e in forward if e.op.name == "aten.convolution" and shapes_of(e.op)[0][1:2] <= (MOST_IMAGE_CHANNELS,)
    ]
    item: Item
    if lookups and not images and any("attention" in each.op.name for each in parts):
        tables = [(shapes_of(each.op)[0], each.op.layer or "") for each in lookups]
        largest = max(tables, key=lambda table: table[0])
        lookups = [each for each, table in zip(lookups, tables, strict=True) if table == largest]
        counts, item = [(each, math.prod(shapes_of(each.op)[1])) for each in lookups], "tokens"
    elif len({(each.op.layer, shapes_of(each.op)[1]) for each in images}) == 1:
        counts, item = [(each, shapes_of(each.op)[0][0]) for each in images], "samples"
    else:
        return None, "items"
    # An op's longest kernel runs once in each of its calls.
    longest = {id(each.op): (each, size) for each, size in sorted(counts, key=lambda pair: pair[0].time_ns)}
    return sum(each.calls * size for each, size in longest.values()) / steps, item
