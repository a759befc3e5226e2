"""The JSON report's findings, steps, idle time, memory and communication."""

from dataclasses import asdict

from mage_tui.report.json_units import Fields, amount, microseconds
from mage_tui.snapshot import Analysis, Finding, Rank, Steps
from mage_tui.snapshot.memory import Memory
from mage_tui.snapshot.step import IdleTime


def analysis_fields(analysis: Analysis | None) -> Fields:
    found = analysis or Analysis()
    return {
        "findings": [_finding(finding) for finding in found.findings],
        "analysed_us": analysis and microseconds(analysis.span_ns),
        "analysis_notes": found.notes,
        "steps": found.steps and _steps(found.steps),
        "idle": [_idle(each) for each in found.idle],
        "memory": found.memory and _memory(found.memory),
        "communication": [_rank(rank) for rank in found.ranks],
    }


def _span(span_ns: tuple[int, int] | None) -> Fields | None:
    return span_ns and {"from_us": microseconds(span_ns[0]), "to_us": microseconds(span_ns[1])}


def _finding(finding: Finding) -> Fields:
    return {
        "rule": finding.rule,
        "kernel": finding.kernel,
        "line": finding.line,
        "message": f"{finding.title}. {finding.evidence} {finding.advice}",
        "title": finding.title,
        "evidence": finding.evidence,
        "advice": finding.advice,
        "at_stake_us": microseconds(finding.at_stake_ns),
        "window": _span(finding.window_ns),
    }


def _steps(steps: Steps) -> Fields:
    summary = steps.summary
    return {
        "origin": steps.origin,
        "count": steps.count,
        "is_count_estimate": steps.is_count_estimate,
        "recorded": steps.count if steps.recorded is None else steps.recorded,
        "warm_up": steps.warm_up,
        "window": _span(steps.window_ns),
        "median_us": microseconds(steps.median_ns),
        "mean_us": microseconds(steps.mean_ns),
        "idle_us": microseconds(steps.idle_ns),
        "phases": [
            {"name": each.name, "gpu_us": microseconds(each.gpu_ns), "idle_us": microseconds(each.idle_ns)}
            for each in summary.phases
        ],
        "communication_us": microseconds(summary.communication_ns),
        "matmul_flops": amount(summary.matmul_flops),
        "flops_per_s": amount(summary.flops_per_s),
        "mfu": amount(summary.mfu),
        "items_per_s": amount(summary.items_per_s),
        "item": None if summary.items_per_s is None else summary.item,
        "is_estimate": summary.is_estimate,
        "durations_us": [microseconds(ns) for ns in steps.durations_ns],
        "kernels": [
            {"name": each.name, "kind": each.kind, "calls": each.calls, "time_us": microseconds(each.time_ns)}
            for each in steps.kernels
        ],
    }


def _idle(idle: IdleTime) -> Fields:
    return {
        "cause": idle.cause,
        "line": idle.line,
        "op": idle.op,
        "total_us": microseconds(idle.total_ns),
        "count": idle.count,
        "stack": idle.stack,
        "is_queued": idle.is_queued,
        "window": _span(idle.window_ns),
    }


def _memory(memory: Memory) -> Fields:
    error = memory.out_of_memory and asdict(memory.out_of_memory)
    return {
        "peak_allocated_bytes": memory.peak_allocated_bytes,
        "peak_reserved_bytes": memory.peak_reserved_bytes,
        "capacity_bytes": memory.capacity_bytes,
        "growth_bytes_per_step": amount(memory.growth_bytes_per_step),
        "steps_until_full": memory.steps_until_full,
        "holders": [asdict(each) for each in memory.holders],
        "holders_reason": memory.holders_reason,
        "out_of_memory": error and {"time_us": microseconds(error.pop("time_ns")), **error},
    }


def _rank(rank: Rank) -> Fields:
    return {
        "pid": rank.pid,
        "rank": rank.rank,
        "compute_us": microseconds(rank.compute_ns),
        "communication_us": microseconds(rank.communication_ns),
        "exposed_us": microseconds(rank.exposed_ns),
        "slowest": rank.slowest,
    }
