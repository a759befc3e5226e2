"""Runs the rules about the time in which the GPU is busy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from mage_tui import text
from mage_tui.analysis.findings.attention import unfused_attention
from mage_tui.analysis.findings.copies import needless_copies
from mage_tui.analysis.findings.fusion import fusable_runs
from mage_tui.analysis.findings.gpu_health import gpu_findings
from mage_tui.analysis.findings.layout import channels_last
from mage_tui.analysis.findings.loops import python_loops
from mage_tui.analysis.findings.optimizers import dense_embeddings
from mage_tui.analysis.findings.precision import wide_precision
from mage_tui.analysis.findings.recompute import needless_recompute
from mage_tui.analysis.findings.scope import LEAST_STEP_SHARE, Scope
from mage_tui.analysis.findings.slow_kernels import kernel_findings
from mage_tui.analysis.findings.transfers import communication, exposed_copies, pageable_copies
from mage_tui.analysis.findings.unknown_cost import unknown_cost
from mage_tui.analysis.launches.arrays import Array
from mage_tui.analysis.launches.intervals import length
from mage_tui.snapshot import Finding, Rank
from mage_tui.snapshot.memory import Memory

BUSY_PER_IDLE = 2
"""With at least this much busy time for each unit of idle time, the GPU sets the pace of a step."""
LARGE_GPU_SHARE = 0.25
"""Such a saving is reported however idle the GPU is, since it is the next thing to fix."""


def gpu_findings_of(
    scope: Scope, starved: Array, memory: Memory | None, reported_ns: Mapping[int, int], ranks: Sequence[Rank]
) -> list[Finding]:
    """Returns the findings of all those rules, unranked.

    `starved` are the positions in the trace of the launches that a finding says were kept waiting by the CPU, and
    `reported_ns` is each process's idle time that other findings claim as their saving.
    """
    loops: Sequence[Finding] = ()
    faster: list[Finding] = []
    replaced: set[int] = set()
    if scope.has_true_clock:
        loops, is_looped = python_loops(scope)
        faster, replaced = _model_findings(scope, starved, memory, is_looped)
    faster += kernel_findings(scope, replaced)
    found = [
        *loops,
        *_on_the_step(scope, faster),
        *pageable_copies(scope),
        *exposed_copies(scope),
        *communication(scope, ranks, reported_ns),
    ]
    return [*found, *gpu_findings(scope), *unknown_cost(scope, found, max(reported_ns.values(), default=0))]


def _model_findings(
    scope: Scope, starved: Array, memory: Memory | None, is_looped: Array | bool
) -> tuple[list[Finding], set[int]]:
    """Runs the rules about several kernels together. Also returns the kernels that their fixes mostly do away with."""
    findings = [*needless_recompute(scope, memory), *dense_embeddings(scope)]
    is_explained = np.zeros(len(scope.streams.launches), bool) | is_looped
    for rule in (channels_last, unfused_attention, wide_precision):
        found = rule(scope)
        findings += found.findings
        is_explained |= found.launches
    fusable = fusable_runs(scope, starved, is_explained)
    is_explained |= fusable.launches
    findings += [*fusable.findings, *needless_copies(scope, is_explained)]
    explained = scope.streams.analysed(is_explained)
    times = np.bincount(explained.kernel, explained.duration, len(scope.kernel_times))
    return findings, set(np.flatnonzero(2 * times > scope.kernel_times).tolist())


def _on_the_step(scope: Scope, findings: list[Finding]) -> Iterator[Finding]:
    """Scales savings of GPU time to their effect on a step: a GPU that waits for the host would only wait longer."""
    busy_ns = length(scope.launches.busy)
    idle_ns = scope.span_ns - busy_ns if scope.steps and scope.has_true_clock and not scope.trace.has_gaps else 0
    if not busy_ns or busy_ns >= BUSY_PER_IDLE * idle_ns:
        yield from findings
        return
    share = busy_ns / (BUSY_PER_IDLE * idle_ns)
    words = (
        f" The GPU is idle for {text.percent(idle_ns / scope.span_ns, 0)} of the step, so only "
        f"{text.percent(share, 0)} of the GPU time saved is counted."
    )
    for each in findings:
        if each.at_stake_ns is None:
            yield each
        elif each.at_stake_ns >= min(LEAST_STEP_SHARE * scope.span_ns / share, LARGE_GPU_SHARE * busy_ns):
            yield replace(each, evidence=each.evidence + words, at_stake_ns=round(share * each.at_stake_ns))
