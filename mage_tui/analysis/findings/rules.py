"""Runs the rules about the time in which the GPU is busy."""

from collections.abc import Mapping, Sequence

from mage_tui.analysis.findings.fusion import fusion
from mage_tui.analysis.findings.gpu_health import gpu_findings
from mage_tui.analysis.findings.scope import Scope
from mage_tui.analysis.findings.slow_kernels import kernel_findings
from mage_tui.analysis.findings.transfers import communication, exposed_copies, pageable_copies
from mage_tui.analysis.launches.arrays import Array
from mage_tui.snapshot import Finding, Rank
from mage_tui.snapshot.memory import Memory


def gpu_findings_of(
    scope: Scope, starved: Array, memory: Memory | None, reported_ns: Mapping[int, int], ranks: Sequence[Rank]
) -> list[Finding]:
    """Returns the findings of all those rules, unranked.

    `starved` are the positions in the trace of the launches that a finding says were kept waiting by the CPU, and
    `reported_ns` is each process's idle time that other findings claim as their saving.
    """
    fusable = fusion(scope, starved)
    return [
        *fusable.findings,
        *kernel_findings(scope, fusable.kernels),
        *pageable_copies(scope),
        *exposed_copies(scope),
        *communication(scope, ranks, reported_ns),
        *gpu_findings(scope),
    ]
