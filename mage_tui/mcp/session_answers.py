"""Sessions, kernels and findings as the fields of an answer."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from mage_tui import text
from mage_tui.mcp.answers import LONGEST_NAME, Fields, Shape, as_costed, clipped, first_few, microseconds, rounded
from mage_tui.records import Op, SessionInfo
from mage_tui.report import session_facts
from mage_tui.snapshot import Analysis, Finding, Row, Snapshot, Steps, memory_words, phrases, step_words
from mage_tui.snapshot.estimate_marks import Mark, cost_mark, op_mark, roof_mark, saving_mark, time_mark
from mage_tui.snapshot.memory import Memory
from mage_tui.snapshot.sampling_words import overhead_mark
from mage_tui.snapshot.step import IDLE_CAUSES

LIVE = "The program is still running, so the metrics are partial."
LONGEST_SENTENCES = 900
MOST_LINES = 4
LEAST_IDLE_SHARE = 0.01
OVERVIEW: Shape = {
    "session": dict,
    **dict.fromkeys(("cards", "counted", "notes", "unfinished_launches"), list),
    **dict.fromkeys(
        ("gpu_busy_share", "gpu_busy_share_at_least", "gpu_busy_share_with_startup", "startup_ends_s"), float
    ),
    **dict.fromkeys(("gpu_busy_share_estimate", "sampled_share"), float),
    **dict.fromkeys(("overhead_share", "overhead_share_at_least", "overhead_share_estimate"), float),
}
ANALYSIS: Shape = {"steps": dict, "idle": list, "memory": dict}
ROW_METRICS: Shape = {
    **dict.fromkeys(("calls", "calls_estimate", "tuning_calls"), int),
    "total_us_estimate": float,
    **dict.fromkeys(
        ("share", "total_us", "median_us", "win_back_us", "win_back_us_at_least", "win_back_us_estimate"), float
    ),
    **dict.fromkeys(("bound", "roof_note"), str),
    **as_costed("roof_share"),
    "variants_differ": bool,
}


def reference_of(session: SessionInfo, asked_for: str | None) -> str:
    """What finds it again: the history may not know a file's id."""
    is_path = (
        asked_for is not None
        and asked_for not in ("last", session.id)
        and os.path.exists(os.path.expanduser(asked_for))
    )
    return asked_for if asked_for and is_path else session.id


def session_fields(session: SessionInfo, asked_for: str | None = None) -> Fields:
    return {
        "id": reference_of(session, asked_for),
        "name": clipped(session.name),
        "command": clipped(session.command),
        "status": session.status,
        "exit_code": session.exit_code,
        "clock": session.clock,
        "elapsed_s": rounded(session.elapsed_ns, 1e9),
    }


def notes_of(snapshot: Snapshot, more: Iterable[str] = ()) -> list[str | None]:
    notes = [
        *[LIVE] * (snapshot.session.status == "running"),
        *([] if snapshot.rows else [session_facts.why_empty(snapshot)]),
        *session_facts.reservations(snapshot),
        *more,
    ]
    return first_few(notes)


def overview(snapshot: Snapshot, asked_for: str | None = None) -> Fields:
    unfinished = (f"{each.name}, stream {each.stream}, grid {text.dim3(each.grid)}" for each in snapshot.unfinished)
    return {
        "session": session_fields(snapshot.session, asked_for),
        "cards": session_facts.gpu_names(snapshot),
        "counted": session_facts.scope_of(snapshot.query),
        **_busy_fields(snapshot),
        **_sampling_fields(snapshot),
        "notes": notes_of(snapshot),
        "unfinished_launches": first_few(unfinished, 3, LONGEST_NAME),
    }


def _busy_fields(snapshot: Snapshot) -> Fields:
    steady, name = snapshot.steady, named("gpu_busy_share", phrases.busy_mark(snapshot))
    return {
        name: rounded(phrases.busy_share(snapshot)),
        "gpu_busy_share_with_startup": None if session_facts.scope_of(snapshot.query) else rounded(snapshot.busy_share),
        "startup_ends_s": steady and rounded(steady.start_ns, 1e9),
    }


def _sampling_fields(snapshot: Snapshot) -> Fields:
    sampled: Fields = {"sampled_share": rounded(snapshot.sampling.share)} if snapshot.sampling else {}
    if (overhead := snapshot.overhead) is None:
        return sampled
    return sampled | {named("overhead_share", overhead_mark(overhead)): rounded(overhead.share)}


def row_describer(rows: Sequence[Row]) -> Callable[[Row], Fields]:
    """A row has its `key` where its name is not enough to ask for it."""
    uses, has_several_clocks = Counter(row.name for row in rows), len({row.clock for row in rows}) > 1

    def describe(row: Row) -> Fields:
        key = row.key if uses[row.name] > 1 or len(row.name) > LONGEST_NAME else None
        names = {"name": clipped(row.name), "key": key, "label": clipped(row.label) or None, "kind": row.kind}
        op = row.op.name if row.op and "op" not in row.mixed else None
        layer = None if "layer" in row.mixed else row.layer
        places = {named("op", op_mark(row)): clipped(op), named("layer", op_mark(row)): clipped(layer)}
        places = {name: value for name, value in places.items() if value != row.name}
        return names | row_metrics(row) | places | {"clock": row.clock if has_several_clocks else None}

    return describe


