"""Keeps what a sampled run could not see from passing for a change."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from mage_tui.analysis.diff.run_summary import Profile
from mage_tui.analysis.diff.samples import Sample
from mage_tui.analysis.diff.shape_pairs import Part
from mage_tui.analysis.diff.step_time import step_time_of
from mage_tui.snapshot.comparison import Caution

FEWEST_EXPECTED = 3
"""Calls in the windows. Where fewer are to be expected, there may well be none."""
MOST_MISSED_SHARE = 0.5
"""Of a run. Whatever goes on for longer meets a window, however few there are."""


def without_stalls(old: Profile, new: Profile) -> tuple[Profile, Profile]:
    """Windows meet stalls only by chance, so if either run is sampled, those of neither count."""

    def plain(run: Profile) -> Profile:
        if run.steps is None:
            return run
        time = run.steps.time
        host_ns = time.host_ns + float(time.durations.mean()) - time.mean_ns
        return replace(run, steps=replace(run.steps, time=step_time_of(time.durations, host_ns, counts_stalls=False)))

    return (plain(old), plain(new)) if old.sampled or new.sampled else (old, new)


def could_be_missed(parts: Sequence[Part], old: Profile, new: Profile) -> list[Part]:
    """Finds what only one run has, if it is so rare or brief that the other's windows may have missed it."""
    old_calls, new_calls = (sum(each.calls for p in parts if (each := getattr(p, side))) for side in ("old", "new"))
    return [
        part
        for part in parts
        if (part.new is None and _may_lack(new, part.either, old, old_calls))
        or (part.old is None and _may_lack(old, part.either, new, new_calls))
    ]


def _may_lack(run: Profile, sample: Sample, other: Profile, counted_calls: int) -> bool:
    if run.sampled is None:
        return False
    # Steps are counted as they were recorded, and whole runs as they are estimated.
    is_by_step = bool(run.steps and other.steps)
    own_calls = sum(each.calls for each in run.steps.samples) if run.steps and is_by_step else run.sampled.calls
    all_calls = other.sampled.calls if other.sampled and not is_by_step else counted_calls
    reach = 2 * (sample.span[1] - sample.span[0]) / all_calls if sample.span else 0
    is_rare = sample.calls * own_calls / counted_calls < FEWEST_EXPECTED
    return is_rare or reach < min(2 / run.sampled.windows, MOST_MISSED_SHARE)


def sampling_cautions(old: Profile, new: Profile, missed: Sequence[Part]) -> Iterator[Caution]:
    if not (old.sampled or new.sampled):
        return
    which = "Both runs were" if old.sampled and new.sampled else f"The {'old' if old.sampled else 'new'} run was"
    what = "Only recorded steps are compared, without stalls" if old.steps and new.steps else "Calls are estimates"
    yield Caution("sampling", f"{which} sampled. {what}.")
    if kernels := len({part.kernel for part in missed}):
        rare = "one kernel" if kernels == 1 else f"{kernels:,} kernels"
        yield Caution("sampling", f"Launches of {rare} are left out: only one run has them, and windows may miss them.")
