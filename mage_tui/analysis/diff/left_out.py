"""The time on shapes that only one run has. It is no part of the total, but a gate must not overlook it."""

from collections.abc import Sequence
from dataclasses import replace

from mage_tui.analysis.diff.noise import difference
from mage_tui.analysis.diff.samples import pooled
from mage_tui.analysis.diff.shape_pairs import Part
from mage_tui.analysis.diff.weights import PACE_SLACK
from mage_tui.snapshot.comparison import Difference


def left_out_of_calls(by_kernel: Sequence[Sequence[Part]], pace: float) -> Difference | None:
    parts = []
    for own in by_kernel:
        uncounted = [part for part in own if not (part.is_like or part.old_weight or part.new_weight)]
        olds, news = [part.old for part in uncounted if part.old], [part.new for part in uncounted if part.new]
        if olds and news:
            old, new = pooled(olds), pooled(news)
            parts.append(Part(own[0].kernel, old, new, old_weight=old.calls, new_weight=old.calls))
            continue
        # In a run of another length, a host of further shapes only says that it went further.
        for part in (each for each in uncounted if each.pooled_shapes == 1 or abs(pace - 1) <= PACE_SLACK):
            parts.append(_as_it_ran(part, 1, pace))
    return difference(parts) if parts else None


def left_out_of_steps(parts: Sequence[Part], total: Difference, old_steps: int, new_steps: int) -> Difference | None:
    if all(part.old_weight or part.new_weight for part in parts):
        return None
    whole = difference([_as_it_ran(part, old_steps, new_steps) for part in parts], by_step=True)
    return Difference(whole.old_ns - total.old_ns, whole.new_ns - total.new_ns, max(0, whole.noise_ns - total.noise_ns))


def _as_it_ran(part: Part, old_units: float, new_units: float) -> Part:
    old_calls, new_calls = (each.calls if each else 0 for each in (part.old, part.new))
    return replace(part, old_weight=old_calls / old_units, new_weight=new_calls / new_units)
