"""A snapshot as JSON. Times are in microseconds, shares run from 0 to 1, and unknown is null."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict

from mage_tui.records import Compilation, Cost, Counters, Gap, Op, Overlap, Roofs, Source, Tuning, Unfinished
from mage_tui.report.columns import intensity, is_by_ops
from mage_tui.report.session_facts import caveats, window_of
from mage_tui.snapshot import Analysis, Detail, Finding, Gpu, Process, Query, Rank, Row, Snapshot, Steps, VariantDetail
from mage_tui.snapshot.memory import Memory
from mage_tui.snapshot.phrases import busy_share
from mage_tui.snapshot.step import IdleTime

SCHEMA = 1

Fields = dict[str, object]


def render_json(
    snapshot: Snapshot, details: Sequence[Detail], analysis: Analysis | None = None, processes: Sequence[Process] = ()
) -> str:
    """`details[i]` belongs to `snapshot.rows[i]`."""
    session, prediction, found = snapshot.session, snapshot.prediction, analysis or Analysis()
    by_ops = is_by_ops(snapshot.query.group)
    report = {
        "schema": SCHEMA,
        "session": {
            "id": session.id,
            "name": session.name,
            "command": session.command,
            "status": session.status,
            "exit_code": session.exit_code,
            "clock": session.clock,
            "dropped": session.dropped,
            "started_at": session.started_at,
            "elapsed_us": _microseconds(session.elapsed_ns),
            "busy_share": snapshot.busy_share,
            "steady_busy_share": busy_share(snapshot),
            "steady_from_us": snapshot.steady and _microseconds(snapshot.steady.start_ns),
            "gaps": [_gap(gap) for gap in snapshot.gaps],
            "progress": session.progress if session.status == "running" else None,
            "native_files": session.provenance.native_files if session.provenance else (),
        },
        "window": _window(snapshot.query),
        "group": snapshot.query.group,
        "prediction": prediction and {"card": prediction.card, "roofs": _roofs(prediction.roofs)},
        "kernels": [_kernel(row, detail, by_ops) for row, detail in zip(snapshot.rows, details, strict=True)],
        "findings": [_finding(finding) for finding in found.findings],
        "analysed_us": analysis and _microseconds(analysis.span_ns),
        "analysis_notes": found.notes,
        "steps": found.steps and _steps(found.steps),
        "idle": [_idle(each) for each in found.idle],
        "memory": found.memory and _memory(found.memory),
        "communication": [_rank(rank) for rank in found.ranks],
        "processes": [
            {"pid": each.pid, "rank": each.rank, "calls": each.calls, "total_us": _microseconds(each.total_ns)}
            for each in processes
            if snapshot.query.pid in (None, each.pid)
        ],
        "gpus": [_gpu(gpu) for gpu in snapshot.gpus],
        "notes": caveats(snapshot),
        "unfinished": [_unfinished(each) for each in snapshot.unfinished],
    }
    return json.dumps(report, indent=2, allow_nan=False)


def figures(row: Row) -> Fields:
    """What a kernel and a variant both have."""
    return {
        "calls": row.calls,
        "autotune_calls": row.autotune_calls,
        "share": row.share,
        "total_us": _microseconds(row.total_ns),
        "median_us": _microseconds(row.median_ns),
        "p99_us": _microseconds(row.p99_ns),
        "min_us": _microseconds(row.min_ns),
        "max_us": _microseconds(row.max_ns),
        "autotune_us": _microseconds(row.autotune_ns),
        "clock": row.clock,
        **_cost(row.cost),
        "intensity": _amount(intensity(row)),
        "bound": row.bound,
        "bytes_per_s": _amount(row.bytes_per_s),
        "flops_per_s": _amount(row.flops_per_s),
        "best_us": _microseconds(row.best_ns),
        "roof": row.roof,
        "roof_share": row.roof_share,
        "win_back_us": _microseconds(row.win_back_ns),
        "roof_note": row.roof_note,
        "occupancy": row.occupancy and asdict(row.occupancy),
        "op": row.op and _op(row.op),
        "layer": row.layer,
        "is_extended": row.is_extended,
    }


def _cost(cost: Cost) -> Fields:
    return {
        "flops": _amount(cost.flops),
        "bytes": _amount(cost.bytes),
        "flops_by_type": {label: _amount(flops) for label, flops in cost.flops_by_type} or None,
        "matmul_flops": _amount(cost.matmul_flops),
        "requested_bytes": _amount(cost.requested_bytes),
        "strided": cost.strided and asdict(cost.strided),
        "cost_source": cost.source,
        "cost_note": cost.note,
        "cost_is_shared": cost.is_shared,
    }


def _counters(counters: Counters) -> Fields:
    fields = asdict(counters)
    return {
        "ncu_duration_us": _microseconds(fields.pop("duration_ns")),
        **fields,
        **{name: _amount(fields[name]) for name in ("dram_bytes", "dram_read_bytes", "dram_write_bytes", "flops")},
        "flops_by_type": {label: _amount(flops) for label, flops in counters.flops_by_type} or None,
        "stalls": dict(counters.stalls) or None,
    }


def _gap(gap: Gap) -> Fields:
    times = {"start_us": _microseconds(gap.start_ns), "end_us": _microseconds(gap.end_ns)}
    return times | {"pid": gap.pid, "launches": gap.launches, "cause": gap.cause}


def _overlap(overlap: Overlap) -> Fields:
    return {
        "calls": overlap.calls,
        "raw_span_us": _microseconds(overlap.span_ns),
        "counted_us": _microseconds(overlap.counted_ns),
    }


def _unfinished(launch: Unfinished) -> Fields:
    fields = asdict(launch)
    return {"since_us": fields.pop("since_ns") / 1000, **fields}


def _op(op: Op) -> Fields:
    return {
        "name": op.name,
        "arguments": [asdict(argument) for argument in op.arguments],
        "backward": op.backward,
        "module": op.module,
        "layer": op.layer,
        "phase": op.phase,
        "file": op.file,
        "line": op.line,
        "user_file": op.user_file,
        "user_line": op.user_line,
        **_cost(op.cost),
    }


def _kernel(row: Row, detail: Detail, by_ops: bool) -> Fields:
    source = next((variant.kernel.source for variant in detail.variants if variant.kernel.source and not by_ops), None)
    return {
        "name": row.name,
        "full_name": row.full_name,
        "label": row.label or None,
        "kind": row.kind,
        **figures(row),
        "overlap": detail.overlap and _overlap(detail.overlap),
        "counters": detail.counters and _counters(detail.counters),
        "source": _source(source),
        "mixed": sorted(name.replace("_ns", "_us") for name in row.mixed),
        "variants": [_variant(variant) for variant in detail.variants],
        "tunings": [_tuning(tuning) for tuning in detail.tunings],
        "compilations": [_compilation(compilation) for compilation in detail.compilations],
    }


def _variant(detail: VariantDetail) -> Fields:
    variant = detail.variant
    return {
        "full_name": detail.kernel.full_name,
        **figures(detail.row),
        "overlap": detail.overlap and _overlap(detail.overlap),
        "counters": variant.counters and _counters(variant.counters),
        "device": variant.device,
        "grid": variant.grid,
        "block": variant.block,
        "registers": variant.registers,
        "shared_bytes": variant.shared_bytes,
        "warps": variant.warps,
        "stages": variant.stages,
        "spills": variant.spills,
        "constexprs": dict(variant.constexprs),
        "arguments": None if variant.arguments is None else [asdict(argument) for argument in variant.arguments],
    }


def _source(source: Source | None) -> Fields | None:
    return None if source is None else {"file": source.file, "line": source.line}


def _event(event: Tuning | Compilation) -> Fields:
    return {
        "start_us": _microseconds(event.start_ns),
        "duration_us": _microseconds(event.duration_ns),
        "pid": event.pid,
        "key": dict(event.key),
    }


def _tuning(tuning: Tuning) -> Fields:
    trials = [{"config": trial.config, "duration_us": _microseconds(trial.duration_ns)} for trial in tuning.trials]
    return {**_event(tuning), "trials": trials, "winner": tuning.winner}


def _compilation(compilation: Compilation) -> Fields:
    facts = {name: getattr(compilation, name) for name in ("compiler", "cached", "tuning", "reason")}
    return _event(compilation) | facts


def _window(query: Query) -> Fields | None:
    start_ns, end_ns = window_of(query)
    window: Fields = {
        "from_us": _microseconds(start_ns),
        "to_us": _microseconds(end_ns),
        "range": query.range,
        "last_us": None if query.recent_s is None else _microseconds(query.recent_s * 1e9),
    }
    return window if any(value is not None for value in window.values()) else None


def _span(span_ns: tuple[int, int] | None) -> Fields | None:
    return span_ns and {"from_us": _microseconds(span_ns[0]), "to_us": _microseconds(span_ns[1])}


def _finding(finding: Finding) -> Fields:
    return {
        "rule": finding.rule,
        "kernel": finding.kernel,
        "line": finding.line,
        "message": f"{finding.title}. {finding.evidence} {finding.advice}",
        "title": finding.title,
        "evidence": finding.evidence,
        "advice": finding.advice,
        "at_stake_us": _microseconds(finding.at_stake_ns),
        "window": _span(finding.window_ns),
    }


def _steps(steps: Steps) -> Fields:
    summary = steps.summary
    return {
        "origin": steps.origin,
        "count": steps.count,
        "warm_up": steps.warm_up,
        "window": _span(steps.window_ns),
        "median_us": _microseconds(steps.median_ns),
        "mean_us": _microseconds(steps.mean_ns),
        "idle_us": _microseconds(steps.idle_ns),
        "phases": [
            {"name": each.name, "gpu_us": _microseconds(each.gpu_ns), "idle_us": _microseconds(each.idle_ns)}
            for each in summary.phases
        ],
        "communication_us": _microseconds(summary.communication_ns),
        "matmul_flops": _amount(summary.matmul_flops),
        "flops_per_s": _amount(summary.flops_per_s),
        "mfu": _amount(summary.mfu),
        "items_per_s": _amount(summary.items_per_s),
        "item": None if summary.items_per_s is None else summary.item,
        "is_estimate": summary.is_estimate,
        "durations_us": [_microseconds(ns) for ns in steps.durations_ns],
        "kernels": [
            {"name": each.name, "kind": each.kind, "calls": each.calls, "time_us": _microseconds(each.time_ns)}
            for each in steps.kernels
        ],
    }


def _idle(idle: IdleTime) -> Fields:
    return {
        "cause": idle.cause,
        "line": idle.line,
        "op": idle.op,
        "total_us": _microseconds(idle.total_ns),
        "count": idle.count,
        "stack": idle.stack,
        "window": _span(idle.window_ns),
    }


def _memory(memory: Memory) -> Fields:
    error = memory.out_of_memory and asdict(memory.out_of_memory)
    return {
        "peak_allocated_bytes": memory.peak_allocated_bytes,
        "peak_reserved_bytes": memory.peak_reserved_bytes,
        "capacity_bytes": memory.capacity_bytes,
        "growth_bytes_per_step": _amount(memory.growth_bytes_per_step),
        "steps_until_full": memory.steps_until_full,
        "holders": [asdict(each) for each in memory.holders],
        "holders_reason": memory.holders_reason,
        "out_of_memory": error and {"time_us": _microseconds(error.pop("time_ns")), **error},
    }


def _rank(rank: Rank) -> Fields:
    return {
        "pid": rank.pid,
        "rank": rank.rank,
        "compute_us": _microseconds(rank.compute_ns),
        "communication_us": _microseconds(rank.communication_ns),
        "exposed_us": _microseconds(rank.exposed_ns),
        "slowest": rank.slowest,
    }


def _gpu(gpu: Gpu) -> Fields:
    return {**asdict(gpu.device), "measured_roofs": _roofs(gpu.device.measured_roofs), "roofs": _roofs(gpu.roofs)}


def _roofs(roofs: Roofs | None) -> Fields | None:
    if roofs is None:
        return None
    return {
        "dram_bytes_per_s": roofs.dram_bytes_per_s,
        "flops_per_s": dict(roofs.compute),
        "origin": roofs.origin,
        "l2_bytes": roofs.l2_bytes,
        "l2_bytes_per_s": roofs.l2_bytes_per_s,
    }


def _microseconds(ns: float | None) -> float | None:
    return None if ns is None or not math.isfinite(ns) else round(ns / 1000, 4)


def _amount(value: float | None) -> float | None:
    # A program may declare any number as a kernel's cost, and JSON has no infinity.
    if value is None or not math.isfinite(value):
        return None
    return int(value) if value == int(value) and abs(value) < 2**53 else value
