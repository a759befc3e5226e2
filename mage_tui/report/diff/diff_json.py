"""A comparison as JSON. Times are in microseconds, shares are fractions, and unknown is null."""

import json
from dataclasses import asdict
from typing import Any

from mage_tui.report.caveats import window_of
from mage_tui.report.diff.diff_words import patch_lines
from mage_tui.snapshot.comparison import Comparison, Difference, Gate, KernelChange, ShapeChange, Side

SCHEMA = 1


def render_diff_json(comparison: Comparison, gate: Gate | None = None) -> str:
    total, step_time, (start_ns, end_ns) = comparison.total, comparison.step_time, window_of(comparison.query)
    document = {
        "schema": SCHEMA,
        "old": _side(comparison.old),
        "new": _side(comparison.new),
        "window": {"from_us": _us(start_ns), "to_us": _us(end_ns), "range": comparison.query.range},
        "basis": comparison.basis,
        "by": comparison.by,
        "verdict": comparison.judged and comparison.judged.verdict,
        "step_time": step_time and {"verdict": step_time.verdict, **_difference(step_time)},
        "total": total and {"verdict": total.verdict, **_difference(total)},
        "obstacle": comparison.obstacle,
        "gate": gate and asdict(gate),
        "kernels": [_kernel(each) for each in comparison.kernels],
        "warnings": [asdict(each) for each in comparison.warnings],
        "notes": comparison.notes,
    }
    return json.dumps(document, indent=2)


def _us(ns: float | None) -> float | None:
    return None if ns is None else round(ns / 1000, 4)


def _share(share: float | None) -> float | None:
    return None if share is None else round(share, 6)


def _side(side: Side) -> dict[str, Any]:
    session, provenance = side.session, side.session.provenance
    return {
        **{name: getattr(session, name) for name in ("id", "name", "command", "status", "clock", "started_at")},
        "git_commit": provenance and provenance.git_commit,
        "git_dirty": provenance and provenance.git_dirty,
        "cards": side.cards,
        "calls": side.calls,
        "total_us": _us(side.total_ns),
        "steps": side.steps,
        "step_us": _us(side.step_ns),
    }


def _difference(time: Difference | None) -> dict[str, Any]:
    if time is None:
        return dict.fromkeys(("old_us", "new_us", "noise_us", "change"))
    times = {"old_us": _us(time.old_ns), "new_us": _us(time.new_ns), "noise_us": _us(time.noise_ns)}
    return {**times, "change": _share(time.change)}


def _kernel(kernel: KernelChange) -> dict[str, Any]:
    return {
        **{name: getattr(kernel, name) for name in ("name", "full_name", "kind", "verdict")},
        "effect": _share(kernel.effect),
        **_difference(kernel.time),
        **_calls(kernel),
        "changes": [asdict(each) for each in kernel.changes],
        "shapes": [{"label": each.label, "verdict": each.verdict, **_calls(each)} for each in kernel.shapes],
        "source_diff": "\n".join(patch_lines(kernel.source)) or None,
    }


def _calls(item: KernelChange | ShapeChange) -> dict[str, Any]:
    means = {"old_call_us": _us(item.old_call_ns), "new_call_us": _us(item.new_call_ns)}
    return {"old_calls": item.old_calls, "new_calls": item.new_calls, **means}
