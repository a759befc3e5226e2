"""Communication, apart from compute. Its kernels spin while they wait, so their time is not all transfer."""

from dataclasses import replace

from mage_tui.analysis.launches.intervals import covered, length
from mage_tui.analysis.trace.window import Columns, Trace
from mage_tui.snapshot import Rank

CLEARLY_LONGER = 1.25
LEAST_WAIT_SHARE = 0.05
"""Of the waiting rank's compute and exposed communication."""


def ranks_of(trace: Trace, launches: Columns | None = None) -> tuple[Rank, ...]:
    """Measures each rank on its busiest GPU, in rank order. `launches` limits it to a part of the trace."""
    launches = Columns.of(trace) if launches is None else launches
    ranks, calls = [], []
    for pid in launches.where(launches.is_communication & ~launches.tuning).pids:
        own = launches.where((launches.pid == pid) & ~launches.tuning)
        own = own.where(own.device == own.where(own.is_communication).busiest_device())
        communication, compute = own.where(own.is_communication).busy, own.where(own.is_compute).busy
        exposed_ns = length(communication) - int(covered(*communication, compute).sum())
        ranks.append(Rank(pid, trace.ranks.get(pid), length(compute), length(communication), exposed_ns))
        calls.append(int(own.is_communication.sum()))
    # Ranks with unlike numbers of collectives have unlike jobs, so their times cannot be compared.
    if len(ranks) > 1 and min(calls) >= 0.9 * max(calls) - 1 and (slowest := _slowest(ranks)):
        ranks[ranks.index(slowest)] = replace(slowest, slowest=True)
    return tuple(sorted(ranks, key=lambda each: (each.rank is None, each.rank, each.pid)))


def _slowest(ranks: list[Rank]) -> Rank | None:
    """The last to reach each collective waits for nobody, so it spends the least time in them."""
    least, runner_up = sorted(ranks, key=lambda each: each.communication_ns)[:2]
    wait_ns = runner_up.communication_ns - least.communication_ns
    is_clear = runner_up.communication_ns >= CLEARLY_LONGER * least.communication_ns and wait_ns > (
        LEAST_WAIT_SHARE * (runner_up.compute_ns + runner_up.exposed_ns)
    )
    return least if is_clear else None
