"""The JSON report's sampling, intervals and overhead."""

from mage_tui.report.json_units import Fields, microseconds
from mage_tui.snapshot import Snapshot
from mage_tui.snapshot.sampling import Intervals95


def sampling_fields(snapshot: Snapshot) -> Fields:
    sampling, overhead, made = snapshot.sampling, snapshot.overhead, snapshot.session.provenance
    return {
        "sampled_share": sampling.share if sampling else 1,
        "overhead_share": overhead and overhead.share,
        "overhead_basis": overhead and overhead.basis,
        "sampling": sampling
        and {
            "budget": made and made.budget,
            "windows": sampling.windows,
            "weighted_by": sampling.measures,
            **interval_fields(sampling.intervals),
            "unseen_until_us": microseconds(sampling.unseen_until_ns),
            "unseen_steps": sampling.unseen_steps,
            "unseen_from_us": microseconds(sampling.unseen_from_ns),
        },
    }


def interval_fields(intervals: Intervals95 | None) -> Fields:
    calls, total_ns = intervals or (None, None)
    return {
        "calls_interval": calls and [round(each) for each in calls],
        "total_us_interval": total_ns and [microseconds(round(each)) for each in total_ns],
    }
