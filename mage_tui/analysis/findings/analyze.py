"""Runs every rule over a trace, and ranks what they find."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from mage_tui import text
from mage_tui.analysis.findings.idle import idleness
from mage_tui.analysis.findings.idle_causes import idle_of
from mage_tui.analysis.findings.memory import memory_findings
from mage_tui.analysis.findings.recompiles import outside_ns, repeats
from mage_tui.analysis.findings.rules import gpu_findings_of
from mage_tui.analysis.findings.scope import Scope, scope_of
from mage_tui.analysis.findings.slow_kernels import kernel_findings
from mage_tui.analysis.findings.step_summary import summary_of
from mage_tui.analysis.findings.transfers import ranks_of
from mage_tui.analysis.memory import memory_of
from mage_tui.analysis.steps.find_steps import leading_steps
from mage_tui.analysis.trace.window import Columns, Trace
from mage_tui.snapshot import Analysis, Finding
from mage_tui.snapshot.memory import Memory
from mage_tui.snapshot.step_words import QUEUED

MOST_PER_RULE = 3
LEAST_QUEUED_SHARE = 0.02
"""Of the time analysed. Less idle time between queued kernels needs no note."""
NO_TIMELINE = "No steps: ncu records no timeline, so only individual kernels are analysed, not idle time or fusion."


def analyze(trace: Trace, *, step: str | None = None) -> Analysis:
    """`step` names the ranges that are the steps; otherwise they are found."""
    memory = memory_of(trace.memory_samples, trace.memory_snapshots)
    found = _of_launches(trace, step, memory)
    # A job that will run out of memory has a worse problem than its speed.
    return replace(found, findings=(*memory_findings(memory), *found.findings), memory=memory)


def _of_launches(trace: Trace, step: str | None, memory: Memory | None) -> Analysis:
    everything = Columns.of(trace)
    if everything.tuning.all() or not len(trace.spans[0]):
        return Analysis(notes=(*trace.notes, "There is nothing to analyse: no kernel ran outside tuning."))
    if not all(clock.has_timeline for clock in trace.clocks):
        return _without_timeline(trace, everything)
    measured, step_notes = leading_steps(trace, everything, step)
    scope = scope_of(trace, everything, measured, step is not None)
    repeated = list(repeats(scope))
    findings = [each.finding for each in repeated]
    ranks, crews = ranks_of(trace, scope.launches), idle_of(scope)
    if len(scope.launches):
        waits = idleness(crews)
        findings += [*waits.findings, *gpu_findings_of(scope, waits.starved, memory, waits.reported_ns, ranks)]
    idle = max(crews, key=lambda each: (bool(measured and measured.pid in each.pids), each.time_ns.sum()), default=None)
    steps = measured and measured.steps
    if measured and scope.steps:
        steps = replace(scope.steps, summary=summary_of(scope, measured, idle))
    extra_ns = outside_ns(scope, repeated)
    span_ns = scope.span_ns + extra_ns
    shown, left_out = _ranked(findings, span_ns)
    listed = idle.listed() if idle else ()
    notes = [*trace.notes, *step_notes, *_scope_notes(scope, extra_ns), *left_out]
    notes += [QUEUED for each in listed if each.is_queued and each.total_ns > LEAST_QUEUED_SHARE * span_ns]
    return Analysis(shown, steps, ranks, span_ns, tuple(dict.fromkeys(notes)), listed)


def _without_timeline(trace: Trace, everything: Columns) -> Analysis:
    """ncu's launches are stored end to end, so only what holds for a kernel by itself can be found."""
    scope = Scope(trace, everything, everything, trace.spans, None, None)
    findings = [replace(each, window_ns=None) for each in kernel_findings(scope, set())]
    shown, left_out = _ranked(findings, scope.summed_ns)
    return Analysis(shown, span_ns=scope.summed_ns, notes=(*trace.notes, NO_TIMELINE, *left_out))


def _ranked(findings: list[Finding], span_ns: int) -> tuple[tuple[Finding, ...], list[str]]:
    """Ranks findings by potential saving, unknown last, with a note on each title of which some are left out."""
    shown, seen, hidden = [], Counter[str](), Counter[str]()
    for finding in sorted(findings, key=lambda each: -(each.at_stake_ns or 0)):
        seen[finding.rule] += 1
        if seen[finding.rule] > MOST_PER_RULE:
            hidden[finding.title] += 1
        else:
            # A launch that began in the time analysed may run on past it.
            shown.append(replace(finding, at_stake_ns=finding.at_stake_ns and min(finding.at_stake_ns, span_ns)))
    notes = [f"{text.count(count)} more of '{title}', saving less, not shown." for title, count in hidden.items()]
    return tuple(shown), notes


def _scope_notes(scope: Scope, extra_ns: int) -> Iterator[str]:
    if scope.note:
        is_prepared = scope.trace.compilations or scope.trace.tunings
        yield scope.note + (" Compilation and autotuning are analysed over the whole time." if is_prepared else "")
    if extra_ns:
        yield (f"The time analysed includes {text.duration(extra_ns)} of recompilation or retuning from outside it.")
    if not scope.has_true_clock and not any(clock.on_gpu for clock in scope.trace.clocks):
        yield "Under the interpreter, times are the CPU's; strides, spills, grids and idle time are not analysed."
    elif not scope.has_true_clock:
        yield "This clock cannot measure idle time, so gaps, fusion and communication are not analysed."
    elif scope.trace.has_gaps:
        yield "Not all launches were recorded, so idle time and communication are not analysed, and counts may be low."