def row_metrics(row: Row) -> Fields:
    if not row.calls:
        return {"calls": 0, "tuning_calls": row.autotune_calls}
    return {
        "share": rounded(row.share),
        "calls_estimate" if row.is_sampled else "calls": row.calls,
        named("total_us", time_mark(row)): microseconds(row.total_ns),
        "median_us": microseconds(row.median_ns),
        "variants_differ": "median_ns" in row.mixed or None,
        "bound": row.bound,
        named("roof_share", roof_mark(row)): rounded(row.roof_share),
        named("win_back_us", saving_mark(row)): microseconds(row.win_back_ns),
        "roof_note": clipped(row.roof_note, 300) if (row.roof_share or 0) > 1 else None,
    }


def named(name: str, mark: Mark) -> str:
    """A metric's name says how far it holds, as its mark does in a table."""
    return name + {"": "", "≤": "_at_most", "≥": "_at_least", "~": "_estimate"}[mark]


def costed(name: str, row: Row) -> str:
    return named(name, cost_mark(row.cost))


def op_fields(op: Op | None) -> Fields | None:
    if op is None:
        return None
    return {
        "name": clipped(op.name),
        "arguments": clipped(", ".join(f"{each.name}={text.argument(each)}" for each in op.arguments), 400) or None,
        "backward_of": clipped(op.backward),
        "module": clipped(op.module),
        "layer": clipped(op.layer),
        "phase": op.phase,
        "called_at": op.file and clipped(f"{op.file}:{op.line}" if op.line else op.file, 300),
        "user_line": clipped(f"{op.user_file}:{op.user_line}", 300) if op.user_file not in (None, op.file) else None,
    }


def finding_fields(finding: Finding, span_ns: int) -> Fields:
    saving_ns, window = finding.at_stake_ns, finding.window_ns
    return {
        "rule": finding.rule,
        "title": clipped(finding.title),
        "kernel": clipped(finding.kernel),
        "line": clipped(finding.line),
        "at_stake_us": microseconds(saving_ns),
        "at_stake_share": rounded(saving_ns, span_ns) if span_ns else None,
        "evidence": clipped(finding.evidence, LONGEST_SENTENCES),
        "advice": clipped(finding.advice, LONGEST_SENTENCES),
        "example": window and {"from_s": window[0] / 1e9, "to_s": window[1] / 1e9},
    }


def analysis_fields(analysis: Analysis) -> Fields:
    """Returns the fields of ANALYSIS. Idle time is a share of the time analysed, and is left out where it is small."""
    idle = [
        {"cause": IDLE_CAUSES[each.cause], "line": clipped(each.line), "op": clipped(each.op), "count": each.count}
        | {"share": rounded(each.total_ns, analysis.span_ns)}
        for each in analysis.idle[:MOST_LINES]
        if each.total_ns >= LEAST_IDLE_SHARE * analysis.span_ns > 0
    ]
    steps, memory = analysis.steps, analysis.memory
    return {"steps": steps and _step_fields(steps), "idle": idle, "memory": memory and _memory_fields(memory)}


def _memory_fields(memory: Memory) -> Fields:
    holders = memory.holders[:MOST_LINES]
    return {
        "peak_allocated_bytes": memory.peak_allocated_bytes,
        "peak_reserved_bytes": memory.peak_reserved_bytes,
        "capacity_bytes": memory.capacity_bytes,
        "warnings": first_few(memory_words.warnings(memory)),
        "holders": [{"line": clipped(memory_words.holder_text(each), 300), "bytes": each.bytes} for each in holders],
    }


def _step_fields(steps: Steps) -> Fields:
    summary, mark = steps.summary, step_words.summary_mark(steps)
    phases = summary.phases if step_words.has_phases(steps) else ()
    return {
        "marked_by": clipped(steps.origin),
        "count_estimate" if steps.is_count_estimate else "count": steps.count,
        "recorded": steps.recorded,
        "warm_up": steps.warm_up,
        "median_us": microseconds(steps.median_ns),
        "mean_us": microseconds(steps.mean_ns),
        "mean_idle_us": microseconds(steps.idle_ns),
        named("phases_us", mark): {each.name: microseconds(each.gpu_ns) for each in phases},
        named("tflop_per_s", mark): rounded(summary.flops_per_s, 1e12),
        named("mfu", mark): rounded(summary.mfu),
        f"{summary.item}_per_s": rounded(summary.items_per_s),
        "from_s": steps.window_ns[0] / 1e9,
        "to_s": steps.window_ns[1] / 1e9,
    }
